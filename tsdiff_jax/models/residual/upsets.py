"""Made-up changes of regime. A table holds too few real ones to teach a network what to do after one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.series import Window

_SIZE = 0.5  # of a change: in the logarithm of the swing, and in the history's deviations
_CHANCE = 0.7  # for each channel
_SLOWEST = 32  # steps that a change may take


def upset(key: Array, window: Window, horizon: int) -> Array:
    """Return the values, scaled about their lows and shifted from some step of the history on."""
    steps, channels = window.values.shape
    keys, history = jax.random.split(key, 5), steps - horizon
    latest = min(horizon / 4, history / 2)
    age = jnp.exp(jax.random.uniform(keys[0], minval=np.log(latest), maxval=np.log(history / 2)))
    progress = (jnp.arange(steps)[:, None] - history + age) / _SLOWEST ** jax.random.uniform(keys[1])
    progress = progress.clip(0, 1) * jax.random.bernoulli(keys[2], _CHANCE, (channels,))
    growth, shift = _SIZE * (jax.random.normal(keys[3], (2, 1)) + jax.random.normal(keys[4], (2, channels))) / 2**0.5

    past, seen = window.shown[:history], window.observed[:history]
    count = jnp.maximum(seen.sum(axis=0), 1)
    mean = past.sum(axis=0) / count
    deviation = jnp.sqrt(jnp.sum((past - mean) ** 2, axis=0, where=seen) / count)
    low = jnp.maximum(mean - 1.6 * deviation, jnp.where(seen, past, mean).min(axis=0))
    return window.values + progress * (jnp.expm1(growth) * (window.values - low) + shift * deviation)
