"""The one measure of spread by which every model is calibrated."""

from statistics import NormalDist

import numpy as np

_LEVELS = (0.7, 0.8, 0.9)  # where intervals are usually asked for


def relative_spread(errors: np.ndarray, weight: np.ndarray, levels: tuple[float, ...] = _LEVELS) -> float | None:
    """Return the factor by which standardised errors are wider than standard normal ones, or None if none has weight.

    It compares the widths of the central intervals at these `levels`, so a few outliers do not move it.

    Example:
        >>> errors = 2 * np.random.default_rng(0).normal(size=100_000)
        >>> round(relative_spread(errors, np.ones_like(errors)), 1)
        2.0
    """
    if not (counted := weight > 0).any():
        return None
    sizes = np.quantile(np.abs(errors[counted]), levels, weights=weight[counted], method="inverted_cdf")
    return float((sizes.mean() + 1e-3) / np.mean([NormalDist().inv_cdf((1 + level) / 2) for level in levels]))
