"""Put drawn values back into the table that they belong to, in its own layout, with rows for its absent steps."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import long_form
from tsdiff_jax.tables.cells import to_numbers
from tsdiff_jax.tables.columns import Label, Table, as_pandas, find_column, flatten, require_column
from tsdiff_jax.tables.items import Item, clock
from tsdiff_jax.tables.split_times import JOINED, find_parts
from tsdiff_jax.tables.stamps import spell_like

if TYPE_CHECKING:
    from tsdiff_jax.tables.schema import Schema


class Filled(NamedTuple):
    """A filled table, and for each of its rows the position of that row in the given table, or -1 if it is new."""

    table: pd.DataFrame
    sources: np.ndarray


class _Steps(NamedTuple):
    """The steps of all items end to end, with the number of each one's item."""

    times: pd.Index
    owners: np.ndarray


def fill_table(
    schema: Schema,
    table: Table,
    items: Sequence[Item],
    filled: Sequence[np.ndarray],
    extra: Mapping[str, Sequence[np.ndarray]],
    add_rows: bool = True,
) -> Filled:
    """Return a copy of the table with its missing target cells filled, and the extra columns added."""
    given, wide = as_pandas(table), schema.wide(table)
    owners = np.repeat(np.arange(len(items)), [len(item.index) for item in items])
    steps = _Steps(items[0].index.append([item.index for item in items[1:]]), owners)
    step = np.full(len(wide), -1)
    for item, first in zip(items, np.searchsorted(owners, np.arange(len(items))), strict=True):
        step[item.rows] = first + item.steps
    if joined := any((np.diff(item.steps) == 0).any() for item in items):  # rows were aggregated, so none is a step
        keys = {schema.id_col: pd.Index([item.id for item in items])[owners]} if schema.id_col is not None else {}
        given = pd.DataFrame(keys | {schema.time_col: steps.times} | dict.fromkeys(schema.targets, np.nan))
        wide, step = given, np.arange(len(given))
    frame, channel = flatten(given), np.zeros(len(given), int)
    holders = [require_column(flatten(wide), name, "target").name for name in schema.targets]
    if layout := long_form.find_layout(frame) if wide is not table and not joined else None:
        if any(name in frame.columns for name in holders):
            raise InputError("A long table's targets must be among its variables. Choose them with target / --target.")
        numbers = {name: number for number, name in enumerate(holders)}
        channel = layout.names.map(numbers).fillna(-1).to_numpy(int)
        step, holders = np.where((channel < 0) | (layout.rows < 0), -1, step[layout.rows]), [layout.value]
    if outside := [name for name in holders if frame.columns.get_loc(name) >= given.shape[1]]:
        raise InputError(f"The target {outside[0]!r} is in the index. Make it a column with reset_index().")

    row_of = np.full((len(owners), len(schema.targets) if layout else 1), -1)
    row_of[step[step >= 0], channel[step >= 0]] = np.flatnonzero(step >= 0)
    result, sources = given.copy(), np.arange(len(given))
    if add_rows and (row_of < 0).any():
        (new_step, new_channel), places = np.nonzero(row_of < 0), _places(row_of, steps)
        added = _new_rows(schema, frame, layout, steps, row_of, step)
        order = np.argsort(np.append(sources, places[row_of < 0]), kind="stable")
        result = _joined(given, frame, added, order)
        sources, step, channel = (
            np.append(*parts)[order]
            for parts in ((sources, 0 * new_step - 1), (step, new_step), (channel, new_channel))
        )

    def by_row(arrays: Sequence[np.ndarray]) -> np.ndarray:
        cells = np.where(step[:, None] < 0, np.nan, np.vstack(arrays)[step])
        return np.take_along_axis(cells, channel[:, None], axis=1) if layout else cells

    drawn, extra_cells = by_row(filled), {suffix: by_row(arrays) for suffix, arrays in extra.items()}
    unread = by_row([np.isnan(item.values) for item in items]) == 1  # also the readings that were replaced
    columns: dict[str, np.ndarray] = {}
    for number, name in enumerate(holders):
        observed = np.append(to_numbers(frame[name]), np.nan)[sources]
        if (gaps := np.isnan(observed) | unread[:, number]).any():
            # Widening float32 would spell an observed 0.1 as 0.10000000149.
            dtype = np.float32 if frame[name].dtype == np.float32 else np.float64
            result.isetitem(frame.columns.get_loc(name), np.where(gaps, drawn[:, number], observed).astype(dtype))
        columns |= {f"{name}-{suffix}": cells[:, number] for suffix, cells in extra_cells.items()}
    if taken := [name for name in columns if name in frame.columns]:
        raise InputError(f"The table already has a column {taken[0]!r}. Rename or remove it.")
    result = pd.concat([result, pd.DataFrame(columns, result.index)], axis="columns") if columns else result
    return Filled(result, sources if not joined else 0 * sources - 1)


def _places(row_of: np.ndarray, steps: _Steps) -> np.ndarray:
    """Return a position for each `(step, channel)` that keeps the table's order: by item, time or variable first."""

    def moves(rows: np.ndarray) -> np.ndarray:
        return np.diff(rows[rows >= 0])

    direction = np.sign(np.sign(moves(row_of.T.ravel())).sum() + 0.5)  # a file may have its newest row first
    keys = np.broadcast_arrays(steps.owners[:, None], direction * clock(steps.times)[:, None], range(row_of.shape[1]))
    orders = (np.lexsort([key.ravel() for key in some]) for some in itertools.permutations(keys))
    order = max(orders, key=lambda order: (moves(row_of.ravel()[order]) == 1).sum())
    rows, places = pd.Series(row_of.ravel()[order]).where(lambda rows: rows >= 0), np.empty(row_of.size)
    places[order] = rows.ffill().fillna(-1) + (1 + np.arange(len(rows))) / (1 + len(rows))
    return places.reshape(row_of.shape)


def _new_rows(
    schema: Schema,
    frame: pd.DataFrame,
    layout: long_form.Layout | None,
    steps: _Steps,
    row_of: np.ndarray,
    step_of_row: np.ndarray,
) -> pd.DataFrame:
    """Return rows with a time, an id, the static columns and, in a long table, a variable."""
    step, channel = np.nonzero(row_of < 0)
    fellow = row_of.max(axis=1)  # a row of the same step, which only a long table can have
    of_item = pd.Series(fellow).groupby(steps.owners).transform("max").to_numpy()
    added = frame.iloc[np.where(fellow < 0, of_item, fellow)[step]].reset_index(drop=True)
    kept = {find_column(frame, name) for name in (schema.id_col, *schema.static) if name is not None}
    timed = [] if schema.time_col is None else [schema.time_column(frame).name]
    timed = list(find_parts(frame).values()) if timed == [JOINED] else timed
    is_new, placed = fellow[step] < 0, step_of_row >= 0
    columns: dict[Label, pd.Series] = {}
    for name in frame.columns.drop(JOINED, errors="ignore"):
        if name in timed:
            spelled = spell_like(steps.times[step], frame[name][placed], steps.times[step_of_row[placed]])
            columns[name] = spelled.where(is_new, added[name])
        elif layout and (name == layout.variable or name in layout.tied):
            of_variable = pd.Series(frame[name].to_numpy()[row_of.max(axis=0)]).where(row_of.max(axis=0) >= 0)
            of_variable = of_variable.fillna(pd.Series(schema.targets)) if name == layout.variable else of_variable
            columns[name] = of_variable[channel].reset_index(drop=True)
        elif name in kept or (layout and name != layout.value):
            columns[name] = added[name] if name in kept else _nullable(added[name]).mask(is_new)
    return pd.DataFrame(columns)


def _joined(given: pd.DataFrame, frame: pd.DataFrame, added: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """Return the given and the added rows in this order, under the given table's labels and kind of index."""
    frame = frame.drop(columns=JOINED, errors="ignore")
    frame = frame.apply(lambda column: column if column.name in added else _nullable(column))
    whole = pd.concat([frame, added], ignore_index=True).iloc[order].reset_index(drop=True)
    if levels := list(frame.columns[given.shape[1] :]):
        unnamed = {name: None for name in levels if name not in map(str, given.index.names)}
        whole = whole.set_index(levels).rename_axis([unnamed.get(name, name) for name in levels])
    return whole.set_axis(given.columns, axis="columns")


def _nullable(column: pd.Series) -> pd.Series:
    """An empty cell would turn whole numbers into floats, and round long ones."""
    return column.convert_dtypes() if column.dtype.kind in "iub" else column
