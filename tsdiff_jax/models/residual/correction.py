"""The network that corrects a linear forecast and its spread. All channels share it."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.models.residual.summaries import Summary
from tsdiff_jax.nn import Dense, Dropout

_CELL_WIDTH = 16
_MIXED_STEPS, _MIXES = 4, 4
_MOST_MIXED_CHANNELS = 32  # more would give the mix more weights than data can settle
_LARGEST_INPUT = 10.0


class Correction(nn.Module):
    """Returns `(lead, channel, 3)`: the move of the median, and of the log spreads below and above. It starts at 0."""

    width: int
    dropout: float

    @nn.compact
    def __call__(self, summary: Summary, cells: Array, covariates: Array, ahead: Array) -> Array:
        """`cells` describes the linear forecast, `covariates` the origin, and `ahead` each lead's covariates."""
        horizon, channels, _ = cells.shape
        drop = Dropout(self.dropout)
        overview, cells = (
            jnp.clip(part, -_LARGEST_INPUT, _LARGEST_INPUT) for part in (summary.overview, cells)
        )
        shared = [covariates]
        if 1 < channels <= _MOST_MIXED_CHANNELS:
            shared.append(jnp.clip(summary.latest[-_MIXED_STEPS:], -_LARGEST_INPUT, _LARGEST_INPUT).ravel())
        shared_inputs = jnp.concatenate([*shared, jnp.ones(1)])
        mixes = Dense(channels * _MIXES, "zero", use_bias=False)(shared_inputs).reshape(channels, _MIXES)
        own = jnp.hstack([overview, mixes])
        hidden = Dense(self.width)(own) + self.param("channel", nn.initializers.zeros, (channels, self.width))
        if covariates.size:
            hidden += Dense(self.width, use_bias=False, fan_in=own.shape[1])(covariates)
        hidden = drop(nn.relu(hidden))
        hidden = jnp.hstack([drop(nn.relu(Dense(self.width)(hidden))), mixes])

        by_lead = (
            Dense(3 * horizon, "zero", zero_bias=True)(hidden).reshape(channels, horizon, 3).swapaxes(0, 1)
        )
        cell = Dense(_CELL_WIDTH)(cells) + Dense(_CELL_WIDTH, use_bias=False)(hidden)
        cell += self.param("lead", nn.initializers.zeros, (horizon, 1, _CELL_WIDTH))
        if ahead.size:
            cell += Dense(_CELL_WIDTH, use_bias=False)(ahead)[:, None]
        gains = 1 + Dense(_CELL_WIDTH, "zero", zero_bias=True)(hidden)
        return by_lead + Dense(3, "zero", use_bias=False)(nn.relu(cell) * gains)
