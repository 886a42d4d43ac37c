"""What the earlier cycles of a history did at each phase, as medians that an odd day does not move."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

MOST_CYCLES = 28
_ROUNDS = 3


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

    lateness = 0.5 ** (3 * np.linspace(1, 0, cycles.shape[1], dtype=np.float32))[:, None]
    distance = (jnp.abs(cycles[:-1] - cycles[-1]) * lateness).sum(axis=1, keepdims=True)
    alike = slow * jnp.exp(-4 * distance / (distance.mean(axis=0) + 1e-6))
    spread_out = [(outcomes, slow), (outcomes - end[:-1] + end[-1], slow), (outcomes, alike)]
    others = [(outcomes, fast), (outcomes - level[:-1] + level[-1], slow)]
    medians = [_median(*pair) for pair in (*spread_out, *others)]

    swing, typical = end[:-1] - _mean(end[:-1], slow), _mean(outcomes, slow)
    slope = (_mean(swing * outcomes, slow) + 0.02) / (_mean(swing**2, slow) + 0.05)
    regressed = typical + slope * (end[-1] - _mean(end[:-1], slow))
    sides = (
        [
            _mean(jnp.maximum(sign * (values - median), 0), weight)
            for (values, weight), median in zip(spread_out, medians, strict=False)
        ]
        for sign in (-1, 1)
    )
    return Analogues(jnp.stack([*medians, regressed]), *map(jnp.stack, sides))


def _mean(values: Array, weight: Array) -> Array:
    return (weight * values).sum(axis=0) / (weight.sum(axis=0) + 1e-30)


def _median(values: Array, weight: Array) -> Array:
    """Reweighting by the inverse distance comes near it with no sort, and smoothly."""
    centre = _mean(values, weight)
    soft = 0.1 * _mean(jnp.abs(values - centre), weight) + 1e-4
    for _ in range(_ROUNDS):
        centre = _mean(values, weight / (jnp.abs(values - centre) + soft))
    return centre
