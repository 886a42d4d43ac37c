"""Regime-shift augmentation. A table holds too few real shifts to teach a network what to do after one."""

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.series import Window

_SIZE = 0.5  # of a change: in the logarithm of the swing, and in the history's deviations
_CHANCE = 0.7  # for each channel
_TRANSIENT = 0.5  # the share of shifts that end after about a cycle. Most of those are lulls, as a holiday is.
_SLOWEST = 32  # steps that a change may take


def regime_shift(key: Array, window: Window, horizon: int, cycle: int) -> Array:
    """Return the values, scaled about their lows and shifted from some step of the history on, or for a while."""
    steps, channels = window.values.shape
    keys, history = jax.random.split(key, 5), steps - horizon
    transient = jax.random.bernoulli(keys[1], _TRANSIENT)
    progress = _progress(keys[0], transient, history, horizon, cycle) * jax.random.bernoulli(
        keys[2], _CHANCE, (channels,)
    )
    growth, shift = _SIZE * (jax.random.normal(keys[3], (2, 1)) + jax.random.normal(keys[4], (2, channels))) / 2**0.5
    growth, shift = jnp.where(transient, 3 * growth.clip(max=0.2), growth), shift * ~transient

    past, seen = window.shown[:history], window.observed[:history]
    count = jnp.maximum(seen.sum(axis=0), 1)
    mean = past.sum(axis=0) / count
    deviation = jnp.sqrt(jnp.sum((past - mean) ** 2, axis=0, where=seen) / count)
    low = jnp.maximum(mean - 1.6 * deviation, jnp.where(seen, past, mean).min(axis=0))
    return window.values + progress * (jnp.expm1(growth) * (window.values - low) + shift * deviation)


def _progress(key: Array, transient: Array, history: int, horizon: int, cycle: int) -> Array:
    """Return how far the shift has come at each step, from 0 to 1."""
    age_key, pace_key, length_key = jax.random.split(key, 3)
    lasting_age = _log_uniform(age_key, min(horizon / 4, history / 2), history / 2)
    age = jnp.where(transient, jax.random.uniform(age_key, minval=1, maxval=min(3 * cycle, history)), lasting_age)
    since = jnp.arange(-history, horizon)[:, None] + age
    until = jnp.where(transient, _log_uniform(length_key, cycle / 2, 2 * cycle), jnp.inf) - since
    return (jnp.minimum(since, until) / jnp.where(transient, 2, _log_uniform(pace_key, 1, _SLOWEST))).clip(0, 1)


def _log_uniform(key: Array, least: float, most: float) -> Array:
    return least * (most / least) ** jax.random.uniform(key)
