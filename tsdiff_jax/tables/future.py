"""Find the rows of a future table that a forecast needs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.frequency import Grid
from tsdiff_jax.tables.items import Item, SortedRows, of_item


def find_future_rows(
    future: SortedRows, items: Sequence[Item], frequency: str | int | None, grid: Grid, horizon: int
) -> np.ndarray:
    """Return the table position of each item's each future step, (item * horizon,)."""
    bounds = future.bounds
    if grid.elapsed and (future.stamps.tz is None) != (items[0].index.tz is None):
        raise InputError("Only one of the history and the future has a time zone. Give both one, or neither.")
    readings = grid.readings(future.stamps)
    numbers = {as_key(item_id): number for number, item_id in enumerate(future.ids)}
    rows = []
    for item in items:
        if (number := numbers.get(as_key(item.id))) is None:
            raise InputError(f"There are no rows{of_item(item.id)}. Add its next {horizon} steps.")
        own = slice(*bounds[number : number + 2])
        wanted = np.arange(horizon) if frequency is None else grid.following(item.index, horizon)
        found = np.searchsorted(readings[own], wanted).clip(max=len(readings[own]) - 1)
        if (absent := readings[own][found] != wanted).any():
            time = grid.index(wanted, like=item.index)[absent.argmax()]
            place = f"at {time}" if isinstance(time, pd.Timestamp) or frequency else f"number {time + 1}"
            raise InputError(
                f"There is no row {place}{of_item(item.id)}. Add one for each of the next {horizon} steps, "
                "holidays included."
            )
        rows.append(future.rows[own][found])
    return np.concatenate(rows)
