"""How covariates enter a model, and the check that a window is the kind that the model was made for."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.series import Window

_LABELS = {"values": "channels", "known": "known covariates", "past": "past covariates", "static": "static covariates"}


def _widths(window: Window) -> dict[str, int]:
    return {name: 0 if (array := getattr(window, name)) is None else array.shape[-1] for name in _LABELS}


def record_inputs(window: Window, channels: int | None = None) -> dict[str, Array]:
    """Return arrays whose lengths record the window's widths. As shapes, they can be checked under `jit`."""
    if channels not in (None, window.values.shape[-1]):
        raise InputError(f"The model is for {channels} channels, but the window has shape {window.values.shape}.")
    return {name: jnp.zeros(width) for name, width in _widths(window).items() if width}


def check_inputs(record: dict[str, Array], window: Window) -> None:
    """Refuse a window with other channels or covariates than the record's, so that none is dropped."""
    shapes = {name: getattr(window, name).shape for name in ("values", "observed", "target")}
    if window.values.ndim != 2 or len(set(shapes.values())) > 1:
        raise InputError(
            f"A window's values and masks must all be (time, channel), got {shapes}. Use vmap for a batch."
        )
    for name, width in _widths(window).items():
        expected = len(record.get(name, ()))
        if width != expected:
            raise InputError(f"The model was initialised with {expected} {_LABELS[name]}, but the window has {width}.")


def covariate_features(window: Window, *, delay_past: bool = False) -> Array:
    """Return every covariate as `(time, feature)`, with zero where it is unknown or may not be read.

    Past covariates come with flags for those steps. `delay_past` moves them one step later, for a model that
    reads a step's features before it draws that step.
    """
    steps = len(window.times)
    parts = [jnp.zeros((steps, 0))]
    if window.known is not None:
        parts.append(window.known)
    if window.static is not None:
        parts.append(jnp.tile(window.static, (steps, 1)))
    if window.past is not None:
        past = jnp.where(window.future[:, None], jnp.nan, window.past)
        if delay_past:
            past = jnp.pad(past[:-1], ((1, 0), (0, 0)), constant_values=jnp.nan)
        parts += [past, jnp.isnan(past)]
    features = jnp.concatenate(parts, axis=1)
    return jnp.where(window.live[:, None] & ~jnp.isnan(features), features, 0)


def last_steps(array: Array, length: int) -> Array:
    """Return the last `length` rows, with zeros in front if there are fewer."""
    return jnp.pad(array, ((max(length - len(array), 0), 0), (0, 0)))[-length:]


def check_horizon(window: Window, horizon: int, *, sampling: bool = False) -> None:
    """Refuse a window that a forecast-only model cannot serve. Targets are checked only if they are not traced."""
    if len(window.values) <= horizon:
        raise InputError(
            f"The window has {len(window.values)} steps, which leaves no history before a horizon of {horizon}."
        )
    if sampling and not isinstance(window.target, jax.core.Tracer) and np.asarray(window.target)[:-horizon].any():
        raise InputError(
            f"This model draws only the last {horizon} steps, but the window has earlier targets. "
            "Mark gaps in the history as neither observed nor target, or fill them with CSDI or Residual."
        )


def place_horizon(window: Window, drawn: Array) -> Array:
    """Return the window's values with `drawn` in its last steps. Earlier targets were not drawn, so they are NaN."""
    before = len(window.values) - len(drawn)
    return window.complete(jnp.pad(drawn, ((before, 0), (0, 0)), constant_values=jnp.nan))
