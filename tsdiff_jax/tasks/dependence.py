"""How the errors of different items move together, measured by forecasts from past origins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax import models, series
from tsdiff_jax.stats.factors import fit_loadings

RANK = 12
_FEWEST_ORIGINS, _MOST_ORIGINS = 6, 200
_CELLS, _CELLS_AT_ONCE = 30_000_000, 4_000_000  # in the windows of all origins
_MOST_WINDOWS = 30_000
_LARGEST_ERROR = 3.0
_HALF_LIVES = 3  # from the newest origin to the oldest

Errors = Callable[[series.Window], tuple[np.ndarray, np.ndarray]]  # stacked windows to errors and their weights


@dataclass(frozen=True)
class StandardisedErrors:
    """It is a value, so that equal models share their compiled code."""

    model: Any

    def __call__(self, params: models.Params, window: series.Window, number: Any) -> Any:
        return self.model.standardised_errors(params, window)


def fit_dependence(
    times: Sequence[pd.Index], whole: Sequence[series.Series], errors_of: Errors, *, length: int, horizon: int
) -> np.ndarray:
    """Return each item's `(item, RANK)` loadings on the noise that items share."""
    newest, channels = max(times, key=lambda index: (index[-1], len(index))), whole[0].values.shape[1]
    affordable = min(_CELLS // (length * channels), _MOST_WINDOWS) // len(whole)
    count = np.clip(affordable, _FEWEST_ORIGINS, _MOST_ORIGINS)
    room = len(newest) - horizon - min(length - horizon, len(newest) // 4)
    stride = int(np.clip(room // count, 1, horizon + 1))
    origins = newest[len(newest) - horizon - stride * np.arange(np.clip(room // stride, 1, count))]

    target = np.broadcast_to(np.arange(length)[:, None] >= length - horizon, (length, channels))
    cases = [
        (number, origin, step)
        for number, index in enumerate(times)
        for origin, step in enumerate(index.get_indexer(origins).tolist())
        if step > 0 and not np.isnan(whole[number].values[step - 1]).all()
    ]
    errors, weight = np.zeros((2, len(origins), len(whole), horizon, channels), np.float32)
    at_once = max(_CELLS_AT_ONCE // target.size, 1)
    for first in range(0, len(cases), at_once):
        part = cases[first : first + at_once]
        windows = [
            whole[number].cut(step + horizon - length, step + horizon).window(target) for number, _, step in part
        ]
        numbers, places, _ = zip(*part, strict=True)
        errors[places, numbers], weight[places, numbers] = errors_of(series.stack(windows))
    return loadings_from(errors, weight)


def loadings_from(errors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the loadings that `(origin, item, lead, channel)` errors show, of which the newest origin is first."""
    # Recent origins count most, and a crisis no more than any other time, since intervals are about the usual ones.
    size = np.sum(weight * errors**2, axis=(1, 2, 3)) / (weight.sum(axis=(1, 2, 3)) + 1e-9)
    weight *= (0.5 ** np.linspace(0, _HALF_LIVES, len(errors)) / np.maximum(size, 1))[:, None, None, None]
    errors, weight = (np.moveaxis(part, 1, -1).reshape(-1, part.shape[1]) for part in (errors, weight))
    return fit_loadings(errors.clip(-_LARGEST_ERROR, _LARGEST_ERROR), weight, RANK)
