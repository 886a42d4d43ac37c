"""Filling whole series window by window, each path conditioned on its own earlier draws."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tsdiff_jax import evaluation, series
from tsdiff_jax.models.recipes import Recipe
from tsdiff_jax.parallel import bucket
from tsdiff_jax.tasks.progress import progress_bar
from tsdiff_jax.tasks.windowing import Placement, longest_gap, place_windows

_VALUES_AT_ONCE = 20_000_000
_MOST_UNEVEN_ROWS = 2048


class Draw(NamedTuple):
    """What to draw with. `label` maps the number of a series and a step to the words that fix a window's noise."""

    recipe: Recipe
    sample: Callable[..., np.ndarray]  # `models.sample_paths` with its model and its options
    label: Callable[[int, int], tuple[int, ...]]
    num_samples: int
    seed: int = 0
    first_sample: int = 0


def fill_series(whole: Sequence[series.Series], draw: Draw, *, quiet: bool = True) -> list[np.ndarray]:
    """Return `(sample, cell)` draws of the missing cells of each series, row by row."""
    fillings, jobs = [_Filling(number, one, draw.num_samples) for number, one in enumerate(whole)], []
    for filling in fillings:
        length, behind, ahead = _layout(draw.recipe, filling.missing, uneven=filling.series.time_deltas is not None)
        places = place_windows(filling.missing.any(axis=1), length, behind, ahead)
        jobs += [((place.wave, length, behind), filling, place) for place in places]
    jobs.sort(key=lambda job: job[0])
    chained = any(place.wave for *_, place in jobs)  # then all windows take openings, and compile once
    with progress_bar("Sampling", len(jobs) * draw.num_samples, quiet=quiet) as update:
        for (_, length, behind), group in itertools.groupby(jobs, key=lambda job: job[0]):
            at_once = max(_VALUES_AT_ONCE // (draw.num_samples * length * whole[0].values.shape[1]), 1)
            while batch := [job[1:] for job in itertools.islice(group, at_once)]:
                for filling, place in batch:
                    filling.steer(place, length, draw)
                openings = np.stack([filling.opening(place, behind) for filling, place in batch]) if chained else None
                drawn = draw.sample(
                    series.stack([filling.window(place, length) for filling, place in batch]),
                    num_samples=draw.num_samples,
                    labels=np.array([draw.label(filling.number, place.first) for filling, place in batch]),
                    openings=openings,
                    on_progress=lambda count: update(advance=count),
                )
                for (filling, place), paths in zip(batch, drawn, strict=True):
                    filling.keep(place, paths)
    return [filling.draws for filling in fillings]


def _layout(recipe: Recipe, missing: np.ndarray, *, uneven: bool) -> tuple[int, int, int]:
    """Return a window's length and its margins. It doubles, if the model allows, until it sees past every gap."""
    length, wanted = recipe.length, min(4 * max(longest_gap(missing), recipe.length), len(missing))
    if uneven:  # rows that are only asked about take no time, so a window holds more of them
        rows = min(len(missing), length * len(missing) // max((~missing.all(axis=1)).sum(), 1), _MOST_UNEVEN_ROWS)
        length = bucket(int(rows) if len(missing) <= rows else int(rows) // 2 + 1, length)
    while length < wanted and 2 * length <= recipe.longest_window:
        length *= 2
    return length, max(recipe.length // 3, 1), length // 4


def _first_order(column: np.ndarray, span: int) -> tuple[float, float, float]:
    """Return the mean, the deviation, and the correlation over one step that gives the right one over about `span`."""
    lags = np.unique(np.linspace(span / 2, 3 * span / 2, 13).astype(int).clip(1))  # several, so that a season cancels
    changes = np.concatenate([column[lag:] - column[:-lag] for lag in lags])
    variance, changes = float(np.nanvar(column)) + 1e-6, changes[~np.isnan(changes)]
    correlation = np.clip(1 - np.mean(changes**2) / 2 / variance, 0.01, 0.999) if changes.size else 0.5
    return float(np.nanmean(column)), variance**0.5, float(correlation ** (1 / lags.mean()))


class _Filling:
    """One series while it is being filled. Only the drawn cells are stored, in the order of the rows."""

    def __init__(self, number: int, standardised: series.Series, num_samples: int) -> None:
        self.number, self.series, self.missing = number, standardised, np.isnan(standardised.values)
        self.before_step = np.concatenate([[0], np.cumsum(self.missing.sum(axis=1))])
        self.draws = np.zeros((num_samples, self.before_step[-1]), np.float32)
        self.seen_until = 0  # the end of the latest window

    def window(self, place: Placement, length: int) -> series.Window:
        part = self.series.cut(place.start, place.start + length)
        steps = place.start + np.arange(length)[:, None]
        gaps = np.isnan(part.values) & (steps < len(self.missing))
        window = part.window(gaps & (steps >= place.first))
        if not (drawn_earlier := gaps & (steps < place.first)).any():
            return window
        stand_ins = self.series._replace(values=self._lines).cut(place.start, place.start + length).values
        return window.replace(
            values=np.where(drawn_earlier, stand_ins, part.values), observed=window.observed | drawn_earlier
        )

    @functools.cached_property
    def _lines(self) -> np.ndarray:
        return np.nan_to_num(evaluation.linear_interpolation(self.series.values))

    def opening(self, place: Placement, steps: int) -> np.ndarray:
        """Return the window's first steps in each path, with that path's earlier draws in their gaps."""
        opening = np.tile(self.series.cut(place.start, place.start + steps).values, (len(self.draws), 1, 1))
        rows, channels = np.nonzero(self.missing[place.start : place.first])
        opening[:, rows, channels] = self.draws[:, self.before_step[place.start] : self.before_step[place.first]]
        return opening

    def steer(self, place: Placement, length: int, draw: Draw) -> None:
        """Condition the draws that were made before the end of their gap came into view on the value there.

        It is Matheron's rule for a first-order autoregression with the series' own correlation over such a span.
        """
        seen_until, self.seen_until = self.seen_until, place.start + length
        if not place.first:
            return
        ahead = self.missing[place.first - 1 : self.seen_until]
        ends = place.first - 1 + ahead.argmin(axis=0)
        for channel in np.flatnonzero(ahead[0] & ~ahead.all(axis=0) & (ends >= seen_until)).tolist():
            column, earlier = self.series.values[:, channel], np.flatnonzero(~self.missing[: place.first, channel])
            steps, end = np.arange(earlier[-1] + 1 if earlier.size else 0, place.first), ends[channel]
            mean, deviation, memory = _first_order(column, min(len(steps), len(column) // 4))
            cells = self.before_step[steps] + self.missing[steps, :channel].sum(axis=1)
            rng = np.random.default_rng([draw.seed, *np.uint32(draw.label(self.number, place.first)), channel])
            noise, kept = (
                rng.normal(size=draw.first_sample + len(self.draws))[draw.first_sample :],
                memory ** (end - steps),
            )
            blind = mean + kept[-1] * (self.draws[:, cells[-1]] - mean) + deviation * np.sqrt(1 - kept[-1] ** 2) * noise
            variance = 1 - memory ** (2 * (np.append(steps, end) - steps[0] + 1)) * bool(earlier.size)
            self.draws[:, cells] += np.outer(column[end] - blind, kept * variance[:-1] / variance[-1])

    def keep(self, place: Placement, paths: np.ndarray) -> None:
        kept = paths[:, place.first - place.start : place.stop - place.start]
        cells = slice(self.before_step[place.first], self.before_step[place.stop])
        self.draws[:, cells] = kept[:, self.missing[place.first : place.stop]]
