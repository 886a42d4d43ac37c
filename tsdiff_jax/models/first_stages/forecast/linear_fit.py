"""Fitting the linear forecast and its spread. Cells are `(window, lead, channel)`."""

from statistics import NormalDist

import numpy as np

from tsdiff_jax.models.first_stages.forecast.bijector import cell_weight
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.series import Window
from tsdiff_jax.stats.regression import fit_nested

_TAILS = np.linspace(0.05, 0.95, 19)
_PRIORS = 0.15, 0.25, 0.04  # of the median's coefficients: in common, by lead and by channel
_USUAL_TAIL = 0.5
_SHOULDER, _MATCHED, _FAR = (0.8, 0.92, 0.98)  # the spread is matched at the second, and the tail by the other two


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

    def regress(size: float, priors: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        move = fit_nested(
            candidates, target, scored.astype("f"), effective_sample_size=size, robust=True, priors=priors
        )
        return move, target - np.einsum("wlck,lck->wlc", candidates, move)

    # Errors that keep their sign through the horizon, as a random walk's do, are shared by neighbouring windows.
    signs = np.sign(regress(rows / horizon, _PRIORS[:1])[1]) * scored
    persistence = np.sin(np.pi / 2 * min((signs.sum(axis=1) ** 2).sum() / max(np.abs(signs).sum(), 1) / horizon, 1))
    effective_sample_size = rows / (2 + 2 * persistence * horizon)
    move, error = regress(effective_sample_size, _PRIORS)

    log_size = np.log(np.abs(error) + 0.1 * mean(np.abs(error), 0) + 1e-6)
    centred = (volatility - volatility.mean(axis=0), (log_size - mean(log_size, 0)).astype(np.float32))
    spread = fit_nested(
        *centred, scored.astype(np.float32), effective_sample_size=rows / horizon**0.5 / 2, robust=False
    )
    predicted = np.exp(np.einsum("wlck,lck->wlc", volatility, spread))
    relative = error / predicted
    size = np.minimum(np.abs(relative), _quantiles(np.abs(relative), scored, [_MATCHED])[0]) + 1e-6
    by_channel, trust = mean(size, 0, 1), effective_sample_size / (effective_sample_size + 50)
    usual = trust * mean(size, 0) + (1 - trust) * by_channel * mean(size / by_channel, 0, 2) + 1e-6
    # A channel that began too late to be learned from gets the widest spread of any.
    usual = np.where(scored.any(axis=(0, 1)), usual, usual.max(axis=2, keepdims=True))

    typical = mean(np.abs(error) * scale, 0, 1)[0, 0] + 1e-6
    weight = cell_weight(scale * predicted * usual, typical)
    return _fit_shape(relative / usual, weight, rows / (rows + 4 * horizon), trust) | {
        "move": move,
        "spread": spread,
        "spread_offset": np.log(usual[0]),
        "typical_error": typical,
    }


def _fit_shape(errors: np.ndarray, weight: np.ndarray, skew_trust: float, tail_trust: float) -> Params:
    """Match each channel's marginal to the quantiles of its errors."""

    def stretched(level: float, tail: np.ndarray) -> np.ndarray:
        return np.sinh(tail * NormalDist().inv_cdf(level)) / tail

    upper = [_SHOULDER, _MATCHED, _FAR]
    quantiles = _quantiles(errors, weight, [0.5, *(1 - level for level in upper), *upper])
    reach = np.abs(quantiles[1:] - quantiles[0]).reshape(2, 3, -1)
    shoulder, _, far = reach.sum(axis=0) + 1e-3
    tail = np.interp(far / shoulder, stretched(_FAR, _TAILS) / stretched(_SHOULDER, _TAILS), _TAILS)
    tail = tail_trust * tail + (1 - tail_trust) * _USUAL_TAIL
    sides = np.maximum(reach[:, 1], 0.1) / stretched(_MATCHED, tail)
    sides = skew_trust * sides + (1 - skew_trust) * sides.mean(axis=0)
    return {"centre": skew_trust * quantiles[0], "sides": sides, "tail_logit": np.log(tail / (1 - tail))}


def _quantiles(cells: np.ndarray, weight: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return weighted quantiles `(level, channel)`. A channel with no weight gets those of a standard normal."""
    found = np.tile([[NormalDist().inv_cdf(level)] for level in levels], cells.shape[2])
    for channel in np.flatnonzero(weight.any(axis=(0, 1))):
        own, own_weight = cells[..., channel].ravel(), weight[..., channel].ravel()
        found[:, channel] = np.quantile(own, levels, weights=own_weight, method="inverted_cdf")
    return found
