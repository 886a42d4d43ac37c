"""Scores of sampled paths against the truth. Lower is better, except for coverage.

`samples` has the paths on its first axis and the shape of `truth` after it. Cells whose truth is NaN are not scored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from tsdiff_jax.errors import InputError

Draws = Float[np.ndarray, "sample *cell"]
Truth = Float[np.ndarray, " *cell"]

PAPER_LEVELS = tuple(np.arange(1, 20) / 20)
DECILES = tuple(np.arange(1, 10) / 10)


def _scored_cells(samples: Draws, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    samples, truth = np.asarray(samples), np.asarray(truth)
    if samples.shape[1:] != truth.shape:
        raise InputError(f"samples has shape {samples.shape}, which is not (sample, *{truth.shape}).")
    known = ~np.isnan(truth)
    if not known.any():
        raise InputError("There is nothing to score: all of the truth is missing.")
    return samples[:, known].astype(float), truth[known].astype(float)


def crps(samples: Draws, truth: Truth, *, fair: bool = False) -> float:
    """Return the mean CRPS of the samples' own distribution. `fair` removes the bias of having few samples.

    Example:
        >>> crps(np.array([[0.0], [2.0]]), np.array([1.0]))
        0.5
    """
    samples, truth = _scored_cells(samples, truth)
    count = len(samples)
    spread = (2 * np.arange(count) - count + 1) @ np.sort(samples, axis=0) / (count * max(count - fair, 1))
    return float(np.mean(np.abs(samples - truth).mean(axis=0) - spread))


def weighted_quantile_loss(quantiles: np.ndarray, truth: np.ndarray, levels: Sequence[float]) -> float:
    """Return twice the pinball loss, averaged over `levels`, summed over cells and divided by the summed |truth|."""
    quantiles, truth = _scored_cells(quantiles, truth)
    error = quantiles - truth
    return float(2 * (error * ((error >= 0) - np.array(levels)[:, None])).mean(axis=0).sum() / np.abs(truth).sum())


def quantile_crps(
    samples: Draws, truth: Truth, *, levels: Sequence[float] = PAPER_LEVELS, method: Any = "linear"
) -> float:
    """Return what papers call CRPS: the `weighted_quantile_loss` of the samples' quantiles.

    `method` is NumPy's. CSDI's convention is "linear"; that of GluonTS and TimeGrad is "nearest".
    """
    samples, truth = _scored_cells(samples, truth)
    return weighted_quantile_loss(np.quantile(samples, levels, axis=0, method=method), truth, levels)


def quantile_crps_sum(
    samples: Draws, truth: Truth, *, levels: Sequence[float] = PAPER_LEVELS, method: Any = "linear"
) -> float:
    """Return the `quantile_crps` of totals over the scored cells of the last axis. Errors can cancel in it."""
    known = ~np.isnan(truth)
    totals = np.where(known.any(axis=-1), np.nansum(truth, axis=-1), np.nan)
    return quantile_crps(np.sum(samples, axis=-1, where=known), totals, levels=levels, method=method)


def mae(samples: Draws, truth: Truth, *, method: Any = "linear") -> float:
    """Return the mean absolute error of the median. CSDI's convention is `method="lower"`."""
    samples, truth = _scored_cells(samples, truth)
    return float(np.abs(np.quantile(samples, 0.5, axis=0, method=method) - truth).mean())


def rmse(samples: Draws, truth: Truth) -> float:
    """Return the root mean squared error of the mean."""
    samples, truth = _scored_cells(samples, truth)
    return float(np.sqrt(np.mean((samples.mean(axis=0) - truth) ** 2)))


def mase(samples: Draws, truth: Truth, unit: np.ndarray) -> float:
    """Return `mae` in each cell's `unit`, the history's `naive_error`. Cells whose unit is 0 or NaN are left out."""
    unit = np.where(unit > 0, unit, np.nan)
    return np.nan if np.isnan(truth / unit).all() else mae(samples / unit, truth / unit)


def ranks(samples: Draws, truth: Truth) -> np.ndarray:
    """Return where each truth falls among its samples, from 0 to 1: uniform if they are calibrated.

    Ties, and the place within a rank, are settled by a fixed random draw.
    """
    samples, truth = _scored_cells(samples, truth)
    lots = np.random.default_rng(0).random(len(truth))
    return ((samples < truth).sum(axis=0) + lots * ((samples == truth).sum(axis=0) + 1)) / (len(samples) + 1)


def coverage(samples: Draws, truth: Truth, level: float) -> float:
    """Return the share of the `ranks` that lie in the central `level` per cent."""
    return float(np.mean(np.abs(ranks(samples, truth) - 0.5) <= level / 200))


def interval_width(samples: Draws, truth: Truth, level: float) -> float:
    """Return the mean width of the central `level` per cent interval, over the scored cells."""
    ends = np.quantile(
        _scored_cells(samples, truth)[0], [0.5 - level / 200, 0.5 + level / 200], axis=0, method="weibull"
    )
    return float(np.mean(ends[1] - ends[0]))


def energy_score(samples: Draws, truth: Truth) -> float:
    """Return the energy score of whole paths, taking all the scored cells as one vector."""
    samples, truth = _scored_cells(samples, truth)
    errors = samples - truth
    squares = (errors**2).sum(axis=1)
    between = sum(
        np.sqrt(np.maximum(squares[rows, None] + squares - 2 * errors[rows] @ errors.T, 0)).sum()
        for rows in np.array_split(np.arange(len(errors)), -(-len(errors) // 500))
    )
    return float(np.sqrt(squares).mean() - between / len(errors) ** 2 / 2)


def variogram_score(samples: Draws, truth: Truth, *, power: float = 0.5, most_pairs: int = 20_000) -> float:
    """Return the variogram score (Scheuerer and Hamill 2015), as a mean over the pairs of scored cells.

    It is far more sensitive to wrong dependence than the energy score. Beyond `most_pairs`, a fixed random choice
    of pairs stands for all.
    """
    samples, truth = _scored_cells(samples, truth)
    size = len(truth)
    if size**2 <= most_pairs:
        one, other = np.divmod(np.arange(size**2), size)
    else:
        one, other = np.random.default_rng(0).integers(size, size=(2, most_pairs))
    expected = sum(np.abs(path[one] - path[other]) ** power for path in samples) / len(samples)
    return float(np.mean((np.abs(truth[one] - truth[other]) ** power - expected) ** 2))
