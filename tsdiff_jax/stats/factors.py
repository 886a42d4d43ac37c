"""A correlation matrix of low rank, at a cost that is linear in the number of series."""

import numpy as np

_MOST_SHARED = 0.995  # of a series' variance


def fit_loadings(errors: np.ndarray, weight: np.ndarray, rank: int) -> np.ndarray:
    """Return `(series, rank)` loadings whose products are the correlations of `(case, series)` errors.

    They are principal components, about zero, since a bias that series share adds up like any other error. `weight` is
    0 where an error is unknown. A series with few errors is moved towards the typical loading.
    """
    scaled = errors * np.sqrt(weight)
    seen = (weight > 0).mean(axis=0)
    scaled = scaled / (np.linalg.norm(scaled, axis=0) + 1e-9)
    tall = len(scaled) > scaled.shape[1]
    sizes, vectors = np.linalg.eigh(scaled.T @ scaled if tall else scaled @ scaled.T)
    sizes, vectors = sizes[::-1][:rank].clip(0), vectors[:, ::-1][:, :rank]
    loadings = vectors * np.sqrt(sizes) if tall else scaled.T @ vectors
    loadings = loadings + (1 - np.sqrt(seen / max(seen.max(), 1e-9)))[:, None] * typical_loading(loadings)
    loadings = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True) / _MOST_SHARED**0.5, 1)
    return np.pad(loadings, ((0, 0), (0, rank - loadings.shape[1]))).astype(np.float32)


def typical_loading(loadings: np.ndarray) -> np.ndarray:
    """Return the loadings of a new series that is as correlated with these as they are with each other."""
    total, count = loadings.sum(axis=0), len(loadings)
    between = total @ total - (loadings**2).sum()  # the mean alone would also hold a share of each one's own noise
    return total / max(count - 1, 1) * max(between, 0) / (total @ total + 1e-9)
