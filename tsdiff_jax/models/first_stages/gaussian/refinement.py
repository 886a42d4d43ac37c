"""A network that moves the Gaussian conditional's mean towards whichever simple fills have proved better."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.models.first_stages.gaussian.conditional import GaussianBijector, GaussianConditional, rolling_sum
from tsdiff_jax.models.first_stages.gaussian.warp import unwarp, warp
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import GradientStage, Stage
from tsdiff_jax.nn import Dense, init
from tsdiff_jax.series import Window, interpolate, last_observed, next_observed, some_cells

_CELLS_LEARNED = 256  # of each window's scored ones, or more in a large window


class Cells(NamedTuple):
    """Any number of cells. Their `moves` lead from the mean to each simple fill."""

    moves: Array
    features: Array
    channel: Array


class _Example(NamedTuple):
    cells: Cells
    mean: Array
    truth: Array
    scored: Array


class Gates(nn.Module):
    """Returns a weighted sum of each cell's moves. It starts at zero."""

    width: int
    channels: int

    @nn.compact
    def __call__(self, cells: Cells) -> Array:
        size = jnp.abs(cells.moves).mean(axis=-1, keepdims=True) + 1e-4
        inputs = jnp.concatenate([jnp.tanh(cells.moves / size / 2) * 2, jnp.log(size) / 2, cells.features], axis=-1)
        own = self.param("channel", nn.initializers.zeros, (self.channels, self.width))
        hidden = nn.relu(Dense(self.width)(inputs) + jnp.asarray(own)[cells.channel])
        gates = Dense(cells.moves.shape[-1] + 1, "zero", zero_bias=True, exact=True)(nn.relu(Dense(self.width)(hidden)))
        return (gates * jnp.concatenate([cells.moves, size], axis=-1)).sum(axis=-1)


@dataclass(frozen=True)
class RefinedConditional(GaussianConditional):
    """`GaussianConditional` with its mean corrected under the absolute error, by a network `width` wide."""

    width: int = 48

    def init_correction(self, params: Params, key: Array, window: Window) -> Params:
        cells = jax.eval_shape(lambda: self.described(params, window)[1])
        return init(Gates(self.width, window.values.shape[1]), key, jax.tree.map(jnp.zeros_like, cells))

    def stages(self) -> tuple[Stage, ...]:
        return *super().stages(), GradientStage(
            self._loss, ("correction",), 1.0, self._example, 6 * self.cells, lr_scale=2.0
        )

    def guess(self, params: Params, window: Window) -> GaussianBijector:
        guess, cells = self.described(params, window)
        return guess.moved(self._shift(params, cells))

    def described(self, params: Params, window: Window) -> tuple[GaussianBijector, Cells]:
        """Return the Gaussian conditional, and what the network reads of each cell."""
        guess = self.conditional(params, window)
        return guess, _cells(params["first_stage"], guess, window)

    def _shift(self, params: Params, cells: Cells) -> Any:
        return Gates(self.width, len(params["inputs"]["values"])).apply({"params": params["correction"]}, cells)

    def _example(self, params: Params, window: Window, number: Array) -> _Example:
        guess, cells = self.described(params, window)
        whole = _Example(cells, guess.mean, window.truth, window.scored)
        chosen, scored = some_cells(jax.random.key(number), window.scored, max(_CELLS_LEARNED, guess.mean.size // 8))
        return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[chosen], whole)._replace(scored=scored)

    def _loss(self, params: Params, key: Array, example: _Example, *, training: bool = True) -> Array:
        shape = jax.tree.map(lambda part: part[example.cells.channel], params["first_stage"]["warp"])
        filled = unwarp(shape, example.mean + self._shift(params, example.cells))
        return masked_mean(jnp.abs(filled - example.truth), example.scored)


def _cells(fitted: Params, guess: GaussianBijector, window: Window) -> Cells:
    mean, seen = guess.mean, window.observed
    shown, steps = warp(fitted["warp"], window.shown), len(mean)
    before, after = last_observed(shown, seen), next_observed(shown, seen)

    def nearby(values: Array, counted: Array, reach: int) -> Array:
        return rolling_sum(values * counted, reach) / (rolling_sum(counted * 1.0, reach) + 0.1)

    # What the other channels imply at the same step, and how a channel has lately stood to that.
    offset = mean @ fitted["apart"]
    offsets = interpolate(offset, seen)[0], nearby(offset, seen, 6), nearby(offset, seen, min(24, steps)), 0
    ends = (jnp.where(side.found, side.value - mean, 0) for side in (before, after))
    moves = [
        jnp.where(seen.any(axis=0), interpolate(shown, seen)[0] - mean, 0),
        *ends,
        *(other - offset for other in offsets),
        *(rolling_sum(mean, reach) / rolling_sum(jnp.ones_like(mean), reach) - mean for reach in (1, 4)),
        *(
            guess.respond(guess.standardised_residual - guess.standardised_residual.clip(-limit, limit))
            for limit in (0.5, 2.0)
        ),
    ]
    distances = [jnp.where(side.found, jnp.log1p(side.distance), 5) / 2 for side in (before, after)]
    channel = jnp.broadcast_to(jnp.arange(mean.shape[1]), mean.shape)
    return Cells(jnp.stack(moves, axis=-1), jnp.dstack([guess.features, *distances]), channel)
