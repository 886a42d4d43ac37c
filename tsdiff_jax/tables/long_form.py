"""Tables with one row for each measurement: id, time, variable and value."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_text, describe_cell, has_number_type, refuse_look_alikes, to_numbers
from tsdiff_jax.tables.columns import ROLES, Label, Roles, find_column, simplify

_VARIABLE_NAMES = ("variable", "parameter", "field")


def is_long(frame: pd.DataFrame, roles: Roles) -> bool:
    """Tell whether the table has columns of variables and of values, to which the user gave no other role."""
    named = {simplify(name) for role in ROLES for name in np.ravel(np.array(getattr(roles, role), object))}
    found = _columns(frame)
    return found is not None and simplify(found[0]) not in named and "value" not in named


class Layout(NamedTuple):
    """How the rows of a long table make a wide one.

    Attributes:
        variable: the column of the variables' names.
        value: the column of their values.
        tied: columns that go with the variable, such as its unit.
        names: each row's variable.
        rows: each row's place in the wide table, or -1 if it is empty.
    """

    variable: Label
    value: Label
    tied: list[Label]
    names: pd.Series
    rows: np.ndarray


def widen(frame: pd.DataFrame, aggregate: str | None = "mean") -> pd.DataFrame:
    """Return a column for each variable, and a row for each combination of the other columns.

    Different values of one variable at one time are joined by `aggregate`, or refused without one. A table that is
    wide already is returned as it is.
    """
    if (layout := find_layout(frame)) is None:
        return frame
    used = layout.rows >= 0
    (channel, distinct), row = pd.factorize(layout.names[used]), layout.rows[used]
    refuse_look_alikes(list(distinct), channel, row, "variables")
    cells = pd.Series(to_numbers(frame[layout.value]))[used].groupby([row, channel])
    if not aggregate and (differs := cells.transform("min") < cells.transform("max")).any():
        raise InputError(
            f"{describe_cell(frame[layout.value][used][differs][::-1])}, but an earlier row gives that variable "
            "another value at the same time. Remove one, or say how to join them with aggregate / --aggregate."
        )
    wide = cells.agg(aggregate or "first").where(cells.count() > 0).unstack().set_axis(list(distinct), axis="columns")
    keys = frame[used].drop(columns=[layout.variable, layout.value, *layout.tied])
    first_rows = keys.iloc[np.unique(row, return_index=True)[1]].reset_index(drop=True)
    return first_rows.join(wide.drop(columns="", errors="ignore"))


def find_layout(frame: pd.DataFrame) -> Layout | None:
    """Return the layout of a long table, or None for a wide one."""
    if (found := _columns(frame)) is None:
        return None
    names, used = as_text(frame[found[0]]).str.normalize("NFC"), frame.notna().any(axis=1)
    values, keys = to_numbers(frame[found[1]]), frame[used].drop(columns=list(found))
    if (nameless := (names == "").to_numpy() & ~np.isnan(values)).any():
        raise InputError(f"{describe_cell(frame[found[0]][nameless])}, but a value needs its variable's name.")
    if keys.empty:
        raise InputError(f"Rows of {found[0]!r} and {found[1]!r} need a column of times beside them.")
    if clashes := set(keys.columns) & set(names.unique()):
        raise InputError(f"{clashes.pop()!r} is both a variable and a column. Rename one.")
    # A number or a unit that goes with the variable would keep the variables of one time in separate rows.
    labels = [label for label in keys if has_number_type(keys[label]) or simplify(label) in ("unit", "units")]
    labels = [label for label in labels if not simplify(label).endswith("id") and keys[label].nunique() > 1]
    tied = [label for label in labels if keys[label].groupby(names).nunique().max() == 1]
    tied = tied if names[used].duplicated().any() else []
    rows = keys.groupby(list(keys.columns.drop(tied)), sort=False, dropna=False).ngroup()
    return Layout(*found, tied, names, rows.reindex(frame.index, fill_value=-1).to_numpy())


def _columns(frame: pd.DataFrame) -> tuple[Label, Label] | None:
    variables = [label for label in frame.columns if simplify(label) in _VARIABLE_NAMES]
    value = find_column(frame, "value") if variables else None
    return None if value is None else (variables[0], value)
