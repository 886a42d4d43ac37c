"""The dependence of a regression head's errors: in each channel a fading part and a fresh one, at any times."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.models.protocols import Params
from tsdiff_jax.stats.correlation import matrix_power, shrunk_correlation

_SHARES, _RATES = np.linspace(0, 0.99, 12), np.geomspace(0.01, 30, 15)
_WAITS = np.geomspace(0.002, 10, 24)
_BORROWED_PAIRS = 50  # from the other channels


def no_dependence(channels: int) -> Params:
    return {"share": jnp.zeros(channels), "rate": jnp.ones(channels), "mix": jnp.eye(channels)}


def draw_noise(fitted: Params, key: Array, times: Array, observed: Array) -> Array:
    """Return `(time, channel)` standard normal cells. An observation ends its channel's memory."""
    shocks, fresh = jax.random.normal(key, (2, *observed.shape)) @ fitted["mix"]
    kept = jnp.exp(-fitted["rate"] * jnp.abs(jnp.diff(times, prepend=jnp.inf))[:, None]) * ~observed

    def step(lasting: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        lasting = row[0] * lasting + row[1]
        return lasting, lasting

    lasting = jax.lax.scan(step, shocks[0], (kept, jnp.sqrt(1 - kept**2) * shocks))[1]
    return jnp.sqrt(fitted["share"]) * lasting + jnp.sqrt(1 - fitted["share"]) * fresh


def fit_noise(normal: np.ndarray, scored: np.ndarray, observed: np.ndarray, times: np.ndarray) -> Params:
    """Fit `(window, time, channel)` errors by the likelihood of pairs that lie in one gap."""
    normal, gaps, channels = normal.clip(-4, 4) * scored, np.cumsum(observed, axis=1), normal.shape[2]
    sums = np.zeros((3, channels, len(_WAITS)))
    for lag in 2 ** np.arange((normal.shape[1] - 1).bit_length()):
        window, step, channel = np.nonzero(scored[:, lag:] & scored[:, :-lag] & (gaps[:, lag:] == gaps[:, :-lag]))
        first, second = normal[window, step, channel], normal[window, step + lag, channel]
        wait = np.searchsorted(_WAITS[:-1], times[window, step + lag] - times[window, step])
        for total, term in zip(sums, (1, (first + second) ** 2 / 2, (first - second) ** 2 / 2), strict=True):
            np.add.at(total, (channel, wait), term)
    count, alike, unlike = sums + _BORROWED_PAIRS * sums.sum(axis=1, keepdims=True) / max(sums[0].sum(), 1)
    shares, rates = (part.ravel() for part in np.meshgrid(_SHARES, _RATES))
    correlation = shares * np.exp(-_WAITS[:, None] * rates)
    best = (
        count @ np.log1p(-(correlation**2)) + alike @ (1 / (1 + correlation)) + unlike @ (1 / (1 - correlation))
    ).argmin(1)
    rows, counted = normal.reshape(-1, channels), scored.reshape(-1, channels).astype(np.float32)
    products = (rows.T @ rows / (counted.T @ counted + _BORROWED_PAIRS)).astype(float)
    np.fill_diagonal(products, 1)
    fitted = {"share": shares[best], "rate": rates[best], "mix": matrix_power(shrunk_correlation(products, 0.01), 0.5)}
    return {name: part.astype(np.float32) for name, part in fitted.items()}
