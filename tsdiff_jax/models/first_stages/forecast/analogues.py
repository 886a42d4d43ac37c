"""What the earlier cycles of a history did at each phase, as medians that an odd day does not move."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

MOST_CYCLES = 28
_ROUNDS = 3
_WITH_SPREADS = 3  # the first kinds


class Analogues(NamedTuple):
    """Each part is `(kind, phase, channel)`. The spreads are mean deviations on each side of some of the medians."""

    centres: Array
    below: Array
    above: Array


def find_analogues(cycles: Array, seen: Array, usual: Array, phases: int) -> Analogues:
    """Forecast the first `phases` of the next of some `(cycle, phase, channel)` values. `usual` stands in for gaps."""
    cycles = jnp.where(seen, cycles, usual)
    age = np.arange(len(cycles) - 1, dtype=np.float32)[::-1, None, None]
    slow, fast = ((seen[1:, :phases] + 1e-3) * 0.5 ** (age / half_life) for half_life in (12, 3))
    outcomes, end, level = (
        cycles[1:, :phases],
        cycles[:, -2:].mean(axis=1, keepdims=True),
        cycles.mean(1, keepdims=True),
    )

    moved, in_shape = outcomes - end[:-1] + end[-1], _distance(cycles - end)
    kinds = [
        (outcomes, slow),
        (moved, slow),
        (outcomes, slow * jnp.exp(-4 * _distance(cycles))),
        (outcomes, fast),
        (outcomes - level[:-1] + level[-1], slow),
        (moved, slow * jnp.exp(-4 * in_shape)),
        (moved, slow * jnp.exp(-8 * in_shape.mean(axis=-1, keepdims=True))),  # alike in all channels
    ]
    values, weights = (jnp.stack(part, axis=1) for part in zip(*kinds, strict=True))
    medians = _median(values, weights)

    swing, typical = end[:-1] - _mean(end[:-1], slow), _mean(outcomes, slow)
    slope = _mean(swing * outcomes, slow) / (1.2 * _mean(swing**2, slow) + 1e-3)
    regressed = typical + slope * (end[-1] - _mean(end[:-1], slow))
    excess, weights = (values - medians)[:, :_WITH_SPREADS], weights[:, :_WITH_SPREADS]
    below, above = (_mean(jnp.maximum(sign * excess, 0), weights) for sign in (-1, 1))
    return Analogues(jnp.concatenate([medians, regressed[None]]), below, above)


def _distance(cycles: Array) -> Array:
    """Return how far each cycle is from the last, relative to the usual. Late phases count most."""
    lateness = 0.5 ** (3 * np.linspace(1, 0, cycles.shape[1], dtype=np.float32))[:, None]
    distance = (jnp.abs(cycles[:-1] - cycles[-1]) * lateness).sum(axis=1, keepdims=True)
    return distance / (distance.mean(axis=0) + 1e-6)


def _mean(values: Array, weight: Array) -> Array:
    return (weight * values).sum(axis=0) / (weight.sum(axis=0) + 1e-30)


def _median(values: Array, weight: Array) -> Array:
    """Reweighting by the inverse distance comes near it with no sort, and smoothly."""
    centre = _mean(values, weight)
    soft = 0.1 * _mean(jnp.abs(values - centre), weight) + 1e-4
    for _ in range(_ROUNDS):
        centre = _mean(values, weight / (jnp.abs(values - centre) + soft))
    return centre
