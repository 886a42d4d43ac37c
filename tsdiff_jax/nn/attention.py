"""Attention, and the Transformer layers built on it.

Queries, keys and values are laid out `(..., head, head_width, position)`: with narrow heads, a CPU fills its
vector registers only along the positions.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn.layers import Dense, Dropout, Start, gelu, layer_norm
from tsdiff_jax.nn.products import current_precision, product

_HIDDEN_SCORE = -1e30


def attend(
    query: Array, key: Array, value: Array, visible: Array | None = None, thin: Callable[[Array], Array] | None = None
) -> Array:
    """Softmax attention over the `visible` key positions. `thin` is dropout on the weights."""
    if thin is None and _can_fuse(query):
        return attend_fused(query, key, value, visible, "cudnn")
    # With one batch axis and no transposed operand, XLA's CPU backend runs both products and the softmax as one kernel.
    shape, parts = query.shape, (query * query.shape[-2] ** -0.5, key.mT, value)
    query, key, value = (jax.lax.collapse(part, 0, -2) for part in parts)
    scores = product("bkw,bwq->bkq", key, query)
    if visible is not None:
        scores += jnp.where(visible, 0, _HIDDEN_SCORE)[:, None]
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-2, keepdims=True)))
    mixed = product("bwk,bkq->bwq", value, thin(weights) if thin else weights)
    return (mixed / weights.sum(axis=-2, keepdims=True)).reshape(shape)  # dividing last touches far fewer numbers


def attend_fused(query: Array, key: Array, value: Array, visible: Array | None, implementation: Any) -> Array:
    """`attend` through JAX's own kernel, in bfloat16."""
    parts = [
        jnp.moveaxis(part.reshape(-1, *part.shape[-3:]), -1, 1).astype(jnp.bfloat16) for part in (query, key, value)
    ]
    mask = None if visible is None else jnp.broadcast_to(visible, (1, 1, query.shape[-1], len(visible)))
    mixed = jax.nn.dot_product_attention(parts[0], parts[1], parts[2], mask=mask, implementation=implementation)
    return jnp.moveaxis(mixed, 1, -1).reshape(query.shape).astype(query.dtype)


def _can_fuse(query: Array) -> bool:
    """cuDNN's kernel needs an Ampere or a later GPU, half precision, and sizes that it tiles."""
    if current_precision() != "bfloat16" or jax.default_backend() != "gpu":
        return False
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    width, positions = query.shape[-2:]
    return capability.startswith(("8.", "9.", "10.", "12.")) and width % 8 == 0 and width <= 128 and positions % 2 == 0


def attend_linearly(query: Array, key: Array, value: Array, visible: Array | None = None) -> Array:
    """Attention whose cost is linear in the positions (Shen et al. 2021)."""
    if visible is not None:
        key = jnp.where(visible, key, _HIDDEN_SCORE)
    summary = jnp.einsum("...wk,...vk->...vw", nn.softmax(key, axis=-1), value)
    return summary @ nn.softmax(query, axis=-2) * query.shape[-2] ** -0.5


class SelfAttention(nn.Module):
    """Multi-head attention along one `axis` of an array whose last axis holds features."""

    heads: int
    axis: int
    linear: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, visible: Array | None = None) -> Array:
        width = x.shape[-1]

        def project(name: str) -> Array:
            start: Start = "default" if self.linear else "attention"
            flat = Dense(width, start, use_bias=not self.linear, zero_bias=True, name=name)(x)
            return jnp.moveaxis(flat.reshape(*x.shape[:-1], self.heads, -1), self.axis, -1)

        parts = project("query"), project("key"), project("value")
        thin = Dropout(self.dropout) if self.dropout and self.has_rng("dropout") else None
        mixed = attend_linearly(*parts, visible) if self.linear else attend(*parts, visible, thin)
        return Dense(width, zero_bias=not self.linear, name="out")(jnp.moveaxis(mixed, -1, self.axis).reshape(x.shape))


class TransformerLayer(nn.Module):
    """A post-norm encoder layer (Vaswani et al. 2017) whose feed-forward part is as wide as its input."""

    heads: int
    axis: int
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, visible: Array | None = None) -> Array:
        width, drop = x.shape[-1], Dropout(self.dropout)
        attention = SelfAttention(self.heads, self.axis, dropout=self.dropout, name="attention")
        x = layer_norm(x + drop(attention(x, visible)), "attention_norm")
        hidden = drop(gelu(Dense(width, name="expand")(x)))
        return layer_norm(x + drop(Dense(width, name="contract")(hidden)), "output_norm")


class LinearTransformerLayer(nn.Module):
    """A pre-norm encoder layer with linear attention, for long or wide windows."""

    heads: int
    axis: int

    @nn.compact
    def __call__(self, x: Array, visible: Array | None = None) -> Array:
        attention = SelfAttention(self.heads, self.axis, linear=True, name="attention")
        return feed_forward(x + attention(layer_norm(x, "attention_norm"), visible), expansion=4)


def feed_forward(x: Array, expansion: int) -> Array:
    """The pre-norm feed-forward half of a Transformer layer. Call it inside a compact method."""
    hidden = gelu(Dense(expansion * x.shape[-1], name="expand")(layer_norm(x, "output_norm")))
    return x + Dense(x.shape[-1], name="contract")(hidden)
