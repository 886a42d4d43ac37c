"""How the errors of different items move together, measured by forecasts from past origins."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from tsdiff_jax import series
from tsdiff_jax.stats.factors import fit_loadings

RANK = 12
_FEWEST_ORIGINS, _MOST_ORIGINS = 6, 200
_CELLS, _CELLS_AT_ONCE = 30_000_000, 4_000_000  # in the windows of all origins
_MOST_WINDOWS = 30_000
_LARGEST_ERROR = 3.0

Errors = Callable[[series.Window], tuple[np.ndarray, np.ndarray]]  # stacked windows to errors and their weights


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
    size = max(_CELLS_AT_ONCE // target.size, 1)
    for first in range(0, len(cases), size):
        part = cases[first : first + size]
        windows = [
            whole[number].cut(step + horizon - length, step + horizon).window(target) for number, _, step in part
        ]
        numbers, places, _ = zip(*part, strict=True)
        errors[places, numbers], weight[places, numbers] = errors_of(series.stack(windows))
    errors, weight = (np.moveaxis(part, 1, -1).reshape(-1, len(whole)) for part in (errors, weight))
    return fit_loadings(errors.clip(-_LARGEST_ERROR, _LARGEST_ERROR), weight, RANK)
