"""The order of decoding, which follows from the mask alone, as a tape of fixed length."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Tick(NamedTuple):
    """One turn: perhaps a head, then perhaps the backward cell, then perhaps the forward one, all at `step`.

    Attributes:
        step: the one that this turn is about.
        decodes: it is drawn, by the head of stride `2 ** level`.
        pivot: the first known step after the cursor, or the length if there is none.
        rewrites: its backward state is worked out again.
        advances: the forward cell reads it.
        head_is_fresh: the backward state that the head reads has been rewritten.
        later_is_fresh: so has that of the next step.
    """

    step: Array
    decodes: Array
    level: Array
    pivot: Array
    rewrites: Array
    advances: Array
    head_is_fresh: Array
    later_is_fresh: Array


def plan(known: Array, stride: int) -> Tick:
    """Return the ticks that fill every step that is not `known`, at strides up to this power of two."""
    length, levels = len(known), stride.bit_length()
    places = jnp.arange(length + 1)

    def tick(carry: Any, _: None) -> tuple[Any, Tick]:
        cursor, stale, stale_end, known, fresh = carry
        pivot = jnp.where(known & (places > cursor), places, length).min()
        refreshes = stale > stale_end
        moves = ~refreshes & (cursor < length - 1)
        decodes = moves & (pivot > cursor + 1)
        level = (pivot - cursor >= 2 << jnp.arange(1, levels)).sum()
        reach = 1 << level
        step = jnp.where(refreshes, stale, jnp.minimum(cursor + reach, length - 1))
        coarse = decodes & (level > 0)
        rewrites, advances = refreshes | coarse, moves & ~coarse
        is_fresh = ((fresh & (places == place)).any() for place in (step + reach, step + 1))
        stale, stale_end = jnp.where(rewrites, step - 1, stale), jnp.where(coarse, cursor + reach // 2, stale_end)
        marked = known | (decodes & (places == step)), fresh | (rewrites & (places == step))
        return (cursor + advances, stale, stale_end, *marked), Tick(
            step, decodes, level, pivot, rewrites, advances, *is_fresh
        )

    zero = jnp.zeros_like(known, int, shape=())
    start = zero - 1, zero, zero, jnp.append(known, True), jnp.zeros_like(known, shape=length + 1)
    return jax.lax.scan(tick, start, length=length + (stride > 1) * math.ceil(length * levels / 4))[1]
