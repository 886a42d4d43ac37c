"""Conditioning paths on inequalities, as if the sums that they limit were Gaussian."""

import numpy as np
from scipy import special

from tsdiff_jax.results.constraints import Rows

_PILOTS_FOR_ROW = 8
_SWEEPS = 10
_RIDGE = 1e-6  # of the sums' correlations, which rows that depend on each other make singular
_FURTHEST = 8  # deviations from the mean at which a Gaussian still says anything of real paths


def condition_on_inequalities(
    paths: np.ndarray, pilots: np.ndarray, rows: Rows, rng: np.random.Generator
) -> np.ndarray:
    """Return `(sample, cell)` paths in which those that broke a row are drawn again within the rows.

    Their sums are drawn from the truncated Gaussian that the `pilots` imply, and their cells follow by regression. Only
    rows that some path breaks count, and if those are too many for the pilots the paths come back as they are.
    """
    measured, sums = pilots @ rows.matrix.T, paths @ rows.matrix.T
    centre, size = measured.mean(axis=0), measured.std(axis=0)
    either = np.vstack([measured, sums])
    active = ((either < rows.low) | (either > rows.high)).any(axis=0)
    active &= (size > 0) & (rows.low < centre + _FURTHEST * size) & (rows.high > centre - _FURTHEST * size)
    paths = paths.copy()
    if not 0 < active.sum() <= len(pilots) // _PILOTS_FOR_ROW:
        return paths
    measured, sums, low, high = (
        (part[..., active] - centre[active]) / size[active] for part in (measured, sums, *rows[1:])
    )
    broken = ((sums < low) | (sums > high)).any(axis=1)
    correlation = measured.T @ measured / len(pilots) + _RIDGE * np.eye(len(low))
    drawn = _truncated_normal(sums[broken].clip(low, high), correlation, low, high, rng)
    paths[broken] += (drawn - sums[broken]) @ np.linalg.lstsq(measured, pilots - pilots.mean(axis=0), rcond=1e-4)[0]
    return paths


def _truncated_normal(
    points: np.ndarray, covariance: np.ndarray, low: np.ndarray, high: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Gibbs sampling from points in the box: along the axes, which leaves its corners, and along whitened ones."""
    variances, axes = np.linalg.eigh(covariance)
    precision = (axes / variances) @ axes.T
    directions = np.vstack([np.eye(len(low)) / precision.diagonal()[:, None] ** 0.5, (axes * variances**0.5).T])
    for direction in np.tile(directions, (_SWEEPS, 1)):  # each has unit variance
        moving, now = np.abs(direction) > 1e-12, points @ (precision @ direction)
        ends = [(end - points)[:, moving] / direction[moving] for end in (low, high)]
        first, last = now + np.minimum(*ends).max(axis=1), now + np.maximum(*ends).min(axis=1)
        # The lower tail keeps its precision.
        side = np.where(first > -last, -1, 1)
        first, last = np.sort([side * first, side * last], axis=0)
        share = rng.random(len(points)).clip(1e-12, 1 - 1e-12)
        drawn = special.ndtri_exp(
            np.logaddexp(special.log_ndtr(first) + np.log1p(-share), special.log_ndtr(last) + np.log(share))
        )
        points = (points + (side * drawn.clip(first, last) - now)[:, None] * direction).clip(low, high)
    return points
