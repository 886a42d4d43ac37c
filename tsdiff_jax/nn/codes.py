"""Sinusoidal codes of noise levels and timestamps."""

import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.nn.layers import Dense


def level_codes(num_levels: int, frequencies: np.ndarray) -> Array:
    """Return [sin, cos] of level number × frequency. Angles reach 5e5, so the host does it in float64."""
    angles = np.arange(num_levels)[:, None] * frequencies
    return jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles)], axis=1), jnp.float32)


def smooth_level_codes(num_levels: int, width: int) -> Array:
    """Return codes with slow frequencies, so that neighbouring levels share what they learn."""
    return level_codes(num_levels, np.geomspace(1, 1e-4, width // 2))


def time_codes(times: Array, width: int) -> Array:
    """Return the Transformer's position code of real timestamps, with sines and cosines interleaved."""
    angles = times[..., None] * 10_000.0 ** (-jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(*times.shape, width)


class LevelEmbedding(nn.Module):
    """Turns the code of every level into a bias for every block: `(levels, blocks, width)`."""

    hidden: int
    blocks: int
    width: int

    @nn.compact
    def __call__(self, codes: Array) -> Array:
        dense = functools.partial(Dense, exact=True)  # it runs once for all paths and levels
        embedded = nn.silu(dense(self.hidden, name="second")(nn.silu(dense(self.hidden, name="first")(codes))))
        return dense(self.blocks * self.width, name="blocks")(embedded).reshape(-1, self.blocks, self.width)
