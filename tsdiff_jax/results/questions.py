"""Questions about whole paths, which marginal quantiles cannot answer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.evaluation import Estimate, Outcome
from tsdiff_jax.results.constraints import Cells
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.tables.columns import Names, listing


class Questions:
    """Each reads one item's paths, in the `columns` and `times` that a constraint would take; all by default."""

    columns: pd.Index

    @property
    def _only(self) -> Paths:
        raise NotImplementedError

    def apply(
        self, function: Callable[[np.ndarray], float], columns: Names | None = None, times: Any = None
    ) -> Outcome:
        """Return `function` of each `(time, channel)` path."""
        values = np.array([function(path) for path in self._chosen(columns, times)], float)
        if values.size != len(values) or np.isnan(values).any():
            raise InputError("The function must return one number for each path, and never NaN.")
        return Outcome(values.ravel())

    def total(self, columns: Names | None = None, times: Any = None) -> Outcome:
        """Return the sum of the chosen cells on each path."""
        return Outcome(self._chosen(columns, times).sum(axis=(1, 2)))

    def maximum(self, columns: Names | None = None, times: Any = None) -> Outcome:
        """Return the greatest of the chosen cells on each path."""
        return Outcome(self._chosen(columns, times).max(axis=(1, 2)))

    def minimum(self, columns: Names | None = None, times: Any = None) -> Outcome:
        """Return the least of the chosen cells on each path."""
        return Outcome(self._chosen(columns, times).min(axis=(1, 2)))

    def at(self, time: Any, column: Names | None = None) -> Outcome:
        """Return the value of one cell."""
        chosen = self._chosen(column, time)
        if chosen[0].size > 1:
            raise InputError(f"Name one time and one of the columns {listing(self.columns)}.")
        return Outcome(chosen.ravel())

    def change(self, time: Any, column: Names | None = None, *, relative: bool = False) -> Outcome:
        """Return a forecast's gain from the last observed value up to `time`, or that as a share of it."""
        later, before = self.at(time, column).values, self._only.before
        if before is None:
            raise InputError("Only a forecast has a last observed value to measure a change from. Use apply.")
        channel = self._cells.pick(time, column).item() % len(self.columns)
        last = pd.Series(before.values[:, channel]).ffill().iloc[-1]
        if np.isnan(last) or (relative and last <= 0):
            raise InputError(f"The last value of {self.columns[channel]!r} is {last:g}, which gives no such change.")
        return Outcome(later / last - 1 if relative else later - last)

    def crossing(
        self, columns: Names | None = None, times: Any = None, *, above: float = np.inf, below: float = -np.inf
    ) -> Estimate:
        """Return the chance that a path is ever strictly `above` one threshold or `below` the other."""
        if (above, below) == (np.inf, -np.inf):
            raise InputError("Give a threshold, as in crossing(above=100).")
        chosen = self._chosen(columns, times)
        return Outcome(((chosen > above) | (chosen < below)).max(axis=(1, 2))).chance(above=0)

    @property
    def _cells(self) -> Cells:
        return Cells(self._only.index, list(self.columns))

    def _chosen(self, columns: Names | None, times: Any) -> np.ndarray:
        return self._only.in_cells(self._cells.pick(times, columns))
