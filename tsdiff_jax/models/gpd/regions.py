"""The regions of some cities as arrays, and one predictor for each of them as a single model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.models.gpd.predictors import Neighbourhood
from tsdiff_jax.models.protocols import Footprint, Params
from tsdiff_jax.nn import apply, init


class Cases(NamedTuple):
    """One forecast for each of some regions. `values` are the truth."""

    around: Neighbourhood
    values: Array
    scored: Array


class Regions(struct.PyTreeNode):
    """Draws a window for each region. The cities' rows follow one another, with NaN between them.

    Attributes:
        values: `(row, region of that row's city)`, standardised.
        time_of_day: of each row.
        weekday: of each row.
        columns: `(region, node)`, where each region and its neighbours are in `values`.
        adjacency: `(region, node, node)`.
        origins: the rows at which a forecast may start.
        choices: `(region, 2)`, the range of `origins` that each region draws from.
        pooled: draw this many random regions, in place of each in turn.
    """

    values: Array
    time_of_day: Array
    weekday: Array
    columns: Array
    adjacency: Array
    origins: Array
    choices: Array
    context: int = struct.field(pytree_node=False)
    horizon: int = struct.field(pytree_node=False)
    pooled: int = struct.field(pytree_node=False, default=0)

    def draw(self, key: Array) -> Cases:
        region_key, origin_key = jax.random.split(key)
        count = len(self.columns)
        regions = jax.random.randint(region_key, (self.pooled,), 0, count) if self.pooled else jnp.arange(count)
        first, stop = self.choices[regions].T
        chosen = first + (
            jax.random.uniform(origin_key, (self.pooled,) if self.pooled else ()) * (stop - first)
        ).astype(int)
        return jax.vmap(self.case)(regions, self.origins[chosen])

    def case(self, region: Array, origin: Array) -> Cases:
        """Return the forecast of one region whose first step is the row `origin`."""
        before, columns = origin + jnp.arange(-self.context, 0), self.columns[region]
        used = self.adjacency[region].diagonal() > 0
        history = jnp.nan_to_num(self.values[before, columns[:, None]]) * used[:, None]
        truth = self.values[origin + jnp.arange(self.horizon), columns[0]]
        around = Neighbourhood(history, self.time_of_day[before], self.weekday[origin - 1], self.adjacency[region])
        return Cases(around, jnp.nan_to_num(truth), ~jnp.isnan(truth))


@dataclass(frozen=True)
class RegionModels:
    """A `predictor` for each region, with its weights stacked, or one that all share.

    Args:
        predictor: a Flax module; see `predictors`.
        shared: one set of weights for all.
    """

    predictor: Any
    shared: bool = False

    def init(self, key: Array, cases: Any) -> Params:
        weights = init(self.predictor, key, jax.tree.map(lambda leaf: leaf[0], cases.around))
        return {
            "weights": weights
            if self.shared
            else jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, (len(cases.values),)), weights)
        }

    def forecast(self, weights: Params, around: Neighbourhood, dropout_key: Array | None = None) -> Array:
        """Return `(region, lead)`. A predictor gives the change from the last value."""

        def one(weights: Params, around: Neighbourhood) -> Array:
            squashed = around._replace(values=2 * jnp.arcsinh(around.values / 2))
            return around.values[0, -1] + apply(self.predictor, weights, squashed, dropout_key=dropout_key)

        return jax.vmap(one, (None if self.shared else 0, 0))(weights, around)

    def loss(self, params: Params, key: Array, cases: Any, *, training: bool = True) -> Array:
        forecasts = self.forecast(params["weights"], cases.around, key if training else None)
        return masked_mean(jnp.abs(forecasts - cases.values), cases.scored)

    def footprint(self, cases: Any) -> Footprint:
        activation = 100 * cases.around.values.size
        return Footprint(activation, activation, training_sharing=16)
