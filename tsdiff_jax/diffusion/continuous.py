"""Schedules in continuous time, which have a level at every real number between their first and their last."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tsdiff_jax.diffusion.schedules import Level, Schedule


@dataclass(frozen=True)
class ContinuousSchedule(Schedule, ABC):
    """A schedule that is a function of time. Level number n lies at the time `n / (num_levels - 1)`.

    Networks hold a table of `num_levels` embeddings and interpolate in it. The other fields may be traced, so that
    sampling on a `UniformGrid` or on given numbers can be differentiated by them.
    """

    @abstractmethod
    def scales_at(self, time: Any, xp: Any) -> tuple[Any, Any]:
        """Return the signal and the noise at times from 0 to 1, using the array module `xp`: NumPy or `jax.numpy`."""

    def __post_init__(self) -> None:
        if not self._is_traced:
            super().__post_init__()

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scales_of(np.arange(self.num_levels))

    def scales_of(self, numbers: Any) -> tuple[Any, Any]:
        xp = jnp if self._is_traced or isinstance(numbers, jax.Array) else np
        return self.scales_at(xp.asarray(numbers) / (self.num_levels - 1), xp)

    def level(self, number: ArrayLike) -> Level:
        return Level(*map(jnp.asarray, (*self.scales_of(number), number)))

    def nearest(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def draw_level(self, key: Array, shape: tuple[int, ...]) -> Level:
        return self.level(jax.random.uniform(key, shape, maxval=self.num_levels - 1))

    @property
    def _is_traced(self) -> bool:
        return any(isinstance(value, jax.core.Tracer) for value in vars(self).values())


@dataclass(frozen=True)
class VPSchedule(ContinuousSchedule):
    """The variance-preserving SDE, whose β rises linearly (Song et al. 2021). Its time begins at `first_time`."""

    first_beta: float = 0.1
    last_beta: float = 20.0
    first_time: float = 1e-3

    def scales_at(self, time: Any, xp: Any) -> tuple[Any, Any]:
        time = self.first_time + (1 - self.first_time) * time
        integral = self.first_beta * time + (self.last_beta - self.first_beta) * time**2 / 2
        return xp.exp(-integral / 2), xp.sqrt(-xp.expm1(-integral))


@dataclass(frozen=True)
class VESchedule(ContinuousSchedule):
    """The variance-exploding SDE, whose noise grows geometrically (Song et al. 2021)."""

    first_noise: float = 0.01
    last_noise: float = 50.0

    def scales_at(self, time: Any, xp: Any) -> tuple[Any, Any]:
        return xp.ones_like(time), self.first_noise * (self.last_noise / self.first_noise) ** time


@dataclass(frozen=True)
class EDMSchedule(ContinuousSchedule):
    """The noise's `rho`-th root rises linearly, and training draws its logarithm from a normal (Karras et al. 2022).

    The paper's `log_mean` of -1.2 is for data of deviation 0.5. The default is that for a deviation of 1.
    """

    first_noise: float = 0.002
    last_noise: float = 80.0
    rho: float = 7.0
    log_mean: float = -0.5
    log_deviation: float = 1.2

    def scales_at(self, time: Any, xp: Any) -> tuple[Any, Any]:
        first, last = self._roots
        return xp.ones_like(time), (first + time * (last - first)) ** self.rho

    def draw_level(self, key: Array, shape: tuple[int, ...]) -> Level:
        first, last = self._roots
        root = jnp.exp((self.log_mean + self.log_deviation * jax.random.normal(key, shape)) / self.rho)
        return self.level(((root - first) / (last - first)).clip(0, 1) * (self.num_levels - 1))

    @property
    def _roots(self) -> tuple[float, float]:
        return self.first_noise ** (1 / self.rho), self.last_noise ** (1 / self.rho)


@dataclass(frozen=True)
class FlowSchedule(ContinuousSchedule):
    """A straight line from the data to the noise (Lipman et al. 2023; Liu et al. 2023), less a `margin` at each end."""

    margin: float = 2e-3

    def scales_at(self, time: Any, xp: Any) -> tuple[Any, Any]:
        noise = self.margin + (1 - 2 * self.margin) * time
        return 1 - noise, noise
