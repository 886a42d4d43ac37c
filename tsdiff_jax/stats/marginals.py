"""A skewed, heavy-tailed distribution for each cell."""

import itertools
from statistics import NormalDist
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

# The pinball loss at these levels approximates the CRPS, with more weight on the tails.
_LEVELS = (0.025, 0.08, 0.17, 0.28, 0.39, 0.5, 0.61, 0.72, 0.83, 0.92, 0.975)
_WEIGHT = 1.265  # of the mean over the levels
_STRAIGHT_BEYOND = 3.5  # the tails stop steepening here, where training has no more to say about them


class Marginals(struct.PyTreeNode):
    """Maps a standard normal z to `median + spread · sinh(tail · z) / tail`, with a spread for each side.

    `slopes`, `(segment, ...)`, first bend z between the `levels` of the loss, which allows two modes or a ceiling.
    The middle level is 0.5.
    """

    median: Array
    below: Array
    above: Array
    tail: Array
    slopes: Array | None = None
    levels: tuple[float, ...] = struct.field(pytree_node=False, default=_LEVELS)

    def decode(self, normal: Array) -> Array:
        return self._stretch(normal if self.slopes is None else _bend(normal, list(self._knots()), self.slopes))

    def _stretch(self, normal: Array) -> Array:
        inner = self.tail * jnp.clip(normal, -_STRAIGHT_BEYOND, _STRAIGHT_BEYOND)
        stretched = jnp.sinh(inner) / self.tail + (normal - inner / self.tail) * jnp.cosh(inner)
        return self.median + jnp.where(normal < 0, self.below, self.above) * stretched

    def encode(self, values: Array) -> Array:
        stretched = (values - self.median) / jnp.where(values < self.median, self.below, self.above)
        limit = self.tail * _STRAIGHT_BEYOND
        inner = jnp.clip(jnp.arcsinh(self.tail * stretched), -limit, limit)
        bent = inner / self.tail + (stretched - jnp.sinh(inner) / self.tail) / jnp.cosh(inner)
        return bent if self.slopes is None else _bend(bent, _bent_knots(self._knots(), self.slopes), 1 / self.slopes)

    def pinball(self, truth: Array) -> Array:
        """Return each cell's loss."""
        levels, knots = (
            jnp.reshape(part, (-1, *[1] * truth.ndim)) for part in (np.array(self.levels, np.float32), self._knots())
        )
        excess = (
            self._stretch(knots if self.slopes is None else jnp.stack(_bent_knots(self._knots(), self.slopes))) - truth
        )
        return _WEIGHT * (excess * ((excess > 0) - levels)).mean(axis=0)

    def _knots(self) -> np.ndarray:
        return np.array([NormalDist().inv_cdf(level) for level in self.levels], np.float32)


def _bend(points: Array, knots: list[Any], slopes: Array) -> Array:
    """The map through 0 that has these slopes between the knots, and 1 beyond them."""
    segments = zip(knots, knots[1:], slopes, strict=False)
    return points + sum(
        (slope - 1) * (jnp.clip(points, low, high) - jnp.clip(0, low, high)) for low, high, slope in segments
    )


def _bent_knots(knots: np.ndarray, slopes: Array) -> list[Any]:
    rises, middle = [slope * float(width) for slope, width in zip(slopes, np.diff(knots), strict=True)], len(knots) // 2
    below, above = (list(itertools.accumulate(side)) for side in (rises[:middle][::-1], rises[middle:]))
    return [*(-depth for depth in below[::-1]), jnp.zeros_like(rises[0]), *above]
