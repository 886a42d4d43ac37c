"""A skewed, heavy-tailed distribution for each cell."""

from statistics import NormalDist
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

# The pinball loss at these levels approximates the CRPS, with more weight on the tails.
_LEVELS = np.array([0.025, 0.1, 0.28, 0.5, 0.72, 0.9, 0.975], np.float32)
_WEIGHTS = np.array([0.15, 0.15, 0.2, 0.2, 0.2, 0.15, 0.15], np.float32)
_NORMAL_QUANTILES = np.vectorize(NormalDist().inv_cdf)(_LEVELS).astype(np.float32)
_STRAIGHT_BEYOND = 3.5  # the tails stop steepening here, where training has no more to say about them


class Marginals(NamedTuple):
    """Maps a standard normal z to `median + spread · sinh(tail · z) / tail`, with a spread for each side."""

    median: Array
    below: Array
    above: Array
    tail: Array

    def decode(self, normal: Array) -> Array:
        inner = self.tail * jnp.clip(normal, -_STRAIGHT_BEYOND, _STRAIGHT_BEYOND)
        stretched = jnp.sinh(inner) / self.tail + (normal - inner / self.tail) * jnp.cosh(inner)
        return self.median + jnp.where(normal < 0, self.below, self.above) * stretched

    def encode(self, values: Array) -> Array:
        stretched = (values - self.median) / jnp.where(values < self.median, self.below, self.above)
        limit = self.tail * _STRAIGHT_BEYOND
        inner = jnp.clip(jnp.arcsinh(self.tail * stretched), -limit, limit)
        return inner / self.tail + (stretched - jnp.sinh(inner) / self.tail) / jnp.cosh(inner)

    def pinball(self, truth: Array) -> Array:
        """Return each cell's loss."""
        levels, weights, normal = (
            part.reshape(-1, *[1] * truth.ndim) for part in (_LEVELS, _WEIGHTS, _NORMAL_QUANTILES)
        )
        excess = self.decode(jnp.asarray(normal)) - truth
        return (weights * excess * ((excess > 0) - levels)).sum(axis=0)
