"""Small layers, with the conventions of the published models rather than Flax's defaults."""

from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from tsdiff_jax.nn.products import product, to_activation

InitializerName = Literal["default", "he", "zero", "attention"]


def symmetric_uniform(bound: float) -> Initializer:
    """Return the initialiser U(-bound, bound)."""

    def initialise(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return initialise  # type: ignore[return-value]


class Dense(nn.Module):
    """An affine map over the last axis, or over the first if `features_first`.

    `initializer` names the kernel's: "default" is U(±1/√fan_in), "he" is N(0, 2/fan_in). Biases start
    as "default", unless `zero_bias`. `fan_in` overrides the input width, for one piece of a split layer.

    In bfloat16 it rounds its input and its result. An `exact` layer rounds neither, which suits a network's first and
    last ones.
    """

    width: int
    initializer: InitializerName = "default"
    use_bias: bool = True
    zero_bias: bool = False
    fan_in: int | None = None
    features_first: bool = False
    exact: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel, bias = self.weights(x.shape[0 if self.features_first else -1])
        return affine(kernel, bias, x, features_first=self.features_first, exact=self.exact)

    @nn.nowrap
    def weights(self, inputs: int) -> tuple[Array, Array | None]:
        """Declare and return the kernel and the bias."""
        fan_in = self.fan_in or inputs
        default = symmetric_uniform(fan_in**-0.5)
        kernel_init = {
            "default": default,
            "he": nn.initializers.normal((2 / fan_in) ** 0.5),
            "zero": nn.initializers.zeros,
            "attention": symmetric_uniform((1.5 / fan_in) ** 0.5),  # Xavier's, over stacked Q, K and V
        }[self.initializer]
        kernel, bias_init = (
            self.param("kernel", kernel_init, (inputs, self.width)),
            nn.initializers.zeros if self.zero_bias else default,
        )
        return kernel, self.param("bias", bias_init, (self.width,)) if self.use_bias else None


def affine(kernel: Array, bias: Array | None, x: Array, *, features_first: bool, exact: bool) -> Array:
    """Return what a `Dense` layer with these weights and options returns."""
    terms = ("io,i...->o...", kernel, x) if features_first else ("...i,io->...o", x, kernel)
    y = jnp.einsum(*terms) if exact and x.dtype != jnp.bfloat16 else product(*terms, exact=exact)
    if bias is None:
        return y
    if features_first:  # cuBLAS adds a bias along the last axis only, and would be handed this one broadcast in full
        return (_widen(y) + bias.reshape(-1, *[1] * (y.ndim - 1))).astype(y.dtype)
    return y + bias.astype(y.dtype)


def layer_norm(x: Array, name: str | None = None, axis: int = -1) -> Array:
    """Normalise an axis, with its sums in float32. Call it inside a compact method."""
    return to_activation(nn.LayerNorm(epsilon=1e-5, reduction_axes=axis, feature_axes=axis, name=name)(x))


def gelu(x: Array) -> Array:
    """The exact GELU. On a CPU this takes half the time of `jax.nn.gelu(approximate=False)`."""
    wide = _widen(x)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def gated(gate: Array, content: Array) -> Array:
    """Return sigmoid(gate) · tanh(content), WaveNet's unit. A tanh is cheaper than a sigmoid."""
    return ((0.5 + 0.5 * jnp.tanh(0.5 * _widen(gate))) * jnp.tanh(_widen(content))).astype(content.dtype)


def merge_residual(x: Array, residual: Array) -> Array:
    """Return (x + residual) / √2, rounded once."""
    return to_activation((_widen(x) + residual) * 0.5**0.5)


def _widen(x: Array) -> Array:
    """In bfloat16, constants would be rounded and 1 + tanh(x) would cancel. The float32 values stay in registers."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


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
    """Dense layers of these `widths`, with the `activation` between them. The last is not rounded."""

    widths: tuple[int, ...]
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for number, width in enumerate(self.widths):
            is_last = number == len(self.widths) - 1
            x = Dense(width, "default" if is_last else "he", exact=is_last)(self.activation(x) if number else x)
        return x
