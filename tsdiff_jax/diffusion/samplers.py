"""The interface of a sampler, and the step rules: samplers that are linear in the state, and so a table of weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion.continuous import ContinuousSchedule
from tsdiff_jax.diffusion.grids import Grid, LogSNRGrid, UniformGrid
from tsdiff_jax.diffusion.noise import normal
from tsdiff_jax.diffusion.schedules import Denoiser, Estimate, Level, Schedule
from tsdiff_jax.errors import InputError

DEFAULT_STEPS = 5  # chosen by the rule in benchmarks/physionet.py
_GUIDED_STEPS = 12  # at least, since guidance can narrow a distribution beyond what a short grid resolves


class StepWeights(NamedTuple):
    """Per step, the weights of the terms whose sum is the next state."""

    state: np.ndarray
    estimate: np.ndarray
    last_estimate: np.ndarray
    fresh_noise: np.ndarray


class State(NamedTuple):
    """What a sampler carries from step to step: the noisy point, and any pytree that it wants to remember."""

    position: Array
    memory: Any = None


Guidance = Callable[[Denoiser], Denoiser]


@dataclass(frozen=True)
class Sampler:
    """A way down a grid of levels. A subclass defines `step`, and `init` if it remembers anything.

    Args:
        num_steps: levels visited in one draw.
        grid: a `Grid`, or the level numbers themselves, noisiest first. In continuous time they may be a traced array.
        guidance: maps the model's denoiser to the one that is used.
    """

    num_steps: int | None = None
    grid: Grid | tuple[float, ...] | Array = LogSNRGrid()
    guidance: Guidance | None = field(default=None, kw_only=True, repr=False)

    default_steps: ClassVar[int | None] = None  # None is every level
    takes_variance: ClassVar[bool] = False  # whether `step` wants a denoiser's `Estimate`, and not only its mean

    def __post_init__(self) -> None:
        if self.num_steps is not None and self.num_steps < 1:
            raise InputError(f"A sampler needs at least 1 step, got {self.num_steps}.")

    def init(self, position: Array) -> State:
        """Return the state at the first level."""
        return State(position)

    def step(self, key: Any, state: State, denoiser: Denoiser, level: Level, following: Any) -> State:
        """Move from `level` to the `following` one, which at the last step has no noise. Draw by `diffusion.normal`."""
        raise InputError(f"{type(self).__name__} must define step(key, state, denoiser, level, following).")

    def plan(self, schedule: Schedule, numbers: Any, *, from_noise: bool) -> tuple[Level, Any]:
        """Return the last two arguments of `step`, stacked over the steps."""
        levels = schedule.level(numbers)
        return levels, Level(*(jnp.append(part[1:], end) for part, end in zip(levels, (1, 0, 0), strict=True)))

    def levels(self, schedule: Schedule) -> Any:
        """Return the numbers of the levels at which the denoiser is called."""
        continuous = isinstance(schedule, ContinuousSchedule)
        if isinstance(self.grid, jax.core.Tracer):
            if not continuous:
                raise InputError(f"A traced grid needs a schedule in continuous time, which {schedule} is not.")
            return self.grid
        if not callable(self.grid):
            levels = np.array(self.grid, float if continuous else int)
            inside = levels.size and levels[0] <= schedule.num_levels - 1 and levels[-1] >= 0
            if not inside or (np.diff(levels) >= 0).any() or self.num_steps not in (None, levels.size):
                raise InputError(
                    f"The grid {self.grid} must hold one level for each step, "
                    f"falling strictly between {schedule.num_levels - 1} and 0."
                )
            return levels
        usual = max(self.default_steps or schedule.num_levels, _GUIDED_STEPS if self.guidance else 1)
        num_steps = self.num_steps or min(usual, schedule.num_levels)
        if num_steps > schedule.num_levels and not continuous:
            raise InputError(
                f"{num_steps} sampling steps were asked for, but the schedule has {schedule.num_levels} levels."
            )
        return self.grid(schedule, num_steps)


@dataclass(frozen=True)
class StepRule(Sampler, ABC):
    """A sampler that makes one network call at each level, and whose step is a weighted sum.

    Args:
        corrected_start: take the first state for the pure noise that it is. The published rules assume that it
            holds a trace of the data, which pulls the mean towards zero unless that trace is negligible.
    """

    corrected_start: bool = True

    @abstractmethod
    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        """Return the weights of the steps between consecutive levels. The last level is the clean data.

        The scales are NumPy's, in float64, unless the grid or the schedule is traced.
        """

    def plan(self, schedule: Schedule, numbers: Any, *, from_noise: bool) -> tuple[Level, Any]:
        """A term whose weights are all zero gets None, and so costs nothing."""
        signal, noise = schedule.scales_of(numbers)
        xp = noise.__array_namespace__()
        signal, noise = xp.append(signal, 1), xp.append(noise, 0)
        state, estimate, *optional = self.weights(signal, noise)
        if from_noise and self.corrected_start:
            state = xp.append(state[0] * noise[0] / xp.hypot(signal[0], noise[0]), state[1:])
            estimate = xp.append(signal[1], estimate[1:])
        used: Any = (None if isinstance(term, np.ndarray) and not term.any() else term for term in optional)
        return schedule.level(numbers), StepWeights(state, estimate, *used)

    def init(self, position: Array) -> State:
        return State(position, jnp.zeros_like(position))

    def step(self, key: Any, state: State, denoiser: Denoiser, level: Level, following: Any) -> State:
        (position, last_estimate), weight, output = state, following, denoiser(state.position, level)
        estimate = output.clean if isinstance(output, Estimate) else output
        moved, spread = weight.state * position + weight.estimate * estimate, weight.fresh_noise
        if weight.last_estimate is not None:
            moved, last_estimate = moved + weight.last_estimate * last_estimate, estimate.astype(position.dtype)
        if isinstance(output, Estimate):
            # The law of total variance (Bao et al. 2022), which holds on any grid.
            spread = jnp.sqrt((0 if spread is None else spread**2) + weight.estimate**2 * output.variance)
        if spread is not None:
            moved += spread * normal(key, position.shape, position.dtype)
        return State(moved, last_estimate)


def _first_order(signal: Any, noise: Any, eta: float) -> StepWeights:
    """Song et al. 2021, eqs. 12 and 16, written in noise ratios so that any schedule fits."""
    shrinking, none = noise[1:] / signal[1:] * signal[:-1] / noise[:-1], np.zeros(len(noise) - 1)
    renewed = eta**2 * (1 - shrinking**2)
    state = noise[1:] / noise[:-1] * (shrinking if eta == 1 else (1 - renewed) ** 0.5)  # no root of 0 to differentiate
    return StepWeights(state, signal[1:] - state * signal[:-1], none, noise[1:] * renewed**0.5 if eta else none)


@dataclass(frozen=True)
class DDPM(StepRule):
    """Ancestral sampling exactly as published (Ho et al. 2020), through every level by default."""

    grid: Grid | tuple[float, ...] | Array = UniformGrid()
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
        xp: Any = noise.__array_namespace__()
        lengths = -xp.diff(xp.log(noise[:-1] / signal[:-1]))
        reach = xp.pad(lengths[1:] / (2 * lengths[:-1]), 1)[: len(first.state)]
        return first._replace(estimate=first.estimate * (1 + reach), last_estimate=-first.estimate * reach)


@dataclass(frozen=True)
class Leap(StepRule):
    """Steps that are exact for Gaussians of any mean and a known `deviation`. A distilled network learns the rest."""

    grid: Grid | tuple[float, ...] | Array = LogSNRGrid(0.5, 4.0)
    corrected_start: bool = False  # its own first step is
    deviation: float = 1.0

    default_steps = 2

    def weights(self, signal: np.ndarray, noise: np.ndarray) -> StepWeights:
        # The estimate is mean + gain · (state - signal · mean), which gives the mean. What is left is rescaled.
        xp: Any = noise.__array_namespace__()
        spread = xp.hypot(signal * self.deviation, noise)
        gain, held = signal[:-1] * (self.deviation / spread[:-1]) ** 2, xp.append(0, signal[1:-1])
        rescale = spread[1:] / xp.append(xp.hypot(signal[0], noise[0]), spread[1:-1])
        estimate = (signal[1:] - rescale * held) / (1 - gain * signal[:-1])
        return StepWeights(rescale - gain * estimate, estimate, *np.zeros((2, len(gain))))
