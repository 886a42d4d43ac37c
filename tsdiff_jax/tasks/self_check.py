"""How well an imputer fills gaps whose truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax import evaluation, training
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Label, listing
from tsdiff_jax.tables.items import clock
from tsdiff_jax.tasks.lines import straight_lines
from tsdiff_jax.tasks.windowing import longest_gap

_MOST_CELLS = 50_000  # in the rows that are used, which bounds the time
_MOST_TRIALS, _MOST_PASSES = 200, 8
_MOST_HIDDEN = 0.5  # of an item's rows, by one gap
_SHOWN_COLUMNS, _LEAST_CELLS = 12, 10
_RATIO_VARIANCE = 0.05**2  # of a column's error over that of straight lines, between stretches of a table


class Trial(NamedTuple):
    """The end of an item with more cells hidden. `truth` holds those, and `lines` their linear interpolation."""

    gappy: Item
    truth: np.ndarray
    lines: np.ndarray
    deviation: np.ndarray


@dataclass(frozen=True)
class SelfCheck:
    """Errors are mean absolute ones, in standard deviations of each column.

    Attributes:
        cells: how many were hidden and scored.
        error: of the median.
        line_error: of linear interpolation.
        coverage: the share of the truth inside the 90 % intervals.
        unseen: false if the table was too short to hold enough rows out, which makes the figures too good.
        by_column: the first four for each column that had a cell hidden, and the standard error of the difference
            between the two errors.
    """

    cells: int
    error: float
    line_error: float
    coverage: float
    unseen: bool
    by_column: pd.DataFrame = field(compare=False, repr=False)

    @classmethod
    def of(
        cls, trials: Sequence[Trial], filled: Sequence[Paths], unseen: bool, columns: Sequence[Label]
    ) -> "SelfCheck":
        def errors(trial: Trial, paths: Paths) -> np.ndarray:
            scored = ~np.isnan(trial.truth)
            cells, starts = np.flatnonzero(scored), np.diff(scored, axis=0, prepend=False)[scored]
            channels = cells % len(columns)
            support, lines = paths.support.of(channels), trial.lines[scored]
            fills = np.vstack([support.snap(lines), paths.quantiles([0.5])[0, scored], paths.in_cells(cells)])
            return np.vstack(
                [channels, starts, support.difference(fills, trial.truth[scored]) / trial.deviation[channels]]
            )

        def scores(own: np.ndarray) -> tuple[int, float, float, float, float]:
            lines, median = np.abs(own[2:4])
            doubt = float((median - lines).std() / own[1].sum() ** 0.5)  # the cells of one gap err together
            return (
                own.shape[1],
                float(median.mean()),
                float(lines.mean()),
                evaluation.coverage(own[4:], 0 * own[0], 90),
                doubt,
            )

        cells = np.hstack(list(map(errors, trials, filled)))
        rows = {columns[int(channel)]: scores(cells[:, cells[0] == channel]) for channel in np.unique(cells[0])}
        names = ["cells", "error", "line_error", "coverage", "standard_error"]
        return cls(*scores(cells)[:4], unseen, pd.DataFrame.from_dict(rows, "index", columns=names))

    def beaten(self, learned: "SelfCheck | None") -> pd.Index:
        """Return the columns that straight lines fill better.

        Held-out rows are few, so each column's ratio is shrunk towards that on the `learned` rows, times the optimism
        that those show in the median column.
        """
        own = self.by_column
        lines, other = own["line_error"] + 1e-9, (learned or self).by_column.reindex(own.index).fillna(own)
        ratio, earlier = own["error"] / lines, (other["error"] + 1e-9) / (other["line_error"] + 1e-9)
        trust = _RATIO_VARIANCE / (_RATIO_VARIANCE + (own["standard_error"] / lines) ** 2)
        shrunk = trust * ratio + (1 - trust) * earlier * (ratio / earlier).median()
        return own.index[(shrunk > 1) & (own["cells"] >= _LEAST_CELLS)]

    def __str__(self) -> str:
        rows, table = "held-out rows" if self.unseen else "rows that it learned from", self.by_column
        lines = [
            f"Self-check on {self.cells:,} cells of {rows}: mean error {self.error:.3g} standard deviations, against "
            f"{self.line_error:.3g} for straight lines. The 90 % intervals held {100 * self.coverage:.0f} %."
        ]
        worst = table.iloc[np.argsort(-table["error"] / (table["line_error"] + 1e-12), kind="stable")]
        lines += [
            f"  {name}: {error:.3g} against {line_error:.3g}, and {100 * coverage:.0f} %, on {cells:,} cells"
            for name, cells, error, line_error, coverage, _ in worst[: _SHOWN_COLUMNS * (len(table) > 1)].itertuples()
        ]
        return "\n".join(
            lines + [f"  Better than those: {listing(worst.index[_SHOWN_COLUMNS:])}."] * (len(table) > _SHOWN_COLUMNS)
        )


def gap_pattern(items: Sequence[Item], window: int) -> np.ndarray:
    """Return the mask of missing cells without its long complete stretches, so that few rows hold many gaps."""
    missing, margin = np.vstack([np.isnan(item.values) for item in items]), max(window // 6, 2)
    return missing[np.convolve(missing.any(axis=1), np.ones(2 * margin + 1))[margin:-margin] > 0]


def in_every_column(pattern: np.ndarray) -> np.ndarray:
    """Give a column with no gaps those of another at other times or, if none has any, gaps of 1, 4 and 12 steps."""
    own = np.flatnonzero(pattern.any(axis=0))
    donors = pattern[:, own] if own.size else np.isin(np.arange(100), [10, 30, *range(45, 49), *range(70, 82)])[:, None]
    shifts = (len(donors) * (0.618 * np.arange(1, pattern.shape[1] + 1) % 1)).astype(int)
    borrowed = np.column_stack([np.roll(donors[:, at % donors.shape[1]], shift) for at, shift in enumerate(shifts)])
    return np.where(pattern.any(axis=0), pattern, borrowed) if own.size else borrowed


def hide_gaps(
    items: Sequence[Item],
    pattern: np.ndarray,
    limits: Limits,
    window: int,
    seed: int,
    *,
    uneven: bool,
    anywhere: bool = False,
) -> tuple[list[Trial], bool]:
    """Return trials with the pattern's gaps on the items' last rows, and whether training held all of those out.

    The rows are taken again with the next part of the pattern, and more of them if the longest gap needs it.
    With `anywhere` they need not be held-out ones.
    """
    held_out = [len(one.index) - training.first_held_out(len(one.index), window, at) for at, one in enumerate(items)]
    held_out = [0] * len(items) if anywhere else held_out
    if not len(pattern):
        return [], any(held_out)
    rng, longest, trials = np.random.default_rng(seed), longest_gap(pattern), list[Trial]()
    room, unseen = max(_MOST_CELLS // pattern.shape[1], window, 2 * longest), any(held_out)
    numbers = [number for number in rng.permutation(len(items)).tolist() if held_out[number] or not unseen]
    start = _start_of_longest(pattern, longest) - 2
    for turn, number in enumerate((numbers * _MOST_PASSES)[:_MOST_TRIALS]):
        item = items[number]
        steps = max(
            min(held_out[number] or len(item.index), room),
            min(longest + 4, int(_MOST_HIDDEN * len(item.index))) * (turn == 0),
        )
        if room <= 0 or not steps:
            break
        hidden = np.zeros(item.values.shape, bool)
        hidden[-steps:] = pattern.take(start + np.arange(steps), axis=0, mode="wrap")
        start += steps if steps < len(pattern) else int(rng.integers(len(pattern)))
        gappy, kept = replace(item, values=np.where(hidden, np.nan, item.values)), slice(-steps - window // 2, None)
        lines = straight_lines(gappy.values, limits.inferred, clock(item.index) if uneven else None)[kept]
        truth = np.where(hidden[kept] & ~np.isnan(lines), item.values[kept], np.nan)
        if not np.isnan(truth).all():
            deviation = np.ma.masked_invalid(item.values).std(axis=0).filled(0)
            trials.append(Trial(gappy.last(len(truth)), truth, lines, np.where(deviation > 0, deviation, 1)))
            room, unseen = room - steps, unseen and steps <= held_out[number]
    return trials, unseen


def _start_of_longest(pattern: np.ndarray, longest: int) -> int:
    so_far = np.pad(np.cumsum(pattern, axis=0), ((1, 0), (0, 0)))
    return int((so_far[longest:] - so_far[:-longest] == longest).any(axis=1).argmax())
