"""What a base is asked, and what it may answer."""

import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.items import Item, of_item

CONTEXT = 2048  # the most steps that a base is shown


class History(NamedTuple):
    """One item before one origin, in the table's own units, with NaN for gaps. Categories are one-hot.

    Attributes:
        id: the item's, or None. One call may hold the same item at several origins.
        index: the times of the history.
        values: `(time, channel)`, for up to 2,048 steps.
        future_index: the times to forecast.
        known: `(time + horizon, feature)` covariates that are known in advance.
        past: `(time, feature)` covariates that are known up to now.
        static: `(feature,)`.
    """

    id: Hashable
    index: pd.Index
    values: np.ndarray
    future_index: pd.Index
    known: np.ndarray
    past: np.ndarray
    static: np.ndarray

    @classmethod
    def of(cls, item: Item, later: Item, values: np.ndarray) -> "History":
        """Return copies of the latest `values` and covariates. Of `later` it takes only the known covariates."""
        recent = item.last(CONTEXT)
        known = np.vstack([recent.known, later.known])
        return cls(
            item.id, recent.index, values[-CONTEXT:].copy(), later.index, known, recent.past.copy(), item.static.copy()
        )


Base = Callable[[Sequence[History], int], Any]


def ask(base: Base, histories: Sequence[History], horizon: int) -> tuple[tuple[float, ...], np.ndarray]:
    """Call a base once. Return its levels, with 0.5 among them, and `(history, level, lead, channel)` quantiles."""
    answer = base(histories, horizon)
    answer = dict(answer) if isinstance(answer, Mapping) else {0.5: answer}
    if not answer or not all(isinstance(level, numbers.Real) and 0 < float(level) < 1 for level in answer):
        raise InputError(f"The keys of the base's answer must be levels between 0 and 1; got {list(answer)}.")
    levels, shape = sorted(answer), (len(histories), horizon, histories[0].values.shape[1])
    if not levels[0] <= 0.5 <= levels[-1]:
        raise InputError(f"The base must give the median, or levels on both sides of it; got {levels}.")
    quantiles = np.sort([_checked(answer[level], shape, histories) for level in levels], axis=0)  # they may cross
    if 0.5 not in levels:
        at = int(np.searchsorted(levels, 0.5))
        share = (0.5 - levels[at - 1]) / (levels[at] - levels[at - 1])
        quantiles = np.insert(quantiles, at, (1 - share) * quantiles[at - 1] + share * quantiles[at], axis=0)
    return tuple(sorted({*map(float, levels), 0.5})), quantiles.swapaxes(0, 1)


def _checked(answer: Any, shape: tuple[int, int, int], histories: Sequence[History]) -> np.ndarray:
    try:
        values = np.asarray(answer, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The base must return an array, or a mapping from levels to arrays ({error}).") from error
    if values.shape != shape and (*values.shape, 1) != shape:
        raise InputError(
            f"The base returned an array of shape {values.shape}, but (history, lead, channel) is {shape}. "
            "For quantiles, return a mapping from each level to such an array."
        )
    if (wrong := np.argwhere(~np.isfinite(values))).size:
        history = histories[int(wrong[0, 0])]
        raise InputError(f"The base's forecast after {history.index[-1]}{of_item(history.id)} is not a finite number.")
    return values.reshape(shape)
