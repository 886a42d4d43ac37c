"""Simple fills at uneven times, and summaries of each channel, which the heads read beside the hidden state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.models.dhs.state import FIRST, LAST, squash
from tsdiff_jax.series import Window, last_observed, line_between, next_observed

_REACHES = (0.15, 1.0)  # of the local means, in the model's own time


class Anchors(NamedTuple):
    """For each cell: the straight line, the `moves` from it to other fills, and what says how far to trust them."""

    line: Array
    moves: Array
    features: Array


def find_anchors(window: Window, times: Array) -> Anchors:
    values, seen = window.shown, window.observed
    sides = last_observed(values, seen), next_observed(values, seen)
    steps = jnp.arange(len(times))[:, None]
    time_deltas = [
        jnp.abs(times[(steps + sign * side.distance).clip(0, len(times) - 1)] - times[:, None]) + 1e-3
        for sign, side in zip((-1, 1), sides, strict=True)
    ]
    line, *_ = line_between(
        sides[0]._replace(distance=time_deltas[0]), sides[1]._replace(distance=time_deltas[1]), nearest=0
    )

    # Taken outwards from the nearest observation, so that a distant time still averages the closest ones.
    centres = jnp.minimum(times, jnp.where(seen.any(axis=1), times, FIRST).max())
    kernels = (jnp.exp(-jnp.abs(centres[:, None] - times) / reach) + 1e-6 for reach in _REACHES)
    means = [kernel @ values / (kernel @ seen.astype(values.dtype) + 1e-12) for kernel in kernels]
    count = seen.sum(axis=0)
    level = values.sum(axis=0) / jnp.maximum(count, 1)
    spreads = (jnp.abs(values - centre).sum(axis=0, where=seen) / jnp.maximum(count, 1) for centre in (level, means[0]))
    fills = [*(jnp.where(side.found, side.value, line) for side in sides), *means, level, jnp.zeros(())]
    moves = jnp.stack([fill - line for fill in fills], axis=-1)
    features = [
        *(jnp.where(side.found, jnp.log(wait + 0.01), 4) / 2 for side, wait in zip(sides, time_deltas, strict=True)),
        *(jnp.log(spread + 0.03) / 2 for spread in spreads),
        jnp.log1p(count) / 2,
        jnp.log(jnp.abs(sides[0].value - sides[1].value) + 0.05) * (sides[0].found & sides[1].found) / 2,
    ]
    return Anchors(line, moves, jnp.dstack([squash(moves), *jnp.broadcast_arrays(*features)]))


def summarise_channels(window: Window, times: Array) -> Array:
    """Return each channel's extremes, first and last values, means over time and counts, as one vector."""
    values, seen = squash(window.shown), window.observed
    progress = ((times - FIRST) / (LAST - FIRST))[:, None]
    ends = next_observed(values, seen).value[0], last_observed(values, seen).value[-1]
    extremes = (
        jnp.where(seen.any(axis=0), sign * jnp.max(sign * values, 0, where=seen, initial=-1e9), 0) for sign in (-1, 1)
    )
    weights = [seen * jnp.exp(tilt * (progress - 0.5)) for tilt in (-4, 0, 4)]
    means = [(weight * values).sum(axis=0) / (weight.sum(axis=0) + 1e-6) for weight in weights]
    counts = [jnp.log1p(weight.sum(axis=0)) / 2 for weight in weights[1:]]
    return jnp.concatenate([*ends, *extremes, *means, *counts])


def lines_at(window: Window, times: Array, asked: Array) -> Array:
    """Return, for each time asked, the straight lines there and two times to each side, and how near a row is."""
    valid, later = window.observed.any(axis=1), times - asked[:, None]
    nearest = [jnp.where(valid & (sign * later >= 0), sign * later, 1e3) for sign in (-1, 1)]
    pulls = sum(
        jax.nn.one_hot(side.argmin(axis=1), len(times)) / (side.min(axis=1, keepdims=True) + 1e-3) for side in nearest
    )
    lines = pulls / jnp.sum(pulls, axis=1, keepdims=True) @ squash(find_anchors(window, times).line)
    padded, time_deltas = (
        jnp.pad(lines, ((2, 2), (0, 0)), mode="edge"),
        [jnp.tanh(2 * side.min(axis=1)) for side in nearest],
    )
    return jnp.column_stack([lines, padded[:-4], padded[4:], *time_deltas])
