"""Attention, and the Transformer layers built on it.

Queries, keys and values are laid out `(..., head, head_width, position)`: with narrow heads, a CPU fills its
vector registers only along the positions.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.nn.fused_attention import attend_fused, can_fuse
from tsdiff_jax.nn.layers import Dense, Dropout, InitializerName, gelu, layer_norm
from tsdiff_jax.nn.products import keep_precision, product, to_activation

_HIDDEN_SCORE = -1e30


def attend(
    query: Array,
    key: Array,
    value: Array,
    visible: Array | None = None,
    dropout: Callable[[Array], Array] | None = None,
    *,
    training: bool = False,
) -> Array:
    """Return softmax attention over the `visible` key positions. `dropout` is dropout on the weights.

    Compiled for CUDA in bfloat16, it is cuDNN's kernel. So is its gradient if `training`, but there is then no forward
    derivative. Otherwise derivatives of any kind go through the plain form.
    """
    query, key, value = (to_activation(part) for part in (query, key, value))
    if dropout and query.dtype == jnp.bfloat16:
        # A fused kernel never shows its weights. To each query, dropping a head's key for all of them is the same.
        value, dropout = value * dropout(jnp.ones_like(value[..., :1, :])), None
    if dropout or not can_fuse(query):
        return _attend_plainly(query, key, value, visible, dropout)
    plain = keep_precision(_attend_plainly)

    def on_target(*inputs: Array | None) -> Array:
        return jax.lax.platform_dependent(*inputs, cuda=attend_fused, default=plain)

    return (on_target if training else parallel.with_derivative_of(plain, on_target))(query, key, value, visible)


def _attend_plainly(
    query: Array, key: Array, value: Array, visible: Array | None, dropout: Callable[[Array], Array] | None = None
) -> Array:
    # With one batch axis and no transposed operand, XLA's CPU backend runs both products and the softmax as one kernel.
    shape, parts = query.shape, (query * query.shape[-2] ** -0.5, key.mT, value)
    query, key, value = (jax.lax.collapse(part, 0, -2) for part in parts)
    scores = product("bkw,bwq->bkq", key, query, exact=True)
    if visible is not None:
        scores += jnp.where(visible, 0, _HIDDEN_SCORE)[:, None]
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-2, keepdims=True)))
    mixed = product("bwk,bkq->bwq", value, dropout(weights) if dropout else weights, exact=True)
    return to_activation(mixed / weights.sum(axis=-2, keepdims=True)).reshape(shape)  # dividing last touches less


def attend_linearly(query: Array, key: Array, value: Array, visible: Array | None = None) -> Array:
    """Attention whose cost is linear in the positions (Shen et al. 2021)."""
    if visible is not None:
        key = jnp.where(visible, key, _HIDDEN_SCORE)
    summary = product("...wk,...vk->...vw", nn.softmax(key.astype(float), axis=-1), value)
    return product("...vw,...wq->...vq", summary, nn.softmax(query.astype(float), axis=-2)) * query.shape[-2] ** -0.5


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
            initializer: InitializerName = "default" if self.linear else "attention"
            flat = Dense(width, initializer, use_bias=not self.linear, zero_bias=True, name=name)(x)
            return jnp.moveaxis(flat.reshape(*x.shape[:-1], self.heads, -1), self.axis, -1)

        parts = project("query"), project("key"), project("value")
        training = self.has_rng("dropout")
        dropout = Dropout(self.dropout) if self.dropout and training else None
        mixed = attend_linearly(*parts, visible) if self.linear else attend(*parts, visible, dropout, training=training)
        return Dense(width, zero_bias=not self.linear, name="out")(jnp.moveaxis(mixed, -1, self.axis).reshape(x.shape))


class TransformerLayer(nn.Module):
    """A post-norm encoder layer (Vaswani et al. 2017) whose feed-forward part is `hidden` wide, or as its input."""

    heads: int
    axis: int
    dropout: float = 0.0
    hidden: int | None = None

    @nn.compact
    def __call__(self, x: Array, visible: Array | None = None) -> Array:
        width, drop = x.shape[-1], Dropout(self.dropout)
        attention = SelfAttention(self.heads, self.axis, dropout=self.dropout, name="attention")
        x = layer_norm(x + drop(attention(x, visible)), "attention_norm")
        hidden = drop(gelu(Dense(self.hidden or width, name="expand")(x)))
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
