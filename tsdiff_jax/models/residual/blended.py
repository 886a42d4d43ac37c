"""The default forecaster on top of another forecaster's quantiles."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.forecast.blend import BlendedMarginals, as_given
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.residual.forecaster import ResidualForecaster
from tsdiff_jax.series import BaseWindow, Window


@dataclass(frozen=True)
class BlendedForecaster(ResidualForecaster):
    """`ResidualForecaster`, with each cell's quantiles mixed with those that a `BaseWindow` holds.

    `params["base"]` has the base's weight and calibration. A path is a pure function of its key and the window.
    """

    def init(self, key: Array, window: Window) -> Params:
        """Return parameters with which the paths have the base's quantiles."""
        return super().init(key, window) | {"base": jax.tree.map(jnp.asarray, as_given())}

    def guess(self, params: Params, window: Window) -> Any:
        """Return the map with the blended marginals, which hold the widening."""
        if not isinstance(window, BaseWindow) or window.quantiles is None:
            raise InputError("This model needs a BaseWindow with its base's quantiles, as Forecaster.window gives.")
        if window.quantiles.shape != (shape := (len(window.levels), self.horizon, window.values.shape[1])):
            raise InputError(f"The quantiles have shape {window.quantiles.shape}, not (level, lead, channel) {shape}.")
        own = super().guess(params, window)
        inner: Any = own.inner
        parts = inner.marginals, own.widening, jnp.asarray(window.quantiles), params.get("base", as_given())
        return own._replace(
            inner=inner._replace(marginals=BlendedMarginals(*parts, window.levels)), widening=jnp.ones(())
        )
