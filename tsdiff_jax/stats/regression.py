"""Hierarchical ridge regression, on the host."""

import numpy as np

_ROUNDS = 4


def fit_nested(
    features: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    *,
    effective_sample_size: float,
    robust: bool,
    priors: tuple[float, ...] = (0.5, 0.3, 0.1),
) -> np.ndarray:
    """Return coefficients `(lead, channel, feature)`: a common part, plus one for each lead and each channel.

    Each part is a ridge regression on what the earlier ones leave, so a lead or a channel departs from the rest
    only as far as the data show.

    Args:
        features: `(window, lead, channel, feature)`.
        target: `(window, lead, channel)`.
        weight: of each target; zero where it is unknown.
        effective_sample_size: how many independent cases one channel is worth. Windows overlap, so it is far fewer than
            were drawn.
        robust: minimise absolute errors, by reweighting, in place of squared ones.
        priors: the standard deviation that is expected of each part. Parts with none are not fitted.
    """
    _, leads, channels, size = features.shape
    shared = effective_sample_size * channels**0.5
    parts = [((0, 1, 2), shared), ((1, 0, 2), shared), ((2, 0, 1), effective_sample_size)]
    coefficients = np.zeros((leads, channels, size), np.float32)
    for number, ((order, cases), prior_deviation) in enumerate(zip(parts, priors, strict=False)):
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
