"""Target strategies: which observed cells a training window hides.

A strategy is called as `mask(key, observed, pattern)`, where `pattern` is the observation mask of another
training window. It returns the cells to hide, for `Window.hide`.
"""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array


class Mask(Protocol):
    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array: ...


@dataclass(frozen=True)
class RandomMask:
    """Hides exactly round(r · observed) cells, with r uniform between the two shares."""

    least: float = 0.0
    most: float = 1.0

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        share_key, order_key = jax.random.split(key)
        count = jnp.round(jax.random.uniform(share_key, minval=self.least, maxval=self.most) * observed.sum())
        order = jnp.where(observed.ravel(), jax.random.uniform(order_key, (observed.size,)), 2).argsort()
        return jnp.zeros_like(order, bool).at[order].set(jnp.arange(order.size) < count).reshape(observed.shape)


@dataclass(frozen=True)
class BlockMask:
    """Hides a run of `shortest` to `longest` steps, at any offset.

    Args:
        shortest: the fewest steps.
        longest: the most steps; half the window by default.
        shared: one run for all channels (a blackout), or a run of its own for each.
        channel_share: the chance that a channel is hit. One always is.
    """

    shortest: int = 1
    longest: int | None = None
    shared: bool = False
    channel_share: float = 1.0

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        steps, channels = observed.shape
        length_key, start_key, channel_key = jax.random.split(key, 3)
        longest = min(self.longest or max(steps // 2, self.shortest), steps)
        runs = (1 if self.shared else channels,)
        length = jax.random.randint(length_key, runs, min(self.shortest, longest), longest + 1)
        since_start = jnp.arange(steps)[:, None] - jax.random.randint(start_key, runs, 0, steps - length + 1)
        lots = jax.random.uniform(channel_key, (channels,))
        hit = (lots < self.channel_share) | (lots == lots.min())
        return observed & hit & (since_start >= 0) & (since_start < length)


@dataclass(frozen=True)
class HorizonMask:
    """Hides the last `horizon` steps: forecasting as a mask.

    With chance `damage` it also hides the start or the end of the history, so that a model learns how little a
    short or stale one says.
    """

    horizon: int
    damage: float = 0.0

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        history = len(observed) - self.horizon
        age = history - jnp.arange(len(observed))
        lot, reach = jax.random.uniform(key, (2,))
        recent = age <= history**reach
        lost = jnp.where(lot < self.damage / 2, recent, ~recent) & (lot < self.damage)
        return observed & ((age <= 0) | lost)[:, None]


@dataclass(frozen=True)
class HistoricalMask:
    """Hides the cells that another window lacks, or uses `fallback` if that would hide nothing."""

    fallback: Mask = RandomMask()

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        borrowed = observed & ~pattern
        return jnp.where(borrowed.any(), borrowed, self.fallback(key, observed, pattern))


@dataclass(frozen=True)
class MixedMask:
    """Uses one of `masks` for each window, with equal chances. The default is CSDI's mix."""

    masks: tuple[Mask, ...] = (RandomMask(), HistoricalMask())

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        choice_key, mask_key = jax.random.split(key)
        return jax.random.choice(choice_key, jnp.stack([mask(mask_key, observed, pattern) for mask in self.masks]))
