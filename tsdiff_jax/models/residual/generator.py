"""The default generator: a Gaussian copula, and diffusion on the noise that drives it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tsdiff_jax import diffusion
from tsdiff_jax.diffusion import Level, Network, Process, Sampler
from tsdiff_jax.models.first_stages.copula import Copula, generator_recipe
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, batch_for
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, Stage
from tsdiff_jax.models.whole_window import WholeWindowDiffusion
from tsdiff_jax.nn import MLP, Dense, TimestepEmbedding, apply, init, init_with_output, layer_norm, to_activation
from tsdiff_jax.series import Window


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
        # The first step sets the level of the whole window, and its distribution is the least like any other's.
        opening = MLP((3 * self.width, 3 * self.width))(jnp.concatenate([noisy[0], path[0], level_biases[0]]))
        offset += (
            Dense(noisy.shape[1], "zero", use_bias=False, exact=True)(nn.relu(opening))
            * (jnp.arange(len(x)) == 0)[:, None]
        )
        return offset + gain * noisy, push


@dataclass(frozen=True)
class ResidualGenerator(WholeWindowDiffusion, HasFootprint):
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

    jobs: ClassVar[tuple[Job, ...]] = ("generate",)

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a model whose denoiser is about three times as wide as the table."""
        length, model = data.window(data.length), cls(int(np.clip(3 * data.channels, 48, 128)))
        return generator_recipe(lambda _: Recipe(model, length, Settings(6000, batch_for(1536, length), 4e-3)), data)

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 3)
        biases, level = init_with_output(self._embedding(), keys[0])
        denoiser = init(StepDenoiser(self.width), keys[1], window.shown, window.shown, _side(window), biases[0])
        return self.init_first_stage(keys[2], window) | {"network": {"level": level, "denoiser": denoiser}}

    def stages(self) -> tuple[Stage, ...]:
        # The few cells that set a window's level count for little in the loss, and ties fit no normal distribution.
        cells = min(self.first_stage.cells, 4_000_000)
        return *super().stages(), ClosedFormStage(self.first_stage.match_draws, cells, prepare=self._draw)

    def loss_mask(self, window: Window) -> Array:
        return window.scored & (window.observed | window.scored).all()

    def sample(
        self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        return super().sample(params, key, window, sampler=sampler or self.sampler)

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * self.width * len(window.values)
        return Footprint(activation, activation, sharing=32, training_sharing=32)

    def _draw(self, params: Params, window: Window, number: Array) -> Array:
        blank = window.replace(observed=jnp.zeros_like(window.observed), target=jnp.ones_like(window.target))
        return self.sample(params, jax.random.key(number), blank)

    def network(self, params: Params, window: Window, guess: Any) -> Network:
        weights, side = params["network"], _side(window)
        biases = apply(self._embedding(), weights["level"])

        def network(noisy: Array, level: Level) -> Any:
            path, pull_back = jax.vjp(guess.scores, noisy)
            inputs = jnp.where(window.observed, guess.opening.clip(-6, 6), noisy), path, side, level.look_up(biases)
            outputs = apply(StepDenoiser(self.width), weights["denoiser"], *inputs)
            return outputs[0] + level.noise * pull_back(outputs[1])[0] / len(noisy) ** 0.5

        return network

    def _embedding(self) -> TimestepEmbedding:
        return TimestepEmbedding(self.process.schedule.num_levels, 64, 2 * self.blocks, self.width)


def _side(window: Window) -> Array:
    return jnp.hstack([window.observed[:, :1], covariate_features(window)])
