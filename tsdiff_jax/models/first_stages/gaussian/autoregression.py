"""Fitting a vector autoregression to completed windows, and writing it as blocks of a precision matrix."""

import numpy as np

from tsdiff_jax.models.protocols import Params
from tsdiff_jax.stats.correlation import matrix_power, pairwise_correlation, shrunk_correlation

# Prior deviations of the coefficients, on inputs and changes of unit size.
_OWN, _OTHER, _COVARIATE = 1.0, 0.3, 0.3


def fit_autoregression(values: np.ndarray, drivers: np.ndarray, live: np.ndarray, lags: int, rows: int) -> Params:
    """Fit `values[t] = Σ A[k] · values[t - k] + B · drivers[t] + noise`, as `in_blocks` returns it.

    Args:
        values: `(window, time, channel)`, with no gaps.
        drivers: `(window, time, feature)`.
        live: `(window, time)`, false in padding.
        lags: the order.
        rows: how many distinct steps the windows come from.
    """
    channels = values.shape[2]
    usable = live[:, lags:] & live[:, :-lags]
    # Newest first: the target, then its lags.
    spans = np.lib.stride_tricks.sliding_window_view(values, lags + 1, axis=1)[usable][..., ::-1].mT.astype(float)
    changes = spans[:, :-1] - spans[:, 1:]
    # The last level and the changes before it span the same space as the lags, but are far less collinear.
    inputs = np.hstack([spans[:, 1], changes[:, 1:].reshape(len(spans), -1), drivers[:, lags:][usable]])
    size = np.sqrt((inputs**2).mean(axis=0)) + 1e-6
    inputs /= size
    gram, target = inputs.T @ inputs / len(inputs), changes[:, 0]
    products = inputs.T @ target / len(inputs)

    # First each channel on its own past, then all of them on what that leaves, shrunk harder.
    solution = np.zeros_like(products)
    own = np.arange(channels)[:, None] + channels * np.arange(lags)
    own_penalty = (1 + np.arange(lags)) / (rows * _OWN**2) * 4
    own_penalty[0] = 1e-9
    own_gram = gram[own[:, :, None], own[:, None]] + np.diag(own_penalty)
    columns = np.arange(channels)[:, None]
    solution[own, columns] = np.linalg.solve(own_gram, products[own, columns][..., None])[..., 0]
    age = np.repeat(1 + np.arange(lags), channels)
    penalty = np.concatenate([age * channels / _OTHER**2, np.full(drivers.shape[2], _COVARIATE**-2)]) / rows
    solution += np.linalg.solve(gram + np.diag(penalty + 1e-9), products - gram @ solution)

    errors = target - inputs @ solution
    deviation = np.sqrt((errors**2).mean(axis=0) + 1e-4 * (target**2).mean(axis=0) + 1e-8)
    correlation = shrunk_correlation((errors / deviation).T @ (errors / deviation), np.clip(channels / rows, 1e-3, 0.7))
    whitener = matrix_power(correlation, -0.5) / deviation

    by_change, by_driver = np.split(solution / size[:, None], [lags * channels])
    by_change = by_change.reshape(lags, channels, channels).mT
    by_lag = np.zeros_like(by_change)
    by_lag[0] = np.eye(channels) + by_change[0]
    by_lag[:-1] += by_change[1:]
    by_lag[1:] -= by_change[1:]

    opening = spans[:, :0:-1].reshape(len(spans), -1)
    covariance = opening.T @ opening / len(opening)
    loose = np.diag(np.tile(deviation**2, lags) + covariance.diagonal() * len(covariance) / rows * 0.01)
    at_once = covariance[:channels, :channels]
    precision = np.linalg.inv(at_once + np.diag(at_once.diagonal() * (0.02 + channels / rows) + 1e-6))
    apart = (precision / precision.diagonal()).astype(np.float32)  # takes a step to each channel's error given the rest
    return in_blocks(_stable(by_lag), by_driver, whitener, matrix_power(covariance + loose, -0.5)) | {"apart": apart}


def in_blocks(by_lag: np.ndarray, by_driver: np.ndarray, whitener: np.ndarray, opening: np.ndarray) -> Params:
    """Write the model over blocks of `lags` steps, in which it is of first order.

    A block's white noise is `own · block + earlier · previous block - drivers · drive`, and the first block's is
    `opening · block`.
    """
    lags, channels, _ = by_lag.shape
    taps = whitener @ np.concatenate([np.eye(channels)[None], -by_lag])
    both = sum(np.kron(np.eye(lags, 2 * lags, lags - lag), tap) for lag, tap in enumerate(taps))
    earlier, own = np.split(np.asarray(both), 2, axis=1)
    parts = {"own": own, "earlier": earlier, "opening": opening, "drive": by_driver @ whitener.T}
    return {name: part.astype(np.float32) for name, part in parts.items()}


def first_order(memory: np.ndarray, correlation: np.ndarray, lags: int, drivers: int) -> Params:
    """Return channels of unit variance that each remember their last step, with correlated noise, as blocks."""
    channels, noise = len(memory), np.sqrt(1 - memory**2)
    by_lag = np.zeros((lags, channels, channels))
    by_lag[0] = np.diag(memory)
    whitener = matrix_power(correlation, -0.5) / noise
    blocks = in_blocks(by_lag, np.zeros((drivers, channels)), whitener, np.zeros(0))
    # The first block is like any other, except that its first step has the stationary distribution.
    opening = blocks["own"].copy()
    opening[:channels, :channels] = matrix_power(
        correlation * np.outer(noise, noise) / (1 - np.outer(memory, memory)), -0.5
    )
    return blocks | {"opening": opening}


def first_guess(values: np.ndarray, lags: int, drivers: int, rows: int) -> Params:
    """Fit `first_order` to the changes of standardised windows with NaN for gaps, which needs no filling."""
    changes = np.diff(values.astype(float), axis=1).reshape(-1, values.shape[2])
    present, changes = ~np.isnan(changes), np.nan_to_num(changes)
    count = present.sum(axis=0)
    memory = np.clip(np.where(count > 0, 1 - (changes**2).sum(axis=0) / np.maximum(2 * count, 1), 0), 0, 0.9999)
    together = present.T.astype(float) @ present
    correlation = (
        pairwise_correlation(changes, present.astype(float))
        * (together + np.diag(np.full(len(count), 30)))
        / (together + 30)
    )
    return first_order(memory, shrunk_correlation(correlation, np.clip(len(count) / rows, 0.02, 0.7)), lags, drivers)


def _stable(by_lag: np.ndarray) -> np.ndarray:
    """Damp a model that would explode in a long gap, to the growth of a random walk."""
    lags, channels, _ = by_lag.shape
    companion = np.vstack([np.hstack(list(by_lag)), np.eye((lags - 1) * channels, lags * channels)])
    growth = max(np.abs(np.linalg.eigvals(companion)).max(), 1)
    return by_lag / growth ** (1 + np.arange(lags))[:, None, None]
