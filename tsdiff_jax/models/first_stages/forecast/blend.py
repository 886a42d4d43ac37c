"""A cell's distribution as a weighted mean of two quantile functions: the model's own, and another forecaster's."""

from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from tsdiff_jax.models.protocols import Params
from tsdiff_jax.stats.marginals import Marginals, piecewise_linear

_FURTHEST, _BISECTIONS = 8.0, 24


def as_given() -> Params:
    """Return the calibration that leaves a base's quantiles as they are."""
    return {"weight": np.float32(1), "bias": np.float32(0), "spread": np.float32(1)}


class BlendedMarginals(struct.PyTreeNode):
    """Maps a standard normal to a value. Between the base's levels its quantiles are linear in that normal.

    Attributes:
        own: the model's marginals, which also give the shape of the tails beyond the base's last levels.
        widening: of their normal.
        quantiles: the base's, `(level, lead, channel)`.
        calibration: the base's `weight`, the `bias` to add to its median, and the factor on its `spread`.
        levels: ascending, with 0.5 among them. With no others the base gives points, and takes the model's spread.
    """

    own: Marginals
    widening: Array
    quantiles: Array
    calibration: Params
    levels: tuple[float, ...] = struct.field(pytree_node=False)

    def decode(self, normal: Array) -> Array:
        weight, (own, median, deviation) = self.calibration["weight"], self.parts(normal)
        return (1 - weight) * own + weight * (
            median + self.calibration["bias"] + self.calibration["spread"] * deviation
        )

    def parts(self, normal: Array) -> tuple[Array, Array, Array]:
        """Return the model's own value, the base's median, and the base's value less that median."""
        knots = np.array([NormalDist().inv_cdf(level) for level in self.levels], np.float32)
        median, own = self.quantiles[self.levels.index(0.5)], self._own(normal)
        inner = jnp.clip(normal, knots[0], knots[-1])
        deviation = piecewise_linear(inner, knots[:, None, None], self.quantiles) - median
        # The model's tails are stretched as the base's whole range is, or not at all if it has none.
        low, high = (self._own(knot) for knot in knots[[0, -1]])
        stretch = (self.quantiles[-1] - self.quantiles[0]) / (high - low) if len(knots) > 1 else 1
        beyond = jnp.where(normal > knots[-1], own - high, 0) + jnp.where(normal < knots[0], own - low, 0)
        return own, median, deviation + stretch * beyond

    def encode(self, values: Array) -> Array:
        """Bisection finds the normal, and one step of Newton's method gives it its derivative."""

        def halve(number: Array, normal: Array) -> Array:
            return normal + jnp.sign(values - self.decode(normal)) * _FURTHEST * 0.5 ** (number + 1)

        normal: Any = jax.lax.stop_gradient(jax.lax.fori_loop(0, _BISECTIONS, halve, 0 * values))
        found, slope = jax.jvp(self.decode, (normal,), (jnp.ones_like(normal),))
        excess = (values - found) / jax.lax.stop_gradient(slope + 1e-9)
        return normal + excess - jax.lax.stop_gradient(excess)

    def _own(self, normal: Any) -> Array:
        return self.own.decode(self.widening * normal)
