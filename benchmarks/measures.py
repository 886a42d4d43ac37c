"""Baselines and tests that only the benchmarks use."""

import numpy as np
from scipy import stats
from sklearn.impute import KNNImputer

from tsdiff_jax.series import Scaler


def nearest_neighbours(values: np.ndarray, neighbours: int = 5) -> np.ndarray:
    """Fill each row from the rows that are most like it where both have values. Time is quadratic in the rows.

    Columns are standardised first. A row that has nothing to compare gets the columns' means.
    """
    scaler = Scaler.fit(values)
    return scaler.restore(
        KNNImputer(n_neighbors=neighbours, keep_empty_features=True).fit_transform(scaler.standardise(values))
    )


def kupiec_test(exceeded: np.ndarray, level: float = 95) -> float:
    """Return the p-value that losses exceeded a value at risk as often as its `level` says (Kupiec 1995)."""
    count, hits = np.size(exceeded), np.sum(exceeded)
    found, claimed = stats.binom.logpmf(hits, count, [hits / count, 1 - level / 100])
    return float(stats.chi2.sf(2 * (found - claimed), 1))


def range_coverage(samples: np.ndarray, truth: np.ndarray) -> float:
    """Return how often the truth lies between the least and the greatest of n samples: ideally (n - 1) / (n + 1)."""
    samples, truth = samples[:, ~np.isnan(truth)], truth[~np.isnan(truth)]
    return float(np.mean((samples.min(axis=0) <= truth) & (truth <= samples.max(axis=0))))
