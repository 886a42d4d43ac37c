"""A first stage for shapes that recur at any pace, such as heartbeats, strides and days."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.models.first_stages.base import FirstStage, LocationScale
from tsdiff_jax.models.first_stages.interpolation import Interpolation
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import GradientStage, Stage
from tsdiff_jax.nn import Dense, apply, init
from tsdiff_jax.series import Window, interpolate
from tsdiff_jax.series.recurrence import exponential_sum, lagged_products, lagged_sum

_SHARE, _LR_SCALE = 0.08, 10.0  # it has few weights, which settle quickly
_TINY = 1e-12
_LEAST_SPREAD = 2e-3


class _Hyperparameters(NamedTuple):
    """The learned constants of the matching. The first four are numbers of steps."""

    level: Array  # over which the local level is taken
    context: Array  # over which two stretches are compared
    nearest: Array  # a match must be about this far away, or it would be the step's own neighbours
    edge: Array  # over which the errors at a gap's edge are averaged
    sharpness: Array  # how strongly the best matches are preferred
    doubt: Array  # the overlap, in steps, at which a match counts for half


class _Head(nn.Module):
    """Returns, for each cell, logits for its two corrections and a change to its log scale. It starts at zero."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        bent = Dense(3, "zero", zero_bias=True, exact=True)(nn.relu(Dense(12)(features)))
        return bent + Dense(3, "zero", use_bias=False, exact=True)(features)


@dataclass(frozen=True)
class Echo(FirstStage):
    """Fills a gap with a weighted mean of the stretches that look like its surroundings, joined to its edges.

    It learns how far to trust them, and falls back to straight lines where nothing recurs.

    Args:
        reach: how many steps away it looks. Time and memory are proportional to it.
    """

    reach: int = 200

    def init(self, key: Array, window: Window) -> Params:
        span = min(len(window.values), self.reach)
        dials = np.log([span / 5, span / 8, span / 8, 2.0, 20.0, 0.5]).astype(np.float32)
        return {"dials": jnp.asarray(dials), "head": init(_Head(), key, jnp.zeros(6))}

    def stages(self) -> tuple[Stage, ...]:
        return (GradientStage(self._loss, ("first_stage",), _SHARE, lr_scale=_LR_SCALE),)

    def guess(self, params: Params, window: Window) -> LocationScale:
        dials = _Hyperparameters(*jnp.exp(params["first_stage"]["dials"]))
        values, seen = window.shown, window.observed.astype(float)

        def local_mean(cells: Array, memory: Array, otherwise: float = 0.0) -> Array:
            total, weight = exponential_sum(jnp.stack([cells * seen, seen], axis=1), memory).swapaxes(0, 1)
            return (total + _TINY * otherwise) / (weight + _TINY)

        echo, disagreement, likeness = self._match(dials, seen * (values - local_mean(values, dials.level)), seen)
        unexplained = values - echo
        line, bridge = interpolate(values, window.observed)
        joined = echo + interpolate(unexplained, window.observed)[0]
        level = local_mean(unexplained, dials.level)
        relaxed = echo + 0.5 * (level + local_mean(unexplained, dials.edge))
        standardised_residual = seen * (unexplained - level)
        roughness = local_mean(jnp.abs(standardised_residual), dials.level, 1.0) + _LEAST_SPREAD
        distance = jnp.log(jnp.clip(bridge, 0.5, self.reach))
        sizes = (jnp.log1p(size / roughness) for size in (disagreement, jnp.abs(joined - line)))
        hints = distance / 2, likeness, seen.mean(axis=1, keepdims=True), jnp.log(roughness), *sizes
        features = jnp.dstack(jnp.broadcast_arrays(*hints))
        output = apply(_Head(), params["first_stage"]["head"], features)
        trust, relax = jax.nn.sigmoid(output[..., 0] + distance), jax.nn.sigmoid(output[..., 1] + distance - 2)
        location = line + trust * (joined - line) + relax * (relaxed - joined)
        scale = (roughness + disagreement / 2) * jnp.exp(4 * jnp.tanh(output[..., 2] / 4))
        return LocationScale(
            jnp.where(window.observed, values, location), scale, 3 * jnp.tanh(standardised_residual / roughness / 3)
        )

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        return window.truth

    def _match(self, dials: _Hyperparameters, swings: Array, seen: Array) -> tuple[Array, Array, Array]:
        """Return the mean and the deviation of each cell's matches, and how alike their surroundings are."""
        reach = min(self.reach, len(swings))
        # Channels count alike, and a spike counts little more than a calm step.
        shape = swings / jnp.sqrt((swings**2).sum(axis=0) / jnp.maximum(seen.sum(axis=0), 1) + _TINY**0.5)
        shape /= jnp.sqrt((shape**2).sum(axis=1, keepdims=True) + 0.3 * shape.shape[1])
        present = seen.mean(axis=1, keepdims=True)
        energy = (shape**2).sum(axis=1, keepdims=True)
        agreement = lagged_products(shape, shape, reach)
        most = lagged_products(jnp.hstack([energy, present]), jnp.hstack([present, energy]), reach) / 2
        similarity = exponential_sum(agreement, dials.context) / (exponential_sum(most, dials.context) + dials.doubt)
        too_near = jnp.exp(-((np.arange(-reach, reach, dtype=np.float32) / dials.nearest) ** 2))
        logits = dials.sharpness * (similarity - 2 * too_near)
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True)))
        total, squares, weight = jnp.split(lagged_sum(weights, jnp.hstack([swings, swings**2, seen])), 3, axis=1)
        mean = total / (weight + _TINY)
        deviation = jnp.sqrt(jnp.maximum(squares / (weight + _TINY) - mean**2, 0) + _LEAST_SPREAD**2)
        return mean, deviation, logits.max(axis=1, keepdims=True) / dials.sharpness

    def _loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        """The location follows the absolute error, and the scale the likelihood of a Laplace distribution."""
        guess = self.guess(params, window)
        error = jnp.abs(guess.location - window.truth)
        unlikeliness = 2**0.5 * jax.lax.stop_gradient(error) / guess.scale + jnp.log(guess.scale)
        return masked_mean(error + 0.1 * unlikeliness, window.scored)


def first_stage_for(length: int) -> FirstStage:
    """Return `Echo`, or `Interpolation` for a window too short for a shape to recur."""
    return Echo() if length >= 48 else Interpolation()
