"""The least and the greatest value that a draw may take in each channel."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Label, listing, positions

Pair = tuple[float | None, float | None]
Bounds = Pair | Mapping[Label, Pair] | None

_ZERO_SHARE = 0.03  # of exact zeros, in at least half of the table's tenths; one outage makes no floor
_CONSTANT_COUNT = 20  # equal values that make a constant


class Limits(NamedTuple):
    """`(2, channel)` arrays of lows and highs: those that the user declared, and those that the data showed.

    `first_step` is how far each channel's second smallest value lies above its smallest: 1 for counts.
    """

    declared: np.ndarray
    inferred: np.ndarray
    first_step: np.ndarray

    @classmethod
    def fit(cls, items: Sequence[Item], columns: Sequence[Label], bounds: Bounds) -> "Limits":
        """Infer a floor from a real mass of zeros with nothing below, and pin constant channels."""
        values = np.vstack([item.values for item in items])
        count = (~np.isnan(values)).sum(axis=0)
        low, high = _extremes(values)
        inferred = _unlimited(len(columns))
        zeros_recur = sum((part == 0).sum(axis=0) > _ZERO_SHARE * len(part) for part in np.array_split(values, 10)) >= 5
        inferred[0, (low == 0) & zeros_recur] = 0
        constant = (low == high) & (count >= _CONSTANT_COUNT)
        inferred[:, constant] = low[constant]
        first_step = np.min(values - low, axis=0, where=values > low, initial=np.inf)
        return cls(_declare(bounds, columns), inferred, first_step)

    def given(self, values: np.ndarray) -> np.ndarray:
        """Return the limits in force after seeing `values`, which drop any inferred ones that they break."""
        low, high = _extremes(values)
        holds = (low >= self.inferred[0]) & (high <= self.inferred[1])
        return np.clip(np.where(holds, self.inferred, _unlimited(len(low))), *self.declared)

    def overshoot(self, values: np.ndarray, in_force: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the values as a model should see them: those on a limit lie a little beyond it.

        Draws near them are then clipped to exactly the limit, so that a night's solar power or a day without sales
        comes out as 0 and not as 0.003.
        """
        beyond = (values == in_force[1]).astype(float) - (values == in_force[0])
        return values + beyond * np.clip(self.first_step / 2, 0.1 * scale, scale)

    def describe(self, columns: Sequence[Label]) -> list[str]:
        low, high = self.inferred
        kinds = {"floor of zero": (low == 0) & (high > 0), "constant": low == high}
        return [
            f"{kind}: {listing(itertools.compress(columns, which))}" for kind, which in kinds.items() if which.any()
        ]


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(values, axis=0, initial=np.inf), np.fmax.reduce(values, axis=0, initial=-np.inf)


def _unlimited(channels: int) -> np.ndarray:
    return np.tile([[-np.inf], [np.inf]], channels)


def _declare(bounds: Bounds, columns: Sequence[Label]) -> np.ndarray:
    declared = _unlimited(len(columns))
    pairs: Mapping[Label, Any] = (
        bounds if isinstance(bounds, Mapping) else dict.fromkeys(columns, bounds or (None, None))
    )
    for name, pair in pairs.items():
        try:
            low, high = (
                endless if end is None else float(end) for end, endless in zip(pair, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            low = high = np.nan
        if not low <= high:
            raise InputError(f"bounds must be (low, high) with low <= high, and None for no limit; got {pair!r}.")
        declared[:, positions(columns, name, "bounded")[0]] = low, high
    return declared
