"""The reverse process: the one scan that runs every sampler for every model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion.flow import ProbabilityFlow
from tsdiff_jax.diffusion.noise import MixedKey, normal, split_over_steps
from tsdiff_jax.diffusion.samplers import DPMSolver, Sampler, State, StepRule
from tsdiff_jax.diffusion.schedules import Estimate, Level, Schedule

_MOST_STORED_STEPS = 16  # of a longer loop, a gradient keeps only the states and works the rest out again


def sample(
    key: Array | MixedKey,
    denoiser: Callable[[Array, Level], Array | Estimate],
    shape: tuple[int, ...],
    *,
    schedule: Schedule,
    sampler: Sampler | None = None,
    start: Array | None = None,
    return_path: bool = False,
) -> Array:
    """Draw one sample by running the reverse process.

    Args:
        key: the source of all noise.
        denoiser: any callable `(noisy, level) -> clean estimate`.
        shape: the shape of the sample.
        schedule: the noise levels that the denoiser knows.
        sampler: the step rule and grid; `DPMSolver()` by default.
        start: the state at the grid's first level, in place of pure noise.
        return_path: return every state, `(num_steps + 1, *shape)`, from the first to the sample.

    Example:
        >>> def standard_normal(noisy, level):
        ...     return level.signal * noisy
        >>> from tsdiff_jax.diffusion import CosineSchedule
        >>> sample(jax.random.key(0), standard_normal, (24, 3), schedule=CosineSchedule()).shape
        (24, 3)
    """
    sampler = sampler or DPMSolver()
    numbers = sampler.levels(schedule)
    # Whatever the loop carries or derives for itself costs a GPU one more launch at each step.
    start_key, step_keys = split_over_steps(key, numbers if numbers.dtype.kind == "i" else np.arange(len(numbers)))
    from_noise = start is None
    rows = jax.tree.map(jnp.asarray, sampler.plan(schedule, numbers, from_noise=from_noise))
    if start is None:
        signal, noise = schedule.scales_of(numbers[:1])
        start = jnp.asarray((signal**2 + noise**2) ** 0.5)[0] * normal(start_key, shape)

    def checked(noisy: Array, level: Level) -> Any:
        output = denoiser(noisy, level)
        clean = output.clean if isinstance(output, Estimate) else output
        if clean.shape != noisy.shape:
            raise ValueError(f"The denoiser returned shape {clean.shape} for an input of shape {noisy.shape}.")
        return output if sampler.takes_variance and not sampler.guidance else clean

    guided = sampler.guidance(checked) if sampler.guidance else checked
    if isinstance(sampler, ProbabilityFlow):
        states = sampler.run(guided, start, schedule)
        return states if return_path else states[-1]
    if from_noise and not isinstance(sampler, StepRule):
        # Pure noise lacks the trace of the data that the first level holds. A step rule's weights make up for that.
        first = jax.tree.map(lambda part: part[0], rows[0])
        start = first.signal * guided(start, first) + first.noise / jnp.hypot(first.signal, first.noise) * start

    def step(state: State, row: tuple[Any, ...]) -> tuple[State, Array | None]:
        position, memory = sampler.step(row[0], state, guided, *row[1:])
        return State(position.astype(state.position.dtype), memory), position if return_path else None

    body = jax.checkpoint(step, prevent_cse=False) if len(numbers) > _MOST_STORED_STEPS else step
    final, path = jax.lax.scan(body, sampler.init(start), (step_keys, *rows))
    return final.position if path is None else jnp.concatenate([start[None], path])
