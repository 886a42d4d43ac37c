"""How well an imputer fills gaps whose truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tsdiff_jax import evaluation, training
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.items import clock

_MOST_CELLS = 30_000  # in the rows that are used, which bounds the time
_MOST_ITEMS = 200


class Trial(NamedTuple):
    """The end of an item with more cells hidden. `truth` holds those, and `lines` their linear interpolation."""

    gappy: Item
    truth: np.ndarray
    lines: np.ndarray


@dataclass(frozen=True)
class SelfCheck:
    """Errors are mean absolute ones, in standard deviations of each column.

    Attributes:
        cells: how many were hidden and scored.
        error: of the median.
        line_error: of linear interpolation.
        coverage: the share of the truth inside the 90 % intervals.
        unseen: false if the table was too short to hold rows out, which makes the figures too good.
    """

    cells: int
    error: float
    line_error: float
    coverage: float
    unseen: bool

    @classmethod
    def of(cls, trials: Sequence[Trial], filled: Sequence[Paths], unseen: bool) -> "SelfCheck":
        def scored(trial: Trial, paths: Paths) -> np.ndarray:
            stacked = np.concatenate([trial.truth[None], trial.lines[None], paths.values()]) / paths.scaler.scale
            return stacked[:, ~np.isnan(trial.truth)]

        cells = np.hstack([scored(*pair) for pair in zip(trials, filled, strict=True)])
        truth, lines, drawn = cells[0], cells[1:2], cells[2:]
        errors = evaluation.mae(drawn, truth), evaluation.mae(lines, truth)
        return cls(len(truth), *errors, evaluation.coverage(drawn, truth, 90), unseen)

    def __str__(self) -> str:
        rows = "held-out rows" if self.unseen else "rows that it learned from"
        return (
            f"Self-check on {self.cells:,} cells of {rows}: mean error {self.error:.3g} standard deviations, against "
            f"{self.line_error:.3g} for straight lines. The 90 % intervals held {100 * self.coverage:.0f} %."
        )


def hide_similar_gaps(items: Sequence[Item], window: int, seed: int, *, uneven: bool) -> tuple[list[Trial], bool]:
    """Return trials on the items' held-out rows and true, or on their last rows and false if none are held out."""
    pattern = _gaps_with_margins(items, max(window // 6, 2))
    held_out = [len(one.index) - training.first_held_out(len(one.index), window, at) for at, one in enumerate(items)]
    unseen = any(held_out)
    rng, room, trials = np.random.default_rng(seed), max(_MOST_CELLS // pattern.shape[1], window), list[Trial]()
    for number in rng.permutation(len(items)).tolist() if len(pattern) else ():
        item = items[number]
        steps = min(held_out[number] if unseen else len(item.index), room)
        if not steps or len(trials) == _MOST_ITEMS:
            continue
        hidden = np.zeros(item.values.shape, bool)
        hidden[-steps:] = pattern.take(rng.integers(len(pattern)) + np.arange(steps), axis=0, mode="wrap")
        gappy = replace(item, values=np.where(hidden, np.nan, item.values))
        kept = slice(-steps - window // 2, None)
        lines = evaluation.linear_interpolation(gappy.values, clock(item.index) if uneven else None)[kept]
        truth = np.where(hidden[kept] & ~np.isnan(lines), item.values[kept], np.nan)
        if not np.isnan(truth).all():
            trials.append(Trial(gappy.last(len(truth)), truth, lines))
            room -= steps
    return trials, unseen


def _gaps_with_margins(items: Sequence[Item], margin: int) -> np.ndarray:
    """Return the mask of missing cells without its long complete stretches, so that few rows hold many gaps."""
    missing = np.vstack([np.isnan(item.values) for item in items])
    return missing[np.convolve(missing.any(axis=1), np.ones(2 * margin + 1))[margin:-margin] > 0]
