"""Forecasts for a city with a few days of data, learned from cities with plenty."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tsdiff_jax import models, nn
from tsdiff_jax.checks import check_count, check_request
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import Params
from tsdiff_jax.models.protocols import WeightGenerator
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.tables.columns import listing
from tsdiff_jax.tasks import saving
from tsdiff_jax.tasks.progress import progress_bar
from tsdiff_jax.transfer import pretraining
from tsdiff_jax.transfer.adaptation import METHODS, Adapter
from tsdiff_jax.transfer.cities import MAX_REGIONS, City, CityGraph


class Transfer:
    """Learns from source cities to forecast every region of a new one from a few days of it.

    Args:
        horizon: steps to forecast.
        model: the name of a predictor, or a `models.GPD` whose predictor has this horizon.
        days: how many of the new city's first days are learned from. Later rows are only read as history.
        train_steps: updates of the denoiser. Those of the other stages follow from it.
        seed: fixes training.
        checkpoint_dir: where training saves its state, so that the same call resumes after an interruption.
        quiet: show no progress bar.

    Example:
        >>> import tsdiff_jax as td
        >>> source, new = (td.City(td.demo_table(days, seed)) for seed, days in enumerate([7, 3]))
        >>> transfer = td.Transfer(horizon=2, model="stid", train_steps=1).fit([source])
        >>> transfer.predict(new, num_samples=10, method="gpd").values.shape
        (10, 2, 3)
    """

    def __init__(
        self,
        horizon: int,
        *,
        model: Any = "stgcn",
        days: int = 3,
        train_steps: int = 1500,
        seed: int = 0,
        checkpoint_dir: str | Path | None = None,
        quiet: bool = False,
    ) -> None:
        for name, value, least in (
            ("horizon", horizon, 1),
            ("days", days, 1),
            ("train_steps", train_steps, 1),
            ("seed", seed, 0),
        ):
            check_count(name, value, least)
        model = model if isinstance(model, WeightGenerator) else models.GPD.named(str(model), horizon)
        if model.horizon != horizon:
            raise InputError(f"The predictor's horizon is {model.horizon}, but the task's is {horizon}.")
        self.plan = pretraining.Plan(model, horizon, days, train_steps, seed, checkpoint_dir)
        self.horizon, self.quiet = horizon, quiet
        self.validation: pd.Series | None = None  # each method's error in the last `predict`, the least first
        self._params: Params | None = None
        self._expected: dict[str, Any] = {}

    @property
    def params(self) -> Params:
        """The weights of the denoiser, of the prompt models and of the pooled predictor."""
        if self._params is None:
            raise InputError("This Transfer is not fitted. Call fit(cities) first.")
        return self._params

    def check(self, sources: Sequence[City], target: City | None = None) -> list[CityGraph]:
        """Read the sources, and raise now what fitting or predicting would raise only after training."""
        cities = [CityGraph.of(city) for city in ([sources] if not isinstance(sources, list | tuple) else sources)]
        if not cities or sum(len(city.weights) for city in cities) > MAX_REGIONS:
            raise InputError(f"The sources must hold from 1 to {MAX_REGIONS:,} regions in all.")
        if (fewest := min(city.day.max() + 1 for city in cities)) <= self.plan.days:
            raise InputError(f"A source has {fewest} days of data, and needs more than the target's {self.plan.days}.")
        if target is not None:
            self._target(target, _expectations(cities[0]))
        return [_matched(city, _expectations(cities[0])) for city in cities]

    @nn.precision("float32")
    def fit(self, sources: Sequence[City]) -> Self:
        """Learn from cities with plenty of data. All need the same step, and the same features if any."""
        cities = self.check(sources)
        with progress_bar("Training", 3, quiet=self.quiet) as update:
            trained = pretraining.train_regions(self.plan, cities)
            update(advance=1)
            prepared = pretraining.prepare(self.plan, cities, trained)
            update(advance=1)
            self._params, self._expected = pretraining.pretrain(self.plan, prepared), _expectations(cities[0])
        return self

    @nn.precision("float32")
    def generate(self, city: City, *, seed: int = 0) -> Params:
        """Return generated weights for the city's predictors, stacked as `(region, draw, ...)`."""
        return Adapter(self.plan, self.params, self._target(city, self._expected), seed).generated

    @nn.precision("float32")
    def predict(self, city: City, *, num_samples: int = 100, seed: int = 0, method: str | None = None) -> Samples:
        """Draw what follows the city's last row.

        Args:
            city: the new one.
            num_samples: paths.
            seed: fixes them.
            method: "gpd", "gpd, tuned", "pooled", "pooled, tuned", "last value" or "daily profile". By default, the one
                that does best on the last third of the days that are learned from.
        """
        params, graph = self.params, self._target(city, self._expected)
        check_request(num_samples, seed, self.horizon * len(graph.weights))
        if method not in (None, *METHODS):
            raise InputError(f"The method {method!r} is not known. Choose from {listing(METHODS)}.")
        adapter, item, schema = Adapter(self.plan, params, graph, seed), graph.item, graph.schema
        errors = adapter.validate(METHODS if method is None else (method,))
        sizes = {name: np.nanmean(np.abs(own) * adapter.scaler.scale) for name, own in errors.items()}
        self.validation = pd.Series(sizes, name="mean absolute error").sort_values(kind="stable")
        best = self.validation.index[0]
        now = np.array([len(item.index)])
        forecasts, volatility = adapter.method(best)(graph, now)[0], adapter.volatility(graph, now)[0]
        support = Limits.fit([item], schema.targets, None).given(item.values)
        support = Support.unlimited(len(support.unit))._replace(limits=support.limits, unit=support.unit)
        still = support.limits[0] == support.limits[1]  # a few still days do not make a constant
        support.limits[1], support.limits[0, still] = np.inf, 0 if np.nanmin(item.values) >= 0 else -np.inf
        blank = Paths.blank(item.at(schema.future_index(item, self.horizon)), support, item.last(schema.seasons[0]))
        return Samples(
            [blank.holding(adapter.paths(forecasts, errors[best], volatility, num_samples, seed), adapter.scaler)],
            schema,
        )

    def save(self, folder: str | Path) -> None:
        """Write the fitted task to a new folder, or over a saved one."""
        options = self.plan._replace(checkpoint_dir=None)._asdict()
        options["train_steps"] = options.pop("updates")
        saving.write(folder, {"task": "Transfer", "options": options, "expected": self._expected}, self.params)

    @classmethod
    def from_saved(cls, described: dict[str, Any], arrays: Params, custom: Sequence[type]) -> "Transfer":
        task = cls(**{name: saving.configuration(value, custom) for name, value in described["options"].items()})
        task._params, task._expected = arrays, described["expected"]
        return task

    def _target(self, city: City, expected: dict[str, Any]) -> CityGraph:
        graph = _matched(CityGraph.of(city), expected)
        rows = (~np.isnan(graph.first_days(self.plan.days).item.values).all(axis=1)).sum()
        if rows < (needed := max(4 * self.horizon, 18)):
            raise InputError(
                f"The new city's first {self.plan.days} days have {rows} rows with values, and {needed} are needed."
            )
        if np.isnan(graph.item.values[-1]).all():
            raise InputError("The new city's last row has no values, so there is nothing to forecast from. Remove it.")
        return graph


def _expectations(city: CityGraph) -> dict[str, Any]:
    return {"frequency": city.schema.frequency, "features": list(city.features)}


def _matched(city: CityGraph, expected: dict[str, Any]) -> CityGraph:
    if city.schema.frequency != expected["frequency"]:
        raise InputError(
            f"The cities' steps differ: {expected['frequency']} and {city.schema.frequency}. Resample one."
        )
    if set(city.features) != set(expected["features"]):
        raise InputError(
            f"The cities' features differ: {expected['features']} and {list(city.features)}. Give all the same."
        )
    return city._replace(features=city.features[expected["features"]])
