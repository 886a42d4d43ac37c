"""TimeGrad: autoregressive denoising diffusion for forecasting (Rasul et al. 2021, arXiv:2101.12072)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from tsdiff_jax import diffusion, parallel
from tsdiff_jax.diffusion import Denoiser, Level, Process, Sampler
from tsdiff_jax.models.first_stages.base import LocationScale
from tsdiff_jax.models.inputs import check_horizon, place_horizon
from tsdiff_jax.models.precision import in_own_precision
from tsdiff_jax.models.protocols import Footprint, Params
from tsdiff_jax.models.timegrad.history import History, RecurrentForecaster
from tsdiff_jax.models.timegrad.network import SeriesConvolutions, Upsampler
from tsdiff_jax.nn import apply, init, keep_precision, smooth_timestep_features, timestep_features
from tsdiff_jax.series import Window

_LEVEL_CODE_WIDTH = 32


@dataclass(frozen=True)
class TimeGrad(RecurrentForecaster):
    """An encoder reads the past, diffusion draws the next step of all series, and the draw is fed back.

    The defaults learn in a minute on a CPU. `TimeGrad.paper` is the published model. Besides the options of
    `RecurrentForecaster`:

    Args:
        width: features for each series in the denoiser.
        blocks: its residual blocks.
        condition_width: size of the encoder's projected output.
        condition_features: numbers that the encoder hands to each series.
        local_lags: also hand each series its own lagged values, so that they need not pass through the encoder.
        score_context: learn from the context's steps too, as the paper does, although they set the scale.
        smooth_level_code: slow frequencies for the noise level, in place of the paper's fast ones.
    """

    width: int = 16
    blocks: int = 4
    condition_width: int = 64
    condition_features: int = 4
    local_lags: bool = True
    score_context: bool = False
    smooth_level_code: bool = True

    @classmethod
    def paper(cls, channels: int | None = None, *, horizon: int = 24, **changes: Any) -> "TimeGrad":
        """Return the published model, with its lags for hourly data."""
        published: dict[str, Any] = {
            "lags": (1, 24, 168),
            "encoder": "lstm",
            "encoder_width": 40,
            "encoder_layers": 2,
            "dropout": 0.1,
            "scaling": "mean",
            "mark_gaps": False,
            "process": Process(diffusion.LinearSchedule(), diffusion.PredictNoise()),
            "width": 8,
            "blocks": 8,
            "condition_width": 100,
            "condition_features": 1,
            "local_lags": False,
            "score_context": True,
            "smooth_level_code": False,
        }
        return cls(horizon=horizon, channels=channels, **published | changes)

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 4)
        params, history, encoded = self._init_history(keys[0], window)
        network, levels = params["network"], self.process.schedule.num_levels
        params["level_codes"] = (
            smooth_timestep_features(levels, _LEVEL_CODE_WIDTH)
            if self.smooth_level_code
            else timestep_features(levels, np.logspace(0, 4, _LEVEL_CODE_WIDTH // 2, endpoint=False))
        )
        network["level"] = init(self._embedding(self.blocks, self.width), keys[1], params["level_codes"])
        network["upsampler"] = init(self._upsampler(history), keys[2], encoded)
        inputs = history.values[:1], self._condition(params, history, encoded, self.history)[None]
        network["denoiser"] = init(self._convolutions(), keys[3], *inputs, self._level_biases(params)[0])
        return params

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Scalar:
        noise_key, dropout_key = jax.random.split(key)
        history = self._read(params, window, teacher_forcing=True)
        stop = self.history + self.horizon
        steps = jnp.arange(self.history - self._context * self.score_context, stop)
        _, encoded = self._encode(params, history, stop, dropout_key if training else None)
        conditions = jax.vmap(lambda *row: self._condition(params, history, *row))(encoded[-len(steps) :], steps)
        biases = self._level_biases(params)

        def network(noisy: Array, level: Level) -> Array:
            return self._convolve((params["network"]["denoiser"], level.look_up(biases)[:, 0]), (noisy, conditions))

        clean = self._step_guess(history, steps).encode(history.values[steps])
        scored = history.present[steps].at[-self.horizon :].set(window.scored[-self.horizon :])
        return self.process.loss(noise_key, network, clean, scored, batch_axes=1)

    def denoiser(self, params: Params, window: Window, step: int = 0) -> Denoiser:
        """Return the denoiser of one `step` of the horizon, over `(channel,)`, given what is observed before it."""
        history = self._read(params, window)
        _, encoded = self._encode(params, history, self.history + step + 1)
        condition = self._condition(params, history, encoded[-1], self.history + step)
        return self._step_denoiser(params, self._level_biases(params), condition)

    def decode(self, params: Params, window: Window, clean: Array, step: int = 0) -> Array:
        """Map a point of that denoiser's space to the values of its step."""
        history = self._read(params, window)
        return history.scaling.decode(self._step_guess(history, self.history + step).decode(clean))

    @in_own_precision
    def sample(
        self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        check_horizon(window, self.horizon, sampling=True)
        history = self._read(params, window)
        biases = self._level_biases(params)
        # From here on, every step has a value: its own if it is observed, or else a draw.
        drawn_or_seen = history.present.at[self.history :].set(True)

        def draw_step(carry: tuple[Any, Array], row: tuple[Array, Array]) -> tuple[tuple[Any, Array], Array]:
            (state, values), (step, step_key) = carry, row
            so_far = history._replace(values=values, present=drawn_or_seen)
            state, encoded = self._advance(params, state, self._inputs(params, so_far, step))
            denoiser = self._step_denoiser(params, biases, self._condition(params, so_far, encoded, step))
            clean = diffusion.sample(
                step_key, denoiser, values.shape[1:], schedule=self.process.schedule, sampler=sampler
            )
            value = jnp.where(history.present[step], history.values[step], self._step_guess(so_far, step).decode(clean))
            return (state, jax.lax.dynamic_update_index_in_dim(values, value, step, 0)), value

        state, _ = self._encode(params, history, self.history)
        start = parallel.varying_like(key, (state, history.values))
        rows = self.history + jnp.arange(self.horizon), jax.random.split(key, self.horizon)
        return place_horizon(window, history.scaling.decode(jax.lax.scan(draw_step, start, rows)[1]))

    def footprint(self, window: Window) -> Footprint:
        step_bytes = 4 * 3 * self.width * (window.values.shape[1] + 4)
        return Footprint(step_bytes, step_bytes * (self.horizon + self._context * self.score_context))

    def _step_guess(self, history: History, step: Array | int) -> LocationScale:
        previous = history.values[step - 1]
        return LocationScale(previous if self.scaling == "change" else jnp.zeros_like(previous), history.step_size)

    def _condition(self, params: Params, history: History, encoded: Array, step: Array | int) -> Array:
        shared = apply(self._upsampler(history), params["network"]["upsampler"], encoded)
        return jnp.concatenate([shared, self._lagged(history, step)], axis=1) if self.local_lags else shared

    def _step_denoiser(self, params: Params, biases: Array, condition: Array) -> Denoiser:
        convolve = parallel.folding(keep_precision(self._convolve))

        def network(noisy: Array, level: Level) -> Array:
            return convolve((params["network"]["denoiser"], level.look_up(biases)), (noisy[None], condition[None]))[0]

        return self.process.denoiser(network)

    def _convolve(self, shared: tuple[Params, Array], rows: tuple[Array, Array]) -> Any:
        weights, biases = shared
        return apply(self._convolutions(), weights, *rows, biases)

    def _level_biases(self, params: Params) -> Any:
        return apply(self._embedding(self.blocks, self.width), params["network"]["level"], params["level_codes"])

    def _upsampler(self, history: History) -> Upsampler:
        return Upsampler(self.condition_width, history.values.shape[1], self.condition_features)

    def _convolutions(self) -> SeriesConvolutions:
        return SeriesConvolutions(self.width, self.blocks)
