"""A skewed, heavy-tailed distribution for each cell."""

import itertools
from statistics import NormalDist
from typing import Any

import jax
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
    The middle level is 0.5. `logits`, `(segment + 2, ...)`, change the probability between and beyond the levels, which
    can empty the valley between two modes.
    """

    median: Array
    below: Array
    above: Array
    tail: Array
    slopes: Array | None = None
    levels: tuple[float, ...] = struct.field(pytree_node=False, default=_LEVELS)
    logits: Array | None = None

    def decode(self, normal: Array) -> Array:
        if self.logits is not None:
            normal = piecewise_linear(normal, self._moved_knots(), self._by_knot(self._knots()))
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
        normal = bent if self.slopes is None else _bend(bent, _bent_knots(self._knots(), self.slopes), 1 / self.slopes)
        if self.logits is None:
            return normal
        return piecewise_linear(normal, self._by_knot(self._knots()), self._moved_knots())

    def pinball(self, truth: Array) -> Array:
        """Return each cell's loss."""
        excess = self._quantiles() - truth
        return _WEIGHT * (excess * ((excess > 0) - self._by_knot(self.levels))).mean(axis=0)

    def valley_depth(self) -> Array:
        """Return how far each segment's log density lies below the highest on both sides: 0 if there is one mode."""
        density = self._even_log_masses()[1:-1] - jnp.log(
            jnp.abs(jnp.diff(self._quantiles() - self.median, axis=0)) + 1e-9
        )
        rims = (jax.lax.cummax(density, reverse=reverse) for reverse in (False, True))
        return jnp.pad(jnp.minimum(*rims) - density, [(1, 1), *[(0, 0)] * self.median.ndim])

    def _quantiles(self) -> Array:
        knots = self._knots()
        return self._stretch(
            jnp.asarray(self._by_knot(knots)) if self.slopes is None else jnp.stack(_bent_knots(knots, self.slopes))
        )

    def _even_log_masses(self) -> np.ndarray:
        return self._by_knot(np.log(np.diff([0, *self.levels, 1])))

    def _log_masses(self) -> Array:
        return jax.nn.log_softmax(self._even_log_masses() + self.logits, axis=0)

    def _moved_knots(self) -> Array:
        return jax.scipy.special.ndtri(
            jnp.tensordot(np.tri(len(self.levels), dtype="f"), jnp.exp(self._log_masses()[:-1]), 1, precision="highest")
        )

    def _by_knot(self, numbers: Any) -> np.ndarray:
        return np.reshape(np.asarray(numbers, np.float32), (-1, *[1] * self.median.ndim))

    def _knots(self) -> np.ndarray:
        return np.array([NormalDist().inv_cdf(level) for level in self.levels], np.float32)


def piecewise_linear(points: Array, knots: Any, values: Any) -> Array:
    """Interpolate between ascending `(knot, ...)` pairs, and go on with a slope of 1 beyond them."""
    share = (points - knots[:-1]) / jnp.maximum(knots[1:] - knots[:-1], 1e-6)
    inside = values[0] + (share.clip(0, 1) * (values[1:] - values[:-1])).sum(axis=0)
    return inside + points - jnp.clip(points, knots[0], knots[-1])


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
