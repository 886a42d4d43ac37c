"""Keeps a forecast's marginals whatever the denoiser draws, so that the denoiser serves as a copula alone."""

from statistics import NormalDist
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.stats.marginals import piecewise_linear

# The central intervals whose ends are matched. Inside the first, the denoiser may empty a valley between two modes.
_LEVELS = np.array([0.5, 0.8, 0.9, 0.98])
_NORMAL_SIZES = np.array([[NormalDist().inv_cdf((1 + level) / 2)] for level in _LEVELS], np.float32)


class Matched(NamedTuple):
    """A forecast's map, in which the drawn scores are made standard normal and then widened by one factor."""

    inner: Any  # a `ForecastBijector`
    widening: Array
    drawn_sizes: Array  # (level, channel): the quantiles of the absolute scores that the denoiser draws

    @property
    def features(self) -> Array:
        return self.inner.features

    def encode(self, values: Array) -> Array:
        normal = self.inner.marginals.encode(values[-len(self.features) :]) / self.widening
        return self.inner.from_scores(_odd_map(normal, _NORMAL_SIZES, self.drawn_sizes))

    def decode(self, residual: Array) -> Array:
        normal = _odd_map(self.inner.to_scores(residual), self.drawn_sizes, _NORMAL_SIZES)
        return self.inner.marginals.decode(self.widening * normal)


def normal_sizes(channels: int) -> np.ndarray:
    """Return the `drawn_sizes` that change nothing."""
    return np.tile(_NORMAL_SIZES, channels)


def measure_sizes(scores: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the `drawn_sizes` of `(path, lead, channel)` scores."""
    sizes, weight = (part.reshape(-1, part.shape[-1]) for part in (np.abs(scores), weight + 1e-9))
    return np.quantile(sizes, _LEVELS, axis=0, weights=weight, method="inverted_cdf").astype(np.float32)


def _odd_map(points: Array, knots: Any, values: Any) -> Array:
    return piecewise_linear(points, *(jnp.concatenate([-part[::-1], part])[:, None] for part in (knots, values)))
