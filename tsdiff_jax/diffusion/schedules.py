"""Noise schedules: how much signal and noise each level holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tsdiff_jax.errors import InputError


class Level(NamedTuple):
    """One noise level: `noisy = signal * clean + noise * ε`. Number 0 is the least noisy."""

    signal: Array
    noise: Array
    number: Array

    def look_up(self, table: Array) -> Array:
        """Return this level's row of a table that has one for each whole number, interpolated in continuous time."""
        if jnp.issubdtype(jnp.result_type(self.number), jnp.integer):
            return table[self.number]
        below = jnp.clip(jnp.floor(self.number), 0, len(table) - 2).astype(int)
        share = jnp.reshape(self.number - below, jnp.shape(below) + (1,) * (table.ndim - 1))
        return table[below] + share.astype(table.dtype) * (table[below + 1] - table[below])


class Estimate(NamedTuple):
    """A clean estimate with its variance in each cell, which DDPM and DDIM add to their own."""

    clean: Array
    variance: Array


Denoiser = Callable[[Array, Level], Array]


@dataclass(frozen=True)
class Schedule(ABC):
    """A table of noise levels, built on the host in float64."""

    num_levels: int = 100

    def __post_init__(self) -> None:
        if self.num_levels < 2:
            raise InputError(f"A schedule needs at least 2 levels, got {self.num_levels}.")
        with np.errstate(all="ignore"):
            log_ratio = self.log_noise_ratio()
        if not (np.isfinite(log_ratio).all() and (np.diff(log_ratio) > 0).all()):
            raise InputError(f"{self} must add noise at every level and keep some signal at the last.")

    @abstractmethod
    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the signal and the noise of every level."""

    def log_noise_ratio(self) -> np.ndarray:
        """Return log(noise / signal) of every level, which is -log(SNR) / 2."""
        signal, noise = self.scales()
        return np.log(noise / signal)

    def level(self, number: ArrayLike) -> Level:
        """Look up one level, or an array of them. `number` may be traced."""
        signal, noise = self.scales()
        number = jnp.asarray(number)
        return Level(jnp.asarray(signal)[number], jnp.asarray(noise)[number], number)

    def scales_of(self, numbers: Any) -> tuple[Any, Any]:
        """Return the signal and the noise of some levels, on the host unless they are traced."""
        signal, noise = self.scales()
        return signal[numbers], noise[numbers]

    def nearest(self, numbers: np.ndarray) -> np.ndarray:
        """Return the numbers of the levels that lie nearest to some real ones."""
        return numbers.round().astype(int)

    def draw_level(self, key: Array, shape: tuple[int, ...]) -> Level:
        """Return levels to train at."""
        return self.level(jax.random.randint(key, shape, 0, self.num_levels))


def _variance_preserving(betas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept = np.cumprod(1 - betas)
    return np.sqrt(kept), np.sqrt(1 - kept)


@dataclass(frozen=True)
class LinearSchedule(Schedule):
    """β rises linearly (Ho et al. 2020). The defaults are TimeGrad's."""

    first_beta: float = 1e-4
    last_beta: float = 0.1

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        return _variance_preserving(np.linspace(self.first_beta, self.last_beta, self.num_levels))


@dataclass(frozen=True)
class QuadraticSchedule(Schedule):
    """√β rises linearly. The defaults are CSDI's."""

    num_levels: int = 50
    first_beta: float = 1e-4
    last_beta: float = 0.5

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        roots = np.linspace(self.first_beta**0.5, self.last_beta**0.5, self.num_levels)
        return _variance_preserving(roots**2)


@dataclass(frozen=True)
class CosineSchedule(Schedule):
    """The signal falls as a quarter cosine (Nichol and Dhariwal 2021)."""

    offset: float = 0.008

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        progress = np.linspace(0, 1, self.num_levels + 1)
        kept = np.cos(np.pi / 2 * (progress + self.offset) / (1 + self.offset)) ** 2
        return _variance_preserving(np.minimum(1 - kept[1:] / kept[:-1], 0.999))


@dataclass(frozen=True)
class VarianceExplodingSchedule(Schedule):
    """The signal stays whole and the noise grows geometrically (Song and Ermon 2019)."""

    first_noise: float = 0.01
    last_noise: float = 50.0

    def scales(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.num_levels), np.geomspace(self.first_noise, self.last_noise, self.num_levels)
