"""A sampler and a process of one's own."""

from dataclasses import dataclass

import jax.numpy as jnp

from tsdiff_jax import diffusion


@dataclass(frozen=True)
class Renoise(diffusion.Sampler):
    """Jump to the clean estimate, and noise it afresh to the next level."""

    def step(self, key, state, denoiser, level, following):
        noise = diffusion.normal(key, jnp.shape(state.position))
        return diffusion.State(following.signal * denoiser(state.position, level) + following.noise * noise)


@dataclass(frozen=True)
class QuarterCircle(diffusion.ContinuousSchedule):
    """Signal and noise turn at a steady pace."""

    def scales_at(self, time, xp):
        angle = 0.002 + (xp.pi / 2 - 0.004) * time
        return xp.cos(angle), xp.sin(angle)


PROCESS = diffusion.Process(QuarterCircle(), diffusion.PredictVelocity())
