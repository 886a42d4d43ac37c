"""A whole series with its covariates, from which windows are cut."""

from typing import Any, NamedTuple

import numpy as np

from tsdiff_jax.series.window import AdjustedWindow, Window


class Series(NamedTuple):
    """Standardised values `(time, channel)` with NaN for gaps, and covariates, which may have no columns."""

    values: Any
    known: Any
    past: Any
    static: Any
    time_deltas: Any = None  # the time since the step before, if steps are uneven
    effects: Any = None  # `(time, channel, 2)`: the log gain and the offset of an `AdjustedWindow`

    @classmethod
    def from_values(cls, values: np.ndarray) -> "Series":
        """Make a series with no covariates."""
        none = np.zeros((len(values), 0), np.float32)
        return cls(np.asarray(values, np.float32).reshape(len(values), -1), none, none, np.zeros(0, np.float32))

    def cut(self, start: int, stop: int) -> "Series":
        """Return the steps from `start` to `stop`, with NaN for those outside the series."""

        def rows(table: np.ndarray, outside: float = np.nan) -> np.ndarray:
            part = np.full((stop - start, *table.shape[1:]), outside, np.float32)
            inside = table[max(start, 0) : max(stop, 0)]
            part[max(-start, 0) :][: len(inside)] = inside
            return part

        optional = (None if part is None else rows(part, 0) for part in self[4:])
        return Series(rows(self.values), rows(self.known), rows(self.past), self.static, *optional)

    def window(self, target: Any) -> Window:
        """Return all of the series as a window with these target cells. It works on host and device arrays."""
        covariates = (part if part.shape[-1] else None for part in self[1:4])
        present = self.values == self.values
        times: Any = np.arange(len(target), dtype=np.float32) if self.time_deltas is None else self.time_deltas.cumsum()
        fields: Any = self.values, present & ~target, target, times, *covariates
        if self.effects is None:
            return Window(*fields)
        fields += np.e ** self.effects[..., 0], self.effects[..., 1]
        return AdjustedWindow(*fields)
