"""Measuring a table, for a model to size itself by."""

from collections.abc import Sequence

import numpy as np

from tsdiff_jax import series
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.recipes import DataStats, Job, Timing
from tsdiff_jax.preprocessing.times import Horizon, future_times
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.items import clock

_LEAST_WINDOWS = 12


def shortfall(schema: Schema, items: Sequence[Item], horizon: Horizon) -> str | None:
    """Say why a table is too short to learn from, if it is."""
    rows, steps = _rows(items), max(_steps(schema, horizon), 1)
    if np.maximum(rows - steps, 0).sum() >= (needed := max(steps, _LEAST_WINDOWS)):
        return None
    return (
        f"The history is too short {f'for a horizon of {horizon}' if horizon else 'to learn from'}: the longest series "
        f"has {rows.max()} rows with values, and {needed + steps} are needed."
    )


def measure(job: Job, schema: Schema, items: Sequence[Item], horizon: Horizon, context: int | None) -> DataStats:
    """Return the statistics of a table."""
    gaps, rows, steps = [np.isnan(item.values) for item in items], _rows(items), _steps(schema, horizon)
    longest = items[int(rows.argmax())]
    if context and context > len(longest.index):
        raise InputError(f"context is {context}, but the longest series has {len(longest.index)} steps.")
    missing = float(sum(gap.sum() for gap in gaps) / sum(gap.size for gap in gaps))
    sizes = longest.values.shape[1], _round_rows(int(rows.sum())), len(longest.index)
    seasons, aligned = schema.seasons or series.find_seasons(longest.values), len({len(gap) for gap in gaps}) == 1
    if schema.cycles and 2 * max(schema.cycles) + steps > len(longest.index):
        raise InputError(
            f"A season of {schema.cycles[-1]} steps must occur twice, but the longest series has {len(longest.index)}."
        )
    seasons = tuple(season for season in seasons if season > 1)
    timing = _timing(schema, items, horizon) if schema.irregular else None
    return DataStats(job, *sizes, missing, seasons, steps, context, aligned_items=len(items) * aligned, timing=timing)


def _rows(items: Sequence[Item]) -> np.ndarray:
    return np.array([(~np.isnan(item.values).all(axis=1)).sum() for item in items])


def _steps(schema: Schema, horizon: Horizon) -> int:
    return int(bool(horizon) if schema.irregular else horizon)  # type: ignore[arg-type]


def _timing(schema: Schema, items: Sequence[Item], horizon: Horizon) -> Timing:
    clocks, last = [np.cumsum(schema.time_deltas(item.index), dtype=float) for item in items], items[0].index[-1:]
    ends = last.append(future_times(schema, items[0], horizon)) if horizon else last
    return Timing(clocks, schema.origin is not None, float(np.ptp(clock(ends))))


def _round_rows(rows: int) -> int:
    """Round down by at most a ninth, so that a table with a few more rows gets the same, compiled, recipe."""
    return rows if rows <= 256 else rows - rows % (1 << (rows.bit_length() - 4))
