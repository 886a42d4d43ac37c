"""The one scan that fills a window from coarse to fine."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.models.naomi.plan import Tick, plan
from tsdiff_jax.series import Window, last_observed, next_observed
from tsdiff_jax.series.neighbours import Neighbour


class Cells(NamedTuple):
    """What the scan calls. `row` is always one step of the pytree `rows`.

    Attributes:
        forward: `(states, values, the values before, row) -> states`.
        backward: `(states, values, mask, row) -> states`.
        head: `(level, forward state, backward state, left, right, row) -> (values, extras)`, where `left` and `right`
            are each channel's nearest known values.
    """

    forward: Callable[..., Array]
    backward: Callable[..., Array]
    head: Callable[..., tuple[Array, Any]]


def decode(cells: Cells, window: Window, rows: Any, backward: Array, stride: int) -> tuple[Array, Any]:
    """Return the completed values and each step's extras, given the `backward` states of the masked window.

    Rewritten states and drawn values always lie within `stride` steps of the cursor, so rings hold them, and all else
    is gathered before the scan. That keeps the gradient's time linear in the length.
    """
    length, live = len(window.values), window.live
    whole = window.observed.all(axis=1)
    ticks = plan(whole | ~live, stride)
    backward = jnp.pad(backward, ((0, 1), (0, 0), (0, 0)))
    sides = last_observed(window.shown, window.observed), next_observed(window.shown, window.observed)
    by_step = jax.tree.map(lambda leaf: leaf[ticks.step], (rows, window.shown, window.observed, live, sides))
    first_states = backward[jnp.minimum(ticks.step + (1 << ticks.level), length), -1], backward[ticks.step + 1]
    pivot_is_drawn = jnp.append(live & ~whole, False)[ticks.pivot]

    def take(ring: Array, step: Array) -> Array:
        return ring[step % stride]

    def put(ring: Array, step: Array, entry: Array, happens: Array) -> Array:
        return ring.at[jnp.where(happens, step % stride, stride)].set(entry, mode="drop")

    def turn(carry: tuple[Array, ...], given: tuple[Tick, Any, Any, Array]) -> tuple[tuple[Array, ...], Any]:
        states, last, has_last, state_ring, value_ring = carry
        tick, (row, shown, seen, is_live, (before, after)), (for_head, later), has_pivot = given
        reach = 1 << tick.level
        left = _nearer(before, Neighbour(has_last, last, reach))
        right = _nearer(after, Neighbour(has_pivot, take(value_ring, tick.pivot), tick.pivot - tick.step))
        for_head = jnp.where(tick.head_is_fresh, take(state_ring, tick.step + reach)[-1], for_head)
        drawn, extras = cells.head(tick.level, states[-1], for_head, left, right, row)
        drawn = jnp.where(seen, shown, drawn)
        value_ring = put(value_ring, tick.step, drawn, tick.decodes)
        if stride > 1:
            later = jnp.where(tick.later_is_fresh, take(state_ring, tick.step + 1), later)
            rewritten = cells.backward(later, jnp.where(tick.decodes, drawn, shown), seen | tick.decodes, row)
            state_ring = put(state_ring, tick.step, rewritten, tick.rewrites)
        values, reads = jnp.where(seen, shown, take(value_ring, tick.step)), tick.advances & is_live
        states = jnp.where(reads, cells.forward(states, values, jnp.where(has_last, last, values), row), states)
        return (states, jnp.where(reads, values, last), has_last | reads, state_ring, value_ring), (drawn, extras)

    state, values = jnp.zeros(backward.shape[1:]), jnp.zeros(window.values.shape[1])
    start = state, values, jnp.array(False), *(jax.lax.broadcast(part, (stride,)) for part in (state, values))
    for varying in jax.tree.leaves((rows, backward)):
        start = parallel.varying_like(varying, start)
    outputs = jax.lax.scan(turn, start, (ticks, by_step, first_states, pivot_is_drawn))[1]
    numbers = jnp.arange(len(ticks.step))
    tick_of = jnp.zeros(length, int).at[jnp.where(ticks.decodes, ticks.step, length)].set(numbers, mode="drop")
    drawn, extras = jax.tree.map(lambda leaf: leaf[tick_of], outputs)
    return jnp.where(window.observed | ~live[:, None], window.shown, drawn), extras


def _nearer(observed: Neighbour, known: Neighbour) -> Neighbour:
    closer = observed.found & (~known.found | (observed.distance <= known.distance))
    return Neighbour(*(jnp.where(closer, one, other) for one, other in zip(observed, known, strict=True)))
