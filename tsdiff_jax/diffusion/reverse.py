"""The reverse process: the one scan that runs every sampler for every model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion.flow import ProbabilityFlow
from tsdiff_jax.diffusion.samplers import DPMSolver, Sampler, StepRule, StepWeights
from tsdiff_jax.diffusion.schedules import Level, Schedule


class Estimate(NamedTuple):
    """A clean estimate with its variance in each cell, which DDPM and DDIM add to their own."""

    clean: Array
    variance: Array


class MixedKey(NamedTuple):
    """Several keys in place of one. Their noises are added with these `weights`, whose squares sum to 1.

    Each draw has its usual distribution, and draws that have some keys in common are correlated.
    """

    keys: Array
    weights: Array


Denoiser = Callable[[Array, Level], Array]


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
    signal, noise = (np.append(scale[numbers], end) for scale, end in zip(schedule.scales(), (1, 0), strict=True))
    start_key, noise_key = (
        jax.vmap(jax.random.split, out_axes=1)(key.keys) if isinstance(key, MixedKey) else jax.random.split(key)
    )

    def normal(keys: Array, *form: Any) -> Array:
        if not isinstance(key, MixedKey):
            return jax.random.normal(keys, *form)
        return (jax.vmap(lambda one: jax.random.normal(one, *form))(keys).T * key.weights).T.sum(axis=0)

    from_noise, spread = start is None, float(np.hypot(signal[0], noise[0]))
    start = spread * normal(start_key, shape) if start is None else start
    if isinstance(sampler, ProbabilityFlow):
        states = sampler.run(lambda *point: jax.tree.leaves(denoiser(*point))[0], start, schedule)
        return states if return_path else states[-1]
    assert isinstance(sampler, StepRule)
    weights = sampler.weights(signal, noise)
    if from_noise and sampler.corrected_start:
        weights.state[0] *= noise[0] / spread
        weights.estimate[0] = signal[1]
    stochastic, multistep = bool(weights.fresh_noise.any()), bool(weights.last_estimate.any())

    def step(carry: tuple[Array, Array | None], row: tuple[Level, StepWeights, Array]) -> tuple[Any, Array | None]:
        (state, last_estimate), (level, weight, step_key) = carry, row
        output = denoiser(state, level)
        estimate = output.clean if isinstance(output, Estimate) else output
        if estimate.shape != state.shape:
            raise ValueError(f"The denoiser returned shape {estimate.shape} for an input of shape {state.shape}.")
        moved = weight.state * state + weight.estimate * estimate
        if last_estimate is not None:
            moved, last_estimate = moved + weight.last_estimate * last_estimate, estimate.astype(state.dtype)
        fresh = normal(step_key, state.shape, state.dtype)
        if isinstance(output, Estimate) and sampler.takes_variance:
            # The law of total variance (Bao et al. 2022), which holds on any grid.
            moved += jnp.sqrt(weight.fresh_noise**2 + weight.estimate**2 * output.variance) * fresh
        elif stochastic:
            moved += weight.fresh_noise * fresh
        return (moved.astype(state.dtype), last_estimate), moved if return_path else None

    # Whatever the loop carries or derives for itself costs a GPU one more launch at each step.
    fold_in = jax.vmap(jax.random.fold_in, (0, None)) if isinstance(key, MixedKey) else jax.random.fold_in
    step_keys = jax.vmap(fold_in, (None, 0))(noise_key, numbers)
    rows = schedule.level(numbers), jax.tree.map(jnp.asarray, weights), step_keys
    (final, _), path = jax.lax.scan(step, (start, jnp.zeros_like(start) if multistep else None), rows)
    return final if path is None else jnp.concatenate([start[None], path])
