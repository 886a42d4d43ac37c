"""Each column's support: the least and the greatest value that a draw may take, and whether it is a whole number."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Label, listing, positions

Pair = tuple[float | None, float | None]
Bounds = Pair | Mapping[Label, Pair] | None

_PILE_SHARE = 0.03  # of values exactly on a limit, in at least half of the table's tenths; one outage makes no pile
_MOST_FRACTIONS = 10_000  # in a column's range; finer ones are the rounding of a float
_LEAST_COUNT = 20  # values from which to infer anything


class Support(NamedTuple):
    """The `(2, channel)` lows and highs that are in force, and the unit that draws are multiples of, or 0."""

    limits: np.ndarray
    unit: np.ndarray


class Limits(NamedTuple):
    """What the user declared and the data showed about each channel.

    Attributes:
        declared: `(2, channel)` lows and highs.
        inferred: the same, from the data.
        first_step: how far each channel's second smallest value lies above its smallest: 1 for counts.
        unit: the number of which all its values are multiples, or 0.
    """

    declared: np.ndarray
    inferred: np.ndarray
    first_step: np.ndarray
    unit: np.ndarray

    @classmethod
    def fit(cls, items: Sequence[Item], columns: Sequence[Label], bounds: Bounds) -> "Limits":
        """Infer whole numbers, a limit where values pile up on an extreme, and a floor of zero if none is negative."""
        values = np.vstack([item.values for item in items])
        extremes, inferred = np.stack(_extremes(values)), _unlimited(len(columns))
        enough = (~np.isnan(values)).sum(axis=0) >= _LEAST_COUNT
        named = positions(columns, list(bounds), "bounded") if isinstance(bounds, Mapping) else None
        is_free = ~np.isin(np.arange(len(columns)), named) if named is not None else bounds is None
        is_falling = _is_falling(values) if len(items) == 1 and enough.any() else np.False_
        inferred[0, (extremes[0] >= 0) & enough & is_free & ~is_falling] = 0
        tenths = (
            (part[:, None] == extremes).sum(axis=0) > _PILE_SHARE * len(part) for part in np.array_split(values, 10)
        )
        piles = (np.sum(list(tenths), axis=0) >= 5) & (enough | (extremes == 0) & [[True], [False]])
        piles |= (extremes[0] == extremes[1]) & enough
        first_step = np.min(values - extremes[0], axis=0, where=values > extremes[0], initial=np.inf)
        units = np.array([_counting_unit(column) for column in values.T]) * enough
        return cls(_declare(bounds, columns), np.where(piles, extremes, inferred), first_step, units)

    def bounded(self, bounds: Bounds, columns: Sequence[Label]) -> "Limits":
        """Return these limits with other declared bounds."""
        return self._replace(declared=_declare(bounds, columns))

    def given(self, values: np.ndarray) -> Support:
        """Return the support in force after seeing `values`, which drop anything inferred that they break."""
        low, high = _extremes(values)
        holds = np.stack([low >= self.inferred[0], high <= self.inferred[1]])
        # A constant that has moved may go either way.
        holds &= holds.all(axis=0) | (self.inferred[0] < self.inferred[1])
        whole = ~(values % np.where(self.unit, self.unit, 1) > 0).any(axis=0) if self.unit.any() else False
        return Support(np.clip(np.where(holds, self.inferred, _unlimited(len(low))), *self.declared), self.unit * whole)

    def overshoot(self, values: np.ndarray, in_force: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the values as a model should see them: those on a limit lie a little beyond it.

        Draws near them are then clipped to exactly the limit, so that a night's solar power or a day without sales
        comes out as 0 and not as 0.003.
        """
        beyond = (values == in_force[1]).astype(float) - (values == in_force[0])
        return values + beyond * np.clip(self.first_step / 2, 0.1 * scale, scale)

    def describe(self, columns: Sequence[Label]) -> list[str]:
        """Say what was inferred, as a part of a line for each kind."""
        low, high = self.inferred
        kinds = {
            "floor of zero": (low == 0) & (high > 0),
            "floor": np.isfinite(low) & (low != 0) & (low < high),
            "ceiling": np.isfinite(high) & (low < high),
            "constant": low == high,
            "whole numbers": (self.unit > 0) & (self.unit % 1 == 0),
            "fixed steps": self.unit % 1 > 0,
        }
        return [
            f"{kind}: {listing(itertools.compress(columns, which))}" for kind, which in kinds.items() if which.any()
        ]


def _is_falling(values: np.ndarray) -> np.ndarray:
    """Tell which channels are on their way down through zero, as a temperature in autumn is, and not slowing."""
    _, *quarters = (np.ma.masked_invalid(part).mean(axis=0).filled(np.nan) for part in np.array_split(values, 4))
    earlier, later = -np.diff(quarters, axis=0)
    return (earlier > 0) & (later > 0.7 * earlier) & (quarters[-1] < 2 * later) & (values % 1 > 0).any(axis=0)


def _counting_unit(values: np.ndarray) -> float:
    """Return the whole number, or a binary fraction such as a half, of which all values are multiples, or 0."""
    distinct = pd.unique(values[~np.isnan(values)])
    if len(distinct) < 2:
        return 0
    exponent = 53 - np.frexp(np.abs(distinct).max())[1]
    if ((whole := np.ldexp(distinct, exponent)) % 1).any():
        return 0
    unit = float(np.ldexp(np.gcd.reduce(whole.astype(np.int64)), -exponent))
    return unit if unit % 1 == 0 or np.ptp(distinct) <= _MOST_FRACTIONS * unit else 0


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(values, axis=0, initial=np.inf), np.fmax.reduce(values, axis=0, initial=-np.inf)


def _unlimited(channels: int) -> np.ndarray:
    return np.tile([[-np.inf], [np.inf]], channels)


def _declare(bounds: Bounds, columns: Sequence[Label]) -> np.ndarray:
    declared = _unlimited(len(columns))
    pairs: Any = [(slice(None), bounds or (None, None))]
    if isinstance(bounds, Mapping):
        pairs = zip(positions(columns, list(bounds), "bounded"), bounds.values(), strict=True)
    for channels, pair in pairs:
        try:
            low, high = (
                endless if end is None else float(end) for end, endless in zip(pair, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            low = high = np.nan
        if not low <= high:
            raise InputError(f"bounds must be (low, high) with low <= high, and None for no limit; got {pair!r}.")
        declared[0, channels], declared[1, channels] = low, high
    return declared
