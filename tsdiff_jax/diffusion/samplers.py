"""Step rules. Each is linear in the state, so a sampler is a table of weights, worked out on the host."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tsdiff_jax.diffusion.grids import Grid, LogSNRGrid, UniformGrid
from tsdiff_jax.diffusion.schedules import Schedule
from tsdiff_jax.errors import InputError

DEFAULT_STEPS = 5  # chosen by the rule in benchmarks/physionet.py


class StepWeights(NamedTuple):
    """Per step, the weights of the terms whose sum is the next state."""

    state: np.ndarray
    estimate: np.ndarray
    last_estimate: np.ndarray
    fresh_noise: np.ndarray


@dataclass(frozen=True)
class Sampler:
    """A way down a grid of levels.

    Args:
        num_steps: levels visited in one draw.
        grid: a `Grid`, or the level numbers themselves, noisiest first.
    """

    num_steps: int | None = None
    grid: Grid | tuple[int, ...] = LogSNRGrid()

    default_steps: ClassVar[int | None] = None  # None is every level

    def __post_init__(self) -> None:
        if self.num_steps is not None and self.num_steps < 1:
            raise InputError(f"A sampler needs at least 1 step, got {self.num_steps}.")

    def levels(self, schedule: Schedule) -> np.ndarray:
        """Return the numbers of the levels at which the denoiser is called."""
        if not callable(self.grid):
            levels = np.array(self.grid, dtype=int)
            bounded = np.concatenate([[schedule.num_levels], levels, [-1]])
            if not levels.size or (np.diff(bounded) >= 0).any() or self.num_steps not in (None, levels.size):
                raise InputError(
                    f"The grid {self.grid} must hold one level for each step, "
                    f"falling strictly between {schedule.num_levels - 1} and 0."
                )
            return levels
        num_steps = self.num_steps or min(self.default_steps or schedule.num_levels, schedule.num_levels)
        if num_steps > schedule.num_levels:
            raise InputError(
                f"{num_steps} sampling steps were asked for, but the schedule has {schedule.num_levels} levels."
            )
        return self.grid(schedule, num_steps)


@dataclass(frozen=True)
class StepRule(Sampler, ABC):
    """A sampler that makes one network call at each level.

    Args:
        corrected_start: take the first state for the pure noise that it is. The published rules assume that it
            holds a trace of the data, which pulls the mean towards zero unless that trace is negligible.
    """

    corrected_start: bool = True

    takes_variance: ClassVar[bool] = False

    @abstractmethod
    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        """Return the weights of the steps between consecutive levels. The last level is the clean data."""


def _first_order(signal: np.ndarray, noise: np.ndarray, eta: float) -> StepWeights:
    """Song et al. 2021, eqs. 12 and 16, written in noise ratios so that any schedule fits."""
    ratio = noise / signal
    renewed = eta**2 * (1 - (ratio[1:] / ratio[:-1]) ** 2)
    state = noise[1:] / noise[:-1] * np.sqrt(np.maximum(1 - renewed, 0))
    return StepWeights(state, signal[1:] - state * signal[:-1], np.zeros_like(state), noise[1:] * renewed**0.5)


@dataclass(frozen=True)
class DDPM(StepRule):
    """Ancestral sampling exactly as published (Ho et al. 2020), through every level by default."""

    grid: Grid | tuple[int, ...] = UniformGrid()
    corrected_start: bool = False

    takes_variance = True

    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        return _first_order(signal, noise, eta=1.0)


@dataclass(frozen=True)
class DDIM(StepRule):
    """First-order sampling (Song et al. 2021): deterministic at `eta=0`, DDPM's rule at `eta=1`."""

    eta: float = 0.0

    takes_variance = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.eta <= 1:
            raise InputError(f"eta must lie between 0 and 1, got {self.eta}.")

    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        return _first_order(signal, noise, self.eta)


@dataclass(frozen=True)
class DPMSolver(StepRule):
    """DPM-Solver++ 2M (Lu et al. 2022): second order at one call a step. `stochastic` picks its SDE form."""

    stochastic: bool = False

    default_steps = DEFAULT_STEPS

    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        # The first-order rule, with the estimate extrapolated to the middle of the step. The first step has
        # no earlier estimate and the last is infinitely long in log SNR, so neither extrapolates.
        first = _first_order(signal, noise, eta=float(self.stochastic))
        lengths = -np.diff(np.log(noise[:-1] / signal[:-1]))
        reach = np.zeros_like(first.state)
        reach[1:-1] = lengths[1:] / (2 * lengths[:-1])
        return first._replace(estimate=first.estimate * (1 + reach), last_estimate=-first.estimate * reach)


@dataclass(frozen=True)
class Leap(StepRule):
    """Steps that are exact for Gaussians of any mean and a known `deviation`. A distilled network learns the rest."""

    grid: Grid | tuple[int, ...] = LogSNRGrid(0.5, 4.0)
    corrected_start: bool = False  # its own first step is
    deviation: float = 1.0

    default_steps = 2

    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        # The estimate is mean + gain · (state - signal · mean), which gives the mean. What is left is rescaled.
        spread = np.hypot(signal * self.deviation, noise)
        gain, held = signal[:-1] * (self.deviation / spread[:-1]) ** 2, np.append(0, signal[1:-1])
        rescale = spread[1:] / np.append(np.hypot(signal[0], noise[0]), spread[1:-1])
        estimate = (signal[1:] - rescale * held) / (1 - gain * signal[:-1])
        return StepWeights(rescale - gain * estimate, estimate, *np.zeros((2, len(gain))))
