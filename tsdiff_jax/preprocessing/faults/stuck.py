"""How surprising it is that a reading repeats. A coarse sensor does so often, so each column sets its own bar."""

from collections.abc import Sequence

import numpy as np

_LEAST_PAUSES = 3  # on one value, from which a column is taken to rest there, as rain does on zero
_STEEPEST = 8


def fit_runs(items: Sequence[np.ndarray]) -> np.ndarray:
    """Return for each channel: two values it rests on, its mean run, its 99th percentile, and the power law beyond."""
    fitted = np.tile([[np.nan], [np.nan], [1], [np.inf], [1]], items[0].shape[1])
    joined = np.vstack([part for values in items for part in (values, np.nan * values[:1])])
    for channel, column in enumerate(joined.T):
        values, lengths = (part[~np.isnan(_runs(column)[0])] for part in _runs(column))
        if len(lengths) < 20:
            continue
        levels, pauses = np.unique(values[lengths > 2], return_counts=True)
        commonest = np.argsort(-pauses, kind="stable")[:2]
        resting = levels[commonest][pauses[commonest] >= max(_LEAST_PAUSES, 0.1 * pauses.sum())]
        fitted[: len(resting), channel] = resting
        if (lengths := lengths[~np.isin(values, fitted[:2, channel])]).size:
            usual, long = np.quantile(lengths, [0.9, 0.99]) + 0.5
            fitted[2:, channel] = lengths.mean(), long, np.log(10) / max(np.log(long / usual), np.log(10) / _STEEPEST)
    return fitted


def p_values(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Return the share of clean cells in runs as long as each cell's. The first reading of a run is a true one."""
    chances = np.ones(values.shape)
    for channel, (*resting, mean, long, power) in enumerate(fitted.T):
        own, lengths = _runs(values[:, channel])
        share = 0.01 * np.maximum(lengths / long, 1) ** -power * lengths / mean
        chances[:, channel] = np.where((lengths > max(long, 2)) & ~np.isin(own, resting), share, 1).repeat(lengths)
        chances[np.cumsum(lengths) - lengths, channel] = 1
    return chances


def _runs(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(np.diff(column, prepend=np.nan) != 0)
    return column[starts], np.diff(starts, append=len(column))
