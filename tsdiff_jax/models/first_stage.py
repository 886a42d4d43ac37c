"""First stages: a cheap guess at every cell, so that diffusion only has to draw the standardised residual."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.models.contract import ClosedForm, Params, Stage
from tsdiff_jax.series import Window, interpolate

_LEAST_STEP_VARIANCE = 1e-6
LARGEST_RESIDUAL = 12.0  # a wilder one would teach a denoiser nothing more, and swamp its batch


class Standardiser(Protocol):
    """An invertible map between `(time, channel)` values and a residual that is roughly standard normal."""

    @property
    def features(self) -> Array:
        """What a denoiser should know of each cell, `(time, channel, feature)`."""

    def encode(self, values: Array) -> Array: ...

    def decode(self, residual: Array) -> Array: ...


class Guess(NamedTuple):
    """The simplest standardiser: a location and a scale for each cell, and how unexpected each observation was."""

    location: Array
    scale: Array
    surprise: Array | None = None

    @property
    def features(self) -> Array:
        extra = [] if self.surprise is None else [self.surprise]
        return jnp.stack([self.location, jnp.log(self.scale), *extra], axis=-1)

    def encode(self, values: Array) -> Array:
        return (values - self.location) / self.scale

    def decode(self, residual: Array) -> Array:
        return self.location + self.scale * residual


class FirstStage(Protocol):
    """A part that a diffusion model sits on. It keeps what it fits in the model's `params["first_stage"]`."""

    def init(self, key: Array, window: Window) -> Params: ...

    def stages(self) -> tuple[Stage, ...]: ...

    def guess(self, params: Params, window: Window) -> Standardiser: ...

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        """Return the values to encode in training, with a stand-in for each one that nobody knows."""


@jax.jit
def step_variance(windows: Window) -> Array:
    """Return each channel's mean squared change between neighbouring steps, over windows with any leading axes."""
    known = windows.observed | windows.scored
    pairs = known[..., 1:, :] & known[..., :-1, :]
    squares = jnp.where(pairs, jnp.diff(windows.truth, axis=-2) ** 2, 0)
    total, count = (part.reshape(-1, part.shape[-1]).sum(axis=0) for part in (squares, pairs))
    return jnp.where(count > 0, jnp.maximum(total / jnp.maximum(count, 1), _LEAST_STEP_VARIANCE), 1)


@dataclass(frozen=True)
class Interpolation:
    """Straight lines through the gaps, with a random walk's spread that levels off at the data's own."""

    def init(self, key: Array, window: Window) -> Params:
        return {"step_variance": jnp.ones(window.values.shape[1])}

    def stages(self) -> tuple[Stage, ...]:
        return (ClosedForm(self._fit),)

    def guess(self, params: Params, window: Window) -> Guess:
        line, bridge = interpolate(window.values, window.observed)
        precision = 1 / jnp.maximum(bridge, 0.5) / jax.lax.stop_gradient(params["first_stage"]["step_variance"])
        return Guess(line, (1 + precision) ** -0.5)

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        return window.truth

    def _fit(self, params: Params, windows: Window) -> Params:
        return params | {"first_stage": {"step_variance": step_variance(windows)}}


def add_first_stage(params: Params, stage: FirstStage, key: Array, window: Window) -> Params:
    """Add what a stage fits in closed form and, if it has an `init_correction`, what gradients move."""
    params = params | {"first_stage": stage.init(key, window)}
    if hasattr(stage, "init_correction"):
        params["correction"] = stage.init_correction(params, key, window)
    return params
