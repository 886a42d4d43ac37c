"""Filling the gaps of a table."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax import series
from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.columns import Table
from tsdiff_jax.tasks.paths import Paths
from tsdiff_jax.tasks.progress import progress_bar
from tsdiff_jax.tasks.samples import Levels, Samples, interval_quantiles
from tsdiff_jax.tasks.self_check import SelfCheck, hide_similar_gaps
from tsdiff_jax.tasks.task import Task, check_request
from tsdiff_jax.tasks.windowing import Placement, longest_gap, place_windows

_VALUES_AT_ONCE = 20_000_000
_HARMONICS = 4
_USUAL_GAPS = series.MixedMask(
    (series.NAMED_MASKS["rm"], series.BlockMask(channel_share=0.3), series.NAMED_MASKS["bm"])
)

Masks = str | series.Mask | Sequence[str | series.Mask] | None


class Imputation(Samples):
    """`Samples` of a table with gaps. Observed cells are the same in every path."""

    def __init__(self, paths: Sequence[Paths], schema: Schema, table: Table, items: Sequence[Item]) -> None:
        super().__init__(paths, schema)
        self._table, self._items = table, items

    def to_table(self, level: Levels = None) -> pd.DataFrame:
        """Return the table as it was given, with medians in its gaps. A `level` adds NAME-lo-90 and NAME-hi-90."""
        ends = interval_quantiles(level)
        quantiles = [paths.quantiles([0.5, *ends.values()]) for paths in self.paths]
        filled, *extra = zip(*quantiles, strict=True)
        return self._schema.fill(self._table, self._items, filled, dict(zip(ends, extra, strict=True)))


class Imputer(Task):
    """Draws joint values for the missing cells of every target column. `Task` lists the other options.

    Args:
        mask: what training hides: "rm", "rbm", "bm", "tf", a `series.Mask`, or several of these. By default half
            of the windows get gaps copied from the table, and the rest get points, blocks and blackouts.

    Example:
        filled = Imputer().fit(table).impute(table, num_samples=100)
        filled.to_table(level=90)
    """

    _scaler_count = 30

    def __init__(self, *, mask: Masks = None, **options: Any) -> None:
        super().__init__(**options)
        self._own_options = {"mask": _find_mask(mask)}

    def impute(self, table: Table, *, num_samples: int = 100, seed: int = 0) -> Imputation:
        """Fill a table with the fitted columns. A long series is filled window by window, and each path is
        conditioned on its own earlier draws."""
        items = self.schema.split(table)
        return Imputation(self._fill_items(items, num_samples=num_samples, seed=seed), self.schema, table, items)

    def self_check(self, table: Table, *, num_samples: int = 50, seed: int = 0) -> SelfCheck | None:
        """Hide gaps shaped like the table's own in rows that training held out, fill them, and score that.

        Returns None if the table has no gaps, or no known cell to put one on.
        """
        trials, unseen = hide_similar_gaps(self.schema.split(table), self._fitted.recipe.length, seed)
        if not trials:
            return None
        paths = self._fill_items([trial.gappy for trial in trials], num_samples=num_samples, seed=seed)
        return SelfCheck.of(trials, paths, unseen)

    def _fill_items(self, items: Sequence[Item], *, num_samples: int, seed: int) -> list[Paths]:
        """Draw the missing cells of each of `items`."""
        fitted = self._fitted
        check_request(num_samples, seed, sum(int(np.isnan(item.values).sum()) for item in items))
        fillings = [_Filling(item, self._series(item, item), num_samples) for item in items]
        jobs = []
        for filling in fillings:
            length, behind, ahead = self._layout(filling.missing)
            places = place_windows(filling.missing.any(axis=1), length, behind, ahead)
            jobs += [((place.wave, length, behind), filling, place) for place in places]
        jobs.sort(key=lambda job: job[0])
        with progress_bar("Sampling", len(jobs) * num_samples, quiet=self.quiet) as update:
            options = {"num_samples": num_samples, "seed": seed, "on_progress": lambda count: update(advance=count)}
            for (_, length, behind), group in itertools.groupby(jobs, key=lambda job: job[0]):
                at_once = max(_VALUES_AT_ONCE // (num_samples * length * len(self.schema.targets)), 1)
                while batch := [job[1:] for job in itertools.islice(group, at_once)]:
                    self._fill_windows(batch, length, behind, options)
        return [
            Paths(
                item.id,
                item.index,
                item.values,
                filling.draws,
                fitted.units.scaler(item),
                fitted.limits.given(item.values),
            )
            for item, filling in zip(items, fillings, strict=True)
        ]

    def _mask(self) -> series.Mask:
        return self._own_options["mask"]

    def _calendar(self, schema: Schema, index: pd.Index) -> np.ndarray:
        # A forecast reads the shape of a day from its history; a gap's window may not hold a whole day.
        return schema.calendar(index, harmonics=_HARMONICS)

    def _layout(self, missing: np.ndarray) -> tuple[int, int, int]:
        """Return a window's length and its margins. It doubles, if the model allows, until it sees past every gap."""
        recipe = self._fitted.recipe
        length, wanted = recipe.length, min(4 * max(longest_gap(missing), recipe.length), len(missing))
        while length < wanted and 2 * length <= recipe.longest_window:
            length *= 2
        return length, max(recipe.length // 3, 1), length // 4

    def _fill_windows(
        self, batch: Sequence[tuple["_Filling", Placement]], length: int, behind: int, options: dict[str, Any]
    ) -> None:
        drawn = self._draw(
            [filling.window(place, length) for filling, place in batch],
            [(filling.item, filling.item.index[place.first]) for filling, place in batch],
            openings=np.stack([filling.opening(place, behind) for filling, place in batch]),
            **options,
        )
        for (filling, place), paths in zip(batch, drawn, strict=True):
            filling.keep(place, paths)


def _find_mask(choice: Masks) -> series.Mask:
    if not choice:
        return series.MixedMask((series.HistoricalMask(_USUAL_GAPS), _USUAL_GAPS))
    if isinstance(choice, list | tuple):
        return series.MixedMask(tuple(map(_find_mask, choice)))
    mask = series.NAMED_MASKS.get(choice.lower()) if isinstance(choice, str) else choice
    if isinstance(mask, type) or not isinstance(mask, series.Mask):
        raise InputError(f"The mask {choice!r} is not known. Choose from {', '.join(series.NAMED_MASKS)}.")
    return mask


class _Filling:
    """One item while it is being filled. Only the drawn cells are stored, in the order of the rows."""

    def __init__(self, item: Item, standardised: series.Series, num_samples: int) -> None:
        self.item, self.series, self.missing = item, standardised, np.isnan(item.values)
        self.before_step = np.concatenate([[0], np.cumsum(self.missing.sum(axis=1))])
        self.draws = np.zeros((num_samples, self.before_step[-1]), np.float32)

    def window(self, place: Placement, length: int) -> series.Window:
        part = self.series.cut(place.start, place.start + length)
        steps = place.start + np.arange(length)[:, None]
        gaps = np.isnan(part.values) & (steps < len(self.missing))
        window = part.window(gaps & (steps >= place.first))
        return window.replace(observed=window.observed | (gaps & (steps < place.first)))

    def opening(self, place: Placement, steps: int) -> np.ndarray:
        """Return the window's first steps in each path, with that path's earlier draws in their gaps."""
        opening = np.tile(self.series.cut(place.start, place.start + steps).values, (len(self.draws), 1, 1))
        rows, channels = np.nonzero(self.missing[place.start : place.first])
        opening[:, rows, channels] = self.draws[:, self.before_step[place.start] : self.before_step[place.first]]
        return opening

    def keep(self, place: Placement, paths: np.ndarray) -> None:
        kept = paths[:, place.first - place.start : place.stop - place.start]
        cells = slice(self.before_step[place.first], self.before_step[place.stop])
        self.draws[:, cells] = kept[:, self.missing[place.first : place.stop]]
