"""Straight lines through gaps, and paths around them for the columns that a model fills no better."""

from dataclasses import replace

import numpy as np

from tsdiff_jax import evaluation
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.results.paths import Paths


def straight_lines(values: np.ndarray, support: Support, times: np.ndarray | None = None) -> np.ndarray:
    """Return `(time, channel)` values with their gaps interpolated. Angles go the shorter way round."""
    return evaluation.linear_interpolation(support.unwrapped(values), times)


def around_lines(paths: Paths, chosen: np.ndarray) -> Paths:
    """Centre the `chosen` channels of an even number of paths on straight lines.

    Each pair of paths gives one difference, which is added to the lines and taken from them. The median is then the
    line, the spread and the dependence over time are the model's, and no path depends on those outside its pair.
    """
    steps, channels = np.nonzero(np.isnan(paths.given))
    own = chosen[channels] & ~np.isnan(paths.given).all(axis=0)[channels]
    if not own.any():
        return paths
    steps, channels, cells = steps[own], channels[own], np.flatnonzero(np.isnan(paths.given))[own]
    drawn = replace(paths, support=paths.support.continuous()).in_cells(cells)
    swing = paths.support.of(channels).difference(drawn[::2], drawn[1::2]) / 2**0.5
    moved = straight_lines(paths.given, paths.support)[steps, channels] + np.stack([swing, -swing], axis=1)
    draws = np.array(paths.draws)
    draws[:, own] = (moved.reshape(drawn.shape) - paths.scaler.location[channels]) / paths.scaler.scale[channels]
    return paths.holding(draws)
