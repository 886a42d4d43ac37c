"""How much synthetic windows resemble real ones. Both are `(window, time, channel)`, with no gaps."""

import numpy as np

_LEVELS = (np.arange(200) + 0.5) / 200
_MOST_COMPARED = 4000


def marginal_distance(real: np.ndarray, synthetic: np.ndarray) -> float:
    """Return the mean over channels of the Wasserstein distance, in standard deviations."""
    one, other = (np.quantile(windows, _LEVELS, axis=(0, 1)) for windows in _standardised(real, synthetic))
    return float(np.abs(one - other).mean())


def autocorrelation_distance(real: np.ndarray, synthetic: np.ndarray) -> float:
    """Return the mean absolute difference of the autocorrelations within a window, over lags and channels."""

    def of(windows: np.ndarray) -> np.ndarray:
        steps, swings = windows.shape[1], windows - windows.mean(axis=1, keepdims=True)
        products = np.fft.irfft((np.abs(np.fft.rfft(swings, 2 * steps, axis=1)) ** 2).mean(axis=0), axis=0)
        return products[1 : steps // 2 + 1] / (products[0] + 1e-12)

    return float(np.abs(np.subtract(*map(of, _standardised(real, synthetic)))).mean())


def cross_correlation_distance(real: np.ndarray, synthetic: np.ndarray) -> float:
    """Return the mean absolute difference of the correlations between channels, of values and of changes."""

    def of(windows: np.ndarray) -> np.ndarray:
        parts = (_standardised(part)[0].reshape(-1, part.shape[2]) for part in (windows, np.diff(windows, axis=1)))
        return np.array([(rows.T @ rows / len(rows))[np.triu_indices(rows.shape[1], 1)] for rows in parts])

    return float(np.abs(of(real) - of(synthetic)).mean()) if real.shape[2] > 1 else 0.0


def novelty(training: np.ndarray, synthetic: np.ndarray, held_out: np.ndarray) -> float:
    """Return the median distance from a synthetic window to its nearest training window, over a held-out one's.

    A copy has 0, and a generator that is as new as real data has 1. `held_out` must share no step with `training`.
    """
    from sklearn.metrics import pairwise_distances_argmin_min  # slow to import

    known, *others = (part.reshape(len(part), -1) for part in _standardised(training, synthetic, held_out))
    made, real = (np.median(pairwise_distances_argmin_min(_some(part), known)[1]) for part in others)
    return float(made / real)


def boosted_discrimination(training: np.ndarray, synthetic: np.ndarray, held_out: np.ndarray) -> float:
    """Return how far above 0.5 boosted trees get in telling held-out windows from synthetic ones.

    They learn from `training` and half of `synthetic`, and see summaries of the values and of the changes, so they
    notice far more than the published GRU.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    def described(windows: np.ndarray) -> np.ndarray:
        changes = np.diff(_some(windows), axis=1)
        sizes = np.quantile(np.abs(changes), [0.25, 0.5, 1], axis=1)
        bends, apart = np.abs(np.diff(changes, axis=1)), np.abs(np.diff(changes, axis=2))
        return np.hstack([*np.quantile(_some(windows), [0, 0.5, 1], axis=1), *sizes, bends.sum(1), apart.sum(1)])

    real, made, unseen = map(described, _standardised(training, synthetic, held_out))
    learned, tested = made[::2], made[1::2]
    trees = HistGradientBoostingClassifier(max_iter=50, max_depth=4, class_weight="balanced", random_state=0)
    trees.fit(np.vstack([real, learned]), np.arange(len(real) + len(learned)) < len(real))
    return float((trees.predict(unseen).mean() - trees.predict(tested).mean()) / 2)


def _standardised(reference: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    mean, deviation = reference.mean(axis=(0, 1)), reference.std(axis=(0, 1))
    return [(windows - mean) / np.where(deviation > 0, deviation, 1) for windows in (reference, *others)]


def _some(windows: np.ndarray) -> np.ndarray:
    return windows[:: -(-len(windows) // _MOST_COMPARED)]
