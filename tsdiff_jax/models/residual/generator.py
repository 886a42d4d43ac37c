"""The default generator: a Gaussian copula, and diffusion on the noise that drives it."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import diffusion, parallel
from tsdiff_jax.diffusion import Level, Network, Process, Sampler
from tsdiff_jax.models.contract import ClosedForm, Footprint, Params, Stage
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.residual.copula import Copula
from tsdiff_jax.models.whole_window import WholeWindowDiffusion
from tsdiff_jax.nn import MLP, Dense, LevelEmbedding, layer_norm, smooth_level_codes, to_activation
from tsdiff_jax.series import Window

_LEVEL_WIDTH = 32


class StepDenoiser(nn.Module):
    """Reads the noise and the path that it makes, step by step. It returns a prediction and a push on the path.

    Both start at zero, the answer for white noise.
    """

    width: int

    @nn.compact
    def __call__(self, noisy: Array, path: Array, side: Array, level_biases: Array) -> tuple[Array, Array]:
        x = Dense(self.width)(jnp.hstack([noisy, jnp.abs(noisy), path, side]))
        x = to_activation(x + self.param("step", nn.initializers.normal(0.1), x.shape))
        for bias, gain in level_biases.reshape(-1, 2, self.width):
            normal = layer_norm(x)
            padded = jnp.pad(normal, ((1, 1), (0, 0)))
            hidden = Dense(self.width)(jnp.hstack([padded[:-2], normal, padded[2:]]))
            hidden += Dense(self.width, use_bias=False)(normal.mean(axis=0)) + bias
            x += Dense(self.width)(nn.relu(hidden) * (1 + gain))
        offset, gain, push = jnp.split(Dense(3 * noisy.shape[1], "zero", zero_bias=True, exact=True)(x), 3, axis=1)
        # The first step sets the level of the whole window, and its law is the least like any other's.
        opening = MLP((3 * self.width, 3 * self.width))(jnp.concatenate([noisy[0], path[0], level_biases[0]]))
        offset += (
            Dense(noisy.shape[1], "zero", use_bias=False, exact=True)(nn.relu(opening))
            * (jnp.arange(len(x)) == 0)[:, None]
        )
        return offset + gain * noisy, push


@dataclass(frozen=True)
class ResidualGenerator(WholeWindowDiffusion):
    """Draws a whole window, or the rest of one whose first steps are observed. Its windows have one length.

    Before any gradient step it has the data's distribution in each channel, and its linear dependence.

    Args:
        width: features at each step of the denoiser.
        blocks: its residual blocks.
        sampler: the default one. A whole window is further from normal than a forecast's errors, so it has more steps.
        first_stage: maps the window to roughly white noise.
        process: schedule, parameterisation and loss.
    """

    width: int = 64
    blocks: int = 2
    sampler: Sampler = diffusion.DPMSolver(12)
    first_stage: Copula = Copula()
    process: Process = Process()

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 3)
        biases, level = self._level_embedding().init_with_output(keys[0], self._level_codes())
        denoiser = StepDenoiser(self.width).init(keys[1], window.shown, window.shown, _side(window), biases[0])
        network = {"level": level["params"], "denoiser": denoiser["params"]}
        return self.init_first_stage(keys[2], window) | {"network": network}

    def stages(self) -> tuple[Stage, ...]:
        return *super().stages(), ClosedForm(self._match_draws, min(self.first_stage.cells, 4_000_000))

    def learned_cells(self, window: Window) -> Array:
        return window.scored & (window.observed | window.scored).all()

    def sample(self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None) -> Array:
        return super().sample(params, key, window, sampler=sampler or self.sampler)

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * self.width * len(window.values)
        return Footprint(activation, activation, sharing=32, training_sharing=32)

    def _match_draws(self, params: Params, windows: Window) -> Params:
        """The few cells that set a window's level count for little in the loss, and ties fit no normal law."""
        blank = windows.replace(observed=np.zeros_like(windows.observed), target=np.ones_like(windows.target))
        return self.first_stage.match_draws(params, parallel.map_windows(self._draw, params, blank))

    def _draw(self, params: Params, window: Window, number: Array) -> Array:
        return self.sample(params, jax.random.key(number), window)

    def network(self, params: Params, window: Window, guess: Any) -> Network:
        weights, side = params["network"], _side(window)
        biases: Any = self._level_embedding().apply({"params": weights["level"]}, self._level_codes())

        def network(noisy: Array, level: Level) -> Any:
            path, pull_back = jax.vjp(guess.scores, noisy)
            inputs = jnp.where(window.observed, guess.opening.clip(-6, 6), noisy), path, side, biases[level.number]
            outputs: Any = StepDenoiser(self.width).apply({"params": weights["denoiser"]}, *inputs)
            return outputs[0] + level.noise * pull_back(outputs[1])[0] / len(noisy) ** 0.5

        return network

    def _level_codes(self) -> Array:
        return smooth_level_codes(self.process.schedule.num_levels, _LEVEL_WIDTH)

    def _level_embedding(self) -> LevelEmbedding:
        return LevelEmbedding(2 * _LEVEL_WIDTH, 2 * self.blocks, self.width)


def _side(window: Window) -> Array:
    return jnp.hstack([window.observed[:, :1], covariate_features(window)])
