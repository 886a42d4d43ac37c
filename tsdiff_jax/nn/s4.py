"""The S4 layer (Gu et al. 2022, arXiv:2111.00396). Sequences are `(time, ..., feature)`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.nn.hippo import Modes, diagonal_modes, legs_modes
from tsdiff_jax.nn.layers import Dense, gelu, layer_norm


def advance(modes: Modes, step_sizes: np.ndarray, state: Array, inputs: Array | float) -> Array:
    """Take one bilinear step of a `(feature, mode)` state, in time linear in the modes."""
    eigenvalues, rank_one, drive = modes

    def along_rank_one(vector: Any) -> Any:
        return 2 * (vector * rank_one.conj()).real.sum(axis=-1, keepdims=True)

    # Sherman and Morrison's inverse of 2/Δ - A, as a diagonal and a correction.
    diagonal = 1 / (2 / step_sizes[:, None] - eigenvalues)
    correction = diagonal * rank_one / (1 + along_rank_one(diagonal * rank_one))
    # Adding a change to the state, rather than rebuilding it, keeps float32 accurate over thousands of steps.
    slope = state * eigenvalues - along_rank_one(state) * rank_one + jnp.asarray(inputs)[..., None] * drive
    change = 2 * slope * diagonal
    return state + change - along_rank_one(change) * correction


def kernel(modes: Modes, step_sizes: np.ndarray, readout: Array, length: int) -> Array:
    """Return the impulse response `(..., feature, length)` of complex `(..., feature, mode)` readouts, by a scan."""

    def step(state: Array, _: None) -> tuple[Array, Array]:
        return advance(modes, step_sizes, state, 0.0), jnp.hstack([state.real, -state.imag])

    at_rest = jnp.zeros(readout.shape[-2:], readout.dtype)
    _, states = jax.lax.scan(step, advance(modes, step_sizes, at_rest, 1.0), length=length)
    parts = jnp.concatenate([readout.real, readout.imag], axis=-1)
    return 2 * jnp.einsum("lfm,...fm->...fl", states, parts, precision="highest")


def convolve(sequence: Array, spectrum: Array) -> Array:
    """Apply a `(feature, frequency)` spectrum from `S4.spectrum` along the first axis."""
    length = len(sequence)
    transformed = jnp.fft.rfft(jnp.moveaxis(sequence, 0, -1), 2 * length) * spectrum
    return jnp.moveaxis(jnp.fft.irfft(transformed, 2 * length)[..., :length], -1, 0)


class S4(nn.Module):
    """A linear state-space filter for each feature, at any length. Only the readouts and the skip are trained.

    Attributes:
        features: filters. Their step sizes are spread evenly in logarithm from 0.001 to 0.1.
        state_size: of each.
        bidirectional: add a second filter that looks ahead, from the next step on.
        diagonal: S4D in place of HiPPO-LegS.
    """

    features: int
    state_size: int = 64
    bidirectional: bool = True
    diagonal: bool = False

    def setup(self) -> None:
        shape = (1 + self.bidirectional, self.features, self.state_size // 2, 2)
        self.readout = self.param("readout", nn.initializers.normal(0.5**0.5), shape)
        self.skip = self.param("skip", nn.initializers.normal(1.0), (self.features,))

    def __call__(self, sequence: Array) -> Array:
        return convolve(sequence, self.spectrum(len(sequence)))

    def spectrum(self, length: int) -> Array:
        """Return all that `convolve` needs. It depends on the weights alone, so build it once for many calls."""
        taps = kernel(*self._system(), self._complex_readout(), length)
        ahead = taps[1, :, ::-1] if self.bidirectional else jnp.zeros_like(taps[0])
        return jnp.fft.rfft(jnp.hstack([taps[0], ahead])) + self.skip[:, None]

    def step(self, state: Array | None, inputs: Array) -> tuple[Array, Array]:
        """Stream one `(feature,)` step of a causal layer, and return the state and the output. Start from None."""
        if self.bidirectional:
            raise InputError("A bidirectional S4 layer reads the future, so it cannot stream.")
        readout = self._complex_readout()[0]
        state = advance(*self._system(), jnp.zeros_like(readout) if state is None else state, inputs)
        return state, 2 * (readout * state).real.sum(axis=-1) + self.skip * inputs

    @nn.nowrap
    def init_stack(self, key: Array, count: int) -> Any:
        """Return the variables of `count` layers, stacked."""
        return jax.vmap(lambda key: self.init(key, 1, method=S4.spectrum))(jax.random.split(key, count))

    @nn.nowrap
    def spectra(self, stacked_params: Any, length: int) -> Any:
        """Return the spectrum of each layer in a stack. They share their states, so one scan serves them all."""
        return jax.vmap(lambda own: self.apply({"params": own}, length, method=S4.spectrum))(stacked_params)

    def _system(self) -> tuple[Modes, np.ndarray]:
        modes = diagonal_modes(self.state_size) if self.diagonal else legs_modes(self.state_size)[0]
        return modes, np.geomspace(1e-3, 1e-1, self.features)

    def _complex_readout(self) -> Array:
        return jax.lax.complex(self.readout[..., 0], self.readout[..., 1])


class S4Block(nn.Module):
    """A filter from `S4.spectrum`, a mix of the features and a norm. Steps that are not `live` are not read."""

    @nn.compact
    def __call__(self, x: Array, live: Array, spectrum: Array) -> Array:
        filtered = convolve(jnp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, 0), spectrum)
        return layer_norm(x + Dense(x.shape[-1], name="mix")(gelu(filtered)), "norm")
