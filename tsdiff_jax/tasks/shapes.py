"""What a recipe knows of the data, and what it gives back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tsdiff_jax import series
from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tasks.timing import Timing
from tsdiff_jax.training import Settings

MAX_GENERATED_CELLS = 8192  # in one window, whose covariance is held whole
_LEAST_WINDOWS = 12


@dataclass(frozen=True)
class Shape:
    """All that a recipe may know of the data.

    Attributes:
        rows: steps with a value, over all items.
        longest: steps in the longest item.
        missing: the share of cells with no value.
        horizon: zero unless it forecasts.
        context: the user's choice of steps to look at.
        length: of a generated series.
        alike: how many items there are, if they are all as long.
        timing: for a model that reads real times.
    """

    channels: int
    rows: int
    longest: int
    missing: float
    seasons: tuple[int, ...]
    horizon: int
    context: int | None
    length: int = 0
    classes: int = 0
    alike: int = 0
    timing: Timing | None = None

    @classmethod
    def of(cls, schema: Schema, items: Sequence[Item], horizon: Any, context: int | None) -> "Shape":
        """Measure a table, and refuse one that is too short."""
        gaps = [np.isnan(item.values) for item in items]
        rows = np.array([(~gap.all(axis=1)).sum() for gap in gaps])
        steps = int(bool(horizon)) if schema.irregular else horizon
        needed = max(steps, _LEAST_WINDOWS)
        if np.maximum(rows - max(steps, 1), 0).sum() < needed:
            purpose = f"for a horizon of {horizon}" if horizon else "to learn from"
            raise InputError(
                f"The history is too short {purpose}: the longest series has {rows.max()} rows with values, "
                f"and {needed + max(steps, 1)} are needed."
            )
        longest = items[int(rows.argmax())]
        if context and context > len(longest.index):
            raise InputError(f"context is {context}, but the longest series has {len(longest.index)} steps.")
        missing = sum(gap.sum() for gap in gaps) / sum(gap.size for gap in gaps)
        sizes = len(schema.targets), _round_rows(int(rows.sum())), len(longest.index), float(missing)
        timing = Timing.of(schema, items, horizon) if schema.irregular else None
        seasons, alike = schema.seasons or series.find_seasons(longest.values), len({len(gap) for gap in gaps}) == 1
        return cls(*sizes, seasons, steps, context, alike=len(items) * alike, timing=timing)

    @property
    def cycle(self) -> int:
        return self.seasons[0] if self.seasons else 1

    def history(self, wanted: int) -> int:
        """Return the steps to read before a forecast: a whole cycle, but otherwise no more than half of an item."""
        room = self.longest - self.horizon
        one_cycle = self.cycle + 2 if self.cycle + 2 <= room else 2
        return self.context or max(min(wanted, max(room // 2, one_cycle)), 2)

    def window(self, wanted: int) -> int:
        """Return the length of an imputation's training window."""
        return self.context or min(wanted, self.longest)

    @property
    def generated(self) -> int:
        """The steps that a generator draws at once."""
        steps = self.context or max(min(self.length, self.longest, self.rows // 4, 256, 2048 // self.channels), 2)
        if steps > self.longest or steps * self.channels > MAX_GENERATED_CELLS:
            raise InputError(
                f"A generator's window of {steps} steps must fit into most series ({self.longest} steps) and hold at "
                f"most {MAX_GENERATED_CELLS:,} cells. Lower context: longer series are rolled forward."
            )
        return steps


class Recipe(NamedTuple):
    """A model, the length of its training windows, how to train it, and the longest window that it can fill."""

    model: Any
    length: int
    settings: Settings
    longest_window: int = 0
    shared_scale: bool = False  # one for all items, whose levels then mean something


def batch_for(cells_wanted: int, cells_in_window: int, most: int = 64) -> int:
    return int(np.clip(cells_wanted // cells_in_window // 2 * 2, 2, most))


def updates_for(most: int, shape: Shape) -> int:
    """Small tables are learned, and then overfitted, in fewer updates."""
    return int(np.clip(25 * math.sqrt(shape.rows * shape.channels), most // 10, most))


def _round_rows(rows: int) -> int:
    """Round down by at most a ninth, so that a table with a few more rows gets the same, compiled, recipe."""
    return rows if rows <= 256 else rows - rows % (1 << (rows.bit_length() - 4))
