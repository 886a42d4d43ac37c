"""Correlation matrices from data with gaps, on the host."""

import numpy as np


def pairwise_correlation(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Correlate each pair of columns over the rows where both count, so that gaps do not dilute the result."""
    squares = (weight * rows**2).T @ weight + 1e-9
    correlation = (weight * rows).T @ (weight * rows) / np.sqrt(squares * squares.T)
    np.fill_diagonal(correlation, 1)
    return correlation


def shrunk_correlation(products: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the correlations that `products` imply, moved towards their mean, which keeps the variance of a total."""
    size = len(products)
    products = matrix_power(products, 1)  # those taken pair by pair may have negative eigenvalues
    deviation = np.sqrt(products.diagonal())
    correlation = products / np.outer(deviation, deviation)
    np.fill_diagonal(correlation, 1)
    mean = np.clip((correlation.sum() - size) / max(size * (size - 1), 1), 0, 0.9)
    return (1 - shrinkage) * correlation + shrinkage * (mean + (1 - mean) * np.eye(size))


def matrix_power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * np.maximum(values, 1e-9 * values.max() + 1e-30) ** exponent) @ vectors.T
