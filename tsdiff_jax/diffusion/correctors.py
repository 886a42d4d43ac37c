"""Samplers that call the denoiser more than once at a level, to correct a first-order step."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.diffusion.noise import normal
from tsdiff_jax.diffusion.samplers import Sampler, State
from tsdiff_jax.diffusion.schedules import Denoiser, Level


@dataclass(frozen=True)
class Heun(Sampler):
    """EDM's deterministic second-order sampler (Karras et al. 2022). Each step but the last makes two calls."""

    default_steps = 18

    def step(self, key: Any, state: State, denoiser: Denoiser, level: Level, following: Level) -> State:
        estimate = denoiser(state.position, level)
        slope, euler = _euler(state.position, estimate, level, following)

        def corrected() -> Array:
            later_slope = (euler - following.signal * denoiser(euler, following)) / following.noise
            length = following.noise - following.signal * level.noise / level.signal
            return euler + length * (later_slope - slope) / 2

        return State(jax.lax.cond(following.noise > 0, corrected, lambda: euler))


@dataclass(frozen=True)
class PredictorCorrector(Sampler):
    """Langevin steps at each level, and then a deterministic step to the next (Song et al. 2021).

    Args:
        corrections: Langevin steps, at one call each.
        step_size: each one's, as a share of the level's noise variance. Larger ones widen the samples.
    """

    corrections: int = 1
    step_size: float = 0.1

    default_steps = 50

    def step(self, key: Any, state: State, denoiser: Denoiser, level: Level, following: Level) -> State:
        def langevin(position: Array, noise: Array) -> tuple[Array, None]:
            drift = level.signal * denoiser(position, level) - position
            return position + self.step_size * drift + (2 * self.step_size) ** 0.5 * level.noise * noise, None

        noises = normal(key, (self.corrections, *jnp.shape(state.position)), state.position.dtype)
        position = jax.lax.scan(langevin, state.position, noises)[0]
        return State(_euler(position, denoiser(position, level), level, following)[1])


def _euler(position: Array, estimate: Array, level: Level, following: Level) -> tuple[Array, Array]:
    """Return the noise that an estimate implies, and the point with that noise at the following level."""
    implied = (position - level.signal * estimate) / level.noise
    return implied, following.signal * estimate + following.noise * implied
