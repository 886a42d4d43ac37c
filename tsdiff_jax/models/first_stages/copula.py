"""The first stage of a generator: each channel's own distribution, and a Gaussian distribution for the whole window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import FirstStage, with_fitted
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.models.stages import ClosedFormStage, Stage
from tsdiff_jax.series import Window

_KNOTS, _WIDEST = 33, 3.2
_SURE = 2.3
_LEAST_SLOPE = 1e-3  # spreads a repeated value just enough to be told apart in float32
_JITTER = 1e-6


class CopulaBijector(NamedTuple):
    """Maps values to normal scores, and those to white noise in time order. An observed opening fixes its noise."""

    fitted: Params
    mean: Array
    observed: Array
    opening: Array  # the noise of the observed steps
    features: Array

    def encode(self, values: Array) -> Array:
        return _apply(self.fitted["whiten"], _to_scores(self.fitted, values) - self.mean)

    def scores(self, residual: Array) -> Array:
        return self.mean + _apply(self.fitted["colour"], jnp.where(self.observed, self.opening, residual))

    def decode(self, residual: Array) -> Array:
        return _to_values(self.fitted, self.scores(residual))


@dataclass(frozen=True)
class Copula(FirstStage):
    """For windows of one length in which only whole opening steps are observed. It learns from complete windows.

    Args:
        cells: about how many values the fit looks at. Time and memory grow as the square of a window's cells.
    """

    cells: int = 8_000_000

    def init(self, key: Array, window: Window) -> Params:
        (steps, channels), scores = window.values.shape, jnp.linspace(-_WIDEST, _WIDEST, _KNOTS)
        covariates = jax.eval_shape(covariate_features, window).shape[1]
        return {
            "scores": scores,
            "values": jnp.tile(scores[:, None], channels),
            "effect": jnp.zeros((steps, 1 + covariates, channels)),
            "colour": jnp.eye(steps * channels),
            "whiten": jnp.eye(steps * channels),
        }

    def stages(self) -> tuple[Stage, ...]:
        return (ClosedFormStage(self._fit, self.cells),)

    def guess(self, params: Params, window: Window) -> CopulaBijector:
        fitted, drivers = params["first_stage"], _drivers(window)
        if len(drivers) != len(fitted["effect"]):
            raise InputError(f"The model draws windows of {len(fitted['effect'])} steps, not of {len(drivers)}.")
        mean = jnp.einsum("tf,tfc->tc", drivers, fitted["effect"])
        guess = CopulaBijector(fitted, mean, window.observed, mean, mean[..., None])
        return guess._replace(opening=guess.encode(window.shown))

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        return _centre_ties(params["first_stage"], window.truth)

    def match_draws(self, params: Params, drawn: np.ndarray) -> Params:
        """Move the knots so that a model which drew these windows gives each channel the data's distribution."""
        fitted, rows = params["first_stage"], np.sort(drawn.reshape(-1, drawn.shape[2]), axis=0)
        ranks = np.transpose([np.searchsorted(*pair) for pair in zip(rows.T, fitted["values"].T, strict=True)])
        reached = np.vectorize(NormalDist().inv_cdf)((ranks + 0.5) / (len(rows) + 1))
        # Few windows reach the outer knots, so those move as the last sure ones do.
        sure, scores = np.abs(fitted["scores"]) < _SURE, fitted["scores"]
        moved = np.transpose([scores + np.interp(scores, scores[sure], (own - scores)[sure]) for own in reached.T])
        values = _to_values(fitted, 0.95 * moved + 0.05 * scores[:, None])
        return with_fitted(params, values=values)

    def _fit(self, params: Params, windows: Window) -> Params:
        complete = ~np.isnan(np.asarray(windows.values)).any(axis=(1, 2))
        if not complete.any():
            raise InputError(f"No training window of {windows.values.shape[1]} steps is free of gaps.")
        values, drivers = np.asarray(windows.values)[complete], np.asarray(_all_drivers(windows))[complete]
        distinct = len(np.unique(values.reshape(len(values), -1)[:, :: -(-values[0].size // 16)], axis=0))
        widest = min(NormalDist().inv_cdf(1 - 1 / (distinct + values.shape[1] + 2)), _WIDEST)
        scores = np.linspace(-widest, widest, _KNOTS)
        quantiles = np.quantile(values.reshape(-1, values.shape[2]), np.vectorize(NormalDist().cdf)(scores), axis=0)
        fitted = {"scores": scores, "values": quantiles + _LEAST_SLOPE * scores[:, None]}
        normal = np.asarray(_all_scores(fitted, values), float)
        effect = _fit_effect(drivers.astype(float), normal, distinct)
        colour = np.linalg.cholesky(_covariance(normal - np.einsum("wtf,tfc->wtc", drivers, effect), distinct))
        return with_fitted(params, **fitted, effect=effect, colour=colour, whiten=np.tril(np.linalg.inv(colour)))


def generator_recipe(imputer_recipe: Callable[[DataStats], Recipe], data: DataStats) -> Recipe:
    """Return an imputer's recipe turned to generation: the same network, on a copula."""
    model, length, settings, *_ = imputer_recipe(replace(data, job="impute", context=data.window(data.length)))
    copula = Copula(min(max(3 * data.rows, 8000) * length * data.channels, 12_000_000))
    # Nothing is held out, so the budget alone keeps a small table from being learned by heart.
    updates = 0 if data.rows < 200 else min(settings.train_steps, 3 * data.rows)
    return Recipe(replace(model, first_stage=copula), length, replace(settings, train_steps=updates))


def _apply(matrix: Array, steps: Array) -> Array:
    return jnp.matmul(steps.ravel(), matrix.T, precision="highest").reshape(steps.shape)


def _drivers(window: Window) -> Array:
    return jnp.pad(covariate_features(window), ((0, 0), (1, 0)), constant_values=1)


_all_drivers = jax.jit(jax.vmap(_drivers))


def _through(knots: Array, images: Array, points: Array) -> Array:
    """Join `(knot, channel)` pairs with lines. The outer eighth's slope goes on, so nothing is clipped."""
    inside = jax.vmap(lambda *own: jnp.interp(*own), in_axes=1, out_axes=1)(points, knots, images)
    reach = _KNOTS // 8
    below, above = ((images[a] - images[b]) / (knots[a] - knots[b]) for a, b in ((reach, 0), (-1, -1 - reach)))
    return inside + below * jnp.minimum(points - knots[0], 0) + above * jnp.maximum(points - knots[-1], 0)


def _score_knots(fitted: Params) -> Array:
    return jnp.broadcast_to(fitted["scores"][:, None], fitted["values"].shape)


def _to_scores(fitted: Params, values: Array) -> Array:
    return _through(fitted["values"], _score_knots(fitted), values)


def _to_values(fitted: Params, scores: Array) -> Array:
    return _through(_score_knots(fitted), fitted["values"], scores)


def _centre_ties(fitted: Params, values: Array) -> Array:
    """Put equal values, such as the zeros of a night, in the middle of the scores that they stand for."""
    reach = _LEAST_SLOPE * fitted["scores"][-1]
    low, high = (jax.scipy.special.ndtr(_to_scores(fitted, values + side * reach)) for side in (-1, 1))
    middle = _to_values(fitted, jax.scipy.special.ndtri(((low + high) / 2).clip(1e-5, 1 - 1e-5)))
    return jnp.where(high - low > 0.03, middle, values)


@jax.jit
def _all_scores(fitted: Params, windows: Any) -> Array:
    values = jax.lax.collapse(windows, 0, 2)
    return _to_scores(fitted, _centre_ties(fitted, values)).reshape(windows.shape)


def _fit_effect(drivers: np.ndarray, scores: np.ndarray, cases: int) -> np.ndarray:
    """Regress on the covariates: first alike at all steps, then each step on what that leaves, shrunk harder."""
    gram, products = (
        np.einsum("wtf,wtg->tfg", drivers, right, optimize=True) / len(scores) for right in (drivers, scores)
    )
    ridge = np.eye(gram.shape[1]) / cases
    shared = np.linalg.solve(gram.mean(axis=0) + ridge, products.mean(axis=0))
    return shared + np.linalg.solve(gram + 4 * ridge, products - gram @ shared)


def _covariance(scores: np.ndarray, cases: int) -> np.ndarray:
    """Return the windows' covariance, moved towards that of a first-order process as far as the cases are few."""
    _, steps, channels = scores.shape
    flat = scores.reshape(len(scores), -1)
    measured = flat.T @ flat / len(flat)
    blocks = measured.reshape(steps, channels, steps, channels)
    at_once, next_step = (np.diagonal(blocks, -lag, 0, 2).mean(axis=-1) for lag in (0, min(steps - 1, 1)))
    memory = np.clip(next_step.diagonal() / (at_once.diagonal() + _JITTER), -0.9, 1 - 1e-4)
    shocks = (scores[:, 1:] - memory * scores[:, :-1] if steps > 1 else scores).reshape(-1, channels)
    settled = shocks.T @ shocks / len(shocks) / (1 - np.outer(memory, memory))
    stretch = np.sqrt((at_once.diagonal() + _JITTER) / (settled.diagonal() + _JITTER))
    fading = memory ** np.maximum(np.arange(steps)[:, None] - np.arange(steps), 0)[..., None]
    simple = np.einsum("tsi,ij,stj->tisj", fading, settled * np.outer(stretch, stretch), fading).reshape(measured.shape)
    share = len(measured) / (len(measured) + 2 * cases)
    return (1 - share) * measured + share * simple + _JITTER * np.eye(len(measured))
