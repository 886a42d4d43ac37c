"""What a network predicts, and the way from there to a clean estimate."""

from dataclasses import dataclass
from typing import Protocol

from jax import Array

from tsdiff_jax.diffusion.schedules import Level


class Parameterisation(Protocol):
    """A training target and its inverse."""

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        """Return what the network should output for `signal * clean + noise * epsilon`."""

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        """Return the clean estimate that the network's output implies."""


@dataclass(frozen=True)
class PredictNoise(Parameterisation):
    """The network outputs ε (Ho et al. 2020)."""

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        return epsilon

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        return (noisy - level.noise * output) / level.signal


@dataclass(frozen=True)
class PredictClean(Parameterisation):
    """The network outputs x₀."""

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        return clean

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        return output


@dataclass(frozen=True)
class PredictVelocity(Parameterisation):
    """The network outputs v (Salimans and Ho 2022), scaled to unit variance under any schedule.

    An output of zero is the exact denoiser of N(0, I), so an untrained network is already a sound model.
    """

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        return (level.signal * epsilon - level.noise * clean) / _norm(level)

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        return (level.signal * noisy / _norm(level) - level.noise * output) / _norm(level)


@dataclass(frozen=True)
class PredictScore(Parameterisation):
    """The network outputs the gradient of the log density. Train it with `NoiseWeighting`."""

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        return -epsilon / level.noise

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        return (noisy + level.noise**2 * output) / level.signal


def _norm(level: Level) -> Array:
    return (level.signal**2 + level.noise**2) ** 0.5
