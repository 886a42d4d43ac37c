"""Filling the gaps of a table."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from tsdiff_jax import models, series, training
from tsdiff_jax.checks import check_request
from tsdiff_jax.diffusion import Guidance
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import registry
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.times import asked_items
from tsdiff_jax.results.constraints import Constraints
from tsdiff_jax.results.imputation import Imputation
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.projection import Request, draw_constrained, find_regions
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.columns import Table
from tsdiff_jax.tasks.filling import Draw, fill_series
from tsdiff_jax.tasks.self_check import SelfCheck, hide_similar_gaps
from tsdiff_jax.tasks.task import Sources, Task, pick_item

_HARMONICS = 4
_USUAL_GAPS = series.MixedMask(
    (series.NAMED_MASKS["rm"], series.BlockMask(channel_share=0.3), series.NAMED_MASKS["bm"])
)
_UNEVEN_GAPS = series.MixedMask((series.RowMask(), series.RandomMask(0.05, 0.5), series.RowMask(), _USUAL_GAPS))

Masks = str | series.Mask | Sequence[str | series.Mask] | None


class Imputer(Task):
    """Draws joint values for the missing cells of every target column. `Task` lists the other options.

    Args:
        mask: what training hides: "rm", "rbm", "bm", "tf", a `series.Mask`, or several of these. By default half
            of the windows get gaps copied from the table, and the rest get points, blocks and blackouts.

    Example:
        >>> import tsdiff_jax as td
        >>> table = td.demo_table(days=7)
        >>> table.iloc[50:53, 0] = None
        >>> filled = td.Imputer(train_steps=0).fit(table).impute(table, num_samples=10).to_table()
        >>> filled.shape, int(filled.isna().sum().sum())
        ((168, 3), 0)
    """

    job = "impute"
    scaler_count = 30

    def __init__(self, *, mask: Masks = None, **options: Any) -> None:
        if options.get("log_returns"):
            raise InputError("Returns drawn in a gap would not meet the price after it. Leave log_returns out.")
        super().__init__(**options)
        self.options = {"mask": _find_mask(mask or (_UNEVEN_GAPS if registry.reads_real_times(self._choice) else None))}

    def impute(
        self,
        table: Table,
        *,
        at: Any = None,
        num_samples: int = 100,
        seed: int = 0,
        constraints: Constraints = (),
        reject: bool = False,
        guidance: Guidance | None = None,
        first_sample: int = 0,
    ) -> Any:
        """Fill a table with the fitted columns. A long series is filled window by window, and each path is
        conditioned on its own earlier draws.

        It returns an `Imputation` or, with `at`, the `Samples` at just those times. The other options are as
        in `Forecaster.predict`.
        """
        items, asked = _with_times(self.schema, self.schema.split(table), at)
        blanks = _blanks(self._fitted.limits, items)
        draw = functools.partial(self._guided(guidance)._fill_items, items, blanks, first_sample)
        request = Request(num_samples, seed, constraints, reject, first_sample)
        paths = draw_constrained(draw, blanks, self.schema.targets, request)
        if not asked:
            return Imputation(paths, self.schema, first_sample, table, items)
        answers = [one.at_steps(one.index.get_indexer(own.index)) for one, own in zip(paths, asked, strict=True)]
        return Samples(answers, self.schema, first_sample)

    def window(self, table: Table, *, item: Hashable = None) -> series.Window:
        """Return an item's rows as one standardised window, whose targets are its gaps."""
        whole = self.standardise(pick_item(self.schema.split(table), item))
        return jax.tree.map(jax.numpy.asarray, whole.window(np.isnan(whole.values)))

    def check(self, table: Table, *, at: Any = None, num_samples: int = 100, constraints: Constraints = ()) -> None:
        """Raise now what `fit(table).impute(table)` would raise only after training."""
        schema, items = self.read(table)
        items, _ = _with_times(schema, items, at)
        check_request(num_samples, 0, sum(int(np.isnan(item.values).sum()) for item in items))
        find_regions(constraints, _blanks(Limits.fit(items, schema.targets, self._bounds), items), schema.targets)

    def self_check(self, table: Table, *, num_samples: int = 50, seed: int = 0) -> SelfCheck | None:
        """Hide gaps shaped like the table's own in rows that training held out, fill them, and score that.

        Returns None if the table has no gaps, or no known cell to put one on.
        """
        trials, unseen = hide_similar_gaps(
            self.schema.split(table), self.recipe.length, seed, uneven=self.schema.irregular
        )
        if not trials:
            return None
        items = [trial.gappy for trial in trials]
        paths = self._fill_items(items, _blanks(self._fitted.limits, items), 0, num_samples, seed)
        return SelfCheck.of(trials, paths, unseen)

    def _fill_items(
        self, items: Sequence[Item], blanks: Sequence[Paths], first_sample: int, num_samples: int, seed: int
    ) -> list[Paths]:
        """Draw the missing cells of each of `items`."""
        fitted = self._fitted
        check_request(num_samples, seed, sum(int(np.isnan(item.values).sum()) for item in items))
        sample = functools.partial(self.sample_paths, seed=seed, first_sample=first_sample)
        draw = Draw(fitted.recipe, sample, lambda at, step: self.label(items[at], step), num_samples)
        drawn = fill_series([self.standardise(item) for item in items], draw, quiet=self.quiet)
        return [
            blank.holding(own, fitted.units.scaler(item)) for blank, own, item in zip(blanks, drawn, items, strict=True)
        ]

    def training_windows(self, whole: list[series.Series], data: DataStats, recipe: Recipe) -> Sources:
        return training.split_windows(whole, length=recipe.length, mask=self.options["mask"])

    def _calendar(self, schema: Schema, index: pd.Index) -> np.ndarray:
        # A forecast reads the data of a day from its history; a gap's window may not hold a whole day.
        return schema.calendar(index, harmonics=_HARMONICS)


def fill_once(whole: list[series.Series], data: DataStats, seed: int) -> list[series.Series]:
    """Return standardised series with one draw of the untrained default model in their gaps."""
    if not any(np.isnan(one.values).any() for one in whole):
        return whole
    recipe = registry.find_recipe(registry.DEFAULT_MODEL, replace(data, job="impute", context=None))
    windows, _ = training.split_windows(whole, length=recipe.length, mask=_USUAL_GAPS, hold_out=False)
    params = training.train(recipe.model, windows, None, training.Settings(0, seed=seed)).params
    filled = [one._replace(values=one.values.copy()) for one in whole]
    draw = Draw(recipe, functools.partial(models.sample_paths, recipe.model, params, seed=seed), lambda *at: at, 1)
    for one, drawn in zip(filled, fill_series(whole, draw), strict=True):
        one.values[np.isnan(one.values)] = drawn[0]
    return filled


def _with_times(schema: Schema, items: list[Item], at: Any) -> tuple[list[Item], list[Item]]:
    """Return the items with empty rows at the times asked for, and those rows alone."""
    if at is None:
        return items, []
    asked = asked_items(schema, at, items)
    return [item.at(item.index.union(own.index)) for item, own in zip(items, asked, strict=True)], asked


def _blanks(limits: Limits, items: Sequence[Item]) -> list[Paths]:
    return [Paths.blank(item, limits.given(item.values)) for item in items]


def _find_mask(choice: Masks) -> series.Mask:
    if not choice:
        return series.MixedMask((series.HistoricalMask(_USUAL_GAPS), _USUAL_GAPS))
    if isinstance(choice, list | tuple):
        return series.MixedMask(tuple(map(_find_mask, choice)))
    mask = series.NAMED_MASKS.get(choice.lower()) if isinstance(choice, str) else choice
    if isinstance(mask, type) or not isinstance(mask, series.Mask):
        raise InputError(f"The mask {choice!r} is not known. Choose from {', '.join(series.NAMED_MASKS)}.")
    return mask
