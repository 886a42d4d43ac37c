"""The closed-form fits of the first stages, on the host."""

import numpy as np

_ROUNDS = 4


def fit_nested(
    features: np.ndarray, target: np.ndarray, weight: np.ndarray, *, evidence: float, robust: bool, depth: int = 3
) -> np.ndarray:
    """Return coefficients `(lead, channel, feature)`: a common part, plus one for each lead and each channel.

    Each part is a ridge regression on what the earlier ones leave, so a lead or a channel departs from the rest
    only as far as the data show.

    Args:
        features: `(window, lead, channel, feature)`.
        target: `(window, lead, channel)`.
        weight: of each target; zero where it is unknown.
        evidence: how many independent cases one channel is worth. Windows overlap, so it is far fewer than
            were drawn.
        robust: minimise absolute errors, by reweighting, in place of squared ones.
        depth: how many of the three parts to fit.
    """
    _, leads, channels, size = features.shape
    shared = evidence * channels**0.5
    parts = [((0, 1, 2), shared, 0.5), ((1, 0, 2), shared, 0.3), ((2, 0, 1), evidence, 0.1)][:depth]
    coefficients = np.zeros((leads, channels, size), np.float32)
    for number, (order, cases, prior_deviation) in enumerate(parts):
        groups = features.shape[order[0]] if number else 1
        inputs = features.transpose(*order, 3).reshape(groups, -1, size)
        left = target - np.einsum("wlck,lck->wlc", features, coefficients)
        left, weights = (part.transpose(order).reshape(groups, -1, 1) for part in (left, weight))
        change = _ridge(inputs, left, weights, cases * prior_deviation**2, robust)
        coefficients += change[None] if order[0] == 2 else change[:, None]
    return coefficients


def _ridge(inputs: np.ndarray, target: np.ndarray, weight: np.ndarray, strength: float, robust: bool) -> np.ndarray:
    errors, weights = target, weight
    for _ in range(_ROUNDS):
        if robust:
            typical = (weight * np.abs(errors)).sum(1, keepdims=True) / (weight.sum(1, keepdims=True) + 1e-9)
            weights = weight / (np.abs(errors) + 0.3 * typical + 1e-6)
        weighted = (weights * inputs).mT
        gram = (weighted @ inputs).astype(float)
        # The prior counts for more where errors are larger. The floor covers float32's rounding of the sums.
        floor = 1e-6 * gram.diagonal(axis1=1, axis2=2)[..., None] + 1e-12
        penalty = (weights * errors**2).sum(1, keepdims=True) / strength + floor
        solution = np.linalg.solve(gram + penalty * np.eye(gram.shape[1]), weighted @ target).astype(np.float32)
        errors = target - inputs @ solution
    return solution[..., 0]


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
