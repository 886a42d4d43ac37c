"""Fitting the linear forecast and its spread. Cells are `(window, lead, channel)`."""

import warnings
from statistics import NormalDist

import numpy as np

from tsdiff_jax.models.contract import Params
from tsdiff_jax.models.residual.regression import fit_nested
from tsdiff_jax.series import Window

FIRST_TAIL = 0.5  # of the marginals, until gradients move it
_MATCHED = 0.92  # the quantile on each side at which the spread is fitted


def fit_known_effect(windows: Window, horizon: int, lag: int, rows: int) -> np.ndarray:
    """Regress changes of the values on changes of the known covariates, which a trend in both cannot fool."""
    values, known = (
        (part[:, lag:] - part[:, :-lag]).reshape(-1, part.shape[-1]).astype(float)
        for part in (np.asarray(whole)[:, -horizon - 2 * lag :] for whole in (windows.values, windows.known))
    )
    used = ~np.isnan(values).all(axis=1)
    known, values = np.nan_to_num(known[used]), values[used]
    gram = known.T @ known / max(len(known), 1)
    products = known.T @ np.nan_to_num(values) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return np.linalg.solve(gram + (2 / rows + 1e-3) * np.eye(len(gram)), products).astype(np.float32)


def fit_linear_forecast(
    target: np.ndarray, scale: np.ndarray, candidates: np.ndarray, volatility: np.ndarray, *, rows: int
) -> Params:
    """Fit the median to the `candidates` and the log spread to the `volatility`. `scale` is 0 where unscored."""
    scored, horizon = scale > 0, target.shape[1]

    def mean(cells: np.ndarray, *axes: int) -> np.ndarray:
        # A lead or a channel with nothing to score takes the mean of all the others.
        overall = np.sum(cells, where=scored) / max(scored.sum(), 1)
        return (np.sum(cells, axes, where=scored, keepdims=True) + 0.01 * overall) / (
            scored.sum(axes, keepdims=True) + 0.01
        )

    def regress(evidence: float, depth: int) -> tuple[np.ndarray, np.ndarray]:
        weight = scale / (mean(scale, 0, 1) + 1e-9)
        move = fit_nested(
            candidates, target, weight.astype(np.float32), evidence=evidence, robust=True, depth=depth
        )
        return move, target - np.einsum("wlck,lck->wlc", candidates, move)

    # Errors that keep their sign through the horizon, as a random walk's do, are shared by neighbouring windows.
    signs = np.sign(regress(rows / horizon, depth=1)[1]) * scored
    persistence = np.sin(
        np.pi / 2 * min((signs.sum(axis=1) ** 2).sum() / max(np.abs(signs).sum(), 1) / horizon, 1)
    )
    evidence = rows / (2 + 2 * persistence * horizon)
    move, error = regress(evidence, depth=3)

    log_size = np.log(np.abs(error) + 0.1 * mean(np.abs(error), 0) + 1e-6)
    centred = (volatility - volatility.mean(axis=0), (log_size - mean(log_size, 0)).astype(np.float32))
    spread = fit_nested(*centred, scored.astype(np.float32), evidence=rows / horizon**0.5 / 2, robust=False)
    relative = error * np.exp(-np.einsum("wlck,lck->wlc", volatility, spread))
    size = np.minimum(np.abs(relative), _quantiles(np.abs(relative), scored, [_MATCHED])[0]) + 1e-6
    by_channel, trust = mean(size, 0, 1), evidence / (evidence + 50)
    usual = trust * mean(size, 0) + (1 - trust) * by_channel * mean(size / by_channel, 0, 2) + 1e-6

    low, high = _quantiles(relative / usual, scored, [1 - _MATCHED, _MATCHED])
    stretched = np.sinh(FIRST_TAIL * NormalDist().inv_cdf(_MATCHED)) / FIRST_TAIL
    sides, lean = np.maximum([-low, high], 0.3) / stretched, rows / (rows + 4 * horizon)
    return {
        "move": move,
        "spread": spread,
        "spread_offset": np.log(usual[0]),
        "sides": lean * sides + (1 - lean) * sides.mean(axis=0),
        "typical_error": mean(np.abs(error) * scale, 0, 1)[0, 0] + 1e-6,
    }


def _quantiles(cells: np.ndarray, scored: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return `(level, channel)`. A channel with nothing scored gets those of a standard normal."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = np.nanquantile(np.where(scored, cells, np.nan), levels, axis=(0, 1))
    return np.where(np.isnan(found), [[NormalDist().inv_cdf(level)] for level in levels], found)
