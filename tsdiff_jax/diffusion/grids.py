"""Grids: the levels of a schedule that a sampler visits, noisiest first."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tsdiff_jax.diffusion.continuous import ContinuousSchedule
from tsdiff_jax.diffusion.schedules import Schedule

# Steps: (lowest, highest) noise ratio. Few steps must be spent where standardised data takes shape. The short
# rows keep the spread of Gaussians of deviation 0.2 to 3 best; the range then opens so that samplers converge.
_RATIO_RANGE = {
    4: (0.05, 4.0),
    5: (0.03, 4.05),
    6: (0.03, 6.0),
    8: (0.03, 16.0),
    100: (0.008, 40.0),
    1000: (0.0005, 1000.0),
}


class Grid(Protocol):
    """Picks `num_steps` distinct level numbers, in falling order."""

    def __call__(self, schedule: Schedule, num_steps: int) -> np.ndarray: ...


@dataclass(frozen=True)
class UniformGrid:
    """Evenly spaced level numbers. With few steps this narrows the samples; prefer `LogSNRGrid`."""

    def __call__(self, schedule: Schedule, num_steps: int) -> np.ndarray:
        return schedule.nearest(np.linspace(schedule.num_levels - 1, 0, num_steps))


@dataclass(frozen=True)
class LogSNRGrid:
    """Levels evenly spaced in log signal-to-noise ratio.

    Args:
        lowest: noise / signal at the last step. Detail finer than this is lost.
        highest: noise / signal at the first step. It should exceed the spread of the data.

    Left out, both follow from the number of steps and suit standardised data.
    """

    lowest: float | None = None
    highest: float | None = None

    def __call__(self, schedule: Schedule, num_steps: int) -> np.ndarray:
        available = schedule.log_noise_ratio()
        known_steps, known_ends = np.log(list(_RATIO_RANGE)), np.log(list(_RATIO_RANGE.values()))
        ends = [
            np.log(given) if given else np.interp(np.log(num_steps), known_steps, known)
            for given, known in zip((self.lowest, self.highest), known_ends.T, strict=True)
        ]
        lowest, highest = np.clip(ends, available[0], available[-1])
        wanted = np.linspace(highest, lowest, num_steps)[::-1]
        if isinstance(schedule, ContinuousSchedule):
            fine = np.linspace(0, schedule.num_levels - 1, 10_000)
            signal, noise = schedule.scales_of(fine)
            return np.interp(wanted[::-1], np.log(noise / signal), fine)
        nearest = np.abs(available[:, None] - wanted).argmin(axis=0)
        # Where the schedule is coarser than the grid, steps that share a level move to its neighbours.
        rank = np.arange(num_steps)
        spare = np.minimum(np.maximum.accumulate(nearest - rank), schedule.num_levels - num_steps)
        return (spare + rank)[::-1]
