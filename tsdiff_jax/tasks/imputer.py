"""Filling the gaps of a table."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from tsdiff_jax import models, series, training
from tsdiff_jax.checks import check_request
from tsdiff_jax.diffusion import Guidance
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import registry
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.preprocessing.faults.screening import fit_detector, hidden, p_values, without_wild
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.times import asked_items
from tsdiff_jax.results.anomalies import anomaly_rows
from tsdiff_jax.results.constraints import Constraints
from tsdiff_jax.results.imputation import Imputation
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.projection import Request, draw_constrained, find_regions
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.columns import Table, listing
from tsdiff_jax.tables.items import pick_item
from tsdiff_jax.tasks.filling import Draw, fill_series
from tsdiff_jax.tasks.lines import around_lines
from tsdiff_jax.tasks.self_check import SelfCheck, gap_pattern, hide_gaps, in_every_column
from tsdiff_jax.tasks.task import Sources, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HARMONICS = 4
_CHECKED_PATHS = 50
_USUAL_GAPS = series.MixedMask(
    (series.NAMED_MASKS["rm"], series.BlockMask(channel_share=0.3), series.NAMED_MASKS["bm"])
)
_COPIED_GAPS = series.MixedMask((series.HistoricalMask(_USUAL_GAPS), _USUAL_GAPS))
_UNEVEN_GAPS = series.MixedMask((series.RowMask(), series.RandomMask(0.05, 0.5), series.RowMask(), _USUAL_GAPS))

Masks = str | series.Mask | Sequence[str | series.Mask] | None


class Imputer(Task):
    """Draws joint values for the missing cells of every target column. `TaskOptions` lists the other options.

    Args:
        mask: what training hides: "rm", "rbm", "bm", "tf", a `series.Mask`, or several of these. By default half
            of the windows get gaps copied from the table, and the rest get points, blocks and blackouts.
        fallback: centre a column's fills on straight lines if those have the lower error on held-out gaps. By default
            only the default model does.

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
    encodes = True

    def __init__(self, *, mask: Masks = None, fallback: bool | None = None, **options: Any) -> None:
        if options.get("log_returns"):
            raise InputError("Returns drawn in a gap would not meet the price after it. Leave log_returns out.")
        super().__init__(**options)
        mask = _find_mask(mask) if mask else None
        self.options = {"mask": mask, "fallback": registry.is_default(self._choice) if fallback is None else fallback}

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
        replace_anomalies: float = 0.0,
    ) -> Any:
        """Fill a table with the fitted columns. A long series is filled window by window, and each path is
        conditioned on its own earlier draws.

        It returns an `Imputation` or, with `at`, the `Samples` at just those times. `replace_anomalies` is a
        false-alarm rate, at which the readings that `anomalies` flags are filled too. Otherwise a wild reading is kept,
        but no fill is conditioned on it. The other options are as in `Forecaster.predict`.
        """
        items, asked = _with_times(self.schema, self.schema.split(table), at)
        if replace_anomalies:
            items = hidden(items, [p < 1 for p in self._chances(items, replace_anomalies)])
        believed, request = self._believed(items), Request(num_samples, seed, constraints, reject, first_sample)
        blanks = _blanks(self._fitted.limits, items, believed)
        fill = functools.partial(self._guided(guidance)._fill_items, believed, first_sample, lines=guidance is None)

        def draw(count: int, seed: int) -> list[Paths]:
            return list(map(Paths.overruled, fill(count, seed), blanks))

        paths = draw_constrained(draw, blanks, self.schema.targets, request)
        if not asked:
            return Imputation(paths, self.schema, first_sample, table, items)
        answers = [one.at_steps(one.index.get_indexer(own.index)) for one, own in zip(paths, asked, strict=True)]
        return Samples(answers, self.schema, first_sample)

    def anomalies(
        self, table: Table, *, rate: float = 0.01, level: float = 90, num_samples: int = 100, seed: int = 0
    ) -> pd.DataFrame:
        """Find the readings that the cells around them make surprising: spikes, short shifts, drifts and stuck values.

        It returns a row for each: `unique_id` and `ds` as in a forecast, its `value`, the `median`, `lo` and `hi` of
        the fill that would replace it, and `p`, the share of clean cells that are as surprising.

        Args:
            table: one with the fitted columns.
            rate: the share of clean cells that may be flagged.
            level: of the interval from `lo` to `hi`, in per cent.
            num_samples: paths for those.
            seed: fixes them.
        """
        items = self.schema.split(table)
        chances = self._chances(items, rate)
        fills = self._fill_items(hidden(items, [p < 1 for p in chances]), 0, num_samples, seed)
        return anomaly_rows(Samples(fills, self.schema), items, chances, level)

    def plot_anomalies(self, table: Table, flagged: pd.DataFrame) -> "Figure":
        """Draw the series with the most surprising of the rows that `anomalies` returned for this table."""
        from tsdiff_jax.results.plots import plot_anomalies  # Matplotlib is slow to import

        return plot_anomalies(self.schema.split(table), self.schema.targets, flagged)

    def describe(self, table: Table | None = None) -> str:
        chosen = [self.schema.targets[at] for at in self._fitted.notes.get("lines", ())] if table is None else []
        return "; ".join(
            [super().describe(table), *[f"filled around straight lines: {listing(chosen)}"] * bool(chosen)]
        )

    def window(self, table: Table, *, item: Hashable = None) -> series.Window:
        """Return an item's rows as one standardised window, whose targets are its gaps."""
        whole = self.standardise(pick_item(self.schema.split(table), item))
        return jax.tree.map(jax.numpy.asarray, whole.window(np.isnan(whole.values)))

    def check(self, table: Table, *, at: Any = None, num_samples: int = 100, constraints: Constraints = ()) -> None:
        """Raise now what `fit(table).impute(table)` would raise only after training."""
        schema, items = self.read(table)
        items, _ = _with_times(schema, items, at)
        check_request(num_samples, 0, sum(int(np.isnan(item.values).sum()) for item in items))
        find_regions(constraints, _blanks(self._limits(schema, items), items, items), schema.targets)

    def self_check(self, table: Table, *, num_samples: int = _CHECKED_PATHS, seed: int = 0) -> SelfCheck | None:
        """Hide gaps shaped like the table's own in rows that training held out, fill them, and score that.

        Returns None if the table has no gaps, or no known cell to put one on.
        """
        items = self._believed(self.schema.split(table))
        return self._try_gaps(items, gap_pattern(items, self.recipe.length), num_samples, seed)

    def _try_gaps(
        self, items: Sequence[Item], pattern: np.ndarray, num_samples: int, seed: int, *, anywhere: bool = False
    ) -> SelfCheck | None:
        sizes = self._fitted.limits, self.recipe.length, seed
        trials, unseen = hide_gaps(items, pattern, *sizes, uneven=self.schema.irregular, anywhere=anywhere)
        paths = trials and self._fill_items([trial.gappy for trial in trials], 0, num_samples, seed)
        return SelfCheck.of(trials, paths, unseen, self.schema.targets) if paths else None

    def _learn(self, schema: Schema, items: Sequence[Item]) -> None:
        self._check_table(schema, items)
        detector, limits = None, self._limits(schema, items)
        if not schema.irregular:
            detector = fit_detector(items, limits, self._measure(schema, items))
            items = without_wild(items, detector, limits)
        super()._learn(schema, items)
        self._state = replace(self._fitted, detector=detector)
        if self.options["fallback"] and not schema.irregular:
            self._state = replace(self._fitted, notes={"lines": self._beaten_by_lines(items)})

    def _beaten_by_lines(self, items: Sequence[Item]) -> list[int]:
        pattern = in_every_column(gap_pattern(items, self.recipe.length))
        inputs = items, pattern, _CHECKED_PATHS, self.recipe.settings.seed ^ 1
        if not (check := self._try_gaps(*inputs)) or check.beaten(None).empty:
            return []
        beaten = check.beaten(
            self._try_gaps(*inputs, anywhere=True) if check.unseen and len(check.by_column) > 1 else None
        )
        return [channel for channel, name in enumerate(self.schema.targets) if name in beaten]

    def _chances(self, items: Sequence[Item], rate: float) -> list[np.ndarray]:
        if isinstance(rate, bool) or not 0 < rate <= 0.1:
            raise InputError(f"A false-alarm rate lies above 0 and at most at 0.1, such as 0.01; got {rate}.")
        if self.schema.irregular:
            raise InputError("Anomalies are found at regular times only. Choose another model than dhs, and freq.")
        limits = self._fitted.limits
        detector = self._fitted.detector or fit_detector(items, limits, self._measure(self.schema, items))
        return p_values(items, detector, limits, rate)

    def _believed(self, items: Sequence[Item]) -> Sequence[Item]:
        detector = self._fitted.detector
        return without_wild(items, detector, self._fitted.limits) if detector else items

    def _fill_items(
        self, items: Sequence[Item], first_sample: int, num_samples: int, seed: int, *, lines: bool = True
    ) -> list[Paths]:
        """Draw the missing cells of each of `items`."""
        fitted, first, stop = self._fitted, first_sample, first_sample + num_samples
        check_request(num_samples, seed, sum(int(np.isnan(item.values).sum()) for item in items))
        if (chosen := np.isin(np.arange(len(self.schema.targets)), fitted.notes.get("lines", ())) & lines).any():
            first, stop = first - first % 2, stop + stop % 2  # whole pairs
        sample = functools.partial(self.sample_paths, seed=seed, first_sample=first)
        draw = Draw(fitted.recipe, sample, lambda at, step: self.label(items[at], step), stop - first, seed, first)
        drawn = fill_series([self.standardise(item) for item in items], draw, quiet=self.quiet)
        filled = (
            blank.holding(*fitted.units.fill(item, own))
            for blank, item, own in zip(_blanks(fitted.limits, items, items), items, drawn, strict=True)
        )
        wanted = slice(first_sample - first, first_sample - first + num_samples)
        return [around_lines(paths, chosen).some(wanted) for paths in filled]

    def training_windows(self, whole: list[series.Series], data: DataStats, recipe: Recipe) -> Sources:
        mask = self.options["mask"] or recipe.mask or (_UNEVEN_GAPS if data.timing else _COPIED_GAPS)
        return training.split_windows(whole, length=recipe.length, mask=mask)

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
    draw = Draw(
        recipe, functools.partial(models.sample_paths, recipe.model, params, seed=seed), lambda *at: at, 1, seed
    )
    for one, drawn in zip(filled, fill_series(whole, draw), strict=True):
        one.values[np.isnan(one.values)] = drawn[0]
    return filled


def _with_times(schema: Schema, items: list[Item], at: Any) -> tuple[list[Item], list[Item]]:
    """Return the items with empty rows at the times asked for, and those rows alone."""
    if at is None:
        return items, []
    asked = asked_items(schema, at, items)
    return [item.at(item.index.union(own.index)) for item, own in zip(items, asked, strict=True)], asked


def _blanks(limits: Limits, items: Sequence[Item], believed: Sequence[Item]) -> list[Paths]:
    """A wild reading overturns no limit, but a total that keeps one is not rising."""

    def blank(item: Item, screened: Item) -> Paths:
        support = limits.given(screened.values)
        return Paths.blank(item, support._replace(rising=support.rising & limits.given(item.values).rising))

    return list(map(blank, items, believed))


def _find_mask(choice: Masks) -> series.Mask:
    if isinstance(choice, list | tuple):
        return series.MixedMask(tuple(map(_find_mask, choice)))
    mask = series.NAMED_MASKS.get(choice.lower()) if isinstance(choice, str) else choice
    if isinstance(mask, type) or not isinstance(mask, series.Mask):
        raise InputError(f"The mask {choice!r} is not known. Choose from {', '.join(series.NAMED_MASKS)}.")
    return mask
