"""Penalties on a network's error, and their weights by noise level."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from tsdiff_jax.diffusion.schedules import Level

Penalty = Callable[[Array], Array]
Weighting = Callable[[Level], Array]


@dataclass(frozen=True)
class MSE:
    """Squared error. Only this penalty trains the conditional mean, which the samplers assume."""

    def __call__(self, error: Array) -> Array:
        return error**2


@dataclass(frozen=True)
class L1:
    """Absolute error."""

    def __call__(self, error: Array) -> Array:
        return jnp.abs(error)


@dataclass(frozen=True)
class Huber:
    """Half the squared error up to `delta`, linear beyond."""

    delta: float = 1.0

    def __call__(self, error: Array) -> Array:
        inner = jnp.minimum(jnp.abs(error), self.delta)
        return inner * (jnp.abs(error) - inner / 2)


@dataclass(frozen=True)
class MinSNRWeighting:
    """Caps the weight of nearly clean levels (Hang et al. 2023), for `PredictNoise`."""

    cap: float = 5.0

    def __call__(self, level: Level) -> Array:
        return jnp.minimum(1.0, self.cap * (level.noise / level.signal) ** 2)


@dataclass(frozen=True)
class NoiseWeighting:
    """Weights a level by its noise variance, which evens out the loss of `PredictScore`."""

    def __call__(self, level: Level) -> Array:
        return level.noise**2


def masked_mean(values: Array, mask: Array) -> Array:
    """Return the mean of `values` where `mask` is true, or 0 if it is nowhere true."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
