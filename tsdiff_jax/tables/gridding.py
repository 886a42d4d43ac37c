"""Put the times of a raw log on a grid, join the rows that share a step, and find the hours that are never open."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.frequency import DAY, MONDAY, WEEK, Grid, infer_grid
from tsdiff_jax.tables.items import SortedRows

AGGREGATES = ("mean", "median", "sum", "min", "max", "first", "last")
_JITTER = 0.15  # of a step
_MINUTE = 60_000_000
_USUAL_STEPS = np.concatenate(
    [
        1000 * np.array([1, 2, 5, 10, 20, 50, 100, 200, 250, 500, 1000, 2000, 5000, 10_000, 15_000, 20_000, 30_000]),
        _MINUTE * np.array([1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440, 10_080]),
    ]
)


def check_freq(freq: str | int) -> str | int:
    """Return a frequency as a step number or as pandas spells it, or refuse it."""
    try:
        name = int(freq) if str(freq).isdigit() else to_offset(freq).freqstr
        if name and Grid.of(name).size > 0:
            return name
    except (TypeError, ValueError):
        pass
    raise InputError(f"freq / --freq is a step such as 15min, h, D, B, W or MS, or a whole number; got {freq!r}.")


def to_steps(rows: SortedRows, freq: str | int) -> pd.Index:
    """Return the time of the step that each row falls in. Weeks and ends of months are named by their last day."""
    grid, stamps = Grid.of(freq), rows.stamps
    readings = stamps.to_numpy() if grid.unit == "step" else grid.readings(stamps)
    if grid.unit == "step" or grid.elapsed:
        local = grid.readings(stamps[:1].tz_localize(None))[0] - readings[0] if grid.elapsed else 0
        # In a log at about this pace, a reading that is a moment early belongs to the next step.
        at_pace = rows.advances.any() and np.median(np.diff(readings)[rows.advances]) > 0.75 * grid.size
        steps = (readings + local + at_pace * int(_JITTER * grid.size)) // grid.size
        return grid.index(steps.astype(np.int64) * grid.size - local, like=stamps)
    anchor = grid.locate(grid.readings(pd.DatetimeIndex([to_offset(freq).rollforward("2001-01-01")])))[0]
    ticks, by_end = grid.locate(readings)[0], grid.unit.endswith("E") or "W-" in str(freq)
    ticks += (anchor - ticks) % grid.size if by_end else -((ticks - anchor) % grid.size)
    return grid.index(grid.start_of(ticks), like=stamps)


def without_jitter(rows: SortedRows) -> SortedRows:
    """Move the dates onto a usual grid, if they are off every grid but all lie near that one."""
    stamps, advances = rows.stamps, rows.advances
    if advances.sum() < 5 or not rows.off_grid(infer_grid(stamps, advances)).any():
        return rows
    usual = np.median(np.diff(Grid("us").readings(stamps))[advances])
    if usual > 27 * DAY:  # such as the 30th, or the last trading day
        near = {"MS": stamps.day <= 5, "ME": stamps.days_in_month - stamps.day < 5}
        moved = next((to_steps(rows, freq) for freq, is_near in near.items() if is_near.all()), None)
    else:
        moved = _nearest_steps(rows, int(_USUAL_STEPS[np.abs(np.log(_USUAL_STEPS / max(usual, 1))).argmin()]))
    return rows if moved is None or (np.diff(moved.asi8)[advances] == 0).any() else replace(rows, stamps=moved)


def _nearest_steps(rows: SortedRows, step: int) -> pd.Index | None:
    grid, fine = Grid("us" if step < DAY else "D"), min(step // 50, _MINUTE // 60)
    readings = grid.readings(rows.stamps)

    def wrapped(times: np.ndarray) -> np.ndarray:
        return (times + step // 2) % step - step // 2

    first = readings[rows.bounds[rows.items]]
    phase = wrapped(first + pd.Series(wrapped(readings - first)).groupby(rows.items).transform("median").to_numpy(int))
    # Readings that are all a little late belong to the round times before them.
    is_late = (np.abs(phase) < _JITTER * min(step, DAY)) & (np.mean(wrapped(readings - phase) == 0) < 0.5)
    jitter = wrapped(readings - np.where(is_late, 0, (phase + fine // 2) // fine * fine))
    return grid.index(readings - jitter, like=rows.stamps) if (np.abs(jitter) <= _JITTER * step).all() else None


def join_repeats(values: np.ndarray, rows: SortedRows, how: str) -> np.ndarray:
    """Give each sorted row the aggregate of the rows at its time. A sum that lacks some of its rows is a gap."""
    step = np.cumsum(np.append(False, rows.advances | ~rows.same_item))
    groups = pd.DataFrame(values).groupby(step)
    if how != "sum":
        return groups.transform(how).to_numpy(float)
    counts, at_end = groups.count(), np.isin(np.arange(step[-1] + 1), step[[*rows.bounds[:-1], *rows.bounds[1:] - 1]])
    by_item = counts.mask(pd.Series(at_end), axis=0).groupby(rows.items[np.unique(step, return_index=True)[1]])
    few, many = (by_item.transform("quantile", share, interpolation="nearest") for share in (0.2, 0.8))
    # Events may be few in any step, so unless the count is steady only a log's first and last steps are judged.
    partial = rows.gridded & (counts < few) & (((few == many) & (few > 2)) | at_end[:, None])
    return groups.sum(min_count=1).mask(partial).to_numpy()[step]


def find_open_times(stamps: pd.Index, frequency: str | int | None) -> tuple[int, ...]:
    """Return the microseconds after Monday's midnight at which a week has steps, or nothing if none is left out.

    A time is closed if it never occurs, and random gaps at the table's own rate would hardly have caused that.
    """
    grid = Grid.of(frequency)
    step = {"us": grid.size, "D": grid.size * DAY}.get(grid.unit, 0)
    if step < _MINUTE or DAY % step:
        return ()
    ticks, phases = np.divmod(pd.unique(Grid("D").readings(stamps)) - MONDAY.astype(np.int64) * DAY, step)
    slots = np.arange(WEEK // step)
    seen = np.bincount(ticks % len(slots), minlength=len(slots))
    due = (ticks.max() - slots) // len(slots) - (ticks.min() - 1 - slots) // len(slots)
    closed = np.zeros(len(slots), bool)
    for period, least in ((DAY // step, 3), (len(slots), 2)):
        hits, chances = (part.reshape(-1, period).sum(axis=0) for part in (seen, due))
        absent = ((chances - hits)[hits > 0].sum() + 1) / (chances[hits > 0].sum() + 2)
        closed |= np.resize((hits == 0) & (chances >= least) & (period * absent**chances < 0.05), len(slots))
    return tuple((slots[~closed] * step + phases[0]).tolist()) if closed.any() and not np.ptp(phases) else ()
