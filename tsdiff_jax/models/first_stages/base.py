"""What a first stage offers to the diffusion model that sits on it."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import Stage
from tsdiff_jax.series import Window

_LEAST_STEP_VARIANCE = 1e-6


class Standardiser(Protocol):
    """A bijector for one window, between its values and a residual that is roughly standard normal."""

    @property
    def features(self) -> Array:
        """What a denoiser should know of each cell, `(time, channel, feature)`."""

    def encode(self, values: Float[Array, "time channel"]) -> Float[Array, "drawn channel"]:
        """Return the residual of the steps that are drawn, which are the window's last ones or all."""

    def decode(self, residual: Float[Array, "drawn channel"]) -> Float[Array, "drawn channel"]:
        """Return the values of those steps."""


@runtime_checkable
class Reconditionable(Protocol):
    """A `Standardiser` that can take other values in its observed cells for far less than it cost to make."""

    def given(self, values: Float[Array, "time channel"]) -> Standardiser: ...


class LocationScale(NamedTuple):
    """An affine `Standardiser`. It may also hold the standardised residual of each observation, as a feature."""

    location: Array
    scale: Array
    standardised_residual: Array | None = None

    @property
    def features(self) -> Array:
        extra = [] if self.standardised_residual is None else [self.standardised_residual]
        return jnp.stack([self.location, jnp.log(self.scale), *extra], axis=-1)

    def encode(self, values: Array) -> Array:
        return (values - self.location) / self.scale

    def decode(self, residual: Array) -> Array:
        return self.location + self.scale * residual


class FirstStage(Protocol):
    """A part that a diffusion model sits on. It keeps what it fits in the model's `params["first_stage"]`."""

    def init(self, key: Array, window: Window) -> Params:
        """Return what goes under that key, for windows like this one."""

    def stages(self) -> tuple[Stage, ...]:
        """Return the stages that fit it, which run before the denoiser's."""

    def guess(self, params: Params, window: Window) -> Standardiser:
        """Return the map for this window's targets, given its observations. `params` are the whole model's."""

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        """Return the values to encode in training, with a stand-in for each one that nobody knows."""


@runtime_checkable
class HasCorrection(Protocol):
    """A first stage with a network, whose weights the model keeps in `params["correction"]`."""

    def init_correction(self, params: Params, key: Array, window: Window) -> Params:
        """Return the network's new weights."""


def with_fitted(params: Params, **fitted: Any) -> Params:
    """Return a model's parameters with these entries of its first stage replaced, in float32."""
    return params | {"first_stage": params["first_stage"] | jax.tree.map(lambda part: np.asarray(part, "f"), fitted)}


@jax.jit
def step_variance(windows: Window) -> Array:
    """Return each channel's mean squared change between neighbouring steps, over windows with any leading axes."""
    known = windows.observed | windows.scored
    pairs = known[..., 1:, :] & known[..., :-1, :]
    squares = jnp.where(pairs, jnp.diff(windows.truth, axis=-2) ** 2, 0)
    total, count = (part.reshape(-1, part.shape[-1]).sum(axis=0) for part in (squares, pairs))
    return jnp.where(count > 0, jnp.maximum(total / jnp.maximum(count, 1), _LEAST_STEP_VARIANCE), 1)
