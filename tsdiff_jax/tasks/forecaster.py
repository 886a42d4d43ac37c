"""Forecasts from a table."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from tsdiff_jax import models, parallel, series, training
from tsdiff_jax.bases.calling import CONTEXT, Base
from tsdiff_jax.bases.chronos import Chronos
from tsdiff_jax.checks import check_count, check_request, check_steps
from tsdiff_jax.diffusion import Guidance
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import registry
from tsdiff_jax.models.first_stages.forecast.bijector import USUAL_CORRELATION
from tsdiff_jax.models.first_stages.forecast.blend import as_given
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.preprocessing.data_stats import shortfall
from tsdiff_jax.preprocessing.encoding import Encoding
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.returns import Returns
from tsdiff_jax.preprocessing.times import Horizon, asked_items, check_horizon, future_times
from tsdiff_jax.preprocessing.units import Units
from tsdiff_jax.results.constraints import Constraints
from tsdiff_jax.results.paths import Paths, stays_on_device
from tsdiff_jax.results.projection import Request, draw_constrained, find_regions
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.stats.factors import typical_loading
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import Table, find_column, flatten, listing
from tsdiff_jax.tables.items import clock, of_item, pick_item
from tsdiff_jax.tasks import blending
from tsdiff_jax.tasks.blending import as_base
from tsdiff_jax.tasks.dependence import StandardisedErrors, fit_dependence
from tsdiff_jax.tasks.progress import progress_bar
from tsdiff_jax.tasks.task import Sources, Task

_DAMAGED_HISTORIES = 0.1


class Forecaster(Task):
    """Draws joint paths of the next `horizon` steps of every target column. `TaskOptions` lists the other options.

    For a model of continuous time, `horizon` may be a duration: "6h" among dates, or a number in the times' unit.

    Args:
        horizon: steps to forecast.
        base: another forecaster, whose quantiles are calibrated, mixed with the model's own and joined into paths. It
            is the name or the folder of a Chronos model, or a function `(histories, horizon)` of a list of `History`.
            That returns `(history, lead, channel)` points, or a mapping from levels to such arrays.

    Example:
        >>> import tsdiff_jax as td
        >>> forecaster = td.Forecaster(horizon=6, train_steps=0).fit(td.demo_table(days=7))
        >>> samples = forecaster.predict(num_samples=10)
        >>> samples.values.shape
        (10, 6, 3)
        >>> list(samples.to_frame(level=90))
        ['unique_id', 'ds', 'mean', 'median', 'lo-90', 'hi-90']
    """

    job = "forecast"
    scaler_count = 3
    encodes = True

    def __init__(self, horizon: Horizon, *, base: Base | str | Path | None = None, **options: Any) -> None:
        if not registry.reads_real_times(options.get("model", registry.DEFAULT_MODEL)):
            check_count("horizon", horizon, 1)
        self.horizon = check_horizon(horizon)
        super().__init__(**options)
        self.options = {"horizon": self.horizon}
        if not registry.reads_real_times(self._choice):
            check_steps(self.horizon)
        if base is not None and not (
            registry.is_default(self._choice) or type(self._choice) is models.ResidualForecaster
        ):
            raise InputError("Only the default model takes a base. Leave model out.")
        self.base = as_base(base)

    def predict(
        self,
        history: Table | None = None,
        future: Table | None = None,
        *,
        at: Any = None,
        horizon: Horizon | None = None,
        num_samples: int = 100,
        seed: int = 0,
        constraints: Constraints = (),
        reject: bool = False,
        guidance: Guidance | None = None,
        first_sample: int = 0,
    ) -> Samples:
        """Draw what follows each item's last row.

        Args:
            history: the fitted table by default. A newer one, or one with new items, needs no refit.
            future: the known columns over the horizon, with their times and ids.
            at: for a model of continuous time, the times to answer at: a list, or a table with ids and times.
            horizon: fewer steps than the model was fitted for.
            num_samples: paths for each item.
            seed: fixes them.
            constraints: what every path keeps; see `Bound`, `Pin`, `Total` and `Order`.
            reject: draw until enough paths keep them, in place of moving each.
            guidance: maps the model's denoiser, which acts in its latent space, to the one that is used.
            first_sample: the number of the first path, to make a large draw in parts.
        """
        items = self._still_running(self.schema, self._items(history), future, self.recipe.length)
        later = self.following(self.schema, items, future, at, horizon)
        request = Request(num_samples, seed, constraints, reject, first_sample)
        paths = self._guided(guidance).continue_items(items, later, request)
        return Samples(paths, self.schema, first_sample, joint=self._fitted.loadings is not None)

    def window(
        self, history: Table | None = None, future: Table | None = None, *, item: Hashable = None
    ) -> series.Window:
        """Return the standardised window that `predict` gives the model. Among many items, name one."""
        chosen = pick_item(self._items(history), item)
        window = self._asked_windows([chosen], self.following(self.schema, [chosen], future))[0]
        return jax.tree.map(jax.numpy.asarray, window)

    def check(
        self,
        table: Table,
        future: Table | None = None,
        *,
        at: Any = None,
        num_samples: int = 100,
        constraints: Constraints = (),
    ) -> None:
        """Raise now what `fit(table).predict(future=future)` would raise only after training."""
        schema, items = self.read(table)
        self._check_table(schema, items)
        self._measure(schema, items)
        items = self._still_running(schema, items, future, None)
        later = self.following(schema, items, future, at)
        check_request(num_samples, 0, sum(one.values.size for one in later))
        find_regions(constraints, _blanks(self._limits(schema, items), items, later), schema.targets)

    def following(
        self, schema: Schema, items: Sequence[Item], future: Table | None, at: Any = None, horizon: Any = None
    ) -> list[Item]:
        """Return what follows each item, with no values but with the known covariates."""
        horizon = self.horizon if horizon is None else check_horizon(horizon)
        if horizon != self.horizon and not (
            isinstance(horizon, int) and isinstance(self.horizon, int) and horizon < self.horizon
        ):
            raise InputError(
                f"The model was fitted for a horizon of {self.horizon}, and cannot give {horizon}. Fit a new one."
            )
        if not schema.irregular and at is None:
            known = schema.future_known(future, items, horizon)
            return [item.at(schema.future_index(item, horizon), own) for item, own in zip(items, known, strict=True)]
        usual = [future_times(schema, item, horizon) for item in items]
        if bool(schema.known) != (future is not None) or (future is not None and at is not None):
            raise InputError(
                "Known columns need a future table, whose rows are the times to answer at; others take none."
            )
        if future is None and at is None:
            later = [item.at(times) for item, times in zip(items, usual, strict=True)]
        else:
            later = asked_items(schema, at if future is None else future, items, with_known=future is not None)
        for item, ahead, times in zip(items, later, usual, strict=True):
            check_steps(len(ahead.index))
            if not item.index[-1] < ahead.index[0] <= ahead.index[-1] <= times[-1]:
                raise InputError(
                    f"The times{of_item(item.id)} must follow {item.index[-1]} and end by {times[-1]}, the horizon."
                )
        return later

    def continue_items(self, items: Sequence[Item], later: Sequence[Item], request: Request) -> list[Paths]:
        """Draw the values of each of the `later` items, from the one of `items` before it."""
        fitted, columns = self._fitted, self.schema.targets
        steps = max(len(one.index) for one in later)
        steps = parallel.bucket(steps, 8) if self.schema.irregular else self.horizon
        check_request(request.num_samples, request.seed, len(items) * steps * len(columns))
        windows = self._asked_windows(items, later, steps)
        blanks = _blanks(fitted.limits, items, later)

        def draw(count: int, seed: int) -> list[Paths]:
            with progress_bar("Sampling", len(items) * count, quiet=self.quiet) as update:
                drawn = self.sample_paths(
                    series.stack(windows),
                    first_sample=request.first_sample,
                    labels=np.array([self.label(item, -1) for item in items]),
                    loadings=self._loadings(items),
                    num_samples=count,
                    seed=seed,
                    keep=slice(-steps, None),
                    on_device=stays_on_device(len(items), count * steps * len(columns)),
                    on_progress=lambda count: update(advance=count),
                )
            own = (paths[:, : len(blank.index)] for paths, blank in zip(drawn, blanks, strict=True))
            return [
                blank.holding(*decoded)
                for blank, decoded in zip(blanks, map(fitted.units.decode, items, own, items), strict=True)
            ]

        return draw_constrained(draw, blanks, columns, request)

    def _learn(self, schema: Schema, items: Sequence[Item]) -> None:
        if isinstance(self.base, Chronos):
            self.base = self.base.pinned()
        super()._learn(schema, items)
        if len(items) > 1 and isinstance(self.model, models.SharesNoise):
            self._state = dataclasses.replace(self._fitted, loadings=self._fit_loadings(items))
        if self.base:
            self._blend(self.base, items)

    def _fit_loadings(self, items: Sequence[Item]) -> np.ndarray:
        if shortfall(self.schema, items, self.horizon):
            return np.full((len(items), 1), USUAL_CORRELATION**0.5, np.float32)
        whole = [_without_spikes(self.standardise(item)) for item in items]
        errors_of = functools.partial(parallel.map_windows, StandardisedErrors(self.model), self.params)
        with self._precision_for(self.model):
            times, sizes = [item.index for item in items], {"length": self.recipe.length, "horizon": self.horizon}
            return fit_dependence(times, whole, errors_of, **sizes)

    def _blend(self, base: Base, items: Sequence[Item]) -> None:
        """Put the model on top of the base. With no gradient steps the base is not called, and is left as it is."""
        too_short = bool(shortfall(self.schema, items, self.horizon))
        notes = {"base": vars(base) if isinstance(base, Chronos) else {}, "too_short": too_short}
        recipe = self.recipe._replace(model=blending.blended(self.recipe.model))
        self._state = fitted = dataclasses.replace(self._fitted, recipe=recipe, notes=notes)
        cases, params, loadings = (
            blending.past_cases(items, self.horizon, base),
            self.params | {"base": as_given()},
            None,
        )
        if self._settings.get("train_steps") != 0 and len(cases.item) and not too_short:
            before, later = cases.split(items, self.horizon)
            windows = series.stack(self._asked_windows(before, later))
            windows.values[:, -self.horizon :] = [one.values for one in map(self.standardise, before, later)]
            with self._precision_for(self.model):
                params, loadings = blending.fit_blend(self.model, params, windows, cases, len(items))
        trained, loadings = fitted.trained._replace(params=params), fitted.loadings if loadings is None else loadings
        self._state = dataclasses.replace(fitted, trained=trained, loadings=loadings)

    def _asked_windows(self, items: Sequence[Item], later: Sequence[Item], steps: int | None = None) -> list[Any]:
        """Return each item's window, with the base's quantiles in it if there is a base."""
        windows = [self._window(item, ahead, steps) for item, ahead in zip(items, later, strict=True)]
        if not self.base:
            return windows
        asked = blending.with_quantiles(windows, self.base, self._fitted.units, items, later, self.horizon)
        if len(asked[0].levels) == 1 and self._fitted.notes["too_short"]:
            raise InputError("The base gives points, and the table is too short to show their errors. Give quantiles.")
        return asked

    def _check_table(self, schema: Schema, items: Sequence[Item]) -> None:
        if not self.base:
            super()._check_table(schema, items)

    def _encoding(self, schema: Schema, items: Sequence[Item], limits: Limits, returns: Returns) -> Encoding:
        return Encoding() if self.base else super()._encoding(schema, items, limits, returns)

    def _fit_model(
        self, schema: Schema, units: Units, limits: Limits, items: Sequence[Item], data: DataStats, recipe: Recipe
    ) -> tuple[training.Trained, Any]:
        if not shortfall(schema, items, self.horizon):
            return super()._fit_model(schema, units, limits, items, data, recipe)
        whole = self._standardise(schema, units, limits, items[0], items[0]).cut(0, recipe.length)
        window = whole.window(np.zeros(whole.values.shape, bool))
        return blending.untrained(recipe.model, window), window

    @classmethod
    def from_saved(cls, described: dict[str, Any], arrays: dict[str, Any], custom: Sequence[type]) -> Self:
        task = super().from_saved(described, arrays, custom)
        task.base = Chronos(**named) if (named := described["notes"].get("base")) else None
        return task

    def _loadings(self, items: Sequence[Item]) -> np.ndarray | None:
        """A new item gets the mean correlation."""
        if (fitted := self._fitted.loadings) is None:
            return None
        by_id, usual = (
            dict(zip((as_key(one.id) for one in self._fitted.history), fitted, strict=True)),
            typical_loading(fitted),
        )
        return np.stack([by_id.get(as_key(item.id), usual) for item in items])

    def _measure(self, schema: Schema, items: Sequence[Item]) -> DataStats:
        check_steps(1 if schema.irregular else self.horizon, len(schema.targets))
        return super()._measure(schema, items)

    def training_windows(self, whole: list[series.Series], data: DataStats, recipe: Recipe) -> Sources:
        whole = [_without_spikes(one) for one in whole]
        if data.timing:
            most = np.clip(1.5 * data.timing.horizon / data.timing.span(recipe.length, 0.5), 0.1, 1)
            return training.split_windows(whole, length=recipe.length, mask=series.RowMask(float(most), at_end=True))
        mask = series.HorizonMask(self.horizon, _DAMAGED_HISTORIES)
        return training.split_windows(whole, length=recipe.length, mask=mask, scored_steps=self.horizon)

    def _history(self, items: Sequence[Item], recipe: Recipe) -> tuple[Item, ...]:
        return tuple(item.last(max(recipe.length, CONTEXT * bool(self.base))) for item in items)

    def _still_running(
        self, schema: Schema, items: Sequence[Item], future: Table | None, length: int | None
    ) -> list[Item]:
        """Leave out, and name, the items with no recent value or no future rows. If most are such, it is a mistake."""
        listed = None if future is None or schema.id_col is None else find_column(flatten(future), schema.id_col)
        ids = None if listed is None else set(map(as_key, flatten(future)[listed].unique()))
        recent = slice(None) if length is None or schema.irregular else slice(self.horizon - length, None)
        ended = [
            (ids is not None and as_key(item.id) not in ids) or np.isnan(item.values[recent]).all() for item in items
        ]
        if not 0 < sum(ended) <= len(items) / 2:
            return list(items)
        if length:
            names = listing(item.id for item in itertools.compress(items, ended))
            warnings.warn(f"Not forecast, for want of recent values or of future rows: {names}.", stacklevel=3)
        return [item for item, has_ended in zip(items, ended, strict=True) if not has_ended]

    def _items(self, history: Table | None) -> Sequence[Item]:
        return self._fitted.history if history is None else self.schema.split(history)

    def _window(self, item: Item, later: Item, steps: int | None = None) -> series.Window:
        """Return a window whose last `steps` start with the `later` ones."""
        if not self.schema.irregular and len(later.index) < self.horizon:
            later = later.at(self.schema.future_index(item, self.horizon))
        ahead, length = len(later.index), self.recipe.length
        history = length if self.schema.irregular else length - ahead
        recent = item.last(history)
        if self.schema.irregular:  # training has shown no longer window than its span
            earliest = clock(later.index)[-1] - self._fitted.notes["span"]
            recent = recent.last(max((clock(recent.index) >= earliest).sum(), 1))
        if np.isnan(recent.values).all() and not self.schema.irregular:
            raise InputError(
                f"The last {len(recent.index)} steps{of_item(item.id)} have no values, so there is nothing to "
                "forecast from. Remove those rows."
            )
        unknown = dataclasses.replace(later, values=later.values * np.nan, past=later.past * np.nan)
        parts: dict[str, Any] = {
            name: np.vstack([getattr(one, name) for one in (recent, unknown)]) for name in ("values", "known", "past")
        }
        extended = dataclasses.replace(recent, index=recent.index.append(later.index), **parts)
        whole = self.standardise(item, extended)
        past = _without_spikes(whole.cut(0, len(recent.index))).values
        whole = whole._replace(values=np.vstack([past, whole.values[len(past) :]]))
        whole = whole.cut(len(recent.index) - history, len(recent.index) + (steps or ahead))
        target = np.zeros(whole.values.shape, bool)
        target[history : history + ahead] = True
        return whole.window(target)

    def _notes(self, items: Sequence[Item], data: DataStats, recipe: Recipe) -> dict[str, Any]:
        return {"span": data.timing.span(recipe.length, 0.95)} if data.timing else {}


def _without_spikes(whole: series.Series) -> series.Series:
    """A seasonal forecast would repeat one wild value in every cycle, so it is read as a gap."""
    effects = whole.effects
    adjusted = whole.values if effects is None else (whole.values - effects[..., 1]) / np.exp(effects[..., 0])
    return whole._replace(values=np.where(series.find_spikes(adjusted, whole.known), np.nan, whole.values))


def _blanks(limits: Limits, items: Sequence[Item], later: Sequence[Item]) -> list[Paths]:
    def blank(item: Item, ahead: Item) -> Paths:
        support = limits.given(item.values)
        support.limits[0] = np.where(
            support.rising, np.fmax(np.fmax.reduce(item.values), support.limits[0]), support.limits[0]
        )
        unknown = dataclasses.replace(ahead, values=ahead.values * np.nan)
        return Paths.blank(unknown, support, item.last(3 * len(ahead.index) + 12))

    return list(map(blank, items, later))
