"""How a model sizes itself: from the statistics of a table to a configuration, a window length and a budget."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tsdiff_jax.errors import InputError
from tsdiff_jax.models.settings import Settings

MAX_GENERATED_CELLS = 8192  # in one window, whose covariance is held whole

Job = Literal["forecast", "impute", "generate", "classify"]


class Timing(NamedTuple):
    """The uneven times of all items, in seconds if they are dates.

    Attributes:
        clocks: each item's times.
        from_origin: whether all items count from one origin, as hours since admission do.
        horizon: the duration of a forecast, or 0.
    """

    clocks: list[np.ndarray]
    from_origin: bool
    horizon: float

    def span(self, rows: int, share: float = 1.0) -> float:
        """Return a duration that this `share` of the runs of so many `rows` fit into."""
        runs = [
            times[rows - 1 :] - times[: len(times) - rows + 1] if len(times) > rows else times[-1:]
            for times in self.clocks
        ]
        return float(np.quantile(np.concatenate(runs), share)) or 1.0


@dataclass(frozen=True)
class DataStats:
    """All that a recipe may know of the data and of what is asked.

    Attributes:
        job: what the model is for.
        channels: the columns that are modelled.
        rows: steps with a value, over all items.
        longest: steps in the longest item.
        missing: the share of cells with no value.
        seasons: the lengths of the cycles, ascending.
        horizon: steps to forecast, or 0.
        context: the user's choice of steps to look at.
        length: steps in a generated series, or 0.
        classes: for a classifier.
        aligned_items: the number of items if all are equally long, and otherwise 0.
        timing: for a model that reads real times.
    """

    job: Job
    channels: int
    rows: int
    longest: int
    missing: float = 0.0
    seasons: tuple[int, ...] = ()
    horizon: int = 0
    context: int | None = None
    length: int = 0
    classes: int = 0
    aligned_items: int = 0
    timing: Timing | None = None

    @property
    def cycle(self) -> int:
        """The shortest season, or 1 if there is none."""
        return self.seasons[0] if self.seasons else 1

    @property
    def has_short_items(self) -> bool:
        """Whether there are many items that a window can hold whole, such as hospital stays. Never for a forecast."""
        return not self.horizon and self.longest <= 256 and self.rows >= 10 * self.longest

    def history(self, wanted: int) -> int:
        """Return the steps to read before a forecast: a whole cycle, but otherwise no more than half of an item."""
        room = self.longest - self.horizon
        one_cycle = self.cycle + 2 if self.cycle + 2 <= room else 2
        return self.context or max(min(wanted, max(room // 2, one_cycle)), 2)

    def window(self, wanted: int) -> int:
        """Return the length of a training window for the job: `wanted` steps if they fit, and then any horizon."""
        if self.job == "generate":
            return self._generated()
        return self.history(wanted) + self.horizon if self.horizon else self.context or min(wanted, self.longest)

    def updates(self, most: int) -> int:
        """Return a budget of at most `most` updates. Small tables are learned, and then overfitted, in fewer."""
        return int(np.clip(25 * math.sqrt(self.rows * self.channels), most // 10, most))

    def _generated(self) -> int:
        steps = self.context or max(min(self.length, self.longest, self.rows // 4, 256, 2048 // self.channels), 2)
        if steps > self.longest or steps * self.channels > MAX_GENERATED_CELLS:
            raise InputError(
                f"A generator's window of {steps} steps must fit into most series ({self.longest} steps) and hold at "
                f"most {MAX_GENERATED_CELLS:,} cells. Lower context: longer series are rolled forward."
            )
        return steps


class Recipe(NamedTuple):
    """A model and how to train it.

    Attributes:
        model: its configuration.
        length: steps in a training window.
        settings: the budget and the optimiser.
        longest_window: the most steps that it can fill at once, if that is more than `length`.
        shared_scale: standardise all items alike, so that their levels mean something.
        sampler: the one that a task draws with, unless its user chooses. None is the model's own.
        mask: what an imputer hides in training, unless its user chooses. None is the imputer's own.
    """

    model: Any
    length: int
    settings: Settings
    longest_window: int = 0
    shared_scale: bool = False
    sampler: Any = None
    mask: Any = None


@runtime_checkable
class SelfSizing(Protocol):
    """A model that has a recipe of its own for each of its `jobs`."""

    jobs: ClassVar[tuple[Job, ...]]

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a configuration sized to the data, with its window and its budget."""


def batch_for(cells_wanted: int, cells_in_window: int, most: int = 64) -> int:
    """Return an even batch size, from 2 to `most`, whose windows hold about `cells_wanted` cells."""
    return int(np.clip(cells_wanted // cells_in_window // 2 * 2, 2, most))
