"""CSDI's network, split by what each part depends on so that sampling repeats as little as it can."""

import operator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import (
    Dense,
    Filter,
    LinearTransformerLayer,
    S4Block,
    TransformerLayer,
    gated,
    merge_residual,
    positional_encoding,
    to_activation,
)


class Side(NamedTuple):
    """Side information, already projected for every place where it enters: `(place, ..., width)`.

    Its projection is linear, so it is a sum of these small pieces and the full tensor is never built.
    """

    by_time: Array
    by_channel: Array
    if_observed: Array

    def at(self, place: int, observed: Array) -> Array:
        return self.by_time[place][:, None] + self.by_channel[place] + observed[..., None] * self.if_observed[place]


class SideEncoder(nn.Module):
    """Projects timestamps, covariates and channel identities."""

    channels: int
    places: int
    width: int
    time_width: int
    channel_width: int
    conditional: bool

    @nn.compact
    def __call__(self, times: Array, covariates: Array, channel_ids: Array) -> Side:
        fan_in = self.time_width + self.channel_width + self.conditional

        def project(name: str, features: Array, fan_in: int | None = fan_in) -> Array:
            flat = Dense(self.places * self.width, "he", name == "time", fan_in=fan_in, exact=True, name=name)(features)
            return jnp.moveaxis(flat.reshape(-1, self.places, self.width), 1, 0)

        by_time = project("time", positional_encoding(times, self.time_width))
        if covariates.size:
            by_time += project("covariates", covariates, fan_in=8 * covariates.shape[1])
        identities = self.param("identities", nn.initializers.normal(1.0), (self.channels, self.channel_width))
        if_observed = project("observed", jnp.ones(1)) if self.conditional else jnp.zeros((self.places, 1, 1))
        return Side(by_time, project("channel", identities[channel_ids]), if_observed)


class Block(nn.Module):
    """Attention (or S4) over time, attention over channels, then a gate. Returns the residual and the skip."""

    heads: int
    linear_attention: bool
    dropout: float
    hidden: int | None

    @nn.compact
    def __call__(
        self, x: Array, live: Array, filters: Filter | None, gate_side: Array, content_side: Array
    ) -> tuple[Array, Array]:
        x = self._attention(0, "time")(x, live) if filters is None else S4Block(name="time")(x, live, filters)
        if x.shape[1] > 1:
            x = self._attention(1, "channel")(x)
        width = x.shape[-1]
        x = gated(Dense(width, "he", name="gate")(x) + gate_side, Dense(width, "he", name="content")(x) + content_side)
        return Dense(width, "he", name="residual")(x), Dense(width, "he", name="skip")(x)

    @nn.nowrap
    def _attention(self, axis: int, name: str) -> nn.Module:
        if self.linear_attention:
            return LinearTransformerLayer(self.heads, axis, name=name)
        return TransformerLayer(self.heads, axis, self.dropout, self.hidden, name=name)


class Backbone(nn.Module):
    """Maps `(time, channel, input)` cells to `(time, channel, output)`."""

    width: int
    blocks: int
    heads: int
    linear_attention: bool
    dropout: float
    side_at_input: bool
    outputs: int
    rematerialise: bool = False
    hidden: int | None = None

    @nn.compact
    def __call__(
        self, cells: Array, level_biases: Array, side: Side, observed: Array, live: Array, filters: Filter | None
    ) -> Array:
        x = Dense(self.width, "he", exact=True, name="input")(cells)
        x = to_activation(nn.relu(x + side.at(-1, observed) if self.side_at_input else x))
        skips, kind = jnp.zeros_like(x), nn.remat(Block) if self.rematerialise else Block
        for number in range(self.blocks):
            block = kind(self.heads, self.linear_attention, self.dropout, self.hidden, name=f"block_{number}")
            sides = side.at(2 * number, observed), side.at(2 * number + 1, observed)
            own_filters = jax.tree.map(operator.itemgetter(number), filters)
            residual, skip = block(to_activation(x + level_biases[number]), live, own_filters, *sides)
            x, skips = merge_residual(x, residual), skips + skip
        hidden = nn.relu(Dense(self.width, "he", name="head")(skips * self.blocks**-0.5))
        return Dense(self.outputs, "zero", exact=True, name="output")(hidden)
