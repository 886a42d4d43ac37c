"""Bring every kind of table to one form, and find its columns by name."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import has_number_type
from tsdiff_jax.tables.split_times import JOINED, find_parts, join_parts
from tsdiff_jax.tables.stamps import counts_like_dates, holds_dates

Label = str | int
Names = Label | Sequence[Label]
Table = Any  # A pandas frame or series, a Polars frame or series, or a 1-D or 2-D array.

ROLES = ("target", "known", "past", "static", "id_col", "time_col")
DEFAULT_ID = "unique_id"
TIME_NAMES = ("ds", "date", "datetime", "timestamp", "time", "step")
# These may as well name a measurement, so they are time only if they count steadily.
_COUNTER_NAMES = ("t", "year", "month", "week", "day", "hour", "period")


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the user said about a table's columns. Each role takes a name or a sequence of names.

    The fields from `day_first` on say how to read its times; `TaskOptions` describes them.
    """

    target: Label | Sequence[Label] | None = None
    known: Label | Sequence[Label] = ()
    past: Label | Sequence[Label] = ()
    static: Label | Sequence[Label] = ()
    id_col: Label | None = None
    time_col: Label | None = None
    day_first: bool | None = None
    freq: str | int | None = None
    aggregate: str | None = None
    absent: str | None = None
    holidays: str | None = None
    cycles: tuple[int, ...] = ()


def as_pandas(table: Table) -> pd.DataFrame:
    """Return a table as a pandas frame with its own index and column names."""
    if type(table).__module__.startswith("polars") and hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if isinstance(table, pd.Series):
        return table.to_frame()
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        raise InputError(f"Expected a table but got the path {str(table)!r}. Open it with read_table first.")
    try:
        array = table if isinstance(table, np.ma.MaskedArray) else np.asarray(table)
    except ValueError as error:
        raise InputError("The rows of the table differ in length. Pad them with NaN.") from error
    if array.ndim not in (1, 2):
        raise InputError(
            "A table is a pandas or Polars frame, or an array of shape (time,) or (time, channel); got "
            f"{type(table).__name__} of shape {array.shape}. Give several items as one table with an "
            "id column."
        )
    return pd.DataFrame(array)


def flatten(table: Table) -> pd.DataFrame:
    """Return a table with rows numbered from 0, plain labels, and last any telling index and joined times."""
    given = as_pandas(table)
    if len(given) == 0:
        raise InputError("The table has no rows. Check the file or the filter that it came from.")
    labels = [int(name) if isinstance(name, int | np.integer) else str(name) for name in given.columns]
    if (repeated := pd.Index(labels).duplicated()).any():
        raise InputError(f"Two columns are named {labels[repeated.argmax()]!r}. Rename or remove one.")
    frame = given.set_axis(labels, axis="columns").reset_index(drop=True)
    levels = {}
    for number, name in enumerate(given.index.names):
        level = pd.Series(given.index.get_level_values(number))
        label = "index" if name is None else str(name)
        if name is None and label in labels:
            label = "(index)"
        # An unnamed index of numbers is whatever slicing and sorting left behind.
        if label not in labels and (name is not None or holds_dates(level)):
            levels[label] = level
    if JOINED not in labels and (parts := find_parts(frame)):
        levels[JOINED] = join_parts(frame, parts)
    return pd.concat([frame, pd.DataFrame(levels)], axis="columns") if levels else frame


def simplify(name: object) -> str:
    """Reduce a name to what is left when case, spaces and underscores are ignored."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_column(frame: pd.DataFrame, name: Label) -> Label | None:
    """Return the label that a name means: itself, or else its only loose match."""
    if name in frame.columns:
        return int(name) if isinstance(name, np.integer) else name
    matches = [label for label in frame.columns if simplify(label) == simplify(name)]
    if len(matches) > 1:
        raise InputError(f"{name!r} could mean any of the columns {listing(matches)}. Spell it exactly.")
    return matches[0] if matches else None


def require_column(frame: pd.DataFrame, name: Label, role: str) -> pd.Series:
    """Return the column that a name means, or refuse."""
    label = find_column(frame, name)
    if label is None:
        raise InputError(
            f"The {role} column {name!r} is not in the table, whose columns are {listing(frame.columns)}. "
            "Add the column or correct the name."
        )
    return frame[label]


def positions(columns: Sequence[Label], names: Names | None, role: str) -> list[int]:
    """Return where one name, or each of several, stands among `columns`. None means all."""
    wanted = [names] if isinstance(names, str | int) else columns if names is None else names
    known, places = pd.DataFrame(columns=list(columns)), {name: place for place, name in enumerate(columns)}
    return [places[name if name in places else require_column(known, name, role).name] for name in wanted]


def find_time_column(frame: pd.DataFrame, free: Sequence[Label], id_col: Label | None = None) -> Label | None:
    """Choose the time column among the `free` ones: dates first, then a telling name."""
    named = [label for name in TIME_NAMES for label in free if simplify(label) == name]
    for label in [*named, *(label for label in free if label in ("index", "(index)")), *free]:
        if holds_dates(frame[label]):
            return label
    if named:
        return named[0]
    for label in free:
        if counts_like_dates(frame[label]):
            return label
    for label in free:
        if simplify(label) in _COUNTER_NAMES and has_number_type(frame[label]):
            column = frame[label].dropna()
            steps = (column if id_col is None else column.groupby(frame[id_col])).diff().dropna()
            if len(steps) and (column % 1 == 0).all() and ((steps > 0).all() or (steps < 0).all()):
                return label
    return None


def listing(labels: Iterable[object], limit: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    names = [repr(label) for label in labels]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
