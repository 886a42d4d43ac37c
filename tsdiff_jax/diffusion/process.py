"""The forward process and what a network is taught about it."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion.continuous import EDMSchedule, FlowSchedule, VESchedule, VPSchedule
from tsdiff_jax.diffusion.losses import MSE, Penalty, Weighting, masked_mean
from tsdiff_jax.diffusion.parameterisations import (
    Parameterisation,
    PredictEDM,
    PredictFlow,
    PredictVelocity,
    ScalesInput,
)
from tsdiff_jax.diffusion.reverse import sample
from tsdiff_jax.diffusion.samplers import Sampler
from tsdiff_jax.diffusion.schedules import Denoiser, Estimate, Level, QuadraticSchedule, Schedule

# A network returns its prediction, or that and a logit for the variance of its error.
Network = Callable[[Array, Level], Array | tuple[Array, Array]]


@dataclass(frozen=True)
class Process:
    """A schedule, a parameterisation and a loss: all that a model must choose about diffusion."""

    schedule: Schedule = QuadraticSchedule()
    parameterisation: Parameterisation = PredictVelocity()
    penalty: Penalty = MSE()
    weighting: Weighting | None = None

    @classmethod
    def vp_sde(cls) -> "Process":
        """Return the variance-preserving score SDE, with a network that predicts v."""
        return cls(VPSchedule())

    @classmethod
    def ve_sde(cls) -> "Process":
        """Return the variance-exploding score SDE, with EDM's preconditioning."""
        return cls(VESchedule(), PredictEDM())

    @classmethod
    def edm(cls) -> "Process":
        """Return EDM's noise levels and preconditioning, for standardised data."""
        return cls(EDMSchedule(), PredictEDM())

    @classmethod
    def flow_matching(cls) -> "Process":
        """Return flow matching along straight lines. `DDIM` is then Euler's method."""
        return cls(FlowSchedule(), PredictFlow())

    def loss(self, key: Array, network: Network, clean: Array, scored: Array, *, batch_axes: int = 0) -> Array:
        """Return the denoising loss of `network`, averaged over the `scored` cells.

        Entries along the first `batch_axes` axes draw their own levels. `clean` must be finite in every cell,
        because the network sees all of it.
        """
        level_key, noise_key = jax.random.split(key)
        level_shape = clean.shape[:batch_axes] + (1,) * (clean.ndim - batch_axes) if batch_axes else ()
        level = self.schedule.draw_level(level_key, level_shape)
        epsilon = jax.random.normal(noise_key, clean.shape, clean.dtype)
        noisy = level.signal * clean + level.noise * epsilon
        output = self._call(network, noisy, level)
        prediction = output[0] if isinstance(output, tuple) else output
        losses = self.penalty(prediction - self.parameterisation.target(clean, epsilon, level))
        if self.weighting is not None:
            losses *= self.weighting(level)
        if isinstance(output, tuple):
            # Gaussian likelihood of the error, which moves the variance and leaves the prediction alone.
            estimate = self._estimate(jax.lax.stop_gradient(prediction), output[1], noisy, level)
            losses += _VARIANCE_WEIGHT * (
                (clean - estimate.clean) ** 2 / estimate.variance + jnp.log(_share(output[1]))
            )
        return masked_mean(losses, scored)

    def estimate(self, network: Network, noisy: Array, level: Level) -> Array | Estimate:
        """Call `network` and return its clean estimate, with the variance if it predicts one."""
        output = self._call(network, noisy, level)
        if isinstance(output, tuple):
            return self._estimate(*output, noisy, level)
        return self.parameterisation.to_clean(output, noisy, level)

    def denoiser(self, network: Network) -> Denoiser:
        """Return the plain denoiser of `network`, without any variance that it predicts."""

        def denoise(noisy: Array, level: Level) -> Array:
            estimate = self.estimate(network, noisy, level)
            return estimate.clean if isinstance(estimate, Estimate) else estimate

        return denoise

    def sample(self, key: Array, network: Network, shape: tuple[int, ...], sampler: Sampler | None = None) -> Array:
        """Return one draw of this `shape` from the reverse process of `network`."""
        return sample(key, self.denoiser(network), shape, schedule=self.schedule, sampler=sampler)

    def forward_path(self, key: Array, clean: Array) -> Array:
        """Return one run of the noising chain: `clean` at every level, `(num_levels, *clean.shape)`."""
        signal, noise = (scale.reshape(-1, *[1] * clean.ndim) for scale in self.schedule.scales())
        increments = np.sqrt(np.diff((noise / signal) ** 2, axis=0, prepend=0))
        shocks = jax.random.normal(key, (len(signal), *clean.shape), clean.dtype)
        return signal * (clean + jnp.cumsum(increments * shocks, axis=0))

    def _call(self, network: Network, noisy: Array, level: Level) -> Array | tuple[Array, Array]:
        if isinstance(self.parameterisation, ScalesInput):
            noisy = self.parameterisation.network_input(noisy, level)
        return network(noisy, level)

    def _estimate(self, prediction: Array, logit: Array, noisy: Array, level: Level) -> Estimate:
        of_standard_normal = level.noise**2 / (level.signal**2 + level.noise**2)
        return Estimate(self.parameterisation.to_clean(prediction, noisy, level), of_standard_normal * _share(logit))


_VARIANCE_WEIGHT = 0.05  # small, so that the shared layers serve the prediction first


def _share(logit: Array) -> Array:
    """Return the variance as a multiple of that under standard normal data: 1 at zero, and never 0."""
    return jax.nn.softplus(logit) / np.log(2).item() + 1e-4
