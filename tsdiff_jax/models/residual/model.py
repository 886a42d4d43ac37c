"""The default imputer: a first stage standardises the target cells, and diffusion draws what is left, jointly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from tsdiff_jax import nn, parallel
from tsdiff_jax.diffusion import Level, Network, Process, Sampler
from tsdiff_jax.models.first_stages.base import FirstStage, Reconditionable, Standardiser
from tsdiff_jax.models.first_stages.gaussian.conditional import GaussianConditional
from tsdiff_jax.models.first_stages.gaussian.groups import GroupedConditional
from tsdiff_jax.models.first_stages.gaussian.refinement import RefinedConditional
from tsdiff_jax.models.inputs import place_horizon
from tsdiff_jax.models.precision import in_own_precision
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, batch_for
from tsdiff_jax.models.residual.network import LEVEL_BIASES, CellDenoiser, Condition, neighbours
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage
from tsdiff_jax.models.whole_window import LARGEST_RESIDUAL, WholeWindowDiffusion
from tsdiff_jax.series import Window
from tsdiff_jax.stats.calibration import relative_spread

_MOST_WIDENING = 3
_MOST_JOINED, _GROUP = 56, 28  # channels in one autoregression, and in each of a wider table's
_LR_SCALE = 5.0  # the denoiser has few weights, and every cell of a batch trains all of them

View = tuple[Array, Array, Callable[[Array], Array]]


class _Example(NamedTuple):
    """A training window after the first stage. Calibration compares each `error`, with its `weight`."""

    residual: Array
    features: Array
    drawn: Array
    scored: Array
    error: Array
    weight: Array


class _Calibrated(NamedTuple):
    """A first stage's map, with its noise widened by one factor."""

    inner: Standardiser
    widening: Array

    @property
    def features(self) -> Array:
        return self.inner.features

    def encode(self, values: Array) -> Array:
        return self.inner.encode(values) / self.widening

    def decode(self, residual: Array) -> Float[Array, "time channel"]:
        return self.inner.decode(self.widening * residual)


@dataclass(frozen=True)
class Residual(WholeWindowDiffusion, HasFootprint):
    """Draws any target cells of a window of any length.

    Before any gradient step it draws from the first stage's own distribution, so it suits short tables too.

    Args:
        first_stage: maps the target cells to roughly white noise.
        width: features in each cell of the denoiser.
        widening: how much larger errors on new data are expected to be than those in training. Calibration on the
            validation windows can only raise it.
        share: the denoiser's part of the updates, against 1 for a first stage that needs any.
        cells: about how many values the windows for the denoiser and for calibration hold.
        process: the noise schedule, the parameterisation and the loss.
    """

    first_stage: FirstStage = GaussianConditional()
    width: int = 16
    widening: float = 1.0
    share: float = 0.6
    cells: int = 1_000_000
    process: Process = Process()

    jobs: ClassVar[tuple[Job, ...]] = ("impute",)
    fixed_block: ClassVar[bool] = False  # whether the drawn steps are always the same ones

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a model whose autoregression has as many lags as it can afford, up to a season."""
        channels = data.channels
        groups = 1 if channels <= _MOST_JOINED else -(-channels // _GROUP)
        affordable = 180 // channels if channels <= 8 else 112 // -(-channels // groups)
        wanted = max(8, data.cycle + 1, *(season + 1 for season in data.seasons if season < affordable))
        lags = max(min(wanted, affordable, data.window(data.longest) // 4), 1)
        length = data.window(max(48, 4 * lags))
        rounds = 1 if data.missing < 0.01 else int(np.clip(round(16 * data.missing), 2, 8))
        cells = min(3 * data.rows, 20_000, max(500_000 // channels, 1000)) * channels
        widening = math.sqrt(1 + (4 + 2 * min(lags * channels / groups, data.rows / 4)) / data.rows)
        sizes = lags, data.rows, rounds, cells
        model = cls(
            GroupedConditional(*sizes, groups=groups) if groups > 1 else RefinedConditional(*sizes),
            widening=widening,
            cells=cells,
        )
        updates = data.updates(3000) if data.rows >= 6 * length else 0
        settings = Settings(updates, batch_for(16_000, length * channels), learning_rate=2e-3, validation_windows=64)
        return Recipe(model, length, settings, longest_window=min(2**16 // channels, 8192))

    def init(self, key: PRNGKeyArray, window: Window) -> Params:
        """Return parameters with which the denoiser is exact for white noise."""
        keys = jax.random.split(key, 4)
        params = self.init_first_stage(keys[0], window)
        params |= {"widening": jnp.asarray(self.widening), "training_error": jnp.ones(())}
        features = jnp.zeros_like(jax.eval_shape(lambda: self.guess(params, window).features))
        condition, condition_weights = nn.init_with_output(self._condition(), keys[1], features)
        biases, level_weights = nn.init_with_output(self._embedding(), keys[2])
        own, terms = jax.eval_shape(lambda: self._view(params, features[..., 0])[:2])
        inputs = jnp.zeros_like(own), terms.shape[-1], features[..., 0] == 0, condition, biases[0]
        denoiser = nn.init(self._denoiser(), keys[3], *inputs)
        return params | {"network": {"condition": condition_weights, "level": level_weights, "denoiser": denoiser}}

    def stages(self) -> tuple[Stage, ...]:
        """Return the first stage's training stages, the denoiser's, and calibration."""
        return *self.first_stage.stages(), self._denoising(), *self._calibration()

    def guess(self, params: Params, window: Window) -> Any:
        """Return the first stage's map for this window, with the calibrated spread."""
        return _Calibrated(super().guess(params, window), params["widening"])

    def network(self, params: Params, window: Window, guess: Standardiser) -> Network:
        return self._network(params, guess.features, _drawn(window, guess.features))

    @in_own_precision
    def loss(self, params: Params, key: PRNGKeyArray, window: Window, *, training: bool = True) -> Scalar:
        """Return the denoising loss on the first stage's residual, before calibration."""
        truth_key, noise_key = jax.random.split(key)
        return self._residual_loss(params, noise_key, jax.lax.stop_gradient(self._example(params, truth_key, window)))

    @in_own_precision
    def sample_near(
        self, params: Params, key: PRNGKeyArray, window: Window, near: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        """Return a path for `window`, with the networks conditioned on the window `near` it that all paths share."""
        guess = self.guess(params, near)
        if not isinstance(guess.inner, Reconditionable):
            return self.sample(params, key, window, sampler=sampler)
        guess = guess._replace(inner=guess.inner.given(window.values))
        return place_horizon(window, guess.decode(self._reverse(params, key, window, guess, sampler)))

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * self.width * window.values.size
        return Footprint(activation, activation, sharing=50)

    def _reverse(
        self, params: Params, key: PRNGKeyArray, window: Window, guess: Standardiser, sampler: Sampler | None
    ) -> Array:
        def reverse(params: Params, key: PRNGKeyArray, features: Array, drawn: Array) -> Array:
            return self.process.sample(key, self._network(params, features, drawn), drawn.shape, sampler)

        fills_cache = not self.fixed_block and parallel.fills_cache(self.footprint(window).sampling)
        run = parallel.one_at_a_time(nn.keep_precision(reverse)) if fills_cache else reverse
        return run(params, key, guess.features, _drawn(window, guess.features))

    def _network(self, params: Params, features: Array, drawn: Array) -> Network:
        weights = params["network"]
        condition = nn.apply(self._condition(), weights["condition"], features)
        biases = nn.apply(self._embedding(), weights["level"])

        def network(noisy: Array, level: Level) -> Array:
            own, terms, join = self._view(params, jnp.where(drawn, noisy, 0))
            inputs = own, terms.shape[-1], drawn, condition, level.look_up(biases)
            return join(terms * nn.apply(self._denoiser(), weights["denoiser"], *inputs))

        return network

    def _view(self, params: Params, noisy: Array) -> View:
        """Return what the denoiser reads, the terms that its outputs multiply, and what joins the products."""
        own = jnp.dstack([noisy, jnp.abs(noisy), neighbours(noisy), neighbours(jnp.abs(noisy))])
        return own, jnp.dstack([jnp.ones_like(noisy), noisy]), lambda terms: terms[..., 0] + terms[..., 1]

    def _example(self, params: Params, key: PRNGKeyArray, window: Window) -> _Example:
        guess, truth = self.guess(params, window).inner, self.first_stage.truth(params, key, window)
        residual = jnp.clip(guess.encode(truth), -LARGEST_RESIDUAL, LARGEST_RESIDUAL)
        masks = _drawn(window, residual), window.scored[-len(residual) :]
        return _Example(residual, guess.features, *masks, *self._error(guess, truth))

    def _error(self, guess: Any, truth: Array) -> tuple[Array, Array]:
        return guess.encode(truth), jnp.ones_like(truth)

    def _prepare(self, params: Params, window: Window, number: Array) -> _Example:
        return self._example(params, jax.random.key(number), window)

    def _residual_loss(self, params: Params, key: PRNGKeyArray, example: _Example, *, training: bool = True) -> Scalar:
        network = self._network(params, example.features, example.drawn)
        return self.process.loss(key, network, example.residual, example.scored)

    def _denoising(self) -> GradientStage:
        return GradientStage(self._residual_loss, ("network",), self.share, self._prepare, self.cells, _LR_SCALE)

    def _calibration(self) -> tuple[Stage, ...]:
        return (
            ClosedFormStage(self._measure_training_error, self.cells // 2, "train", self._prepare),
            ClosedFormStage(self._calibrate, self.cells // 2, "validation", self._prepare),
        )

    def _measure_training_error(self, params: Params, examples: Any) -> Params:
        spread = relative_spread(examples.error, examples.weight * examples.scored)
        return params | {"training_error": np.float32(spread or 1)}

    def _calibrate(self, params: Params, examples: Any) -> Params:
        """Scale all residuals alike, which keeps their dependence. One calm stretch is no reason to narrow them."""
        ratio = (relative_spread(examples.error, examples.weight * examples.scored) or 0) / params["training_error"]
        return params | {"widening": np.float32(np.clip(ratio, self.widening, _MOST_WIDENING * self.widening))}

    def _embedding(self) -> nn.TimestepEmbedding:
        return nn.TimestepEmbedding(self.process.schedule.num_levels, 32, LEVEL_BIASES, self.width)

    def _condition(self) -> Condition:
        return Condition(self.width, by_lead=self.fixed_block)

    def _denoiser(self) -> CellDenoiser:
        return CellDenoiser(self.width, pool_time=self.fixed_block)


def _drawn(window: Window, features: Array) -> Array:
    return (window.target & ~window.observed)[-len(features) :]
