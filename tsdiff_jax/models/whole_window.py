"""The one pipeline of diffusion models: a first stage, an invertible map to near-white noise, and a reverse process."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar

from tsdiff_jax.diffusion import Denoiser, Network, Process, Sampler
from tsdiff_jax.models.first_stages.base import FirstStage, HasCorrection, LocationScale, Standardiser
from tsdiff_jax.models.first_stages.copula import Copula
from tsdiff_jax.models.inputs import check_inputs, place_horizon, record_inputs
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import GradientStage, Stage
from tsdiff_jax.series import Window

LARGEST_RESIDUAL = 12.0  # a wilder one would teach a denoiser nothing more, and swamp its batch


class WholeWindowDiffusion(MixedPrecision, ABC):
    """The base of a model that draws all target cells of a window in one reverse process.

    A subclass is a frozen dataclass with the two fields below. It defines `network`, and an `init` that returns
    `init_first_stage(...)` with the trainable weights added under "network". It is then a `DiffusionModel`.

    Attributes:
        first_stage: maps the targets to near-white noise, which is drawn in their place. None draws the values.
        process: the noise schedule, the parameterisation and the loss.
    """

    first_stage: FirstStage | None
    process: Process

    @abstractmethod
    def init(self, key: PRNGKeyArray, window: Window) -> Params:
        """Return new parameters for windows like this one."""

    @abstractmethod
    def network(self, params: Params, window: Window, guess: Standardiser) -> Network:
        """Return `(noisy, level) -> prediction`, having worked out all that does not depend on the noisy input."""

    def training_network(self, params: Params, key: PRNGKeyArray, window: Window, guess: Standardiser) -> Network:
        """Return the network for an update, with a key for such things as dropout. Validation uses `network`."""
        return self.network(params, window, guess)

    @property
    def generates_only(self) -> bool:
        """Whether the first stage conditions on a window's opening steps alone."""
        return isinstance(self.first_stage, Copula)

    def init_first_stage(self, key: PRNGKeyArray, window: Window, channels: int | None = None) -> Params:
        """Return the parameters of all but the denoiser. `channels`, if given, is checked against the window."""
        params: Params = {"inputs": record_inputs(window, channels)}
        if self.first_stage:
            params["first_stage"] = self.first_stage.init(key, window)
        if isinstance(self.first_stage, HasCorrection):
            params["correction"] = self.first_stage.init_correction(params, key, window)
        return params

    def stages(self) -> tuple[Stage, ...]:
        """Return the first stage's training stages, and then the denoiser's."""
        return *(self.first_stage.stages() if self.first_stage else ()), GradientStage(self.loss, ("network",))

    def guess(self, params: Params, window: Window) -> Standardiser:
        """Return the first stage's map between this window's values and the latent space."""
        check_inputs(params["inputs"], window)
        if self.first_stage:
            return self.first_stage.guess(params, window)
        return LocationScale(jnp.zeros_like(window.shown), jnp.ones_like(window.shown))

    def loss_mask(self, window: Window) -> Bool[Array, "time channel"]:
        """Return the cells that the loss averages over."""
        return window.scored

    def training_target(self, params: Params, key: PRNGKeyArray, window: Window) -> tuple[Standardiser, Array]:
        """Return the window's `guess`, and the clean latent values that the denoiser should recover."""
        guess, clean = self.guess(params, window), window.truth
        if self.first_stage:
            clean = guess.encode(self.first_stage.truth(params, key, window)).clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
        return jax.lax.stop_gradient((guess, jnp.where(self.loss_mask(window), clean, 0)))

    @in_own_precision
    def loss(self, params: Params, key: PRNGKeyArray, window: Window, *, training: bool = True) -> Scalar:
        """Return the denoising loss at one random noise level."""
        truth_key, noise_key = jax.random.split(key)
        guess, clean = self.training_target(params, truth_key, window)
        network = (
            self.training_network(params, jax.random.fold_in(truth_key, 1), window, guess)
            if training
            else self.network(params, window, guess)
        )
        return self.process.loss(noise_key, network, clean, self.loss_mask(window))

    def denoiser(self, params: Params, window: Window) -> Denoiser:
        """Return the denoiser of the latent space for this window, for use with `diffusion.sample` and guidance."""
        return self.process.denoiser(self.network(params, window, self.guess(params, window)))

    def encode(self, params: Params, window: Window) -> Float[Array, "drawn channel"]:
        """Return the window's true values in the latent space."""
        return self.guess(params, window).encode(window.truth)

    def decode(self, params: Params, window: Window, clean: Array) -> Float[Array, "time channel"]:
        """Return the window's values, with its targets taken from a point of the latent space."""
        return place_horizon(window, self.guess(params, window).decode(clean))

    @in_own_precision
    def sample(
        self, params: Params, key: PRNGKeyArray, window: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        """Return one path: the observed values, a joint draw of the targets, and zero in padding."""
        guess = self.guess(params, window)
        return place_horizon(window, guess.decode(self._reverse(params, key, window, guess, sampler)))

    def _reverse(
        self, params: Params, key: PRNGKeyArray, window: Window, guess: Standardiser, sampler: Sampler | None
    ) -> Array:
        return self.process.sample(key, self.network(params, window, guess), guess.features.shape[:2], sampler)
