"""The first stage of a forecast: a robust regression on simple forecasts, then a network that corrects it."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.contract import ClosedForm, Descent, Params, Stage
from tsdiff_jax.models.first_stage import step_variance
from tsdiff_jax.models.inputs import check_horizon, covariate_features, last_steps
from tsdiff_jax.models.residual.correction import Correction
from tsdiff_jax.models.residual.forecast_guess import (
    ForecastGuess,
    Marginals,
    fit_correlation,
    no_correlation,
)
from tsdiff_jax.models.residual.regression import fit_nested
from tsdiff_jax.models.residual.summaries import Summary, summarise
from tsdiff_jax.series import Window

# The pinball loss at these levels approximates the CRPS, with more weight on the tails.
_LEVELS = np.array([0.025, 0.1, 0.28, 0.5, 0.72, 0.9, 0.975], np.float32)[:, None, None]
_NORMAL_QUANTILES = np.vectorize(NormalDist().inv_cdf)(_LEVELS).astype(np.float32)
_LEVEL_WEIGHTS = np.array([0.15, 0.15, 0.2, 0.2, 0.2, 0.15, 0.15], np.float32)[:, None, None]
_FIRST_TAIL = 0.5
_PAST_STEPS = 24
_FITTED_CELLS = 12_000_000


class _Linear(NamedTuple):
    summary: Summary
    baseline: Array  # the last value, plus what the known covariates add from there on
    move: Array  # from the baseline, in the summary's units
    log_spread: Array


@dataclass(frozen=True)
class LearnedForecast:
    """Gives each cell of the horizon a distribution, and the cells a correlation.

    Args:
        horizon: steps to forecast.
        history: steps that are read before them.
        seasons: cycle lengths in steps, ascending. Each must be shorter than the history.
        rows: how many steps it learns from, which sets how far the regressions are shrunk.
        width: units in the correcting network.
        dropout: in that network, while training.
    """

    horizon: int = 24
    history: int = 96
    seasons: tuple[int, ...] = ()
    rows: int = 10_000
    width: int = 128
    dropout: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "seasons", tuple(self.seasons))
        if self.horizon < 1 or self.history <= max((1, *self.seasons)):
            raise InputError(
                f"The horizon ({self.horizon}) must be positive, and the history ({self.history}) longer than "
                f"one step and than each season {self.seasons}."
            )

    def init(self, key: Array, window: Window) -> Params:
        channels = window.values.shape[1]
        fitted = {"step_variance": jnp.ones(channels), "typical_error": jnp.ones(channels)}
        if window.known is not None:
            fitted["known_effect"] = jnp.zeros((window.known.shape[1], channels))
        summary = jax.eval_shape(lambda: self._summarise(fitted, window)[0])
        return fitted | {
            "move": jnp.zeros_like(summary.candidates),
            "spread": jnp.zeros_like(summary.volatility),
            "spread_offset": jnp.zeros((self.horizon, channels)),
            "correlation": no_correlation(self.horizon, channels),
        }

    def init_correction(self, params: Params, key: Array, window: Window) -> Params:
        """Return what gradients move, which the model keeps in `params["correction"]`."""
        shapes = jax.eval_shape(lambda: self._inputs(self._linear(params["first_stage"], window), window))
        network = self._network().init(key, *jax.tree.map(jnp.zeros_like, shapes))["params"]
        return {"network": network, "tail": jnp.zeros(window.values.shape[1])}

    def stages(self) -> tuple[Stage, ...]:
        return (
            ClosedForm(self._fit_linear, _FITTED_CELLS),
            Descent(self.loss, moves=("correction",)),
            ClosedForm(self._fit_correlation, _FITTED_CELLS),
        )

    def guess(self, params: Params, window: Window) -> ForecastGuess:
        marginals, linear = self._marginals(params, window)
        typical = params["first_stage"]["typical_error"]
        spreads = jnp.log(marginals.below / typical), jnp.log(marginals.above / typical)
        height = (marginals.median - linear.baseline) / linear.summary.scale - linear.summary.candidates[
            ..., 0
        ]
        features = jnp.tanh(jnp.stack([*spreads, height, linear.log_spread], axis=-1) / 3) * 3
        return ForecastGuess(marginals, params["first_stage"]["correlation"], features)

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        return jnp.where(
            window.scored[-self.horizon :],
            window.values[-self.horizon :],
            self._marginals(params, window)[0].median,
        )

    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        marginals, _ = self._marginals(params, window, key if training else None)
        excess = marginals.decode(jnp.asarray(_NORMAL_QUANTILES)) - window.truth[-self.horizon :]
        pinball = (_LEVEL_WEIGHTS * excess * ((excess > 0) - _LEVELS)).sum(axis=0)
        return masked_mean(pinball / params["first_stage"]["typical_error"], window.scored[-self.horizon :])

    def _summarise(self, fitted: Params, window: Window) -> tuple[Summary, Array]:
        """Return the summary of the history without the known covariates' effect, and the baseline."""
        check_horizon(window, self.horizon)
        effect = jnp.zeros_like(window.shown)
        if window.known is not None:
            effect = jnp.nan_to_num(window.known) @ fitted["known_effect"]
        values, observed = (
            last_steps(part[: -self.horizon], self.history)
            for part in (window.shown - effect, window.observed)
        )
        summary = summarise(
            values, observed, fitted["step_variance"], horizon=self.horizon, seasons=self.seasons
        )
        return summary, summary.last + effect[-self.horizon :]

    def _linear(self, fitted: Params, window: Window) -> _Linear:
        summary, baseline = self._summarise(fitted, window)
        log_spread = (summary.volatility * fitted["spread"]).sum(axis=-1) + fitted["spread_offset"]
        return _Linear(summary, baseline, (summary.candidates * fitted["move"]).sum(axis=-1), log_spread)

    def _inputs(self, linear: _Linear, window: Window) -> tuple[Any, ...]:
        summary, horizon = linear.summary, self.horizon
        seasonal = summary.candidates[..., summary.candidates.shape[-1] - 3 * len(self.seasons) :]
        cells = jnp.dstack([
            seasonal - linear.move[..., None],
            linear.move,
            linear.move - summary.candidates[..., 0],
            linear.log_spread,
            summary.volatility[..., summary.volatility.shape[-1] - len(self.seasons) :],
        ])  # fmt: skip
        foreseen = covariate_features(window.replace(past=None))[-horizon:]
        past = covariate_features(window.replace(known=None, static=None))[:-horizon]
        origin = jnp.concatenate([foreseen[0], last_steps(past, min(_PAST_STEPS, self.history)).ravel()])
        return summary, cells, origin, foreseen

    def _marginals(
        self, params: Params, window: Window, dropout_key: Array | None = None
    ) -> tuple[Marginals, _Linear]:
        linear = self._linear(params["first_stage"], window)
        rngs = None if dropout_key is None else {"dropout": dropout_key}
        change: Any = self._network().apply(
            {"params": params["correction"]["network"]}, *self._inputs(linear, window), rngs=rngs
        )
        spread = linear.summary.scale * jnp.exp(linear.log_spread)
        median = linear.baseline + linear.summary.scale * linear.move + spread * change[..., 0]
        least = 0.01 * params["first_stage"]["typical_error"]
        below, above = (least + spread * jnp.exp(4 * jnp.tanh(change[..., side] / 4)) for side in (1, 2))
        tail = 2 * _FIRST_TAIL * jax.nn.sigmoid(4 * params["correction"]["tail"]) + 0.01
        return Marginals(median, below, above, tail), linear

    def _network(self) -> Correction:
        return Correction(self.width, self.dropout)

    @property
    def _evidence(self) -> float:
        """How many independent forecasts the rows are worth, since neighbouring ones share most of their error."""
        return self.rows / self.horizon**0.5 / 2

    def _regression_rows(self, fitted: Params, window: Window, number: Array) -> Array:
        summary, baseline = self._summarise(fitted, window)
        scored = window.scored[-self.horizon :]
        target = jnp.where(scored, (window.truth[-self.horizon :] - baseline) / summary.scale, 0)
        return jnp.dstack([target, scored * summary.scale, summary.candidates, summary.volatility])

    def _fit_linear(self, params: Params, windows: Window) -> Params:
        fitted = dict(params["first_stage"], step_variance=np.asarray(step_variance(windows)))
        if windows.known is not None:
            fitted["known_effect"] = self._fit_known_effect(windows)
        rows = parallel.map_windows(self._regression_rows, fitted, windows)
        target, scale = rows[..., 0], rows[..., 1]
        candidates, volatility = np.split(rows[..., 2:], [fitted["move"].shape[-1]], axis=-1)
        scored = (scale > 0).astype(np.float32)

        def mean(cells: np.ndarray, axis: tuple[int, ...], otherwise: float) -> np.ndarray:
            return ((cells * scored).sum(axis, keepdims=True) + 1e-3 * otherwise) / (
                scored.sum(axis, keepdims=True) + 1e-3
            )

        weight = scale / mean(scale, (0, 1), 1)
        move = fit_nested(candidates, target, weight, evidence=self._evidence, robust=True)
        error = np.abs(target - np.einsum("wlck,lck->wlc", candidates, move))
        typical = mean(error * scale, (0, 1), 1)[0, 0] + 1e-6

        log_error = np.log(error + 0.1 * mean(error, (0,), 1) + 1e-6)
        centred = volatility - volatility.mean(axis=0)
        spread = fit_nested(
            centred, log_error - mean(log_error, (0,), 0), scored, evidence=self._evidence, robust=False
        )
        relative = error * np.exp(-np.einsum("wlck,lck->wlc", volatility, spread))
        # A standard normal, stretched by the first tail, has a mean size of 0.87.
        by_lead = mean(relative / mean(relative, (0, 1), 1), (0, 2), 1) * mean(relative, (0, 1), 1)
        trust = self._evidence / (self._evidence + 50)
        offset = np.log((trust * mean(relative, (0,), 1) + (1 - trust) * by_lead)[0] / 0.87 + 1e-6)
        fitted |= {"move": move, "spread": spread, "spread_offset": offset, "typical_error": typical}
        return params | {"first_stage": jax.tree.map(lambda part: np.asarray(part, np.float32), fitted)}

    def _fit_known_effect(self, windows: Window) -> np.ndarray:
        """Regress changes on changes, which a trend in both cannot fool, over a season if there is one."""
        lag = self.seasons[0] if self.seasons else 1
        recent = slice(-min(self.horizon + 2 * lag, windows.values.shape[1]), None)
        values, known = (
            (part[:, lag:] - part[:, :-lag]).reshape(-1, part.shape[-1]).astype(float)
            for part in (np.asarray(windows.values)[:, recent], np.asarray(windows.known)[:, recent])
        )
        complete = ~np.isnan(values).all(axis=1)
        known, present = np.nan_to_num(known[complete]), ~np.isnan(values[complete])
        gram = known.T @ known / max(len(known), 1)
        products = known.T @ np.nan_to_num(values[complete]) / np.maximum(present.sum(axis=0), 1)
        return np.linalg.solve(gram + (10 / self.rows + 1e-3) * np.eye(len(gram)), products).astype(
            np.float32
        )

    def _weighted_errors(self, params: Params, window: Window, number: Array) -> Array:
        marginals, _ = self._marginals(params, window)
        errors = jnp.clip(marginals.encode(window.truth[-self.horizon :]), -4, 4)
        # Cells that are nearly certain, such as solar power at night, say little about the others.
        weight = jnp.minimum((marginals.below + marginals.above) / params["first_stage"]["typical_error"], 1)
        return jnp.where(window.scored[-self.horizon :], weight * errors, 0)

    def _fit_correlation(self, params: Params, windows: Window) -> Params:
        errors = parallel.map_windows(self._weighted_errors, params, windows)
        correlation = fit_correlation(errors, min(self._evidence, 4 * len(errors)))
        return params | {"first_stage": params["first_stage"] | {"correlation": correlation}}
