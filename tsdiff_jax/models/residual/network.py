"""The residual's denoiser: a small network in each cell, joined to its neighbours and by pooling."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import Dense, to_activation

LEVEL_BIASES = 3


class Condition(nn.Module):
    """Turns the first stage's features into a bias for each cell. `by_lead` also tells it its step."""

    width: int
    by_lead: bool

    @nn.compact
    def __call__(self, features: Array) -> Array:
        steps, channels, _ = features.shape
        hidden = Dense(self.width)(features) + self.param("channel", nn.initializers.zeros, (channels, self.width))
        if self.by_lead:
            hidden += self.param("lead", nn.initializers.normal(0.3), (steps, 1, self.width))
        return to_activation(hidden + Dense(self.width)(nn.relu(hidden)))


class CellDenoiser(nn.Module):
    """Maps `(time, channel, feature)` inputs to some `outputs` for each cell, which start at zero."""

    width: int
    pool_time: bool

    @nn.compact
    def __call__(self, own: Array, outputs: int, drawn: Array, condition: Array, level_biases: Array) -> Array:
        first = to_activation(nn.relu(Dense(self.width)(own) + condition + level_biases[0]))
        second = Dense(self.width)(first) + level_biases[1]
        for axis in (0, 1) if self.pool_time else (1,):
            share = drawn / jnp.maximum(drawn.sum(axis, keepdims=True), 1)
            second += Dense(self.width, use_bias=False)((first * share[..., None]).sum(axis, keepdims=True))
        hidden = to_activation(nn.relu(second) * (1 + level_biases[2]))
        return Dense(outputs, "zero", zero_bias=True, exact=True)(hidden) * drawn[..., None]


def neighbours(cells: Array) -> Array:
    """Return the sum of the steps before and after each."""
    padded = jnp.pad(cells, ((1, 1), (0, 0)))
    return padded[:-2] + padded[2:]
