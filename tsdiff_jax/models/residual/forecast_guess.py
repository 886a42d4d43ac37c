"""The law of a forecast before diffusion: a skewed, heavy-tailed one for each cell, and their correlation."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.models.contract import Params
from tsdiff_jax.models.residual.regression import matrix_power, shrunk_correlation

_STRAIGHT_BEYOND = 3.5  # the tails stop steepening here, where training has no more to say about them


class Marginals(NamedTuple):
    """Maps a standard normal z to `median + spread · sinh(tail · z) / tail`, with a spread for each side."""

    median: Array
    below: Array
    above: Array
    tail: Array

    def decode(self, normal: Array) -> Array:
        inner = self.tail * jnp.clip(normal, -_STRAIGHT_BEYOND, _STRAIGHT_BEYOND)
        stretched = jnp.sinh(inner) / self.tail + (normal - inner / self.tail) * jnp.cosh(inner)
        return self.median + jnp.where(normal < 0, self.below, self.above) * stretched

    def encode(self, values: Array) -> Array:
        stretched = (values - self.median) / jnp.where(values < self.median, self.below, self.above)
        limit = self.tail * _STRAIGHT_BEYOND
        inner = jnp.clip(jnp.arcsinh(self.tail * stretched), -limit, limit)
        return inner / self.tail + (stretched - jnp.sinh(inner) / self.tail) / jnp.cosh(inner)


class ForecastGuess(NamedTuple):
    """Standardises the horizon: cell by cell, then over time, then across channels.

    Channels share their modes over time, and each has its own `spectrum` of deviations in them.
    """

    marginals: Marginals
    correlation: Params
    features: Array

    def encode(self, values: Array) -> Array:
        modes, spectrum = self.correlation["modes"], self.correlation["spectrum"]
        normal = self.marginals.encode(values[-len(modes) :])
        return modes @ (modes.T @ normal / spectrum) @ self.correlation["unmix"]

    def decode(self, residual: Array) -> Array:
        modes, spectrum = self.correlation["modes"], self.correlation["spectrum"]
        return self.marginals.decode(modes @ (spectrum * (modes.T @ residual @ self.correlation["mix"])))


def no_correlation(horizon: int, channels: int) -> Params:
    same = jnp.eye(channels)
    return {"modes": jnp.eye(horizon), "spectrum": jnp.ones((horizon, channels)), "mix": same, "unmix": same}


def fit_correlation(normal: np.ndarray, evidence: float) -> Params:
    """Fit the correlation of `(window, lead, channel)` errors, from `evidence` independent windows."""
    _, horizon, channels = normal.shape
    by_lead = normal.transpose(1, 0, 2).reshape(horizon, -1).astype(float)
    shrinkage = np.clip(1 / (evidence * channels), 0.002, 0.2)
    pooled, modes = np.linalg.eigh(shrunk_correlation(by_lead @ by_lead.T, shrinkage))
    in_modes = modes.T @ normal
    own = (in_modes**2).mean(axis=0) + 1e-12
    trust = evidence / (evidence + 10)
    variance = trust * own / own.mean(axis=0) + (1 - trust) * pooled[:, None]
    # Modes count by their share of the variance, so that totals over channels come out right.
    rows = (in_modes * np.sqrt(pooled[:, None] / own)).reshape(-1, channels)
    across = shrunk_correlation(rows.T @ rows, np.clip(channels / (4 * evidence), 0.002, 0.5))
    fitted = {
        "modes": modes,
        "spectrum": np.sqrt(variance),
        "mix": matrix_power(across, 0.5),
        "unmix": matrix_power(across, -0.5),
    }
    return {name: part.astype(np.float32) for name, part in fitted.items()}
