"""What a network predicts, and the way from there to a clean estimate."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from jax import Array

from tsdiff_jax.diffusion.schedules import Level


class Parameterisation(Protocol):
    """A training target and its inverse."""

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        """Return what the network should output for `signal * clean + noise * epsilon`."""

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        """Return the clean estimate that the network's output implies."""


@runtime_checkable
class ScalesInput(Protocol):
    """A parameterisation whose network reads a multiple of the noisy point."""

    def network_input(self, noisy: Array, level: Level) -> Array:
        """Return what the network is given."""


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


@dataclass(frozen=True)
class PredictFlow(Parameterisation):
    """The network outputs ε - x₀, which is the velocity of flow matching under a `FlowSchedule`."""

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        return epsilon - clean

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        return (noisy - level.noise * output) / (level.signal + level.noise)


@dataclass(frozen=True)
class PredictEDM(Parameterisation):
    """EDM's preconditioning (Karras et al. 2022): input and target have unit variance for data of this `deviation`.

    The plain squared error of that target is the paper's weighted loss.
    """

    deviation: float = 1.0

    def network_input(self, noisy: Array, level: Level) -> Array:
        return noisy / self._spread(level)

    def target(self, clean: Array, epsilon: Array, level: Level) -> Array:
        return (level.noise * clean / self.deviation - level.signal * self.deviation * epsilon) / self._spread(level)

    def to_clean(self, output: Array, noisy: Array, level: Level) -> Array:
        skipped = level.signal * self.deviation * self.network_input(noisy, level)
        return self.deviation * (skipped + level.noise * output) / self._spread(level)

    def _spread(self, level: Level) -> Array:
        return ((level.signal * self.deviation) ** 2 + level.noise**2) ** 0.5


def _norm(level: Level) -> Array:
    return (level.signal**2 + level.noise**2) ** 0.5
