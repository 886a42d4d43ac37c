"""The probability-flow ODE (Song et al. 2021, arXiv:2011.13456): a sampler, and the likelihood that it defines.

The state is scaled to `cos(angle) · clean + sin(angle) · ε`, so standard normal data stands still. A denoiser knows
only its schedule's levels, so the solver is Heun's, which reads the field at the ends of its steps alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import ode
from tsdiff_jax.diffusion.samplers import Sampler
from tsdiff_jax.diffusion.schedules import Level, Schedule


@dataclass(frozen=True)
class ProbabilityFlow(Sampler):
    """Integrates the ODE through `num_steps` levels, all of them by default, at two network calls for each."""

    def run(self, denoiser: Callable[[Array, Level], Array], start: Array, schedule: Schedule) -> Array:
        """Return the state at each level, from `start` at the first, and then the sample."""
        numbers = self.levels(schedule)
        scales = schedule.scales_of(numbers)
        radii = jnp.asarray(np.hypot(*scales)).reshape(-1, *[1] * start.ndim)
        path = start[None]
        if len(numbers) > 1:
            later = _solve(_velocity(denoiser, schedule, numbers), start / radii[0], _angles(schedule, numbers))
            path = jnp.concatenate([path, later * radii[1:]])
        return jnp.concatenate([path, denoiser(path[-1], schedule.level(numbers[-1]))[None]])


def log_density(
    key: Array,
    denoiser: Callable[[Array, Level], Array],
    clean: Array,
    *,
    schedule: Schedule,
    cells: Array | None = None,
    probes: int | None = 2,
) -> Array:
    """Return the log density of `clean` under the denoiser's distribution, blurred by the schedule's least noise.

    Args:
        key: fixes the probes.
        denoiser: any callable `(noisy, level) -> clean estimate`.
        clean: the point.
        schedule: the noise levels that the denoiser knows.
        cells: those that are drawn; all by default. The others stand still.
        probes: random directions that estimate the divergence without bias. None is exact, at one for each cell.
    """
    numbers = np.arange(schedule.num_levels)
    velocity, angles = _velocity(denoiser, schedule, numbers), _angles(schedule, numbers)
    counted = jnp.ones(clean.shape, bool) if cells is None else cells
    if probes is None:
        directions = jnp.eye(clean.size).reshape(-1, *clean.shape) * counted
    else:
        directions = jax.random.rademacher(key, (probes, *clean.shape), clean.dtype) * counted / probes**0.5

    def field(angle: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rate, jacobian = jax.linearize(lambda point: counted * velocity(angle, point), state[0])
        return rate, (directions * jax.vmap(jacobian)(directions)).sum()

    shrunk = float(np.cos(angles[0]))
    points, growth = _solve(field, (shrunk * clean, jnp.zeros((), clean.dtype)), angles)
    return (jax.scipy.stats.norm.logpdf(points[-1]) + float(np.log(shrunk))).sum(where=counted) + growth[-1]


def _angles(schedule: Schedule, numbers: np.ndarray) -> np.ndarray:
    signal, noise = schedule.scales_of(numbers)
    return np.arctan2(noise, signal)


def _velocity(
    denoiser: Callable[[Array, Level], Array], schedule: Schedule, numbers: np.ndarray
) -> Callable[[Array, Array], Array]:
    def velocity(angle: Array, state: Array) -> Array:
        level = schedule.level(jnp.asarray(numbers)[jnp.abs(_angles(schedule, numbers) - angle).argmin()])
        radius = jnp.hypot(level.signal, level.noise)
        return (level.signal * state - radius * denoiser(radius * state, level)) / level.noise

    return velocity


def _solve(field: Callable[[Array, Any], Any], start: Any, angles: np.ndarray) -> Any:
    term, saveat = ode.ODETerm(lambda angle, state, _: field(angle, state)), ode.SaveAt(steps=True)
    return ode.solve(term, ode.Heun(), angles[0], angles[-1], start, controller=ode.StepTo(angles), saveat=saveat).ys
