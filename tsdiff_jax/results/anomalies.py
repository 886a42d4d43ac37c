"""The readings that an imputer flagged, beside what it would have filled in."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsdiff_jax.results.samples import Samples, interval_quantiles
from tsdiff_jax.tables import Item


def anomaly_rows(fills: Samples, items: Sequence[Item], chances: Sequence[np.ndarray], level: float) -> pd.DataFrame:
    """Return a row for each cell whose chance is below 1. `fills` were drawn with those cells hidden."""
    levels = [0.5, *interval_quantiles(level).values()]
    parts = zip(items, fills.paths, chances, strict=True)
    cells = [np.concatenate([item.values[None], paths.quantiles(levels), p[None]]) for item, paths, p in parts]
    rows = fills.by_cell(["value", "median", "lo", "hi", "p"], cells)
    return rows[rows["p"] < 1].reset_index(drop=True)
