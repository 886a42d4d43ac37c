"""Horizons as steps or durations, and the times at which a task answers."""

import dataclasses
import datetime
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax.checks import check_steps
from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.items import of_item

Horizon = int | float | str | datetime.timedelta
_DEFAULT_STEPS = 24


def check_horizon(horizon: Any) -> Horizon:
    """Return a horizon as a value that can be saved: a number, or a duration as text."""
    try:
        if isinstance(horizon, numbers.Real):
            if 0 < float(horizon) < np.inf and not isinstance(horizon, bool):
                return int(horizon) if isinstance(horizon, numbers.Integral) else float(horizon)
        elif pd.Timedelta(horizon) >= pd.Timedelta(1, "ms"):
            return str(pd.Timedelta(horizon))
    except (TypeError, ValueError):
        pass
    raise InputError(f"horizon must be a positive number, or a duration such as '6h'; got {horizon!r}.")


def future_times(schema: Schema, item: Item, horizon: Horizon) -> pd.Index:
    """Return whole steps on a regular calendar, or else evenly spaced times over a duration."""
    dated = isinstance(item.index, pd.DatetimeIndex)
    if isinstance(horizon, int) and (schema.frequency is not None or schema.time_col is None):
        check_steps(horizon)
        return schema.future_index(item, horizon)
    if dated != isinstance(horizon, str):
        example = "a duration such as '6h'" if dated else "a number in their unit"
        raise InputError(f"For the times in {schema.time_col!r}, horizon must be {example}; got {horizon!r}.")
    shares, last = np.arange(1, _DEFAULT_STEPS + 1) / _DEFAULT_STEPS, item.index[-1]
    if isinstance(horizon, int | float):
        return pd.Index(last + shares * horizon, name=item.index.name)
    later = last + pd.to_timedelta(shares * pd.Timedelta(horizon).total_seconds(), "s").round("us")
    return pd.Index(later, name=item.index.name)


def asked_items(schema: Schema, at: Any, items: Sequence[Item], *, with_known: bool = False) -> list[Item]:
    """Return, for each item, one with no values at the times of `at`: a list for all, or a table with ids and times."""
    if not schema.irregular:
        raise InputError("Only a model of continuous time answers at any times. Use model='dhs', or leave at out.")
    listed = not hasattr(at, "columns")  # a frame of pandas or of Polars
    bare = dataclasses.replace(schema, targets=(), past=(), static=(), known=schema.known if with_known else ())
    if listed or schema.time_col is None:
        bare = dataclasses.replace(bare, id_col=None if listed else schema.id_col, time_col=schema.time_col or "step")
    found = bare.split(
        pd.DataFrame({bare.time_col: pd.Index(np.ravel(at) if np.ndim(at) != 1 else at).unique()}) if listed else at
    )
    by_id = {as_key(one.id): one for one in found}
    if missing := [item.id for item in items if not listed and as_key(item.id) not in by_id]:
        raise InputError(f"There are no times{of_item(missing[0])}. Add some, or leave the item out.")
    if unknown := set() if listed else set(by_id) - {as_key(item.id) for item in items}:
        raise InputError(f"There are times for id {unknown.pop()!r}, but no rows to answer from.")
    asked = [found[0] if listed else by_id[as_key(item.id)] for item in items]
    return [item.at(one.index, one.known if with_known else None) for item, one in zip(items, asked, strict=True)]
