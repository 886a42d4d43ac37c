"""The ways to forecast a new city, the choice among them, and paths from their errors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.models import Params
from tsdiff_jax.models.gpd.regions import RegionModels, Regions
from tsdiff_jax.transfer import pretraining
from tsdiff_jax.transfer.cities import CityGraph

METHODS = ("gpd", "gpd, tuned", "pooled", "pooled, tuned", "last value", "daily profile")
DRAWS = 8
TUNING = 0.05, 2e-3  # the share of the updates, and the learning rate

Forecast = Callable[
    [CityGraph, np.ndarray], np.ndarray
]  # a city and origins, to standardised (origin, draw, lead, region)


@dataclass(frozen=True)
class _ForecastAll:
    predictor: Any

    def __call__(self, shared: tuple[Params, Regions], origin: Array, number: Array) -> Array:
        weights, regions = shared
        around = jax.vmap(regions.case, (0, None))(jnp.arange(len(regions.columns)), origin).around
        return jax.vmap(RegionModels(self.predictor).forecast, (1, None))(weights, around).mT


class Adapter:
    """Builds forecasts for a city from its first days, and nothing later."""

    def __init__(self, plan: pretraining.Plan, params: Params, city: CityGraph, seed: int) -> None:
        self.plan, self.params, self.city, self.seed = plan, params, city.first_days(plan.days), seed
        self.scaler = self.city.scaler()

    @functools.cached_property
    def prompts(self) -> tuple[np.ndarray, np.ndarray]:
        return pretraining.prompts_of(self.plan, self.params, self.city)

    @functools.cached_property
    def generated(self) -> Params:
        """Weights `(region, draw, ...)`."""
        return pretraining.generate(self.plan, self.params, self.city, self.prompts, DRAWS, self.seed)

    def method(self, name: str, until: int | None = None) -> Forecast:
        """Return one of `METHODS`. Where it learns from the city's rows, it takes those before `until`."""
        until, count = until or len(self.city.item.index), len(self.city.weights)
        if name == "last value":
            return lambda city, origins: np.tile(
                self._filled(city)[origins - 1, None, None], (1, 1, self.plan.horizon, 1)
            )
        if name == "daily profile":
            return functools.partial(self._daily_profile, until)
        if name == "gpd":
            return self.with_weights(self.generated)
        if name.startswith("gpd"):
            start = jax.tree.map(lambda leaf: leaf.mean(axis=1), self.generated)
        else:
            start = pretraining.for_each(self.params["pooled"], count)
        if name.endswith("tuned"):
            start = pretraining.tune(
                self.plan, pretraining.as_regions(self.plan, [self.city], [self.scaler], [until]), start, *TUNING
            )
        return self.with_weights(jax.tree.map(lambda leaf: leaf[:, None], start))

    def with_weights(self, weights: Params) -> Forecast:
        def forecast(city: CityGraph, origins: np.ndarray) -> np.ndarray:
            shared = weights, pretraining.as_regions(self.plan, [city], [self.scaler])
            function, rows = _ForecastAll(self.plan.model.predictor), origins + self.plan.model.context
            return parallel.map_paths(function, shared, rows, np.zeros((len(rows), 1)), chunk=8)[:, 0]

        return forecast

    def validate(self, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Return each method's standardised errors `(origin, lead, region)` over the last third of the rows."""
        origins, truth = self.validation_origins, self.truth(self.city, self.validation_origins)
        return {name: truth - self.method(name, origins[0])(self.city, origins).mean(axis=1) for name in names}

    @functools.cached_property
    def validation_origins(self) -> np.ndarray:
        has_value = np.flatnonzero(~np.isnan(self.city.item.values).all(axis=1))
        later = has_value[2 * len(has_value) // 3 :]
        return later[np.isin(later - 1, has_value)]

    def volatility(self, city: CityGraph, origins: np.ndarray) -> np.ndarray:
        """Return `(origin, 1, region)`: how much each region has moved lately, and over the day before."""
        changes = pd.DataFrame(self.scaler.standardise(city.item.values)).diff().abs()
        lately, daily = (changes.ewm(halflife=steps).mean().fillna(0) for steps in (3, city.schema.seasons[0]))
        own = (lately + daily).to_numpy()[origins - 1, None]
        return own + 0.2 * own.mean(axis=2, keepdims=True) + 1e-3

    def paths(self, forecasts: np.ndarray, errors: np.ndarray, volatility: np.ndarray, *drawing: int) -> np.ndarray:
        """Return paths around one origin's `forecasts`, from `validate`'s errors, rescaled to its `volatility`."""
        return draw_paths(
            forecasts, errors / self.volatility(self.city, self.validation_origins) * volatility, *drawing
        )

    def truth(self, city: CityGraph, origins: np.ndarray) -> np.ndarray:
        values = np.pad(
            self.scaler.standardise(city.item.values), ((0, self.plan.horizon), (0, 0)), constant_values=np.nan
        )
        return values[origins[:, None] + np.arange(self.plan.horizon)]

    def _filled(self, city: CityGraph) -> np.ndarray:
        return pd.DataFrame(self.scaler.standardise(city.item.values)).ffill().fillna(0).to_numpy()

    def _daily_profile(self, until: int, city: CityGraph, origins: np.ndarray) -> np.ndarray:
        learned = self.city.item.until(until)
        profile = pd.DataFrame(self.scaler.standardise(learned.values)).groupby(learned.index.time).mean()
        times = city.item.index.append(city.schema.future_index(city.item, self.plan.horizon)).time
        return profile.reindex(times).fillna(0).to_numpy()[origins[:, None] + np.arange(self.plan.horizon)][:, None]


def draw_paths(forecasts: np.ndarray, errors: np.ndarray, num_samples: int, seed: int) -> np.ndarray:
    """Add errors from one past origin to one of the `(draw, lead, region)` forecasts, for each path.

    One day shows few errors for a region, so each borrows those of a random other, scaled to its own.
    """
    rng, regions = np.random.default_rng(seed), errors.shape[2]
    known = pd.DataFrame(errors.transpose(1, 0, 2).reshape(errors.shape[1], -1)).ffill().bfill().to_numpy()
    errors = known.reshape(errors.shape[1], -1, regions).transpose(1, 0, 2)
    usable = ~np.isnan(errors).any(axis=1)
    sizes = np.nansum(np.abs(errors), axis=(0, 1)) / np.maximum(usable.sum(axis=0), 1) / errors.shape[1]
    usual = sizes[usable.any(axis=0)].mean()
    sizes = np.where(usable.any(axis=0), 0.7 * sizes + 0.3 * usual, usual) + 1e-6
    origins = rng.choice(np.flatnonzero(usable.any(axis=1)), num_samples)
    donors = np.stack([rng.choice(np.flatnonzero(usable[origin]), regions) for origin in origins])
    borrowed = (errors / sizes)[origins[:, None], :, donors].mT * sizes
    # Sampling among few errors, chosen for being small, understates those to come.
    widening = np.sqrt(1 + errors.shape[1] / len(errors))
    return forecasts[rng.integers(len(forecasts), size=num_samples)] + widening * borrowed
