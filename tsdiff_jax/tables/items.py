"""Sort a table's rows into items and place them on regular time grids."""

import dataclasses
import functools
import hashlib
import io
import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_key, describe_cell, refuse_look_alikes
from tsdiff_jax.tables.columns import listing
from tsdiff_jax.tables.frequency import Grid

# A grid is refused when it is longer than both of these; the usual cause is one mistyped year.
MAX_STEPS_PER_ROW = 20
ALWAYS_ALLOWED_STEPS = 10_000
MAX_CELLS = 125_000_000  # steps × columns, absent rows included
_ARRAYS = ("values", "known", "past", "static")

Timed = Sequence[np.ndarray]  # the values, the known and the past covariates of each sorted row


@dataclasses.dataclass(frozen=True, eq=False)
class Item:
    """One series of a table, on a regular ascending time grid with NaN for gaps, or at its own uneven times.

    Attributes:
        id: Its value in the id column, or None if there is no such column.
        index: The grid, including the times of absent rows.
        values: The targets, (time, channel).
        known: The covariates known in advance, (time, feature).
        past: The covariates known up to now, (time, feature).
        static: The covariates that are constant for the item, (feature,).
        rows: The positions of its rows in the table, in time order.
        steps: The position in `index` of each of those rows.
    """

    id: Hashable
    index: pd.Index
    values: np.ndarray
    known: np.ndarray
    past: np.ndarray
    static: np.ndarray
    rows: np.ndarray
    steps: np.ndarray

    def until(self, stop: int) -> "Item":
        """Return the steps before `stop`."""
        return self._between(0, stop)

    def last(self, count: int) -> "Item":
        """Return the item with only its last steps."""
        return self._between(max(len(self.index) - count, 0), len(self.index))

    def at(self, index: pd.Index, known: np.ndarray | None = None) -> "Item":
        """Return the item at other times, with NaN where it has no row. It then belongs to no table."""
        if not (
            isinstance(index, pd.DatetimeIndex) == isinstance(self.index, pd.DatetimeIndex)
            and (getattr(index, "tz", None) is None) == (getattr(self.index, "tz", None) is None)
        ):
            raise InputError(f"The time {index[0]} is not of the same kind as {self.index[0]}, or only one has a zone.")
        found = self.index.get_indexer(index)
        values, own, past = (
            np.where(found[:, None] < 0, np.nan, part[found]) for part in (self.values, self.known, self.past)
        )
        return Item(
            self.id,
            index.rename(self.index.name),
            values,
            own if known is None else known,
            past,
            self.static,
            self.rows[:0],
            self.steps[:0],
        )

    def _between(self, start: int, stop: int) -> "Item":
        span, own = slice(start, stop), slice(*np.searchsorted(self.steps, [start, stop]))
        timed = self.index[span], self.values[span], self.known[span], self.past[span]
        return Item(self.id, *timed, self.static, self.rows[own], self.steps[own] - start)

    @staticmethod
    def to_saved(items: Sequence["Item"]) -> tuple[list[Hashable], dict[str, np.ndarray]]:
        """Return the ids as plain values, and the rest as arrays. Times go through Parquet, which keeps their zone."""
        times = items[0].index.append([item.index for item in items[1:]])
        parquet = pd.DataFrame({"time": times, "name": times.name and str(times.name)}).to_parquet()
        arrays = {name: np.vstack([getattr(item, name) for item in items]) for name in _ARRAYS}
        arrays |= {"times": np.frombuffer(parquet, np.uint8), "lengths": np.array([len(item.index) for item in items])}
        return [item.id if isinstance(item.id, int | float | None) else str(item.id) for item in items], arrays

    @classmethod
    def from_saved(cls, ids: Sequence[Hashable], arrays: Mapping[str, np.ndarray]) -> tuple["Item", ...]:
        """Rebuild items from `to_saved`. They belong to no table, so they have no rows."""
        saved = pd.read_parquet(io.BytesIO(arrays["times"].tobytes()))
        times, no_rows = pd.Index(saved["time"]).rename(saved["name"].iloc[0]), np.zeros(0, int)
        spans = itertools.starmap(slice, itertools.pairwise([0, *np.cumsum(arrays["lengths"])]))
        values, known, past, static = (arrays[name] for name in _ARRAYS)
        return tuple(
            cls(item_id, times[span], values[span], known[span], past[span], own, no_rows, no_rows)
            for item_id, span, own in zip(ids, spans, static, strict=True)
        )


def pick_item(items: Sequence[Item], name: Hashable) -> Item:
    """Return the only item, or the one with this id."""
    if chosen := [one for one in items if len(items) == 1 or as_key(one.id) == as_key(name)]:
        return chosen[0]
    raise InputError(f"Pass item= one of the ids {listing(one.id for one in items)}.")


def clock(index: pd.Index) -> np.ndarray:
    """Return times as numbers, and dates as seconds."""
    return index.as_unit("us").asi8 / 1e6 if isinstance(index, pd.DatetimeIndex) else index.to_numpy(dtype=float)


def stable_hash(item_id: Hashable) -> int:
    """Return a number in [0, 2**32) that is the same in every process, and for 7 and "7"."""
    return int.from_bytes(hashlib.blake2s(as_key(item_id).encode(), digest_size=4).digest())


def of_item(item_id: Hashable) -> str:
    """Name an item in a message, if it has a name."""
    return "" if item_id is None else f" for id {item_id!r}"


def number_items(column: pd.Series) -> tuple[np.ndarray, list[Hashable]]:
    """Return each row's item number, and the ids in order of first appearance."""
    codes, distinct = pd.factorize(column)
    values = distinct.tolist()
    keys = np.array([*map(as_key, values), ""], dtype=object)
    if (blank := (keys == "")[codes]).any():
        raise InputError(f"{describe_cell(column[blank])}, but every row needs an id. Fill or remove the row.")
    merged, _ = pd.factorize(keys[:-1])
    ids = [values[first] for first in np.unique(merged, return_index=True)[1]]
    return merged[codes], [value.strip() if isinstance(value, str) else value for value in ids]


@dataclasses.dataclass(frozen=True, eq=False)
class SortedRows:
    """A table's rows ordered by item and then by time. Each array has one entry for each row.

    `gridded` rows were moved onto a grid that the user chose.
    """

    ids: list[Hashable]
    rows: np.ndarray
    items: np.ndarray
    stamps: pd.Index
    gridded: bool = False

    @classmethod
    def sort(cls, rows: np.ndarray, id_column: pd.Series | None, stamps: pd.Index | None) -> "SortedRows":
        """Order the rows. Without stamps, each item's rows count from 0."""
        items, ids = (np.zeros(len(rows), int), [None]) if id_column is None else number_items(id_column)
        if stamps is None:
            stamps = pd.Index(pd.Series(items).groupby(items).cumcount())
        readings = stamps.asi8 if isinstance(stamps, pd.DatetimeIndex) else stamps.to_numpy()
        refuse_look_alikes(ids, items, readings, "ids")
        order = np.lexsort((readings, items))
        return cls(list(ids), rows[order], items[order], stamps[order])

    def refuse_repeats(self) -> None:
        """Refuse two rows of one item at one time."""
        if (repeats := self.same_item & ~self.advances).any():
            at = int(repeats.argmax())
            raise InputError(
                f"The time {self.describe(at)} is repeated in row {self.rows[at + 1] + 1}. Remove the repeats, or "
                "say how to join them with aggregate / --aggregate, such as mean or sum. If the rows belong to "
                "different series, name the column of their names with id_col / --id-col; if the clocks went back, "
                "give the times a zone or a UTC offset; if the time of day has a column of its own, name the two "
                "'date' and 'time'."
            )

    @functools.cached_property
    def advances(self) -> np.ndarray:
        """Whether the next row is a later one of the same item."""
        return self.same_item & (self.stamps[1:] != self.stamps[:-1])

    @property
    def same_item(self) -> np.ndarray:
        """Whether each row belongs to the same item as the next."""
        return np.diff(self.items) == 0

    @property
    def bounds(self) -> np.ndarray:
        """Where each item's rows start, and where the last item's end."""
        return np.searchsorted(self.items, np.arange(len(self.ids) + 1))

    def describe(self, at: int) -> str:
        """Name a row's time, item and place in the table."""
        return f"{self.stamps[at]}{of_item(self.ids[self.items[at]])} (row {self.rows[at] + 1})"

    def off_grid(self, grid: Grid) -> np.ndarray:
        """Tell which rows do not lie on the grid, a whole number of steps after the row before."""
        ticks, phases = grid.locate(grid.readings(self.stamps))
        astray, gaps = ~grid.allows(phases), np.diff(ticks)
        astray[1:] |= self.advances & ((gaps % grid.size != 0) | (np.diff(phases) != 0) | (gaps == 0))
        return astray

    def steps_on(self, frequency: str | int | None, open_times: tuple[int, ...] = ()) -> np.ndarray:
        """Return each row's position on its item's grid, refusing times that do not belong on it."""
        grid, same_item, bounds = Grid.of(frequency, open_times), self.advances, self.bounds
        if (astray := self.off_grid(grid)).any():
            raise InputError(
                f"The time {self.describe(int(astray.argmax()))} does not fit the frequency {frequency!r}"
                + (
                    " and the hours and days that the fitted table has. Remove the row, or fit again."
                    if open_times
                    else ": the times are irregular or have another frequency. Correct the row, put the rows on a "
                    "grid with freq / --freq and aggregate / --aggregate, or use the model dhs."
                )
            )
        ticks = grid.locate(grid.readings(self.stamps))[0]
        gaps = np.diff(ticks)
        # A few rows may all be followed by gaps; more than that are a coarser series.
        if same_item.sum() >= 4 and gaps[same_item].min() > grid.size and not self.gridded:
            raise InputError(
                f"The model was fitted at the frequency {frequency!r}, but no two rows of this table are "
                "that close. Give it data of the same frequency, or fit again."
            )
        steps = (ticks - ticks[bounds[self.items]]) // grid.size
        total = (steps[bounds[1:] - 1] + 1.0).sum()
        if total > max(ALWAYS_ALLOWED_STEPS, MAX_STEPS_PER_ROW * len(steps)):
            at = int(np.where(same_item, gaps, 0).argmax())
            raise InputError(
                f"At the frequency {frequency!r}, {len(steps):,} rows would spread over {total:,.0f} steps. "
                f"The longest gap is from {self.describe(at)} to {self.describe(at + 1)}. Correct those "
                "times, or choose a longer step with freq / --freq."
            )
        self._refuse_stray(ticks, grid.size)
        return steps

    def _refuse_stray(self, ticks: np.ndarray, step: int) -> None:
        """Refuse a first or a last time that lies far from all others, unless it opens a table that is in order."""
        distinct = np.sort(pd.unique(ticks))  # several times faster than np.unique
        for end, neighbour, other_end in ((-1, -2, 0), (0, 1, -1)) if len(distinct) >= 20 else ():
            gap, at = abs(distinct[end] - distinct[neighbour]), np.flatnonzero(ticks == distinct[end])
            if gap <= 10 * step or len(at) > 1:
                continue
            own = self.rows[self.items == self.items[at[0]]]
            out_of_place = abs(np.sign(np.diff(np.delete(own, end))).sum()) == len(own) - 2 > 0
            out_of_place &= own.min() < own[end] < own.max()
            if out_of_place or (end == -1 and gap > abs(distinct[neighbour] - distinct[other_end])):
                raise InputError(
                    f"The time {self.describe(int(at[0]))} lies far from all others. Correct or remove the row."
                )

    def per_item(self, encoded: np.ndarray, name: Hashable) -> np.ndarray:
        """Reduce a static column from (row, feature) to (item, feature), refusing one that varies."""
        starts = self.bounds[:-1]
        low, high = np.fmin.reduceat(encoded, starts), np.fmax.reduceat(encoded, starts)
        if (varies := (low < high).any(axis=1)).any():
            raise InputError(
                f"The static column {name!r} varies{of_item(self.ids[varies.argmax()])}. "
                "Make it constant, or pass it as known or past instead."
            )
        return low

    def to_items(
        self, frequency: str | int | None, open_times: tuple[int, ...], timed: Timed, static: np.ndarray, zeros: bool
    ) -> list[Item]:
        """Spread the rows' values, known and past features over one long grid, and cut it into items.

        With `zeros`, absent rows have values of zero, and every item goes on to the table's last time.
        """
        grid, steps, bounds = Grid.of(frequency, open_times), self.steps_on(frequency, open_times), self.bounds
        ticks, phases = grid.locate(grid.readings(self.stamps[bounds[:-1]]))
        lengths = steps[bounds[1:] - 1] + 1
        if zeros and frequency is not None:
            lengths = ((ticks + grid.size * (lengths - 1)).max() - ticks) // grid.size + 1
        edges = np.concatenate([[0], np.cumsum(lengths)])
        if (cells := int(edges[-1]) * sum(part.shape[1] for part in timed)) > MAX_CELLS:
            raise InputError(
                f"The table has {cells:,} cells on its time grid, or {8e-9 * cells:,.1f} GB, and the limit is "
                f"{MAX_CELLS:,}. Keep fewer rows or columns."
            )
        ticks = np.repeat(ticks - grid.size * edges[:-1], lengths) + grid.size * np.arange(edges[-1])
        index = grid.index(grid.start_of(ticks) + np.repeat(phases, lengths), like=self.stamps)
        values, known, past = spread = [np.full((edges[-1], part.shape[1]), np.nan) for part in timed]
        values[:] = 0 if zeros else np.nan
        for whole, part in zip(spread, timed, strict=True):
            whole[edges[self.items] + steps] = part
        items = []
        for number, item_id in enumerate(self.ids):
            span, own = slice(*edges[number : number + 2]), slice(*bounds[number : number + 2])
            times = pd.RangeIndex(lengths[number]) if frequency is None else index[span]
            arrays = values[span], known[span], past[span], static[number], self.rows[own], steps[own]
            items.append(Item(item_id, times, *arrays))
        return items

    def as_they_come(self, timed: Timed, static: np.ndarray) -> list[Item]:
        """Cut the rows into items, with no grid."""
        is_new, items = np.append(True, self.advances | ~self.same_item), []
        for name, ends, fixed in zip(self.ids, itertools.pairwise(self.bounds), static, strict=True):
            own = slice(*ends)
            index, values, known, past = (part[own][is_new[own]] for part in (self.stamps, *timed))
            items.append(Item(name, index, values, known, past, fixed, self.rows[own], np.cumsum(is_new[own]) - 1))
        return items
