"""The distribution of a forecast before diffusion: a skewed, heavy-tailed one for each cell, and their correlation."""

import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.models.protocols import Params
from tsdiff_jax.stats.correlation import pairwise_correlation, shrunk_correlation

USUAL_CORRELATION = 0.25  # between the errors of two channels or two items
_PRIOR_WINDOWS = 30  # that it takes to move a mode halfway from the pooled correlation
_PARTS = "modes", "spectrum", "directions", "loadings"
_parts = operator.itemgetter(*_PARTS)


class ForecastBijector(NamedTuple):
    """Standardises the horizon: cell by cell, then over time, then across channels.

    Channels share their `modes` over time, and each has its own `spectrum` of deviations in them. The modes share
    their `directions` across the channels, and each has its own `loadings` on those.
    """

    marginals: Any  # `Marginals`, or `BlendedMarginals`
    correlation: Params
    features: Array
    weight: Array  # of each cell's error as evidence
    stretch: Array | None  # in models of format version 1: along time and the channels, of the mean and the rest

    def encode(self, values: Array) -> Array:
        return self.from_scores(self.marginals.encode(values[-len(self.correlation["modes"]) :]))

    def decode(self, residual: Array) -> Array:
        return self.marginals.decode(self.to_scores(residual))

    def from_scores(self, normal: Array) -> Array:
        """Return the residual that has these normal scores."""
        modes, spectrum, directions, loadings = _parts(self.correlation)
        for axis, factors in enumerate(() if self.stretch is None else self.stretch):
            normal = _stretch_along(axis, normal, self.weight, 1 / factors)
        return modes @ (modes.T @ normal / spectrum @ directions / loadings) @ directions.T

    def to_scores(self, residual: Array) -> Array:
        """Return each cell's normal score."""
        normal = colour(self.correlation, residual)
        for axis, factors in reversed(list(enumerate(() if self.stretch is None else self.stretch))):
            normal = _stretch_along(axis, normal, self.weight, factors)
        return normal


def _stretch_along(axis: int, errors: Any, weight: Any, factors: Any) -> Any:
    """Multiply the mean of `(..., lead, channel)` errors along an axis by one factor, and the rest by another."""
    total, count = (part.sum(axis - 2, keepdims=True) for part in (errors * weight, weight))
    mean = total / (count + 1e-12)
    return factors[0] * mean + factors[1] * (errors - mean)


def colour(correlation: Params, residual: Array) -> Array:
    modes, spectrum, directions, loadings = _parts(correlation)
    return modes @ (spectrum * (loadings * (modes.T @ residual @ directions) @ directions.T))


def cell_weight(spread: Any, typical_error: Any) -> Any:
    """Cells that are nearly certain, such as solar power at night, say little about the others."""
    return (spread / typical_error).clip(0, 2) ** 2


def no_correlation(horizon: int, channels: int) -> Params:
    ones = jnp.ones((horizon, channels))
    return dict(zip(_PARTS, (jnp.eye(horizon), ones, jnp.eye(channels), ones), strict=True))


def usual_correlation(horizon: int, channels: int) -> Params:
    """Return a correlation for errors that nobody has seen: between a random walk's and a short memory's."""
    early, late = np.sort(np.meshgrid(*[np.arange(1, horizon + 1)] * 2), axis=0)
    variance, modes = np.linalg.eigh((np.sqrt(early / late) + 0.5 ** (late - early)) / 2)
    sizes, directions = np.linalg.eigh(USUAL_CORRELATION + (1 - USUAL_CORRELATION) * np.eye(channels))
    return _as_params(modes, np.tile(variance[:, None], channels), directions, np.tile(sizes, (horizon, 1)))


def fit_correlation(normal: np.ndarray, weight: np.ndarray, effective_sample_size: float) -> Params:
    """Fit the correlation of `(window, lead, channel)` errors, from `effective_sample_size` independent windows."""
    _, horizon, channels = normal.shape
    normal, weight = normal.astype(float), weight.astype(float)
    over_time = pairwise_correlation(*(part.swapaxes(1, 2).reshape(-1, horizon) for part in (normal, weight)))
    pooled, modes = np.linalg.eigh(
        shrunk_correlation(over_time, np.clip(1 / (effective_sample_size * channels), 0.002, 0.2))
    )
    own = np.transpose(
        [(modes * (pairwise_correlation(normal[..., c], weight[..., c]) @ modes)).sum(0) for c in range(channels)]
    )
    trust = min(effective_sample_size / (effective_sample_size + 10), 0.98)
    variance = trust * np.maximum(own, 0) + (1 - trust) * pooled[:, None]
    variance /= variance.mean(axis=0)
    # Channels with unlike spectra end up less correlated than their mix, so the mix makes up for it.
    overlap = np.sqrt(variance).T @ np.sqrt(variance) / horizon
    at_once = pairwise_correlation(normal.reshape(-1, channels), weight.reshape(-1, channels))
    across = shrunk_correlation(
        np.clip(at_once / overlap, -1, 1), np.clip(channels / (4 * effective_sample_size), 0.002, 0.5)
    )
    sizes, directions = np.linalg.eigh(across)
    # Slow errors are shared more than quick ones. A gap adds noise to every mode, so only whole windows show that.
    whole = (weight > 0).all(axis=(1, 2))
    by_mode = _sizes_by_mode(modes.T @ normal[whole], directions, sizes, pooled, effective_sample_size * whole.mean())
    return _as_params(modes, variance, directions, by_mode)


def _sizes_by_mode(
    errors: np.ndarray, directions: np.ndarray, sizes: np.ndarray, importance: np.ndarray, effective_sample_size: float
) -> np.ndarray:
    """Return each mode's variances along the `directions`, about the pooled `sizes`, from `(window, mode, channel)`."""
    if effective_sample_size < _PRIOR_WINDOWS / 3:
        return np.tile(sizes, (len(importance), 1))
    shown = np.mean((errors / (np.sqrt(np.mean(errors**2, axis=0)) + 1e-12) @ directions) ** 2, axis=0)
    trust = effective_sample_size / (effective_sample_size + _PRIOR_WINDOWS)
    return np.maximum(sizes + trust * (shown - np.average(shown, axis=0, weights=importance)), (1 - trust) * sizes)


def _as_params(modes: np.ndarray, variance: np.ndarray, directions: np.ndarray, sizes: np.ndarray) -> Params:
    """The spectrum is divided by what the sizes do to each channel, which so keeps its own `variance`."""
    parts = modes, np.sqrt(variance / (sizes @ directions.T**2)), directions, np.sqrt(sizes)
    return {name: part.astype(np.float32) for name, part in zip(_PARTS, parts, strict=True)}
