"""Taking an `AdjustedWindow`'s effects out of its history, and putting them back into its forecast."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from tsdiff_jax.models.first_stages.forecast.summaries import Summary
from tsdiff_jax.series import AdjustedWindow, Window

_LEAST_GAIN = 0.3  # against the window's mean, of a step that still shows the level
_STEPS_BEFORE = 7  # the horizon, that count towards its usual level


def without_effects(window: Any) -> Window:
    """Return a window, or a stack of them, with its adjusted values."""
    if not isinstance(window, AdjustedWindow) or window.gain is None:
        return window
    gain, offset = jnp.asarray(window.gain), jnp.asarray(window.offset)
    telling = gain > _LEAST_GAIN * gain.mean(axis=-2, keepdims=True)
    return window.replace(values=(window.values - offset) / gain, observed=window.observed & telling)


def with_effects(summary: Summary, baseline: Array, window: Any) -> tuple[Summary, Array]:
    """Return both in the window's own units. Effects are estimates, so the spread may depend on their size."""
    if not isinstance(window, AdjustedWindow) or window.gain is None:
        return summary, baseline
    gain, offset, horizon = jnp.asarray(window.gain), jnp.asarray(window.offset), len(baseline)
    level = (gain * summary.last + offset)[-horizon - _STEPS_BEFORE :]
    sudden = jnp.log1p(jnp.abs(level - level.mean(axis=0))[-horizon:] / summary.scale)
    volatility = jnp.dstack([summary.volatility, jnp.log(gain[-horizon:]), sudden])
    summary = summary._replace(scale=summary.scale * gain[-horizon:], volatility=volatility)
    return summary, gain[-horizon:] * baseline + offset[-horizon:]
