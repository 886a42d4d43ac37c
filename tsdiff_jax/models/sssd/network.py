"""SSSD's network. Arrays are `(feature, path, time)`, so that no dense layer, filter or norm needs a transpose."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import Dense, Filter, S4Block, gated, merge_residual, to_activation

NORMALISED = ("convolution", "condition", "residual", "skip")


class Block(nn.Module):
    """DiffWave's block. Given two `filters`, an S4 block follows its convolution and another its condition.

    The dilation differs between the blocks of one scan, so it is a value, of at most `reach`.
    """

    reach: int

    @nn.compact
    def __call__(
        self,
        x: Array,
        condition: Array,
        live: Array,
        level_bias: Array,
        dilation: Array,
        filters: tuple[Filter, Filter] | None,
    ) -> tuple[Array, Array]:
        width, _, steps = x.shape

        def dense(outputs: int, name: str) -> Dense:
            return Dense(outputs, features_first=True, name=name)

        biased = jnp.where(live, to_activation(x + level_bias[:, None, None]), 0)
        padded = jnp.pad(biased, ((0, 0), (0, 0), (self.reach, self.reach)))
        shift = dilation if self.reach > 1 else 1
        before, after = (jax.lax.dynamic_slice_in_dim(padded, self.reach + by, steps, 2) for by in (-shift, shift))
        hidden = dense(2 * width, "convolution")(jnp.concatenate([before, biased, after]))
        if filters:
            hidden = S4Block(features_first=True, name="first_s4")(hidden, live, filters[0])
        hidden += dense(2 * width, "condition")(condition)
        if filters:
            hidden = S4Block(features_first=True, name="second_s4")(hidden, live, filters[1])
        output = gated(hidden[width:], hidden[:width])
        return merge_residual(x, dense(width, "residual")(output)), dense(width, "skip")(output)


class Head(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, skips: Array) -> Array:
        hidden = nn.relu(Dense(len(skips), features_first=True, name="hidden")(skips))
        return Dense(self.channels, "zero", zero_bias=True, features_first=True, exact=True, name="output")(hidden)
