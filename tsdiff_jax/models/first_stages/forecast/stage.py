"""The first stage of a forecast: a robust regression on simple forecasts, then a network that corrects it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import FirstStage, step_variance, with_fitted
from tsdiff_jax.models.first_stages.forecast.adjustment import with_effects, without_effects
from tsdiff_jax.models.first_stages.forecast.augmentation import regime_shift
from tsdiff_jax.models.first_stages.forecast.bijector import (
    ForecastBijector,
    cell_weight,
    fit_correlation,
    no_correlation,
)
from tsdiff_jax.models.first_stages.forecast.correction import Correction, Inputs
from tsdiff_jax.models.first_stages.forecast.lags import lagged_values
from tsdiff_jax.models.first_stages.forecast.linear_fit import fit_known_effect, fit_linear_forecast
from tsdiff_jax.models.first_stages.forecast.summaries import Summary, summarise
from tsdiff_jax.models.inputs import check_horizon, covariate_features, last_steps
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage
from tsdiff_jax.nn import apply, init
from tsdiff_jax.series import Window
from tsdiff_jax.stats.marginals import Marginals

_PAST_STEPS = 24  # that the network reads
_PAST_CANDIDATES = 8  # steps times columns, that the regression reads
_SHALLOWEST_VALLEY = 0.4  # in log density; the noise of the quantiles makes shallower ones
_LARGEST_INPUT = 10.0
_LARGEST_ERROR = 4.0  # of a standardised error
_LEVELS = (0.025, 0.08, 0.16, 0.24, 0.31, 0.37, 0.42, 0.46, 0.5, 0.54, 0.58, 0.63, 0.69, 0.76, 0.84, 0.92, 0.975)


class _Linear(NamedTuple):
    """The linear forecast, with what its correction needs."""

    median: Array
    spread: Array
    inputs: Inputs


class _Example(NamedTuple):
    linear: _Linear
    truth: Array
    scored: Array


@dataclass(frozen=True)
class LearnedForecast(FirstStage):
    """Gives each cell of the horizon a distribution, and the cells a correlation.

    Args:
        horizon: steps to forecast.
        history: steps that are read before them.
        seasons: cycle lengths in steps, ascending. Each must be shorter than the history.
        rows: how many steps it learns from, which sets how far the regressions are shrunk.
        cells: about how many values the regressions look at. The network sees up to six times as many.
        width: units in the correcting network.
        dropout: in that network, while training.
        levels: the quantiles that it learns, ascending, with 0.5 in the middle. Between two modes, a cell's draws
            stray about as often as neighbouring levels are apart.
        volatility_threshold: if given, the spread is raised by as much as the log ratio of recent to usual volatility,
            over all channels, exceeds this.
        lags: the latest values, before the last, that the regression reads.
        augmentation: the share of the network's windows that get a made-up shift of regime, in a short table.
        trust: the share of the network's correction that is applied after training.
        white_from_level: in a channel that is nearly white noise, shrink the regression towards its level and not
            towards its last value.
        reweights: take probability out of the valley between two modes, by the square of its relative density. The
            pinball loss hardly sees what lies there, and so leaves it too high.
    """

    horizon: int = 24
    history: int = 96
    seasons: tuple[int, ...] = ()
    rows: int = 10_000
    cells: int = 8_000_000
    width: int = 128
    dropout: float = 0.1
    levels: tuple[float, ...] = _LEVELS
    volatility_threshold: float | None = None
    lags: int = 4
    augmentation: float = 0.6
    trust: float = 1.0
    white_from_level: bool = True
    reweights: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "seasons", tuple(self.seasons))
        object.__setattr__(self, "levels", tuple(self.levels))
        if min(np.diff([0, *self.levels, 1])) <= 0 or self.levels[len(self.levels) // 2] != 0.5:
            raise InputError(f"The levels must ascend between 0 and 1, with 0.5 in the middle; got {self.levels}.")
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
            "centre": jnp.zeros(channels),
            "tail_logit": jnp.zeros(channels),
            "sides": jnp.ones((2, channels)),
            "correlation": no_correlation(self.horizon, channels),
        }

    def init_correction(self, params: Params, key: Array, window: Window) -> Params:
        """Return what gradients move, which the model keeps in `params["correction"]`."""
        inputs = jax.eval_shape(self._linear, params["first_stage"], window).inputs
        network = init(self._network(), key, jax.tree.map(jnp.zeros_like, inputs))
        return {"network": network, "tail": jnp.zeros(window.values.shape[1])}

    def stages(self) -> tuple[Stage, ...]:
        regression = ClosedFormStage(self._fit_linear, self.cells, "all", self._regression_rows)
        return ClosedFormStage(self._fit_changes, self.cells, "all"), regression, self._correcting()

    def last_stages(self) -> tuple[Stage, ...]:
        """Return what may follow calibration: a short descent on all rows, since the held-out ones are the latest."""
        polish = replace(self._correcting(), share=0.2, lr_scale=0.4, cells=3 * self.cells, split="all")
        return polish, ClosedFormStage(self._fit_correlation, self.cells, "all", self._weighted_errors)

    def guess(self, params: Params, window: Window) -> ForecastBijector:
        linear = self._linear(params["first_stage"], window)
        marginals, typical = self._marginals(params, linear, self.trust), params["first_stage"]["typical_error"]
        # The denoiser sees only which leads are calm or branch. Shown more, it draws wildly in an unusual window.
        spreads = jnp.log(jnp.dstack([marginals.below, marginals.above]))
        features = jnp.tanh(spreads - spreads.mean(axis=0))
        if marginals.logits is not None:
            depth = -jnp.tanh(marginals.logits.min(axis=0) / 2)
            features = jnp.dstack([features, 2 * depth, jnp.broadcast_to(2 * depth.mean(axis=0), depth.shape)])
        weight = cell_weight((marginals.below + marginals.above) / 2, typical)
        return ForecastBijector(
            marginals, params["first_stage"]["correlation"], features, weight, params["first_stage"].get("stretch")
        )

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        """One wild cell is clipped here, before whitening can spread it over all the others."""
        marginals = self.guess(params, window).marginals
        values = window.truth[-self.horizon :].clip(
            *(marginals.decode(jnp.array(end)) for end in (-_LARGEST_ERROR, _LARGEST_ERROR))
        )
        return jnp.where(window.scored[-self.horizon :], values, marginals.median)

    def _correcting(self) -> GradientStage:
        return GradientStage(
            self._pinball_loss, ("correction",), prepare=self._example, cells=6 * self.cells, weight_decay_scale=10.0
        )

    @property
    def _augmented_share(self) -> float:
        """The more forecasts that share no error a table holds, the less it needs augmented ones."""
        return self.augmentation / (1 + (self.rows / self.horizon / 700) ** 2)

    def _example(self, params: Params, window: Window, number: Array) -> _Example:
        choice_key, shift_key = jax.random.split(jax.random.key(number))
        augmented = jax.random.bernoulli(choice_key, self._augmented_share)
        changed = regime_shift(shift_key, window, self.horizon, cycle=(*self.seasons, self.horizon)[0])
        window = window.replace(values=jnp.where(augmented, changed, window.values))
        linear = self._linear(params["first_stage"], window, augmented * 1.0)
        return _Example(linear, window.truth[-self.horizon :], window.scored[-self.horizon :])

    def _pinball_loss(self, params: Params, key: Array, example: _Example, *, training: bool = True) -> Array:
        marginals = self._marginals(params, example.linear, 1.0, key if training else None)
        return masked_mean(marginals.pinball(example.truth) / params["first_stage"]["typical_error"], example.scored)

    def _summarise(self, fitted: Params, window: Window) -> tuple[Summary, Array]:
        """Return the summary of the history without the known effects, and the baseline."""
        check_horizon(window, self.horizon)
        effect, adjusted = jnp.zeros_like(window.shown), without_effects(window)
        if window.known is not None:
            effect = jnp.nan_to_num(window.known) @ fitted["known_effect"]
        values, observed, raw, present = (
            last_steps(part[: -self.horizon], self.history)
            for part in (adjusted.shown - effect, adjusted.observed, window.shown, window.observed)
        )
        summary = summarise(values, observed, fitted["step_variance"], horizon=self.horizon, seasons=self.seasons)
        candidates = [*jnp.unstack(summary.candidates, axis=-1), *self._covariate_candidates(adjusted, summary.scale)]
        start = summary.last + summary.scale * summary.to_level * self.white_from_level
        summary, baseline = with_effects(summary, start + effect[-self.horizon :], window)
        if self.lags:
            terms = lagged_values(raw, present, baseline, lags=self.lags, seasons=self.seasons)
            candidates += [term / summary.scale for term in terms]
        return summary._replace(candidates=jnp.stack(jnp.broadcast_arrays(*candidates), axis=-1)), baseline

    def _covariate_candidates(self, window: Window, scale: Array) -> list[Array]:
        """Static and past covariates enter the regression too, so that they count even with no gradient step."""
        found = [] if window.static is None else list(jnp.nan_to_num(window.static))
        if window.past is not None:
            past = jnp.where(window.future[:, None], jnp.nan, window.past)[: -self.horizon][-self.history :]
            steps = np.clip(_PAST_CANDIDATES // past.shape[1], 1, self.horizon)
            latest = last_steps(jnp.nan_to_num(past - jnp.nanmean(past, axis=0)), steps)
            found += list(latest.reshape(-1, 1) / scale)
        return found

    def _linear(self, fitted: Params, window: Window, augmented: Array | float = 0.0) -> _Linear:
        summary, baseline = self._summarise(fitted, window)
        candidates, volatility, horizon = summary.candidates, summary.volatility, self.horizon
        move = (candidates * fitted["move"]).sum(axis=-1)
        log_spread = (volatility * fitted["spread"]).sum(axis=-1) + fitted["spread_offset"]
        # The network answers in units of the spread, which for a regular series is far below the scale.
        to_seasonal, spread = summary.seasonal - move[..., None], jnp.exp(log_spread)[..., None]
        cells = [
            move - candidates[..., 0],
            log_spread,
            move,
            jnp.arcsinh(jnp.dstack([to_seasonal, summary.moves]) / spread) / 2,
            summary.seasonal_spreads - log_spread[..., None],
        ]
        moves = jnp.dstack([to_seasonal, -move]) / spread / 2
        ahead = covariate_features(window.replace(past=None))[-horizon:]
        past = covariate_features(window.replace(known=None, static=None))[:-horizon]
        origin = jnp.concatenate([ahead[0], last_steps(past, min(_PAST_STEPS, self.history)).ravel()])
        # The network is told which windows are augmented, so that they do not teach it that regime shifts are common.
        origin, ahead = jnp.append(origin * (1 - augmented), augmented), ahead * (1 - augmented)
        inputs = Inputs(summary.overview, summary.latest, jnp.dstack(cells), moves, origin, ahead)
        inputs = jax.tree.map(lambda part: jnp.clip(part, -_LARGEST_INPUT, _LARGEST_INPUT), inputs)
        if self.volatility_threshold is not None:
            log_spread += jnp.maximum(summary.volatility_ratio - self.volatility_threshold, 0)
        return _Linear(baseline + summary.scale * move, summary.scale * jnp.exp(log_spread), inputs)

    def _marginals(self, params: Params, linear: _Linear, trust: float, dropout_key: Array | None = None) -> Marginals:
        change, slopes = apply(self._network(), params["correction"]["network"], linear.inputs, dropout_key=dropout_key)
        change, slopes = trust * change, trust * slopes
        least = 0.01 * params["first_stage"]["typical_error"]
        stretch = jnp.exp(4 * jnp.tanh(change[1:] / 4))
        below, above = least + linear.spread * params["first_stage"]["sides"][:, None] * stretch
        tail = jax.nn.sigmoid(params["first_stage"]["tail_logit"] + 4 * trust * params["correction"]["tail"]) + 0.01
        median = linear.median + linear.spread * (params["first_stage"]["centre"] + change[0])
        marginals = Marginals(median, below, above, tail, jnp.exp(3.5 * jnp.tanh(slopes / 3.5)), self.levels)
        if not self.reweights:
            return marginals
        depth = jax.nn.relu(jax.lax.stop_gradient(marginals.valley_depth()) - _SHALLOWEST_VALLEY)
        return marginals.replace(logits=-4 * jnp.tanh(depth / 2))

    def _network(self) -> Correction:
        return Correction(self.width, self.dropout, len(self.levels) - 1)

    def _regression_rows(self, params: Params, window: Window, number: Array) -> tuple[Array, ...]:
        summary, baseline = self._summarise(params["first_stage"], window)
        scored = window.scored[-self.horizon :]
        target = jnp.where(scored, (window.truth[-self.horizon :] - baseline) / summary.scale, 0)
        return target, scored * summary.scale, summary.candidates, summary.volatility

    def _fit_changes(self, params: Params, windows: Window) -> Params:
        fitted = {"step_variance": np.asarray(step_variance(windows))}
        if windows.known is not None:
            fitted["known_effect"] = fit_known_effect(
                without_effects(windows), self.horizon, (*self.seasons, 1)[0], self.rows
            )
        return with_fitted(params, **fitted)

    def _fit_linear(self, params: Params, rows: tuple[np.ndarray, ...]) -> Params:
        return with_fitted(params, **fit_linear_forecast(*rows, rows=self.rows))

    def _weighted_errors(self, params: Params, window: Window, number: Array) -> tuple[Array, Array]:
        guess = self.guess(params, window)
        errors = jnp.clip(guess.marginals.encode(window.truth[-self.horizon :]), -_LARGEST_ERROR, _LARGEST_ERROR)
        fresh = window.observed[-self.horizon - 1]  # a stale history's errors are more alike than usual
        return errors, guess.weight * (window.scored[-self.horizon :] & fresh)

    def _fit_correlation(self, params: Params, weighted_errors: tuple[np.ndarray, np.ndarray]) -> Params:
        errors, weight = weighted_errors
        correlation = fit_correlation(errors, weight, min(self.rows / self.horizon**0.5 / 2, 4 * len(errors)))
        return with_fitted(params, correlation=correlation)
