"""What both TimeGrad models share: scaling a window, its lagged inputs, and the encoder that reads them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion import Process
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import LocationScale, step_variance
from tsdiff_jax.models.inputs import check_horizon, check_inputs, covariate_features, last_steps, record_inputs
from tsdiff_jax.models.precision import MixedPrecision
from tsdiff_jax.models.protocols import HasFootprint, Params, SamplingModel
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, batch_for
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage, StagedModel
from tsdiff_jax.nn import EncoderKind, StepEncoder, TimestepEmbedding, apply
from tsdiff_jax.series import Window, last_observed

_USUAL_SHARE = 0.25  # of the training data's volatility in a window's, so that a calm context does not look certain


class History(NamedTuple):
    """A window made ready for the encoder, padded in front to `history + horizon` steps."""

    scaling: LocationScale  # per channel
    step_size: Array  # a typical change, in scaled units
    values: Array  # scaled, with each gap holding the last value before it
    present: Array
    covariates: Array


@dataclass(frozen=True)
class RecurrentForecaster(MixedPrecision, SamplingModel, StagedModel, HasFootprint):
    """The options and the encoder of `TimeGrad` and `TimeGradHorizon`.

    Args:
        horizon: steps to draw, at the end of the window.
        context: steps that the encoder reads before them; the horizon by default.
        lags: how many steps back each of the encoder's inputs lies.
        channels: checked against the window if given.
        encoder: "gru", "lstm" or "transformer".
        encoder_width: units in each of its layers.
        encoder_layers: its depth.
        dropout: between its layers, while training.
        scaling: "change" standardises by the context and draws changes from the last value. "mean" divides by the
            context's mean magnitude, as the paper does. "none" leaves values as they are.
        mark_gaps: tell the encoder which lagged values are missing.
        process: schedule, parameterisation and loss.
    """

    horizon: int = 24
    context: int | None = None
    lags: tuple[int, ...] = (1, 2)
    channels: int | None = None
    encoder: EncoderKind = "gru"
    encoder_width: int = 64
    encoder_layers: int = 1
    dropout: float = 0.0
    scaling: Literal["change", "mean", "none"] = "change"
    mark_gaps: bool = True
    process: Process = Process()

    jobs: ClassVar[tuple[Job, ...]] = ("forecast", "generate")
    most_updates: ClassVar[int] = 2000

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a small model whose lags reach back to each season that the data has room for."""
        if data.job == "generate":  # with no history there is nothing to take a scale from
            length = data.window(data.length)
            model = cls(horizon=length, context=min(length // 2, 24), scaling="none")
        else:
            room = data.history(data.longest)
            context = data.context or max(min(max(data.horizon, data.cycle), 48, room // 2), 1)
            lags = {1, 2, *(lag for season in data.seasons for lag in (season, season + 1) if lag + context <= room)}
            model = cls(horizon=data.horizon, context=context, lags=tuple(sorted(lags)))
        batch = batch_for(5400, model.horizon * data.channels, most=32)
        return Recipe(model, model.history + model.horizon, Settings(data.updates(cls.most_updates), batch))

    def __post_init__(self) -> None:
        object.__setattr__(self, "lags", tuple(self.lags))
        if not self.lags or min(self.horizon, self._context, *self.lags) < 1:
            raise InputError(
                f"horizon, context and lags must be positive, got {self.horizon}, {self.context}, {self.lags}."
            )
        for name, choices in (("encoder", ("gru", "lstm", "transformer")), ("scaling", ("change", "mean", "none"))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, got {getattr(self, name)!r}.")

    @property
    def history(self) -> int:
        """The steps before the horizon that are read. A window with fewer is taken to lack the earliest."""
        return max(self.lags) + self._context

    @property
    def _context(self) -> int:
        return self.horizon if self.context is None else self.context

    def stages(self) -> tuple[Stage, ...]:
        return ClosedFormStage(self._fit_volatility), GradientStage(self.loss, ("network",))

    def _fit_volatility(self, params: Params, windows: Window) -> Params:
        return params | {"step_variance": step_variance(windows)}

    def _init_history(self, key: Array, window: Window) -> tuple[Params, History, Array]:
        """Return the parameters so far, the window's history, and an output of the encoder."""
        channels = window.values.shape[1]
        identity_key, encoder_key = jax.random.split(key)
        network: Params = {"identities": jax.random.normal(identity_key, (channels,))}
        params = {
            "inputs": record_inputs(window, self.channels),
            "step_variance": jnp.ones(channels),
            "network": network,
        }
        history = self._read(params, window)
        inputs = self._inputs(params, history, self.history)
        (_, output), variables = self._encoder().init_with_output(encoder_key, self._start(history), inputs)
        network["encoder"] = variables["params"]
        return params, history, output

    def _read(self, params: Params, window: Window, *, teacher_forcing: bool = False) -> History:
        check_inputs(params["inputs"], window)
        steps, length = len(window.values), self.history + self.horizon
        check_horizon(window, self.horizon)
        present = window.observed
        if teacher_forcing:
            present |= window.scored & (jnp.arange(steps) >= steps - self.horizon)[:, None]
        values, present, covariates = (
            last_steps(array, length)
            for array in (jnp.where(present, window.values, 0), present, covariate_features(window, delay_past=True))
        )
        context = slice(self.history - self._context, self.history)
        latest = last_observed(values, present)
        usual = jax.lax.stop_gradient(params["step_variance"])
        scaling, step_size = self._scale(latest.value[context], present[context], usual)
        filled = jnp.where(latest.found, scaling.encode(latest.value), 0)
        return History(scaling, step_size, filled, present, covariates)

    def _scale(self, values: Array, present: Array, usual_step_variance: Array) -> tuple[LocationScale, Array]:
        def mean(terms: Array, mask: Array, otherwise: Array | float) -> Array:
            return jnp.where(mask.any(0), jnp.where(mask, terms, 0).sum(0) / jnp.maximum(mask.sum(0), 1), otherwise)

        zeros, ones = jnp.zeros_like(values[0]), jnp.ones_like(values[0])
        if self.scaling == "none":
            return LocationScale(zeros, ones), ones
        if self.scaling == "mean":
            magnitude = mean(jnp.abs(values), present, 0.0)
            return LocationScale(zeros, jnp.where(magnitude > 0, magnitude, 1)), ones
        level = mean(values, present, values[-1])
        recent = mean(jnp.diff(values, axis=0) ** 2, present[1:] & present[:-1], usual_step_variance)
        step = (1 - _USUAL_SHARE) * recent + _USUAL_SHARE * usual_step_variance
        variance = mean((values - level) ** 2, present, 1.0) + step
        return LocationScale(level, jnp.sqrt(variance)), jnp.sqrt(step / variance)

    def _lagged(self, history: History, step: Array | int) -> Array:
        """Return each series' lagged values (and gap flags) for one step: `(series, feature)`."""
        rows = step - np.array(self.lags)
        return jnp.concatenate(
            [history.values[rows], ~history.present[rows]] if self.mark_gaps else [history.values[rows]]
        ).T

    def _inputs(self, params: Params, history: History, step: Array | int) -> Array:
        parts = self._lagged(history, step).ravel(), params["network"]["identities"], history.covariates[step]
        return jnp.concatenate(parts)

    def _encoder(self) -> StepEncoder:
        return StepEncoder(self.encoder, self.encoder_width, self.encoder_layers, self.dropout)

    def _start(self, history: History) -> Any:
        return self._encoder().start(history.values, self._context + self.horizon)

    def _advance(self, params: Params, state: Any, inputs: Array, dropout_key: Array | None = None) -> tuple[Any, Any]:
        return apply(self._encoder(), params["network"]["encoder"], state, inputs, dropout_key=dropout_key)

    def _embedding(self, blocks: int, width: int) -> TimestepEmbedding:
        return TimestepEmbedding(self.process.schedule.num_levels, 64, blocks, width)

    def _encode(
        self, params: Params, history: History, stop: int, dropout_key: Array | None = None
    ) -> tuple[Any, Array]:
        """Run the encoder from the context's start up to step `stop`. Its output at a step has not seen that step."""
        steps = jnp.arange(self.history - self._context, stop)
        inputs = jax.vmap(lambda step: self._inputs(params, history, step))(steps)
        keys = None if dropout_key is None else jax.random.split(dropout_key, len(steps))
        return jax.lax.scan(lambda state, row: self._advance(params, state, *row), self._start(history), (inputs, keys))
