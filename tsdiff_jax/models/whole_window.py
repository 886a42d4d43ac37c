"""Models with one reverse process over every cell of a window, on an optional first stage."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import diffusion
from tsdiff_jax.diffusion import Denoiser, Network, Process, Sampler
from tsdiff_jax.models.contract import Descent, Params, Stage
from tsdiff_jax.models.first_stage import LARGEST_RESIDUAL, FirstStage, Guess, Standardiser, add_first_stage
from tsdiff_jax.models.inputs import check_inputs, record_inputs
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.series import Window


class WholeWindowDiffusion(MixedPrecision, ABC):
    """The base of a diffusion model. A frozen dataclass with these two fields adds `init` and `network`.

    `init` returns `init_first_stage(...)` and, under "network", the weights that gradients move.
    """

    first_stage: FirstStage | None
    process: Process

    @abstractmethod
    def network(self, params: Params, window: Window, guess: Standardiser) -> Network:
        """Return `(noisy, level) -> prediction`, having worked out all that does not depend on the noisy input."""

    def learned_cells(self, window: Window) -> Array:
        return window.scored

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        truth_key, noise_key = jax.random.split(key)
        guess, clean = self.lesson(params, truth_key, window)
        return self.process.loss(noise_key, self.network(params, window, guess), clean, self.learned_cells(window))

    def stages(self) -> tuple[Stage, ...]:
        return *(self.first_stage.stages() if self.first_stage else ()), Descent(self.loss, moves=("network",))

    def denoiser(self, params: Params, window: Window) -> Denoiser:
        return self.process.denoiser(self.network(params, window, self.guess(params, window)))

    def encode(self, params: Params, window: Window) -> Array:
        return self.guess(params, window).encode(window.truth)

    def decode(self, params: Params, window: Window, clean: Array) -> Array:
        return window.complete(self.guess(params, window).decode(clean))

    @in_own_precision
    def sample(self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None) -> Array:
        guess = self.guess(params, window)
        denoiser = self.process.denoiser(self.network(params, window, guess))
        clean = diffusion.sample(key, denoiser, window.values.shape, schedule=self.process.schedule, sampler=sampler)
        return window.complete(guess.decode(clean))

    def init_first_stage(self, key: Array, window: Window, channels: int | None = None) -> Params:
        params: Params = {"inputs": record_inputs(window, channels)}
        return add_first_stage(params, self.first_stage, key, window) if self.first_stage else params

    def guess(self, params: Params, window: Window) -> Standardiser:
        check_inputs(params["inputs"], window)
        if self.first_stage:
            return self.first_stage.guess(params, window)
        return Guess(jnp.zeros_like(window.shown), jnp.ones_like(window.shown))

    def lesson(self, params: Params, key: Array, window: Window) -> tuple[Standardiser, Array]:
        """Return the guess, and the clean values that the learned cells should be denoised to."""
        guess = self.guess(params, window)
        clean = window.truth
        if self.first_stage:
            clean = guess.encode(self.first_stage.truth(params, key, window)).clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
        return jax.lax.stop_gradient((guess, jnp.where(self.learned_cells(window), clean, 0)))
