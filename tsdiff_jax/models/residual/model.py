"""A first stage standardises the target cells, and diffusion draws what is left, jointly."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import diffusion, parallel
from tsdiff_jax.diffusion import Denoiser, Level, Network, Process, Sampler
from tsdiff_jax.models.contract import ClosedForm, Descent, Footprint, Params, Stage
from tsdiff_jax.models.first_stage import LARGEST_RESIDUAL, FirstStage, Standardiser, add_first_stage
from tsdiff_jax.models.inputs import check_inputs, place_horizon, record_inputs
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.models.residual.gaussian_stage import GaussianConditional
from tsdiff_jax.models.residual.network import LEVEL_PLACES, CellDenoiser, Condition, neighbours
from tsdiff_jax.nn import LevelEmbedding, keep_precision, smooth_level_codes
from tsdiff_jax.series import Window

_LEVEL_WIDTH = 32
_MOST_WIDENING = 3
_PACE = 5.0  # the denoiser has few weights, and every cell of a batch trains all of them
_JUDGED_QUANTILES = (0.7, 0.8, 0.9)  # of the absolute errors, where intervals are usually asked for
NORMAL_SIZE = float(np.mean([NormalDist().inv_cdf((1 + level) / 2) for level in _JUDGED_QUANTILES]))

View = tuple[Array, Array, Callable[[Array], Array]]


class _Example(NamedTuple):
    """A training window after the first stage."""

    residual: Array
    features: Array
    drawn: Array
    scored: Array
    error: Array  # what calibration compares
    weight: Array  # and how much each cell counts in it


@dataclass(frozen=True)
class Residual(MixedPrecision):
    """Draws any target cells of a window of any length.

    Before any gradient step it draws from the first stage's own distribution, so it suits short tables too.

    Args:
        first_stage: maps the target cells to roughly white noise.
        width: features in each cell of the denoiser.
        widening: how much larger errors on new data are expected to be than those in training. Held-out windows
            can only raise it.
        share: the denoiser's part of the updates, against 1 for a first stage that needs any.
        cells: about how many values the windows for the denoiser and for calibration hold.
        process: schedule, parameterisation and loss.
    """

    first_stage: FirstStage = GaussianConditional()
    width: int = 16
    widening: float = 1.0
    share: float = 0.6
    cells: int = 1_000_000
    process: Process = Process()

    fixed_block: ClassVar[bool] = False  # whether the drawn steps are always the same ones

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 4)
        params: Params = {
            "inputs": record_inputs(window),
            "widening": jnp.asarray(self.widening),
            "training_error": jnp.ones(()),
        }
        params = add_first_stage(params, self.first_stage, keys[0], window)
        features = jnp.zeros_like(jax.eval_shape(lambda: self._guess(params, window).features))
        condition, condition_params = self._condition().init_with_output(keys[1], features)
        biases, level_params = self._level_embedding().init_with_output(keys[2], self._level_codes())
        cells = features[..., 0]
        view = jax.eval_shape(lambda: self._view(params, cells)[:2])
        own, outputs = jnp.zeros_like(view[0]), view[1].shape[-1]
        denoiser = self._denoiser().init(keys[3], own, outputs, cells == 0, condition, biases[0])
        parts = {"condition": condition_params, "level": level_params, "denoiser": denoiser}
        return params | {"network": {name: part["params"] for name, part in parts.items()}}

    def stages(self) -> tuple[Stage, ...]:
        return *self.first_stage.stages(), self._denoising(), *self._calibration()

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        truth_key, noise_key = jax.random.split(key)
        return self._residual_loss(params, noise_key, jax.lax.stop_gradient(self._example(params, truth_key, window)))

    def denoiser(self, params: Params, window: Window) -> Denoiser:
        features = self._guess(params, window).features
        return self.process.denoiser(self._network(params, features, _drawn(window, features)))

    def encode(self, params: Params, window: Window) -> Array:
        return self._guess(params, window).encode(window.truth) / params["widening"]

    def decode(self, params: Params, window: Window, clean: Array) -> Array:
        return place_horizon(window, self._guess(params, window).decode(params["widening"] * clean))

    @in_own_precision
    def sample(self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None) -> Array:
        return self._sample(params, key, window, self._guess(params, window), sampler)

    @in_own_precision
    def sample_near(
        self, params: Params, key: Array, window: Window, near: Window, *, sampler: Sampler | None = None
    ) -> Array:
        """As `sample`, with the networks' conditions taken from a window `near` it that many paths can share."""
        guess = self._guess(params, near)
        guess = guess.given(window.values) if hasattr(guess, "given") else self._guess(params, window)
        return self._sample(params, key, window, guess, sampler)

    def _sample(
        self, params: Params, key: Array, window: Window, guess: Standardiser, sampler: Sampler | None
    ) -> Array:
        def draw(params: Params, key: Array, features: Array, drawn: Array) -> Array:
            denoiser = self.process.denoiser(self._network(params, features, drawn))
            return diffusion.sample(key, denoiser, drawn.shape, schedule=self.process.schedule, sampler=sampler)

        fills_cache = not self.fixed_block and parallel.fills_cache(self.footprint(window).sampling)
        features = guess.features
        run = parallel.one_at_a_time(keep_precision(draw)) if fills_cache else draw
        clean = run(params, key, features, _drawn(window, features))
        return place_horizon(window, guess.decode(params["widening"] * clean))

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * self.width * window.values.size
        return Footprint(activation, activation, sharing=50)

    def _denoising(self) -> Descent:
        return Descent(self._residual_loss, ("network",), self.share, self._prepare, self.cells, _PACE)

    def _calibration(self) -> tuple[Stage, ...]:
        cells = self.cells // 2
        return ClosedForm(self._note_training_error, cells), ClosedForm(self._calibrate, cells, rows="held out")

    def _guess(self, params: Params, window: Window) -> Standardiser:
        check_inputs(params["inputs"], window)
        return self.first_stage.guess(params, window)

    def _network(self, params: Params, features: Array, drawn: Array) -> Network:
        weights = params["network"]
        condition = self._condition().apply({"params": weights["condition"]}, features)
        biases: Any = self._level_embedding().apply({"params": weights["level"]}, self._level_codes())

        def network(noisy: Array, level: Level) -> Any:
            own, terms, join = self._view(params, jnp.where(drawn, noisy, 0))
            inputs = own, terms.shape[-1], drawn, condition, biases[level.number]
            outputs: Any = self._denoiser().apply({"params": weights["denoiser"]}, *inputs)
            return join(terms * outputs)

        return network

    def _view(self, params: Params, noisy: Array) -> View:
        """Return what the denoiser reads, the terms that its outputs multiply, and what joins the products."""
        own = jnp.dstack([noisy, jnp.abs(noisy), neighbours(noisy), neighbours(jnp.abs(noisy))])
        return own, jnp.dstack([jnp.ones_like(noisy), noisy]), lambda terms: terms[..., 0] + terms[..., 1]

    def _example(self, params: Params, key: Array, window: Window) -> _Example:
        guess = self._guess(params, window)
        truth = self.first_stage.truth(params, key, window)
        residual = jnp.clip(guess.encode(truth), -LARGEST_RESIDUAL, LARGEST_RESIDUAL)
        masks = _drawn(window, residual), window.scored[-len(residual) :]
        return _Example(residual, guess.features, *masks, *self._error(guess, truth))

    def _error(self, guess: Any, truth: Array) -> tuple[Array, Array]:
        return guess.encode(truth), jnp.ones_like(truth)

    def _prepare(self, params: Params, window: Window, number: Array) -> _Example:
        return self._example(params, jax.random.key(number), window)

    def _residual_loss(self, params: Params, key: Array, example: _Example, *, training: bool = True) -> Array:
        network = self._network(params, example.features, example.drawn)
        return self.process.loss(key, network, example.residual, example.scored)

    def _typical_error(self, params: Params, windows: Window) -> float | None:
        examples = parallel.map_windows(self._prepare, params, windows)
        return typical_size(examples.error, examples.weight * examples.scored)

    def _note_training_error(self, params: Params, windows: Window) -> Params:
        return params | {"training_error": np.float32(self._typical_error(params, windows) or 1)}

    def _calibrate(self, params: Params, windows: Window) -> Params:
        """Scale all residuals alike, which keeps their dependence. One calm stretch is no reason to narrow them."""
        measured = (self._typical_error(params, windows) or params["training_error"]) / params["training_error"]
        widening = np.clip(measured, self.widening, _MOST_WIDENING * self.widening)
        return params | {"widening": np.float32(widening)}

    def _level_codes(self) -> Array:
        return smooth_level_codes(self.process.schedule.num_levels, _LEVEL_WIDTH)

    def _level_embedding(self) -> LevelEmbedding:
        return LevelEmbedding(_LEVEL_WIDTH, LEVEL_PLACES, self.width)

    def _condition(self) -> Condition:
        return Condition(self.width, by_lead=self.fixed_block)

    def _denoiser(self) -> CellDenoiser:
        return CellDenoiser(self.width, pool_time=self.fixed_block)


def typical_size(errors: np.ndarray, weight: np.ndarray) -> float | None:
    if not (counted := weight > 0).any():
        return None
    sizes = np.quantile(np.abs(errors[counted]), _JUDGED_QUANTILES, weights=weight[counted], method="inverted_cdf")
    return float(sizes.mean()) + 1e-3


def _drawn(window: Window, features: Array) -> Array:
    return (window.target & ~window.observed)[-len(features) :]
