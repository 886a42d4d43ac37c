"""How far to trust another forecaster beside our own, and how to mend its bias and its spread."""

from typing import Any

import numpy as np

LEVELS = np.linspace(0.05, 0.95, 10)
_WEIGHTS, _SPREADS = np.linspace(0, 1, 21), np.geomspace(0.1, 10, 61)
_OPTIMISM = 0.08  # of our own loss, which is measured on rows that it learned from
_PULL = 3.0  # towards equal weights, in forecasts


def fit_stack(
    own: np.ndarray, median: np.ndarray, deviation: np.ndarray, truth: np.ndarray, size: float
) -> dict[str, np.ndarray]:
    """Return the base's `weight`, its `bias` in each channel, and the factor on its `spread`, under the pinball loss.

    A correction that chance could explain is dropped, since a good base is better left alone.

    Args:
        own: our quantiles at the `LEVELS`, `(case, level, lead, channel)`.
        median: the base's, `(case, lead, channel)`.
        deviation: its quantiles less that median, like `own`.
        truth: like `median`, with NaN where it is unknown.
        size: how many independent forecasts of one channel the cases are worth.
    """
    known, all_channels = ~np.isnan(truth), size * truth.shape[2] ** 0.5
    truth = np.where(known, truth, median)

    def losses(quantiles: np.ndarray) -> np.ndarray:
        excess = quantiles - truth[:, None]
        return ((excess * ((excess > 0) - LEVELS[:, None, None])).mean(axis=1) * known).sum(axis=(0, 1)) + 1e-9

    errors = np.ma.masked_array(truth - median, ~known).reshape(-1, truth.shape[2])
    usual = np.ma.median(errors, axis=0)
    bias = _thresholded(usual.filled(0), 3 * np.ma.abs(errors - usual).mean(axis=0).filled(0) / size**0.5)
    centre = (median + bias)[:, None]
    unit = losses(own) + losses(centre + deviation)
    best = _SPREADS[np.argmin([(losses(centre + factor * deviation) / unit).sum() for factor in _SPREADS])]
    spread = np.exp(_thresholded(np.log(best), 0.2 + 2 / all_channels**0.5))
    mixed = np.array(
        [(losses((1 - share) * own + share * (centre + spread * deviation)) / unit).sum() for share in _WEIGHTS]
    )
    cost = mixed / mixed.min() + _OPTIMISM * (1 - _WEIGHTS) + _PULL / all_channels * (_WEIGHTS - 0.5) ** 2
    return {"weight": np.float32(_WEIGHTS[cost.argmin()]), "bias": np.float32(bias), "spread": np.float32(spread)}


def _thresholded(estimate: Any, noise: Any) -> np.ndarray:
    """The non-negative garrote: zero within the noise, and nearly unchanged far beyond it."""
    return estimate * np.maximum(1 - noise**2 / (estimate**2 + 1e-30), 0)
