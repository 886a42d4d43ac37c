"""What the values of a column say about its support. Each test takes `(row, channel)` values or one column of them."""

import numpy as np
import pandas as pd

LEAST_COUNT = 20  # values from which to infer anything
MOST_LEVELS = 12
_PILE_SHARE = 0.03  # of values exactly on a limit, in at least half of the table's tenths; one outage makes no pile
_LEAST_VISITS = 5  # separate runs of a level
_MOST_FRACTIONS = 10_000  # in a column's range; finer ones are the rounding of a float
_CIRCLES = ((0, 360), (-180, 360), (0, 2 * np.pi), (-np.pi, 2 * np.pi))


def extremes(values: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value of each channel."""
    return np.stack([np.fmin.reduce(values, axis=0, initial=np.inf), np.fmax.reduce(values, axis=0, initial=-np.inf)])


def piles_up(values: np.ndarray) -> np.ndarray:
    """Tell for each `(end, channel)` whether the values stop there abruptly, where a tail would thin out."""
    ends = extremes(values)
    on_end = values[:, None] == ends
    next_ends = np.stack([extremes(np.where(on_end[:, side], np.nan, values))[side] for side in (0, 1)])
    tenths = np.array(
        [(part.sum(axis=0), part.sum(axis=0) > _PILE_SHARE * len(part)) for part in np.array_split(on_end, 10)]
    )
    (count, heavy), visited = tenths.sum(axis=0), (tenths[:, 0] > 0).sum(axis=0)
    outnumbers = (count >= LEAST_COUNT // 2) & (count >= (values[:, None] == next_ends).sum(axis=0))
    return (heavy >= 5) | (outnumbers & (visited >= 4))


def is_falling(values: np.ndarray) -> np.ndarray:
    """Tell which channels are on their way down through zero, as a temperature in autumn is, and not slowing."""
    _, *quarters = (np.ma.masked_invalid(part).mean(axis=0).filled(np.nan) for part in np.array_split(values, 4))
    earlier, later = -np.diff(quarters, axis=0)
    return (earlier > 0) & (later > 0.7 * earlier) & (quarters[-1] < 2 * later) & (values % 1 > 0).any(axis=0)


def falls(values: np.ndarray) -> np.ndarray:
    """Tell which cells of one item lie below an earlier one."""
    return values < np.fmax.accumulate(values)


def rises(values: np.ndarray) -> np.ndarray:
    """Count the times that each channel of one item has reached a new high."""
    highest = np.fmax.accumulate(values)
    return (highest[1:] > highest[:-1]).sum(axis=0)


def counting_unit(column: np.ndarray) -> float:
    """Return the whole number, or a binary fraction such as a half, of which all values are multiples, or 0."""
    distinct = pd.unique(column[~np.isnan(column)])
    if len(distinct) < 2:
        return 0
    exponent = 53 - np.frexp(np.abs(distinct).max())[1]
    if ((whole := np.ldexp(distinct, exponent)) % 1).any():
        return 0
    unit = float(np.ldexp(np.gcd.reduce(whole.astype(np.int64)), -exponent))
    return unit if unit % 1 == 0 or np.ptp(distinct) <= _MOST_FRACTIONS * unit else 0


def fixed_levels(column: np.ndarray, unit: float) -> np.ndarray:
    """Return the few values that a column keeps coming back to, or none. Those of a count, 0, 1, 2, could go on."""
    column = column[~np.isnan(column)]
    if not 2 <= len(pd.unique(column)) <= MOST_LEVELS:
        return np.zeros(0)
    levels, visits = np.unique(column[np.append(True, np.diff(column) != 0)], return_counts=True)
    return levels if visits.min() >= _LEAST_VISITS and (np.diff(levels) != unit).any() else np.zeros(0)


def circle(column: np.ndarray) -> tuple[float, float]:
    """Return the start and the period of a range of angles that a column fills and jumps across, or zeros."""
    column = column[~np.isnan(column)]
    for start, period in _CIRCLES if len(column) >= 5 * LEAST_COUNT else ():
        low, high = (np.array([column.min(), column.max()]) - start) / period
        if -1e-3 <= low < 0.07 and 0.93 < high <= 1 + 1e-3:  # a vane of 16 points ends at 337.5
            turns = (column - start) / period
            jumps, eighths = np.abs(np.diff(turns)), np.histogram(turns, 8, (0, 1))[0]
            across, opposite = (jumps > 0.8).sum(), (np.abs(jumps - 0.5) < 0.1).sum()
            if (
                across >= max(3, 0.25 * opposite)
                and (eighths > 0).sum() >= 3
                and eighths[[0, -1]].min() > len(turns) / 50
            ):
                return start, period
    return 0, 0
