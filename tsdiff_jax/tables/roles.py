"""Give every column of a table its role, from what the user said and what the cells hold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import holds_numbers, to_numbers
from tsdiff_jax.tables.columns import (
    DEFAULT_ID,
    ROLES,
    Label,
    Roles,
    find_column,
    find_time_column,
    listing,
    require_column,
    simplify,
)
from tsdiff_jax.tables.split_times import JOINED, find_parts
from tsdiff_jax.tables.stamps import counts_like_dates


def assign_roles(frame: pd.DataFrame, roles: Roles) -> dict[str, tuple[Label, ...]]:
    """Return the labels under each role of `Roles`, and under "left_out" those that have none."""
    taken: dict[Label, str] = {}
    for role in ROLES:
        given = getattr(roles, role)
        for name in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
            if name is None:
                continue
            label = _plain(require_column(frame, name, role.removesuffix("_col")).name)
            if taken.setdefault(label, role) != role:
                raise InputError(f"Column {label!r} is given as both {taken[label]} and {role}. Choose one.")

    def having(role: str) -> tuple[Label, ...]:
        return tuple(label for label in taken if taken[label] == role)

    def free() -> list[Label]:
        return [label for label in frame.columns if label not in taken and label != JOINED]

    if not having("id_col") and (found := find_column(frame, DEFAULT_ID)) is not None:
        taken.setdefault(found, "id_col")
    if not having("time_col"):
        found = find_time_column(frame, free(), *having("id_col"))
        if JOINED in frame and (found is None or frame.duplicated([found, *having("id_col")]).any()):
            taken |= {label: "time_part" for label in free() if label in find_parts(frame).values()}
            found = JOINED
        if found is not None:
            taken[found] = "time_col"
    for label in having("target"):
        if np.isnan(to_numbers(frame[label])).all():
            raise InputError(f"The target column {label!r} has no values to learn from. Fill it, or drop it.")
    if not having("target"):
        taken |= {label: "target" for label in free() if _is_channel(frame[label], alone=frame.shape[1] == 1)}
    if not having("target"):
        raise InputError(
            f"The table has no column of numbers to model; its columns are {listing(frame.columns)}. "
            "Check that the values are there, as plain numbers without units."
        )
    return {role: having(role) for role in ROLES} | {"left_out": tuple(free())}


def _plain(label: Label) -> Label:
    return int(label) if isinstance(label, np.integer) else label


def _is_channel(column: pd.Series, *, alone: bool) -> bool:
    if not holds_numbers(column) or counts_like_dates(column):
        return False
    numbers = to_numbers(column)
    row_numbers = not alone and simplify(column.name) in ("", "unnamed:0") and (numbers % 1 == 0).all()
    return not row_numbers and not np.isnan(numbers).all()
