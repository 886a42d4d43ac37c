"""Tables with one row for each measurement: id, time, variable and value."""

import dataclasses

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_text, describe_cell, has_number_type, refuse_look_alikes, to_numbers
from tsdiff_jax.tables.columns import Label, Roles, find_column, simplify

_VARIABLE_NAMES = ("variable", "parameter", "field")


def is_long(frame: pd.DataFrame, roles: Roles) -> bool:
    """Tell whether the table has columns of variables and of values, to which the user gave no other role."""
    named = {simplify(name) for role in dataclasses.astuple(roles) for name in np.ravel(np.array(role, object))}
    found = _columns(frame)
    return found is not None and simplify(found[0]) not in named and "value" not in named


def widen(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a column for each variable, and a row for each combination of the other columns.

    Values of one variable at one time are averaged. A table that is wide already is returned as it is.
    """
    if (found := _columns(frame)) is None:
        return frame
    frame = frame.dropna(how="all")
    names, values, keys = (
        as_text(frame[found[0]]).str.normalize("NFC"),
        to_numbers(frame[found[1]]),
        frame.drop(columns=list(found)),
    )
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
    keys = keys.drop(columns=tied if names.duplicated().any() else [])
    row = keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup().to_numpy()
    channel, distinct = pd.factorize(names)
    refuse_look_alikes(list(distinct), channel, row, "variables")
    wide = pd.Series(values).groupby([row, channel]).mean().unstack().set_axis(list(distinct), axis="columns")
    first_rows = keys.iloc[np.unique(row, return_index=True)[1]].reset_index(drop=True)
    return first_rows.join(wide.drop(columns="", errors="ignore"))


def _columns(frame: pd.DataFrame) -> tuple[Label, Label] | None:
    variables = [label for label in frame.columns if simplify(label) in _VARIABLE_NAMES]
    value = find_column(frame, "value") if variables else None
    return None if value is None else (variables[0], value)
