"""Twisted sequential Monte Carlo (Wu et al. 2023, arXiv:2306.17775), which conditions a model exactly in the limit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion.samplers import DDPM, StepRule
from tsdiff_jax.diffusion.schedules import Denoiser, Schedule
from tsdiff_jax.errors import InputError

_POWERS = np.append(0.7 ** np.arange(12), 0).astype(np.float32)
_FLOOR = 0.03  # of a particle's twist, against their mean, so that no guess can rule a particle out


class Particles(NamedTuple):
    """Equally weighted draws `(particle, *shape)`, and the logarithm of the model's mean weight.

    The draws are NaN if none ended with any weight. `effective_size` is the least over the steps, and if it is
    small there are few independent draws.
    """

    samples: Array
    log_evidence: Array
    effective_size: Array


def sample_smc(
    key: Array,
    denoiser: Denoiser,
    shape: tuple[int, ...],
    log_weight: Callable[[Array], Array],
    *,
    schedule: Schedule,
    num_particles: int = 1000,
    sampler: StepRule = DDPM(),
    proposal: Denoiser | None = None,
    probes: int = 16,
) -> Particles:
    """Draw from the sampler's distribution times `exp(log_weight(clean))`.

    At each step particles are reweighted by a guess at their final weight: its mean over points around their clean
    estimate. A poor guess only adds variance. It needs no gradient, so `log_weight` may be -inf outside a region.

    Args:
        key: the source of all noise.
        denoiser: any callable `(noisy, level) -> clean estimate`.
        shape: of one sample.
        log_weight: maps one sample to a scalar.
        schedule: the noise levels that the denoiser knows.
        num_particles: draws, which are made together.
        sampler: a first-order rule that adds noise: `DDPM`, or `DDIM` with a positive `eta`.
        proposal: a guided denoiser, such as `favour`'s, that moves the particles. Their weights correct for it.
        probes: points for each guess.

    Example:
        >>> from tsdiff_jax import diffusion
        >>> positive = lambda clean: jnp.where((clean > 0).all(), 0.0, -jnp.inf)
        >>> white, schedule = (lambda noisy, level: level.signal * noisy), diffusion.QuadraticSchedule()
        >>> particles = sample_smc(jax.random.key(0), white, (3,), positive, schedule=schedule)
        >>> bool((particles.samples > 0).all()), round(float(jnp.exp(particles.log_evidence)) * 8)
        (True, 1)
    """
    numbers = sampler.levels(schedule)
    levels, weights = sampler.plan(schedule, numbers, from_noise=True)
    if weights.fresh_noise is None or weights.last_estimate is not None:
        raise InputError(f"Sequential Monte Carlo needs a first-order sampler that adds noise, not {sampler}.")
    start_key, probe_key, steps_key, last_key = jax.random.split(key, 4)
    around, axes = jax.random.normal(probe_key, (probes, *shape)), tuple(range(1, 1 + len(shape)))

    def reweighted(key: Array, carry: tuple[Any, ...], twist: Array, always: bool) -> tuple[tuple[Any, ...], Array]:
        """Swap the last twist for this one, and resample systematically if few particles count."""
        log_weights, last_twist, evidence, least = carry
        log_weights = log_weights + twist - last_twist
        gain = _log_mean_exp(log_weights)
        chances = jax.nn.softmax(log_weights)
        size = _effective_size(log_weights)
        due = always | (size < num_particles / 2)
        lots = (jnp.arange(num_particles) + jax.random.uniform(key)) / num_particles * chances.cumsum()[-1]
        last_alive = num_particles - 1 - (chances > 0)[::-1].argmax()
        chosen = jnp.minimum(jnp.searchsorted(chances.cumsum(), lots, side="right"), last_alive)
        chosen = jnp.where(due, chosen, jnp.arange(num_particles))
        return (jnp.where(due, 0, log_weights - gain), twist[chosen], evidence + gain, jnp.minimum(least, size)), chosen

    def step(carry: tuple[Array, Any], row: tuple[Any, ...]) -> tuple[tuple[Array, Any], None]:
        (states, record), (level, weight, step_key) = carry, row
        resampling_key, noise_key = jax.random.split(step_key)
        estimates = jax.vmap(denoiser, (0, None))(states, level)
        doubt = level.noise / jnp.hypot(level.signal, level.noise) * around  # as for standard normal data
        twist = jax.vmap(lambda clean: _log_mean_exp(jax.vmap(log_weight)(clean + doubt)))(estimates)
        twist = jnp.logaddexp(twist, jnp.nan_to_num(_log_mean_exp(twist), neginf=0) + np.log(_FLOOR).item())
        # A twist that few particles share is mostly luck, so it is tempered until enough of them count.
        sizes = _effective_size(record[0] - record[1] + _POWERS[:, None] * twist)
        twist *= jnp.asarray(_POWERS)[jnp.argmax(sizes >= jnp.minimum(sizes.max(), 0.4 * num_particles))]
        (log_weights, *rest), chosen = reweighted(resampling_key, record, twist, always=False)
        states, estimates, noise = states[chosen], estimates[chosen], jax.random.normal(noise_key, states.shape)
        if proposal is not None:
            push = weight.estimate * (jax.vmap(proposal, (0, None))(states, level) - estimates)
            push = jnp.where(weight.fresh_noise > 0, push / jnp.maximum(weight.fresh_noise, 1e-30), 0)
            log_weights, noise = log_weights - (push * (noise + push / 2)).sum(axes), noise + push
        moved = weight.state * states + weight.estimate * estimates + weight.fresh_noise * noise
        return (moved, (log_weights, *rest)), None

    start = jnp.hypot(levels.signal[0], levels.noise[0]) * jax.random.normal(start_key, (num_particles, *shape))
    record = jnp.zeros(num_particles), jnp.zeros(num_particles), jnp.zeros(()), jnp.asarray(num_particles, float)
    rows = levels, jax.tree.map(jnp.asarray, weights), jax.random.split(steps_key, len(numbers))
    (samples, record), _ = jax.lax.scan(step, (start, record), rows)
    (_, _, evidence, least), chosen = reweighted(last_key, record, jax.vmap(log_weight)(samples), True)
    return Particles(jnp.where(jnp.isfinite(evidence), samples[chosen], jnp.nan), evidence, least)


def _effective_size(log_weights: Array) -> Array:
    return 1 / (jax.nn.softmax(log_weights) ** 2).sum(axis=-1)


def _log_mean_exp(values: Array) -> Array:
    return jax.nn.logsumexp(values) - np.log(len(values)).item()
