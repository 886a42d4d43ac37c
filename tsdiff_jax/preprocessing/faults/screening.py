"""The detector on a table's items: angles unwrapped before it, and faulty cells made gaps after it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tsdiff_jax.models.recipes import DataStats
from tsdiff_jax.preprocessing.faults.detector import Detector
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.tables import Item


def fit_detector(items: Sequence[Item], limits: Limits, data: DataStats) -> Detector:
    return Detector.fit(_unwrapped(items, limits), data.cycle * (data.longest > 6 * data.cycle))


def p_values(items: Sequence[Item], detector: Detector, limits: Limits, rate: float) -> list[np.ndarray]:
    """Return the p of each cell that is flagged at this rate, and 1 for the others."""
    return [found.p for found in detector.find(_unwrapped(items, limits), rate)]


def without_wild(items: Sequence[Item], detector: Detector, limits: Limits) -> list[Item]:
    """A reading is believed if a known covariate is unusual in its row, as on the day of a promotion."""
    wild = detector.wild(_unwrapped(items, limits))
    for item, own in zip(items, wild, strict=True):
        if item.known.size and own.any():
            low, usual, high = pd.DataFrame(item.known).quantile([0.25, 0.5, 0.75]).to_numpy()
            own[(np.abs(item.known - usual) > 2 * (high - low)).any(axis=1)] = False
    return hidden(items, wild)


def hidden(items: Sequence[Item], cells: Sequence[np.ndarray]) -> list[Item]:
    """Return the items with gaps in these cells."""
    return [replace(item, values=np.where(own, np.nan, item.values)) for item, own in zip(items, cells, strict=True)]


def _unwrapped(items: Sequence[Item], limits: Limits) -> list[np.ndarray]:
    return [limits.inferred.unwrapped(item.values) for item in items]
