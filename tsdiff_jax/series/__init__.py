"""Windows, masks, scaling and simulated series."""

from tsdiff_jax.series.masks import (
    NAMED_MASKS,
    BlockMask,
    HistoricalMask,
    HorizonMask,
    Mask,
    MixedMask,
    OpeningMask,
    RandomMask,
    RowMask,
    some_cells,
)
from tsdiff_jax.series.neighbours import interpolate, last_observed, line_between, next_observed
from tsdiff_jax.series.scaling import Scaler, clip_outliers, find_spikes
from tsdiff_jax.series.seasons import find_seasons
from tsdiff_jax.series.simulators import WALL, billiards, city, hourly_load
from tsdiff_jax.series.whole import Series
from tsdiff_jax.series.window import AdjustedWindow, BaseWindow, LabelledWindow, Window, stack

__all__ = [
    "NAMED_MASKS",
    "WALL",
    "AdjustedWindow",
    "BaseWindow",
    "BlockMask",
    "HistoricalMask",
    "HorizonMask",
    "LabelledWindow",
    "Mask",
    "MixedMask",
    "OpeningMask",
    "RandomMask",
    "RowMask",
    "Scaler",
    "Series",
    "Window",
    "billiards",
    "city",
    "clip_outliers",
    "find_seasons",
    "find_spikes",
    "hourly_load",
    "interpolate",
    "last_observed",
    "line_between",
    "next_observed",
    "some_cells",
    "stack",
]
