"""What a cell's nearest observed neighbours in time say about it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Neighbour(NamedTuple):
    """For each `(time, channel)` cell: whether it has such a neighbour, its value (or 0) and its distance."""

    found: Array
    value: Array
    distance: Array


def last_observed(values: Array, observed: Array) -> Neighbour:
    """Return the latest observation at or before each cell."""
    steps = jnp.arange(len(values))[:, None]
    source = jax.lax.cummax(jnp.where(observed, steps, -1), axis=0)
    value = jnp.take_along_axis(jnp.where(observed, values, 0), jnp.maximum(source, 0), axis=0)
    return Neighbour(source >= 0, value, steps - source)


def next_observed(values: Array, observed: Array) -> Neighbour:
    """Return the earliest observation at or after each cell."""
    return Neighbour(*(part[::-1] for part in last_observed(values[::-1], observed[::-1])))


def interpolate(values: Array, observed: Array) -> tuple[Array, Array]:
    """Fill gaps with straight lines, and the ends with the nearest value.

    Returns:
        The filled values, and the variance of a random walk with unit steps around them: zero where
        observed, and infinite in a channel with no observation.
    """
    line, pull_back, pull_on = line_between(last_observed(values, observed), next_observed(values, observed))
    return line, jnp.where(observed, 0, 1 / (pull_back + pull_on))


def line_between(before: Neighbour, after: Neighbour, nearest: float = 1) -> tuple[Array, Array, Array]:
    """Return the point on the line between two neighbours, and the pull of each: one over its distance, or 0."""
    pull_back, pull_on = (side.found / jnp.maximum(side.distance, nearest) for side in (before, after))
    pull = pull_back + pull_on
    return (pull_back * before.value + pull_on * after.value) / jnp.where(pull > 0, pull, 1), pull_back, pull_on
