"""The S4 layer (Gu et al. 2022, arXiv:2111.00396). Sequences are `(time, ..., feature)`."""

import functools
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.nn.hippo import Modes, diagonal_modes, legs_modes
from tsdiff_jax.nn.layers import Dense, gelu, layer_norm
from tsdiff_jax.nn.products import product, to_activation

# An FFT uses no tensor cores and writes wide buffers of twice the length, but the matrices grow as its square.
LONGEST_TOEPLITZ = 256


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


class Filter(NamedTuple):
    """A two-sided filter for each feature, in both forms that `convolve` may want. The compiler drops the other.

    Attributes:
        taps: `(feature, 2 · length)`: lags from 0 upwards, and then from -length to -1.
        spectrum: their real Fourier transform.
    """

    taps: Array
    spectrum: Array

    @classmethod
    def zeros(cls, *shape: int, length: int) -> "Filter":
        return cls(jnp.zeros((*shape, 2 * length)), jnp.zeros((*shape, length + 1), complex))


def convolve(sequence: Array, filters: Filter) -> Array:
    """Filter a `(feature, ..., time)` sequence: by a Toeplitz product if it is short, and otherwise by FFT."""
    length, rows = sequence.shape[-1], math.prod(sequence.shape[1:-1])
    if length > LONGEST_TOEPLITZ:
        return _by_fft(sequence, filters)
    # A CPU gains only where enough sequences share each matrix.
    shared = not jax.export.is_symbolic_dim(rows) and length <= min(5 * rows, LONGEST_TOEPLITZ // 2)
    return jax.lax.platform_dependent(
        sequence, filters, cpu=_by_copied_rows if shared else _by_fft, default=_by_toeplitz
    )


def _by_fft(sequence: Array, filters: Filter) -> Array:
    length, spectrum = sequence.shape[-1], jnp.expand_dims(filters.spectrum, range(1, sequence.ndim - 1))
    transformed = jnp.fft.rfft(sequence.astype(filters.taps.dtype), 2 * length) * spectrum
    return to_activation(jnp.fft.irfft(transformed, 2 * length)[..., :length])


def _by_toeplitz(sequence: Array, filters: Filter) -> Array:
    # Rows one shorter than the taps each start one lag earlier. Unlike a gather, this has no scatter for a gradient.
    length = sequence.shape[-1]
    repeated = jnp.tile(to_activation(filters.taps), length)[:, : length * (2 * length - 1)]
    matrices = repeated.reshape(-1, length, 2 * length - 1)[..., :length]
    return product("f...s,fst->f...t", sequence, matrices)


def _by_copied_rows(sequence: Array, filters: Filter) -> Array:
    """The same product. A CPU copies whole rows of the matrices in half the time that it takes to index their cells."""
    length = sequence.shape[-1]
    by_lag = jnp.roll(to_activation(filters.taps), length, axis=1)
    row = functools.partial(jax.lax.dynamic_slice_in_dim, by_lag, slice_size=length, axis=1)
    return product("f...s,fst->f...t", sequence, jax.vmap(row, out_axes=1)(length - jnp.arange(length)))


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
        return convolve(sequence.swapaxes(0, -1), self.filter(len(sequence))).swapaxes(0, -1)

    def filter(self, length: int) -> Filter:
        """Return all that `convolve` needs. It depends on the weights alone, so build it once for many calls."""
        taps = kernel(*self._system(), self._complex_readout(), length)
        ahead = taps[1, :, ::-1] if self.bidirectional else jnp.zeros_like(taps[0])
        both = jnp.hstack([taps[0, :, :1] + self.skip[:, None], taps[0, :, 1:], ahead])
        return Filter(both, jnp.fft.rfft(both))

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
        return jax.vmap(lambda key: self.init(key, 1, method=S4.filter))(jax.random.split(key, count))

    @nn.nowrap
    def filters(self, stacked_params: Any, length: int) -> Any:
        """Return the filter of each layer in a stack. They share their states, so one scan serves them all."""
        return jax.vmap(lambda own: self.apply({"params": own}, length, method=S4.filter))(stacked_params)

    def _system(self) -> tuple[Modes, np.ndarray]:
        modes = diagonal_modes(self.state_size) if self.diagonal else legs_modes(self.state_size)[0]
        return modes, np.geomspace(1e-3, 1e-1, self.features)

    def _complex_readout(self) -> Array:
        return jax.lax.complex(self.readout[..., 0], self.readout[..., 1])


class S4Block(nn.Module):
    """A filter from `S4.filter`, a mix of the features and a norm. Steps that are not `live` are not read.

    With `features_first` it takes `(feature, ..., time)`, which is the filter's own layout.
    """

    features_first: bool = False

    @nn.compact
    def __call__(self, x: Array, live: Array, filters: Filter) -> Array:
        axis = 0 if self.features_first else -1
        filtered = convolve(jnp.where(live, x.swapaxes(0, axis), 0), filters).swapaxes(0, axis)
        mixed = Dense(x.shape[axis], features_first=self.features_first, name="mix")(gelu(filtered))
        return layer_norm(x + mixed, "norm", axis)
