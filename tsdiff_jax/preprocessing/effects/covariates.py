"""A regression on known covariates with local fixed effects, pooled over items and then adapted to each.

A step is compared only with the same phase of nearby cycles, so that neither a trend nor a season can pass for an
effect. The proportional form is Poisson pseudo-likelihood, which takes zeros.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CYCLES, _STEPS = 4, 12  # in a block that shares its level, with and without a season
_ROUNDS = 5
_OVERDISPERSION = 1.5  # neighbouring errors are not independent


class Regression(NamedTuple):
    """Coefficients `(feature,)` and `(item, feature)`, and the summed absolute errors with and without them."""

    shared: np.ndarray
    own: np.ndarray
    error: float
    null_error: float


def fit_covariates(
    values: Sequence[np.ndarray], known: Sequence[np.ndarray], season: int, *, proportional: bool
) -> Regression:
    """Regress one channel's `(time,)` values on `(time, feature)` covariates, each given for every item."""
    shape = (_CYCLES, season) if season > 1 else (_STEPS, 1)

    def blocks(rows: np.ndarray) -> np.ndarray:
        padded = np.pad(rows, ((-len(rows) % (shape[0] * shape[1]), 0), (0, 0)), constant_values=np.nan)
        return padded.reshape(-1, *shape, rows.shape[1])

    by_item = [blocks(np.column_stack(pair)) for pair in zip(values, known, strict=True)]
    sizes, joined = [len(one) for one in by_item], np.concatenate(by_item)
    starts, present = np.cumsum([0, *sizes[:-1]]), ~np.isnan(joined[..., :1])
    y, x = np.split(np.nan_to_num(joined), [1], axis=-1)
    freedom = np.maximum(np.add.reduceat(np.maximum(present.sum(axis=1) - 1, 0).sum(axis=(1, 2)), starts), 1)

    def within(cells: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return cells - (weight * cells).sum(axis=1, keepdims=True) / (weight.sum(axis=1, keepdims=True) + 1e-30)

    def linearise(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return each item's score and information, in units of its dispersion, and the error."""
        linear = np.einsum("bcpf,bf->bcp", x, np.repeat(coefficients, sizes, axis=0))[..., None]
        if proportional:
            gain = np.exp(linear.clip(-5, 5)) * present
            weight = gain * y.sum(axis=1, keepdims=True) / (gain.sum(axis=1, keepdims=True) + 1e-30)
            error = y - weight
        else:
            weight, error = present, within(y - linear, present) * present
        centred = within(x, weight).reshape(len(x), -1, x.shape[-1])
        pearson = np.add.reduceat((error**2 / (weight + 1e-9)).sum(axis=(1, 2, 3)), starts) / freedom
        dispersion = _OVERDISPERSION * np.maximum(pearson, 0.1 * np.median(pearson))[:, None, None] + 1e-9
        score, information = (
            np.add.reduceat(centred.mT @ part, starts) / dispersion
            for part in (error.reshape(len(x), -1, 1), weight.reshape(len(x), -1, 1) * centred)
        )
        return score[..., 0], information, float(np.abs(error).sum())

    def newton(score: np.ndarray, information: np.ndarray, current: np.ndarray, precision: np.ndarray) -> np.ndarray:
        # One-hot columns are collinear, and with next to no noise the prior would be lost in rounding.
        precision = precision + 1e-9 * information.max()
        step = np.linalg.solve(information + np.diag(precision), (score - precision * current)[..., None])[..., 0]
        return current + (
            step / np.maximum(np.abs(step).max(axis=-1, keepdims=True) / 0.3, 1) if proportional else step
        )

    shared, own = np.zeros(x.shape[-1]), np.zeros((len(sizes), x.shape[-1]))
    score, information, null_error = linearise(own)
    for _ in range(_ROUNDS):
        shared = newton(score.sum(axis=0), information.sum(axis=0), shared, np.full(len(shared), 4.0))
        score, information, error = linearise(shared + own)
    # The variance between items, by the method of moments (DerSimonian and Laird 1986).
    each = information.diagonal(axis1=1, axis2=2) + 1e-9
    between = ((score**2 / each).sum(axis=0) - (each > 1e-6).sum(axis=0)) / each.sum(axis=0)
    for _ in range(_ROUNDS if len(sizes) > 1 and (between > 0).any() else 0):
        own = newton(score, information, own, 1 / np.maximum(between, 1e-12))
        score, information, error = linearise(shared + own)
    return Regression(shared, own, error, null_error)
