"""Target strategies: which observed cells a training window hides.

A strategy is called as `mask(key, observed, pattern)`, where `pattern` is false in gaps that the data has
elsewhere. It returns the cells to hide, for `Window.hide`.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array


@runtime_checkable
class Mask(Protocol):
    """A strategy `(key, observed, pattern) -> cells to hide`. `pattern` is false where other windows have gaps."""

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array: ...


@dataclass(frozen=True)
class RandomMask:
    """Hides exactly round(r · observed) cells, of the window or of each channel. r is uniform between the shares."""

    least: float = 0.0
    most: float = 1.0
    per_channel: bool = False

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        share_key, lots_key = jax.random.split(key)
        groups = observed if self.per_channel else observed.reshape(-1, 1)
        count = jnp.round(jax.random.uniform(share_key, minval=self.least, maxval=self.most) * groups.sum(axis=0))
        # Each cell's position is in the low bits of its lot, so that no two are equal.
        position_bits = len(groups).bit_length()
        lots = jax.random.bits(lots_key, groups.shape, jnp.uint32) >> (position_bits + 1) << position_bits
        lots = jnp.where(groups, lots + jnp.arange(len(groups), dtype=jnp.uint32)[:, None], jnp.uint32(2**31))

        # Finding the cut-off bit by bit is several times faster on a CPU than a sort.
        def with_bit(number: Array, cut_off: Array) -> Array:
            raised = cut_off + (jnp.uint32(2**30) >> number.astype(jnp.uint32))
            return jnp.where((lots < raised).sum(axis=0) <= count, raised, cut_off)

        return (lots < jax.lax.fori_loop(0, 31, with_bit, jnp.zeros_like(lots[0]))).reshape(observed.shape)


@dataclass(frozen=True)
class BlockMask:
    """Hides a run of `shortest` to `longest` steps, at any offset.

    Args:
        shortest: the fewest steps.
        longest: the most steps; half the window by default.
        shared: one run for all channels (a blackout), or a run of its own for each.
        channel_share: the chance that a channel is hit. One always is.
        at_end: the run ends the window, as a forecast does.
    """

    shortest: int = 1
    longest: int | None = None
    shared: bool = False
    channel_share: float = 1.0
    at_end: bool = False

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        steps, channels = observed.shape
        length_key, start_key, channel_key = jax.random.split(key, 3)
        longest = min(self.longest or max(steps // 2, self.shortest), steps)
        runs = (1 if self.shared else channels,)
        length = jax.random.randint(length_key, runs, min(self.shortest, longest), longest + 1)
        start = steps - length if self.at_end else jax.random.randint(start_key, runs, 0, steps - length + 1)
        since_start = jnp.arange(steps)[:, None] - start
        lots = jax.random.uniform(channel_key, (channels,))
        hit = (lots < self.channel_share) | (lots == lots.min())
        return observed & hit & (since_start >= 0) & (since_start < length)


@dataclass(frozen=True)
class RowMask:
    """Hides up to `most` of the rows that have a value, at random or `at_end`. It suits series of any length.

    At random it hides a share of at `least`, which by default is a tenth of `most`.
    """

    most: float = 0.5
    at_end: bool = False
    least: float | None = None

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        valid = observed.any(axis=1, keepdims=True)
        if not self.at_end:
            return observed & RandomMask(self.least or 0.1 * self.most, self.most)(key, valid, pattern)
        hidden = jnp.ceil(jax.random.uniform(key, maxval=self.most) * valid.sum())
        return observed & (jnp.cumsum(valid, axis=0) > jnp.maximum(valid.sum() - hidden, 1))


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
class OpeningMask:
    """Hides a whole window or, as often, all but its first `opening` steps: generation, and its continuation."""

    opening: int

    def __call__(self, key: Array, observed: Array, pattern: Array) -> Array:
        return observed & (jnp.arange(len(observed))[:, None] >= self.opening * jax.random.bernoulli(key))


@dataclass(frozen=True)
class HistoricalMask:
    """Hides the gaps that the data has elsewhere, or uses `fallback` if that would hide nothing."""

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


# SSSD's four: random steps, a random block in each channel, a blackout, and a forecast.
NAMED_MASKS: dict[str, Mask] = {
    "rm": RandomMask(0.05, 0.6, per_channel=True),
    "rbm": BlockMask(),
    "bm": BlockMask(shared=True),
    "tf": BlockMask(shared=True, at_end=True),
}


def some_cells(key: Array, cells: Array, most: int) -> tuple[Array, Array]:
    """Return `most` flat positions, at even intervals among the true `cells`, and which of them are not padding."""
    so_far, slots = jnp.cumsum(cells), jnp.arange(min(most, cells.size))
    ranks = (slots + 0.99 * jax.random.uniform(key)) * jnp.maximum(so_far[-1] / len(slots), 1)
    chosen = jnp.searchsorted(so_far, ranks.astype(int), side="right")
    return chosen.clip(max=cells.size - 1), chosen < cells.size
