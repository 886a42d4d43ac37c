"""Small layers, with the conventions of the published models rather than Flax's defaults."""

from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

from tsdiff_jax.nn.products import product

Start = Literal["default", "he", "zero", "attention"]


def symmetric_uniform(bound: float) -> Initializer:
    """Return the initialiser U(-bound, bound)."""

    def initialise(key: Array, shape: tuple[int, ...], dtype: type = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return initialise  # type: ignore[return-value]


class Dense(nn.Module):
    """An affine map over the last axis, or over the first of a `(features, positions)` array.

    `start` names the weights' initial law: "default" is U(±1/√fan_in), "he" is N(0, 2/fan_in). Biases start
    as "default", unless `zero_bias`. `fan_in` overrides the input width, for one piece of a split layer.
    """

    width: int
    start: Start = "default"
    use_bias: bool = True
    zero_bias: bool = False
    fan_in: int | None = None
    features_first: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs = x.shape[0 if self.features_first else -1]
        fan_in = self.fan_in or inputs
        default = symmetric_uniform(fan_in**-0.5)
        law = {
            "default": default,
            "he": nn.initializers.normal((2 / fan_in) ** 0.5),
            "zero": nn.initializers.zeros,
            "attention": symmetric_uniform((1.5 / fan_in) ** 0.5),  # Xavier's, over stacked Q, K and V
        }[self.start]
        kernel = self.param("kernel", law, (inputs, self.width))
        y = product("io,ip->op", kernel, x) if self.features_first else product("...i,io->...o", x, kernel)
        if not self.use_bias:
            return y
        bias = self.param("bias", nn.initializers.zeros if self.zero_bias else default, (self.width,))
        return y + (bias[:, None] if self.features_first else bias)


def layer_norm(x: Array, name: str | None = None) -> Array:
    """Normalise the last axis. Call it inside a compact method."""
    return nn.LayerNorm(epsilon=1e-5, name=name)(x)


def gelu(x: Array) -> Array:
    """The exact GELU. On a CPU this takes half the time of `jax.nn.gelu(approximate=False)`."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def gated(gate: Array, content: Array) -> Array:
    """Return sigmoid(gate) · tanh(content), WaveNet's unit. A tanh is cheaper than a sigmoid."""
    return (0.5 + 0.5 * jnp.tanh(0.5 * gate)) * jnp.tanh(content)


class Dropout(nn.Module):
    """Dropout that is active only when `apply` is given a "dropout" key.

    The mask is an integer hash of each position, which fuses into the surrounding loop. Drawing it with
    `jax.random` would cost more on a CPU than the attention that it thins.
    """

    rate: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if not self.rate or not self.has_rng("dropout"):
            return x
        first, second = jax.random.bits(self.make_rng("dropout"), (2,), jnp.uint32)
        bits = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) + first
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x7FEB352D) + second
        bits = (bits ^ (bits >> 15)) * jnp.uint32(0x846CA68B)
        return jnp.where(bits >= jnp.uint32(int(self.rate * 2**32)), x / (1 - self.rate), 0)


class MLP(nn.Module):
    """Dense layers of these `widths`, with the `activation` between them."""

    widths: tuple[int, ...]
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for number, width in enumerate(self.widths):
            x = Dense(width, "he" if number < len(self.widths) - 1 else "default")(self.activation(x) if number else x)
        return x
