"""The default forecaster."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import Sampler
from tsdiff_jax.models.first_stages.forecast.bijector import colour
from tsdiff_jax.models.first_stages.forecast.stage import LearnedForecast
from tsdiff_jax.models.inputs import check_horizon
from tsdiff_jax.models.protocols import Footprint, Params
from tsdiff_jax.models.recipes import DataStats, Recipe, batch_for
from tsdiff_jax.models.residual.matching import Matched, measure_sizes, normal_sizes
from tsdiff_jax.models.residual.model import Residual, View
from tsdiff_jax.models.residual.network import neighbours
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, Stage
from tsdiff_jax.series import Window

_TRUSTED_CYCLES = 120
_LONGEST_HISTORY = 10_080  # a week of minutes
_MATCHED_CELLS, _MATCHED_PATHS = 2_000_000, (128, 4096)


@dataclass(frozen=True)
class ResidualForecaster(Residual):
    """`Residual` on a learned forecast. It draws the last `horizon` steps of a window, and no others."""

    first_stage: LearnedForecast = LearnedForecast()
    width: int = 32
    cells: int = 8_000_000

    jobs = ("forecast",)
    fixed_block = True
    takes_effects = True

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a model that reads four weeks of hours or a week of finer steps, and two of its longest season."""
        horizon, cycles = (
            data.horizon,
            [(28 if data.cycle <= 24 else 7) * data.cycle, *(2 * one for one in data.seasons)],
        )
        history = data.history(max(96, min(4 * horizon, 2048), *(one for one in cycles if one <= _LONGEST_HISTORY)))
        seasons = tuple(season for season in data.seasons if season < history)
        cases = data.rows / horizon  # forecasts that share no error
        # Enough windows to cover the rows, within a budget for the cells of their horizons and for all of their cells.
        windows = min(max(data.rows // 4, 256), 4096, 400_000 // (horizon * data.channels) + 32)
        cells = min(windows * (history + horizon) * data.channels, 16_000_000)
        # Items share their times, so over few cycles the network learns one period's quirks, and validation agrees.
        trust = round(min(math.sqrt(data.longest / max(horizon, data.cycle) / _TRUSTED_CYCLES), 1), 1)
        first_stage = LearnedForecast(horizon, history, seasons, data.rows, cells, trust=trust)
        # With few cases there is nothing to hold out, and so no way to tell learning from memorising.
        updates = data.updates(4000) if cases >= 20 and data.rows >= 200 else 0
        batch = batch_for(256 * 24, data.channels * max(horizon, 24), most=128)
        settings = Settings(updates, batch, 2e-3, 0.1, validation_windows=int(np.clip(14 * batch, 64, 512)), patience=5)
        optimism = max(5 / cases, round(2 * horizon / data.longest, 2))  # of training errors; items share their shocks
        return Recipe(cls(first_stage, cells=cells, widening=math.sqrt(1 + optimism)), history + horizon, settings)

    @property
    def horizon(self) -> int:
        return self.first_stage.horizon

    @property
    def history(self) -> int:
        return self.first_stage.history

    def stages(self) -> tuple[Stage, ...]:
        return (
            *self.first_stage.stages(),
            # The drawn scores are standard normal, so held-out errors are compared with that, not with training's.
            ClosedFormStage(self._calibrate, self.cells // 2, "validation", self._prepare),
            *self.first_stage.last_stages(),
            self._denoising(),
            ClosedFormStage(self._match_marginals, self.cells // 2, prepare=self._prepare, needs_updates=True),
        )

    def init_first_stage(self, key: Array, window: Window, channels: int | None = None) -> Params:
        sizes = jnp.asarray(normal_sizes(window.values.shape[1]))
        return super().init_first_stage(key, window, channels) | {"drawn_sizes": sizes}

    def guess(self, params: Params, window: Window) -> Any:
        inner, widening = super().guess(params, window)
        return Matched(inner, widening, params["drawn_sizes"])

    def sample(
        self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        check_horizon(window, self.horizon, sampling=True)
        return super().sample(params, key, window, sampler=sampler)

    def standardised_errors(self, params: Params, window: Window) -> tuple[Array, Array]:
        """Return the normal score of each cell of the horizon, and its weight as evidence."""
        error, weight = self._error(self.guess(params, window).inner, window.truth)
        return error, weight * window.scored[-self.horizon :]

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * self.width * self.horizon * window.values.shape[1]
        return Footprint(activation, activation, sharing=8)

    def _error(self, guess: Any, truth: Array) -> tuple[Array, Array]:
        # Errors on new data grow mostly in the level, which whitening would hide.
        return guess.marginals.encode(truth[-self.horizon :]), guess.weight

    def _match_marginals(self, params: Params, examples: Any) -> Params:
        """Measure the scores that the denoiser draws. Its own errors and the sampler's change their spread."""

        def scores(case: tuple[Array, ...]) -> Array:
            key, features, drawn = case
            residual = self.process.sample(key, self._network(params, features, drawn), drawn.shape)
            return colour(params["first_stage"]["correlation"], residual)

        size = examples.drawn[0].size
        count, chunk = int(np.clip(_MATCHED_CELLS // size, *_MATCHED_PATHS)), parallel.chunk_size(4 * self.width * size)
        chunk = min(chunk, count)
        chosen = np.arange(count - count % chunk) % len(examples.drawn)
        cases = jax.random.split(jax.random.key(0), len(chosen)), examples.features[chosen], examples.drawn[chosen]
        drawn = jax.jit(functools.partial(jax.lax.map, scores, batch_size=chunk))(cases)
        return params | {"drawn_sizes": measure_sizes(np.asarray(drawn), examples.weight[chosen])}

    def _view(self, params: Params, noisy: Array) -> View:
        """The prediction is odd in the noise, so the denoiser shapes the dependence but moves no median."""
        normal, pull_back = jax.vjp(functools.partial(colour, params["first_stage"]["correlation"]), noisy)
        side = jnp.tanh(4 * normal)
        leaning = jnp.broadcast_to(side.mean(axis=0), side.shape)
        own = jnp.dstack([jnp.abs(noisy), neighbours(jnp.abs(noisy)), jnp.abs(normal), side * leaning])
        terms = jnp.dstack([noisy, normal, leaning, neighbours(side)])
        return own, terms, lambda terms: terms[..., 0] + 0.3 * pull_back(terms[..., 1:].sum(axis=-1))[0]
