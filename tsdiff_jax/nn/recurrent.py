"""Encoders that read a sequence one step at a time."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn.attention import attend, feed_forward
from tsdiff_jax.nn.embeddings import positional_encoding
from tsdiff_jax.nn.layers import Dense, Dropout, layer_norm, symmetric_uniform
from tsdiff_jax.nn.products import activation_dtype, product

EncoderKind = Literal["gru", "lstm", "transformer"]
_HEADS = 4


class GRU(nn.Module):
    """A GRU over `(time, feature)` that holds its state where a row is not `valid`.

    The inputs' part is one product before the scan, which Flax's cell cannot offer.
    """

    width: int

    @nn.compact
    def __call__(self, inputs: Array, valid: Array) -> Array:
        driven = Dense(3 * self.width, "he", zero_bias=True)(jnp.where(valid[:, None], inputs, 0))
        kernel = self.param("recurrent", symmetric_uniform(self.width**-0.5), (self.width, 3 * self.width))
        return gru_scan(driven, valid, kernel)


def gru_step(state: Array, driven: Array, kernel: Array, bias: Array | float = 0.0) -> Array:
    """Return a GRU's next state. `driven` is the input's product: the reset gate, the update gate and the content."""
    width, driven, recurrent = state.shape[-1], driven.astype(state.dtype), product("i,io->o", state, kernel) + bias
    reset, keep = jnp.split(jax.nn.sigmoid(driven[:-width] + recurrent[:-width]), 2)
    return keep * state + (1 - keep) * jnp.tanh(driven[-width:] + reset * recurrent[-width:])


def gru_scan(driven: Array, valid: Array, kernel: Array, bias: Array | float = 0.0, *, reverse: bool = False) -> Array:
    """Return the state after each row of `driven`. It starts at zero, and stands still where a row is not `valid`."""

    def step(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        state = jnp.where(row[1], gru_step(state, row[0], kernel, bias), state)
        return state, state

    start = jnp.zeros_like(driven, kernel.dtype, shape=len(kernel))
    return jax.lax.scan(step, start, (driven, valid), reverse=reverse)[1]


class CausalTransformerCell(nn.Module):
    """A causal Transformer layer as a recurrent cell: its state is the keys and values so far."""

    width: int

    @nn.compact
    def __call__(self, state: tuple[Array, Array, Array], x: Array) -> tuple[tuple[Array, Array, Array], Array]:
        keys, values, position = state
        x = Dense(self.width, name="input")(x) + positional_encoding(position, self.width)
        query, key, value = Dense(3 * self.width, name="parts")(layer_norm(x)).reshape(3, _HEADS, -1, 1)
        slots = jnp.arange(keys.shape[-1])
        keys, values = jnp.where(slots == position, key, keys), jnp.where(slots == position, value, values)
        x += Dense(self.width, name="out")(attend(query, keys, values, slots <= position).ravel())
        return (keys, values, position + 1), feed_forward(x, expansion=2)


class StepEncoder(nn.Module):
    """A stack of GRU, LSTM or causal Transformer cells, advanced by one step: `(state, x) -> (state, output)`."""

    kind: EncoderKind
    width: int
    layers: int
    dropout: float = 0.0

    @nn.nowrap
    def start(self, like: Array, length: int) -> tuple[Any, ...]:
        """Return the state before the first of `length` steps. It is sharded as `like` is."""
        hidden = jnp.zeros_like(like, shape=self.width)
        cache = jnp.zeros_like(like, shape=(_HEADS, self.width // _HEADS, length))
        states = {"gru": hidden, "lstm": (hidden, hidden), "transformer": (cache, cache, jnp.zeros((), int))}
        return (states[self.kind],) * self.layers

    @nn.compact
    def __call__(self, states: tuple[Any, ...], x: Array) -> tuple[tuple[Any, ...], Array]:
        advanced = []
        for layer, state in enumerate(states):
            state, x = self._cell(f"layer_{layer}")(state, Dropout(self.dropout)(x) if layer else x)
            advanced.append(state)
        return tuple(advanced), x

    @nn.nowrap
    def _cell(self, name: str) -> nn.Module:
        if self.kind == "transformer":
            return CausalTransformerCell(self.width, name=name)
        uniform = symmetric_uniform(self.width**-0.5)
        cell = nn.GRUCell if self.kind == "gru" else nn.OptimizedLSTMCell
        return cell(
            self.width,
            kernel_init=uniform,
            recurrent_kernel_init=uniform,
            bias_init=uniform,
            dtype=activation_dtype(),
            name=name,
        )
