"""The denoising transformer, with the five ways to hand it a region's two prompts."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.nn import MLP, Dense, attend, layer_norm, product, to_activation

Conditioning = Literal["pre", "bias", "pre-adaptive", "post-adaptive", "norm"]


class Block(nn.Module):
    """Attention and then a network, each after its norm. `modulation` gives both a shift, a scale and a gate."""

    heads: int
    training: bool = False

    @nn.compact
    def __call__(self, x: Array, visible: Array | None = None, modulation: Array | None = None) -> tuple[Array, Array]:
        """Also return the attention's output."""
        steps, width = x.shape
        shift, scale, gate = (
            [[0, 0], [0, 0], [1, 1]] if modulation is None else modulation.T.reshape(3, 2, width, steps).mT
        )
        parts = Dense(3 * width, "attention", features_first=True)((layer_norm(x) * (1 + scale[0]) + shift[0]).T)
        query, key, value = parts.reshape(3, self.heads, -1, steps)
        attended = Dense(width)(attend(query, key, value, visible, training=self.training).reshape(width, steps).T)
        x += gate[0] * attended
        return x + gate[1] * MLP((2 * width, width))(layer_norm(x) * (1 + scale[1]) + shift[1]), attended


class WeightDenoiser(nn.Module):
    """Maps `(token, width)` noisy weights to a prediction, which starts at zero."""

    width: int
    blocks: int
    heads: int
    conditioning: Conditioning
    training: bool = False

    @nn.compact
    def __call__(
        self, noisy: Array, level_code: Array, spatial: Array, temporal: Array, is_spatial: np.ndarray
    ) -> Array:
        prompts = jnp.stack([Dense(self.width)(spatial), Dense(self.width)(temporal)])

        def mix(query: Array) -> Array:
            return nn.softmax(jnp.tanh(Dense(self.width)(query)) @ prompts.T / self.width**0.5) @ prompts

        tokens = Dense(self.width)(noisy)
        mixed = mix(tokens) if self.conditioning in ("pre-adaptive", "norm") else jnp.zeros(())
        ways = {"pre": prompts.sum(axis=0), "bias": prompts[1 - is_spatial], "pre-adaptive": mixed}
        added = ways.get(self.conditioning, jnp.zeros(()))
        x = (
            tokens
            + self.param("position", nn.initializers.normal(0.5), tokens.shape)
            + MLP((self.width,) * 2, nn.gelu)(level_code)
        )
        for _ in range(self.blocks):
            modulation = None
            if self.conditioning == "norm":
                modulation = Dense(6 * self.width, "zero", zero_bias=True)(nn.silu(mixed))
            x, attended = Block(self.heads, self.training)(to_activation(x + added), modulation=modulation)
            if self.conditioning == "post-adaptive":
                x += mix(attended)
        # Each token has an output layer of its own, since its place decides what its numbers mean.
        kernels = self.param("output", nn.initializers.zeros, (len(x), self.width, noisy.shape[1]))
        offset = product("tw,two->to", layer_norm(x), kernels, exact=True)
        return offset + Dense(1, "zero", zero_bias=True, exact=True)(x) * noisy
