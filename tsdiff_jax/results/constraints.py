"""Hard constraints on paths, in the data's units. Each is some rows of `low <= matrix · cells <= high`.

`columns` are names, and all targets by default. `times` are a label, a list or a slice of labels, and all steps by
default. Among dates, a whole number counts steps from 0.
"""

import itertools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.columns import Label, Names, positions


class Rows(NamedTuple):
    matrix: Any  # sparse, (row, cell)
    low: np.ndarray
    high: np.ndarray


class Cells(NamedTuple):
    """The `(time, channel)` cells of one item's paths, numbered row by row."""

    times: pd.Index
    columns: Sequence[Label]

    def pick(self, times: Any, columns: Names | None) -> np.ndarray:
        return self.steps(times)[:, None] * len(self.columns) + positions(self.columns, columns, "chosen")

    def steps(self, times: Any) -> np.ndarray:
        steps = pd.Series(np.arange(len(self.times)), self.times)
        parts = [times.start, times.stop] if isinstance(times, slice) else np.ravel(times).tolist()
        if isinstance(self.times, pd.DatetimeIndex) and any(isinstance(part, numbers.Integral) for part in parts):
            steps = steps.reset_index(drop=True)
        try:
            found = np.ravel(steps if times is None else steps.loc[times])
        except (KeyError, TypeError, ValueError):
            found = np.zeros(0, int)
        if not found.size:
            raise InputError(f"{times!r} is not among the paths' times, {steps.index[0]} to {steps.index[-1]}.")
        return found

    def rows(self, groups: np.ndarray, weights: Any, low: float | None, high: float | None) -> Rows:
        """Bound the weighted sum of each row of `groups`."""
        try:
            ends = [far if end is None else float(end) for end, far in ((low, -np.inf), (high, np.inf))]
        except (TypeError, ValueError):
            ends = [np.nan] * 2
        if not ends[0] <= ends[1] or ends[0] == np.inf or ends[1] == -np.inf:
            raise InputError(f"A constraint needs finite numbers with low <= high, got {low!r} and {high!r}.")
        places = np.repeat(np.arange(len(groups)), groups.shape[1]), groups.ravel()
        shape = len(groups), len(self.times) * len(self.columns)
        matrix = sparse.csr_array((np.broadcast_to(weights, groups.shape).ravel(), places), shape)
        return Rows(matrix, *(np.full(len(groups), end) for end in ends))


@dataclass(frozen=True)
class Bound:
    """Every chosen cell lies between `low` and `high`. None is no limit."""

    low: float | None = None
    high: float | None = None
    columns: Names | None = None
    times: Any = None

    def rows(self, cells: Cells) -> Rows:
        return cells.rows(cells.pick(self.times, self.columns).reshape(-1, 1), 1.0, self.low, self.high)


@dataclass(frozen=True)
class Pin:
    """Every chosen cell has this value."""

    value: float
    columns: Names | None = None
    times: Any = None

    def rows(self, cells: Cells) -> Rows:
        return Bound(self.value, self.value, self.columns, self.times).rows(cells)


@dataclass(frozen=True)
class Total:
    """Each column's sum `over` time, or each step's sum over channels, is `value` or lies in `(low, high)`."""

    value: float | tuple[float | None, float | None]
    columns: Names | None = None
    times: Any = None
    over: Literal["time", "channels"] = "time"

    def rows(self, cells: Cells) -> Rows:
        if self.over not in ("time", "channels"):
            raise InputError(f"A total is over 'time' or 'channels', not {self.over!r}.")
        chosen = cells.pick(self.times, self.columns)
        low, high = self.value if isinstance(self.value, tuple | list) else (self.value, self.value)
        return cells.rows(chosen.T if self.over == "time" else chosen, 1.0, low, high)


@dataclass(frozen=True)
class Order:
    """At each step, each of `columns` is at most the next, as in `Order(["low", "close", "high"])`."""

    columns: Sequence[Label]
    times: Any = None

    def rows(self, cells: Cells) -> Rows:
        return cells.rows(np.vstack([np.column_stack(pair) for pair in self.pairs(cells)]), [-1.0, 1.0], 0, None)

    def pairs(self, cells: Cells) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the cells of each column with those of the next."""
        if isinstance(self.columns, str) or len(self.columns) < 2:
            raise InputError(f"An order needs a list of two or more columns, got {self.columns!r}.")
        return list(itertools.pairwise(cells.pick(self.times, self.columns).T))


@dataclass(frozen=True)
class Sum:
    """At each step the column `total` is the sum of the `parts`, which are all the others by default."""

    total: Label
    parts: Names | None = None
    times: Any = None

    def rows(self, cells: Cells) -> Rows:
        total, parts = cells.pick(self.times, [self.total]), cells.pick(self.times, self.parts)
        others = parts[:, parts[0] != total[0]]
        if not others.size or (self.parts is not None and others.shape != parts.shape):
            raise InputError(f"{self.total!r} must be the sum of other columns than itself, got {self.parts!r}.")
        return cells.rows(np.hstack([total, others]), np.append(-1.0, np.ones(others.shape[1])), 0, 0)


@dataclass(frozen=True)
class RunningTotal:
    """A column never falls. It is part of that column's support, which other constraints must not break."""

    column: Label

    def rows(self, cells: Cells) -> Rows:
        own = cells.pick(None, [self.column])
        return cells.rows(np.hstack([own[:-1], own[1:]]), [-1.0, 1.0], 0, None)


Constraint = Bound | Pin | Total | Order | Sum
Constraints = Constraint | Sequence[Constraint]
