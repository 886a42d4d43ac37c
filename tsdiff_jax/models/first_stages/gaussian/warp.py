"""A monotone map for each channel that evens out noise which grows with the level."""

from typing import Any

import numpy as np

from tsdiff_jax.models.protocols import Params

_KNEES = np.array([1000.0, 3.0, 1.0, 0.3, 0.1])  # the first is a straight line
_LEAST_GAIN = 0.02  # in log likelihood for each step, below which a bend is not worth its risk


def no_warp(channels: int) -> Params:
    zeros, ones = np.zeros(channels, np.float32), np.ones(channels, np.float32)
    return {"foot": zeros, "knee": _KNEES[0].item() * ones, "mean": zeros, "deviation": ones}


def warp(shape: Params, values: Any) -> Any:
    """Straight within a `knee` of the `foot`, and like a square root beyond; then standardised."""
    height = values - shape["foot"]
    return (height / (1 + (height / shape["knee"]) ** 2) ** 0.25 - shape["mean"]) / shape["deviation"]


def unwarp(shape: Params, warped: Any) -> Any:
    bent = warped * shape["deviation"] + shape["mean"]
    square = (bent / shape["knee"]) ** 2
    return shape["foot"] + bent * ((square + (square**2 + 4) ** 0.5) / 2) ** 0.5


def fit_warp(values: np.ndarray) -> Params:
    """Pick the knees that make the steps of `(window, time, channel)` values, with NaN for gaps, most likely."""
    present = ~np.isnan(values)
    pairs = present[:, 1:] & present[:, :-1]

    def mean(cells: np.ndarray, where: np.ndarray) -> np.ndarray:
        return np.sum(cells, axis=(0, 1), where=where, dtype=float) / np.maximum(where.sum(axis=(0, 1)), 1)

    shape = no_warp(values.shape[2]) | {"foot": np.min(values, axis=(0, 1), where=present, initial=0)}
    likelihoods = []
    for knee in _KNEES.tolist():
        square = ((values[:, 1:] - shape["foot"]) / knee) ** 2
        log_slope = np.log1p(square / 2) - 1.25 * np.log1p(square)
        steps = np.abs(np.diff(warp(shape | {"knee": knee}, values), axis=1))
        likelihoods.append(mean(log_slope, pairs) - np.log(mean(steps, pairs) + 1e-9))
    likelihoods[0] += _LEAST_GAIN
    shape["knee"] = _KNEES[np.argmax(likelihoods, axis=0)]
    bent = warp(shape, values)
    centre = mean(bent, present)
    deviation = np.sqrt(mean((bent - centre) ** 2, present))
    shape |= {"mean": centre, "deviation": np.where(deviation > 1e-3, deviation, 1)}
    return {name: part.astype(np.float32) for name, part in shape.items()}
