"""The network that corrects a linear forecast and its spread. All channels share it."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import Dense, Dropout, to_activation

_CELL_WIDTH = 16
_MIXES = 4
_CODE_WIDTH = 8
_MOST_MIXED_CHANNELS = 32  # more would give the mix more weights than data can settle


class Inputs(NamedTuple):
    overview: Array  # (channel, feature): of each history
    latest: Array  # (time, channel): their last few steps, through which one channel can lead another
    cells: Array  # (lead, channel, feature): the linear forecast, and the simple ones behind it
    moves: Array  # (lead, channel, kind): from the linear forecast to the simple ones
    origin: Array  # (feature,): covariates up to the first lead
    ahead: Array  # (lead, feature): those known in advance


class Correction(nn.Module):
    """Returns the moves of the median and both log spreads, and the log slopes: `(kind, lead, channel)`, from 0."""

    width: int
    dropout: float
    segments: int

    @nn.compact
    def __call__(self, inputs: Inputs) -> tuple[Array, Array]:
        overview, latest, cells, moves, covariates, ahead = inputs
        horizon, channels, _ = cells.shape
        drop = Dropout(self.dropout)
        is_mixed = 1 < channels <= _MOST_MIXED_CHANNELS
        shared = [covariates, latest.ravel()] if is_mixed else [covariates]
        shared_inputs = jnp.concatenate([*shared, jnp.ones(1)])
        mixes = Dense(channels * _MIXES, "zero", use_bias=False)(shared_inputs).reshape(channels, _MIXES)
        codes = nn.tanh(Dense(_CODE_WIDTH)(drop(overview)))  # what each channel tells the others
        heard = [jnp.broadcast_to(codes.mean(axis=0), codes.shape)]
        if is_mixed:
            hearing = self.param("hearing", nn.initializers.zeros, (2, channels, channels))
            heard += list(hearing @ codes * 3 / channels**0.5)
        own = jnp.hstack([overview, mixes, *heard])
        hidden = Dense(self.width)(own) + self.param("channel", nn.initializers.zeros, (channels, self.width))
        hidden += Dense(self.width, use_bias=False, fan_in=own.shape[1])(covariates)
        hidden = drop(nn.relu(hidden))
        hidden = jnp.hstack([drop(nn.relu(Dense(self.width)(hidden))), mixes])

        by_lead = (
            Dense(3 * horizon, "zero", zero_bias=True, exact=True)(hidden).reshape(channels, horizon, 3).swapaxes(0, 1)
        )
        cell = Dense(_CELL_WIDTH)(cells) + Dense(_CELL_WIDTH, use_bias=False)(hidden)
        cell += self.param("lead", nn.initializers.zeros, (horizon, 1, _CELL_WIDTH))
        if ahead.size:
            cell += Dense(_CELL_WIDTH, use_bias=False)(ahead)[:, None]
        gains = 1 + Dense(_CELL_WIDTH, "zero", zero_bias=True, exact=True)(hidden)
        cell = to_activation(nn.relu(cell) * gains)
        slopes = Dense(self.segments, "zero", zero_bias=True, features_first=True, exact=True)(
            cell.reshape(-1, _CELL_WIDTH).T
        )
        change = jnp.moveaxis(by_lead + Dense(3, "zero", use_bias=False, exact=True)(cell), -1, 0)
        gates = Dense(moves.shape[-1], "zero", zero_bias=True, exact=True)(cell)
        change = change.at[0].add((gates * moves).sum(axis=-1) / moves.shape[-1] ** 0.5)
        return change, 3 * slopes.reshape(-1, horizon, channels)
