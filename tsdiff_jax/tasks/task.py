"""What the tasks share: the steps from a table to a fitted model, and from that to its draws."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
import pandas as pd

from tsdiff_jax import diffusion, models, nn, series, training
from tsdiff_jax.checks import MAX_CHANNELS, check_window
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import registry
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.preprocessing.data_stats import measure, shortfall
from tsdiff_jax.preprocessing.encoding import Encoding
from tsdiff_jax.preprocessing.limits import Bounds, Limits
from tsdiff_jax.preprocessing.returns import Returns
from tsdiff_jax.preprocessing.units import Units
from tsdiff_jax.results.constraints import Constraints
from tsdiff_jax.tables import Item, Schema, stable_hash, step_number
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import Table
from tsdiff_jax.tasks import saving, weights
from tsdiff_jax.tasks.fitted import Fitted
from tsdiff_jax.tasks.options import TaskOptions, check_calls
from tsdiff_jax.tasks.progress import progress_bar

Sources = tuple[training.Examples, training.Examples | None]  # for training, and for validation


class Reading(NamedTuple):
    """How a table was understood. `check`, `describe` and `fit` take it in place of the table, and read no more."""

    schema: Schema
    items: list[Item]


class Task(TaskOptions):
    """The base of the estimators. It reads a table, sizes a model, trains it, and saves and loads it.

    A subclass sets `job`, defines `training_windows`, and adds the method that draws its answer.
    """

    scaler_count: ClassVar[int | None] = None  # values that an item needs for a scale of its own, if it may have one
    encodes: ClassVar[bool] = False  # whether it decodes its draws, so that a model may see totals and angles encoded
    _state: Fitted | None = None

    @property
    def model(self) -> Any:
        """The fitted model's configuration, for use with the core."""
        model = self._fitted.recipe.model
        return model if self.precision == "auto" else models.with_precision(model, self.precision)

    @property
    def recipe(self) -> Recipe:
        """The fitted model's window length and training settings."""
        return self._fitted.recipe

    @property
    def params(self) -> models.Params:
        """All that was fitted, as the model's methods take it."""
        return self._fitted.trained.params

    @property
    def bounds(self) -> Bounds:
        """The declared limits of the draws. They may be changed after fitting."""
        return self._bounds

    @bounds.setter
    def bounds(self, bounds: Bounds) -> None:
        if self._state:
            self._state = dataclasses.replace(
                self._state, limits=self._state.limits.bounded(bounds, self.schema.targets)
            )
        self._bounds = bounds

    @property
    def schema(self) -> Schema:
        """The columns and the time axis of the fitted table."""
        return self._fitted.schema

    @property
    def loss_history(self) -> pd.DataFrame:
        """The loss at each update, through all stages, and the validation loss where it was measured."""
        _, loss, validation = self._fitted.trained
        return pd.DataFrame(
            {"loss": loss, "validation_loss": validation}, pd.RangeIndex(1, len(loss) + 1, name="update")
        )

    def scaler(self, item: Hashable = None) -> series.Scaler:
        """Return the map between a fitted item's units and the core's."""
        return self._fitted.units.by_item.get(as_key(item), self._fitted.units.shared["values"])

    def read(self, table: Table | Reading) -> Reading:
        """Return how `fit` would understand a table, and its items."""
        if isinstance(table, Reading):
            return table
        schema = Schema.infer(
            table, self._roles, irregular=self.job == "classify" or registry.reads_real_times(self._choice)
        )
        if len(schema.targets) > MAX_CHANNELS:
            raise InputError(
                f"The table has {len(schema.targets):,} channels, and the limit is {MAX_CHANNELS:,}. Time must run "
                "down the rows. Pick some with target, or give them as items with an id column."
            )
        return Reading(schema, schema.split(table))

    def describe(self, table: Table | None = None) -> str:
        """Say in one line how the fitted table was understood, or how `table` would be."""
        if table is None:
            schema, limits = self.schema, self._fitted.limits
        else:
            schema, items = self.read(table)
            limits = self._limits(schema, items)
        return "; ".join([schema.describe(), *limits.describe(schema.targets)])

    def check(self, table: Table, *, num_samples: int = 100, constraints: Constraints = ()) -> None:
        """Raise now what fitting this table, and then drawing with these options, would raise only after training."""
        schema, items = self.read(table)
        self._check_table(schema, items)
        self._measure(schema, items)

    def fit(self, table: Table) -> Self:
        """Learn from a table, in place of anything learned before."""
        self._learn(*self.read(table))
        return self

    def _learn(self, schema: Schema, items: Sequence[Item]) -> None:
        self._check_table(schema, items)
        limits, returns = self._limits(schema, items), Returns.of(self._log_returns, schema.targets)
        encoding = self._encoding(schema, items, limits, returns)
        data = self._measure(schema, encoding.items(items))
        recipe = registry.find_recipe(self._choice, data)
        settings = dataclasses.replace(recipe.settings, **self._settings)
        self._check_sampler(recipe.model)
        least_count = None if recipe.shared_scale else self.scaler_count
        units = Units.fit(items, least_count, returns, encoding)
        if isinstance(recipe.model, models.TakesEffects) and recipe.model.takes_effects and least_count:
            units = units.with_effects(schema, items, data.seasons)
        recipe = recipe._replace(settings=settings)
        with self._precision_for(recipe.model):
            trained, window = self._fit_model(schema, units, limits, items, data, recipe)
        kept = self._history(items, recipe), self._notes(items, data, recipe)
        self._state = Fitted(schema, units, limits, recipe, trained, *kept, example=window)

    def _fit_model(
        self, schema: Schema, units: Units, limits: Limits, items: Sequence[Item], data: DataStats, recipe: Recipe
    ) -> tuple[training.Trained, Any]:
        """Also return the shapes of a window."""
        windows, validation = self._windows(schema, units, limits, items, data, recipe)
        window, settings = jax.eval_shape(windows.draw, jax.random.key(0)), recipe.settings
        check_window(window.values.shape, models.footprint_of(recipe.model, window).training)
        if self._start is not None:
            weights.check_start(recipe.model, self._start, window)
        if self._start is None or settings.train_steps:
            inputs = recipe.model, windows, validation, dataclasses.replace(settings, optimizer=self._optimizer)
            trained = self._train("Training", training.train, *inputs, start=self._start)
        else:
            trained = training.Trained(jax.tree.map(np.array, self._start), np.zeros(0), np.zeros(0))
        return self._distil_on(windows, recipe, trained) if self._distil else trained, window

    def distilled(self, table: Table, calls: int = 2) -> Self:
        """Return what `distil=calls` would have made of this fitted task, from the table that it was fitted on."""
        fitted, twin = self._fitted, copy.copy(self)
        if self._distil:
            raise InputError("This model is distilled already.")
        twin._distil, twin._sampler, items = check_calls(calls), None, fitted.schema.split(table)
        twin._check_sampler(self.model)
        with self._precision_for(self.model):
            data = self._measure(fitted.schema, fitted.units.encoding.items(items))
            windows, _ = self._windows(fitted.schema, fitted.units, fitted.limits, items, data, fitted.recipe)
            twin._state = dataclasses.replace(fitted, trained=twin._distil_on(windows, fitted.recipe, fitted.trained))
        return twin

    def _windows(
        self, schema: Schema, units: Units, limits: Limits, items: Sequence[Item], data: DataStats, recipe: Recipe
    ) -> Sources:
        whole = (self._standardise(schema, units, limits, item, item) for item in items)
        return self.training_windows(
            [one._replace(values=series.clip_outliers(one.values)) for one in whole], data, recipe
        )

    def _distil_on(self, windows: training.Examples, recipe: Recipe, trained: training.Trained) -> training.Trained:
        usual = recipe.settings
        budget = training.Settings(usual.train_steps // 4, min(usual.batch_size, 8), 1e-3, 0, seed=usual.seed)
        params = self._train("Distilling", training.distil, recipe.model, trained.params, windows, self.sampler, budget)
        return trained._replace(params=params)

    def _train(self, title: str, function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        with progress_bar(title, inputs[-1].train_steps, quiet=self.quiet) as update:
            return function(
                *inputs,
                checkpoint_dir=self.checkpoint_dir,
                on_progress=lambda done, loss: update(completed=done, description=f"{title}, loss {loss:.3f}"),
                on_metrics=self._on_progress,
                **options,
            )

    def unfitted(self) -> Self:
        """Return a task with the same options that has learned nothing."""
        twin = copy.copy(self)
        twin._state = None
        return twin

    def save(self, folder: str | Path) -> None:
        """Write the fitted task to a new folder, or over a saved one. A forecaster keeps its latest rows too."""
        fitted, arrays = self._fitted.to_saved()
        name = next(kind.__name__ for kind in type(self).__mro__ if Task in kind.__bases__)
        saving.write(folder, {"task": name} | self._options_to_saved() | fitted, arrays)

    @classmethod
    def from_saved(cls, described: dict[str, Any], arrays: dict[str, Any], custom: Sequence[type]) -> Self:
        fitted = Fitted.from_saved(described, arrays, custom)
        task = cls._from_saved_options(described, fitted, custom)
        task._state = fitted
        return task

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise InputError(f"This {type(self).__name__} is not fitted. Call fit(table) first.")
        return self._state

    def training_windows(self, whole: list[series.Series], data: DataStats, recipe: Recipe) -> Sources:
        """Return what draws training and validation windows from the standardised series, as `split_windows` does."""
        raise NotImplementedError

    def _history(self, items: Sequence[Item], recipe: Recipe) -> tuple[Item, ...]:
        return ()

    def _notes(self, items: Sequence[Item], data: DataStats, recipe: Recipe) -> dict[str, Any]:
        return {}

    def _calendar(self, schema: Schema, index: pd.Index) -> np.ndarray:
        return schema.calendar(index)

    def _check_table(self, schema: Schema, items: Sequence[Item]) -> None:
        if reason := shortfall(schema, items, self.horizon):
            raise InputError(reason)

    def _limits(self, schema: Schema, items: Sequence[Item]) -> Limits:
        return Limits.fit(items, schema.targets, self._bounds, self._supports)

    def _encoding(self, schema: Schema, items: Sequence[Item], limits: Limits, returns: Returns) -> Encoding:
        """A configuration or given weights may be for the table's own channels, so only a name gets encoded ones."""
        if not (self.encodes and isinstance(self._choice, str) and self._start is None):
            return Encoding()
        has_start = self.job != "generate"
        return Encoding.of(limits.inferred, items, increments=has_start and not schema.irregular, but=returns.priced)

    def _measure(self, schema: Schema, items: Sequence[Item]) -> DataStats:
        return measure(self.job, schema, items, self.horizon, self._context)

    def _check_sampler(self, model: Any) -> None:
        if self.sampler is not None:
            if not isinstance(model, models.DiffusionModel):
                raise InputError(
                    f"{type(model).__name__} is not a diffusion model, so it takes no sampler and no distil."
                )
            self.sampler.levels(model.process.schedule)

    def standardise(self, item: Item, part: Item | None = None) -> series.Series:
        """Return an item as the model sees it, or a `part` or a continuation of it in that item's units."""
        return self._standardise(self.schema, self._fitted.units, self._fitted.limits, item, part or item)

    def _standardise(self, schema: Schema, units: Units, limits: Limits, item: Item, part: Item) -> series.Series:
        calendar = self._calendar(schema, part.index)[:, : None if self._reads_calendar else 0]
        return units.series(schema, item, part, calendar, limits)

    def sample_paths(self, windows: series.Window, **options: Any) -> Any:
        """Return `models.sample_paths` of the fitted model, with this task's sampler and precision."""
        with self._precision_for(self.model):
            return models.sample_paths(
                self.model,
                self._fitted.placed_params(),
                windows,
                sampler=self.sampler or self.recipe.sampler,
                **options,
            )

    def _guided(self, guidance: diffusion.Guidance | None) -> Self:
        """Return this task with the guidance in its sampler."""
        if guidance is None:
            return self
        twin = copy.copy(self)
        twin.sampler = dataclasses.replace(
            self.sampler or self.recipe.sampler or diffusion.DPMSolver(), guidance=guidance
        )
        twin._check_sampler(self.model)
        return twin

    def _precision_for(self, model: Any) -> AbstractContextManager[None]:
        return models.precision_for(model) if self.precision == "auto" else nn.precision(self.precision)

    def label(self, item: Item, step: int) -> tuple[int, int]:
        """Return what the noise of the window at an item's `step` depends on, besides the seed and the path."""
        return stable_hash(item.id), step_number(self.schema, item.index[step])
