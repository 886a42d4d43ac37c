"""TimeGrad's whole-horizon variant, which is not in the paper."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from tsdiff_jax import diffusion
from tsdiff_jax.diffusion import Denoiser, Level, Network, Sampler
from tsdiff_jax.models.first_stages.base import LocationScale
from tsdiff_jax.models.inputs import check_horizon, place_horizon
from tsdiff_jax.models.precision import in_own_precision
from tsdiff_jax.models.protocols import Footprint, Params
from tsdiff_jax.models.timegrad.history import History, RecurrentForecaster
from tsdiff_jax.nn import Dense, apply, layer_norm
from tsdiff_jax.series import Window


class HorizonMLP(nn.Module):
    """Denoises a flattened `(horizon, channel)` block, so that every cell can depend on every other."""

    width: int

    @nn.compact
    def __call__(self, noisy: Array, biases: Array) -> Array:
        x = Dense(self.width)(noisy.ravel())
        for bias in biases:
            x += Dense(self.width)(nn.silu(Dense(self.width)(layer_norm(x)) + bias))
        # The gain carries each cell's own noise past a hidden layer that may be narrower than the block.
        offset, gain = Dense(2 * noisy.size, "zero", zero_bias=True, exact=True)(layer_norm(x)).reshape(2, *noisy.shape)
        return offset + gain * noisy


@dataclass(frozen=True)
class TimeGradHorizon(RecurrentForecaster):
    """An encoder reads the past, and one reverse process draws the whole horizon.

    A path costs one network call for each sampling step, not one for each sampling step and time step. Besides
    the options of `RecurrentForecaster`:

    Args:
        width: units in the denoiser's hidden layers.
        blocks: its residual blocks.
    """

    width: int = 256
    blocks: int = 2

    most_updates = 3000

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 4)
        params, history, encoded = self._init_history(keys[0], window)
        block, biases = history.values[-self.horizon :], jnp.zeros((self.blocks, self.width))
        parts = {
            "level": self._embedding(self.blocks, self.width).init(keys[1]),
            "condition": self._projection().init(keys[2], self._context_features(history, encoded)),
            "denoiser": HorizonMLP(self.width).init(keys[3], block, biases),
        }
        params["network"] |= {name: part["params"] for name, part in parts.items()}
        return params

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Scalar:
        noise_key, dropout_key = jax.random.split(key)
        history = self._read(params, window, teacher_forcing=True)
        clean = self._guess(history).encode(history.values[-self.horizon :])
        network = self._network(params, history, dropout_key if training else None)
        return self.process.loss(noise_key, network, clean, window.scored[-self.horizon :])

    def denoiser(self, params: Params, window: Window) -> Denoiser:
        """Return the denoiser of the horizon, over `(horizon, channel)`."""
        return self.process.denoiser(self._network(params, self._read(params, window)))

    def decode(self, params: Params, window: Window, clean: Array) -> Float[Array, "time channel"]:
        history = self._read(params, window)
        return place_horizon(window, history.scaling.decode(self._guess(history).decode(clean)))

    @in_own_precision
    def sample(
        self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        check_horizon(window, self.horizon, sampling=True)
        shape, schedule = (self.horizon, window.values.shape[1]), self.process.schedule
        clean = diffusion.sample(key, self.denoiser(params, window), shape, schedule=schedule, sampler=sampler)
        return self.decode(params, window, clean)

    def footprint(self, window: Window) -> Footprint:
        block_bytes = 4 * max(self.width, self.horizon * window.values.shape[1])
        return Footprint(block_bytes, block_bytes)

    def _guess(self, history: History) -> LocationScale:
        last = history.values[self.history - 1]
        return LocationScale(last if self.scaling == "change" else jnp.zeros_like(last), jnp.ones_like(last))

    def _context_features(self, history: History, encoded: Array) -> Array:
        return jnp.concatenate([encoded, history.covariates[-self.horizon :].ravel()])

    def _network(self, params: Params, history: History, dropout_key: Array | None = None) -> Network:
        weights = params["network"]
        _, encoded = self._encode(params, history, self.history + 1, dropout_key)
        condition = apply(self._projection(), weights["condition"], self._context_features(history, encoded[-1]))
        biases = apply(self._embedding(self.blocks, self.width), weights["level"])

        def network(noisy: Array, level: Level) -> Any:
            bias = level.look_up(biases) + condition.reshape(self.blocks, self.width)
            return apply(HorizonMLP(self.width), weights["denoiser"], noisy, bias)

        return network

    def _projection(self) -> Dense:
        return Dense(self.blocks * self.width)
