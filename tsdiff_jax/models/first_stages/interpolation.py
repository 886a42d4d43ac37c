"""The simplest first stage."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.models.first_stages.base import FirstStage, LocationScale, step_variance, with_fitted
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import ClosedFormStage, Stage
from tsdiff_jax.series import Window, interpolate


@dataclass(frozen=True)
class Interpolation(FirstStage):
    """Straight lines through the gaps, with a random walk's spread that levels off at the data's own."""

    def init(self, key: Array, window: Window) -> Params:
        return {"step_variance": jnp.ones(window.values.shape[1])}

    def stages(self) -> tuple[Stage, ...]:
        return (ClosedFormStage(self._fit),)

    def guess(self, params: Params, window: Window) -> LocationScale:
        line, bridge = interpolate(window.values, window.observed)
        precision = 1 / jnp.maximum(bridge, 0.5) / jax.lax.stop_gradient(params["first_stage"]["step_variance"])
        return LocationScale(line, (1 + precision) ** -0.5)

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        return window.truth

    def _fit(self, params: Params, windows: Window) -> Params:
        return with_fitted(params, step_variance=step_variance(windows))
