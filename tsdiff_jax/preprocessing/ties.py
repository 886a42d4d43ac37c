"""The exact ties in a table, which draws from a continuous distribution would never have."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tsdiff_jax.preprocessing.evidence import MOST_LEVELS
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Label, listing

_LEAST_ROWS = 100
_LEAST_TIES = 5
_MOST_COMPARED = 256  # columns, since every pair is compared
_LEAST_RECURRING = 0.9  # of a column's values; by Good and Turing, the chance that the next one has been seen before
_REACH = 1.5  # of a reading, in usual steps between readings


class Ties(NamedTuple):
    """What generated series keep of them.

    Attributes:
        orders: `(pair, 2)` channels of which the first never exceeds the second, and at times equals it, as a day's
            low does its close. Equal columns are in order both ways.
        readings: `(reading, channel)`, the values that a sensor of limited resolution gave more than once, ascending
            and padded with NaN.
    """

    orders: np.ndarray
    readings: np.ndarray

    @classmethod
    def find(cls, items: Sequence[Item], limits: Limits) -> "Ties | None":
        """Return those of a table, if it has any. Channels whose kind is stated have none."""
        values = np.where(limits.stated, np.nan, np.vstack([item.values for item in items]))
        found = [_readings(column) for column in np.where(limits.inferred.unit > 0, np.nan, values).T]
        readings = np.full((max(map(len, found)), len(found)), np.nan)
        for channel, own in enumerate(found):
            readings[: len(own), channel] = own
        orders = np.array(_orders(values) if len(found) <= _MOST_COMPARED else [], int).reshape(-1, 2)
        return cls(orders, readings) if orders.size or readings.size else None

    def describe(self, columns: Sequence[Label]) -> list[str]:
        """Say what is kept, as a part of a line for each kind."""
        kinds: dict[str, list[Any]] = {
            "kept in order": [f"{columns[low]} <= {columns[high]}" for low, high in self.orders],
            "recurring readings": list(itertools.compress(columns, np.isfinite(self.readings).any(axis=0))),
        }
        return [f"{kind}: {listing(which)}" for kind, which in kinds.items() if which]

    def impose(self, values: np.ndarray) -> np.ndarray:
        """Move `(..., channel)` values, in place, to a reading if one is near, and then up into order."""
        for channel in np.flatnonzero(np.isfinite(self.readings).any(axis=0)):
            readings, own = self.readings[np.isfinite(self.readings[:, channel]), channel], values[..., channel]
            nearest = readings[np.searchsorted((readings[1:] + readings[:-1]) / 2, own)]
            np.copyto(own, nearest, where=np.abs(nearest - own) <= _REACH * np.median(np.diff(readings)))
        while any((values[..., low] > values[..., high]).any() for low, high in self.orders):
            for low, high in self.orders:
                np.maximum(values[..., low], values[..., high], out=values[..., high])
        return values


def _readings(column: np.ndarray) -> np.ndarray:
    """Whole numbers, and a column with few values, are left to their support."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    recurs = counts > 1
    enough = max(_LEAST_RECURRING * counts.sum(), _LEAST_ROWS)
    is_lattice = recurs.sum() > MOST_LEVELS and counts[recurs].sum() >= enough
    return distinct[recurs & is_lattice]


def _orders(values: np.ndarray) -> list[tuple[int, int]]:
    """Ties must come at several values, since any two counts are both zero at times."""
    found = []
    for low, column in enumerate(values.T):
        for high in np.flatnonzero(~(column[:, None] > values).any(axis=0)).tolist():
            other = values[:, high]
            if high != low and (column <= other).sum() >= _LEAST_ROWS:
                found += [(low, high)] * (len(np.unique(column[column == other])) >= _LEAST_TIES)
    return found
