"""Sinusoidal embeddings of diffusion steps and of timestamps."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tsdiff_jax.nn.layers import Dense


def timestep_features(num_levels: int, frequencies: np.ndarray) -> Float[Array, "level feature"]:
    """Return the sine and cosine of level number × frequency. Angles reach 5e5, so the host does it in float64."""
    angles = np.arange(num_levels)[:, None] * frequencies
    return jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles)], axis=1), jnp.float32)


def smooth_timestep_features(num_levels: int, width: int) -> Float[Array, "level width"]:
    """Return `timestep_features` with slow frequencies, so that neighbouring levels share what they learn."""
    return timestep_features(num_levels, np.geomspace(1, 1e-4, width // 2))


def positional_encoding(times: Float[Array, " *time"], width: int) -> Float[Array, "*time width"]:
    """Return the Transformer's encoding of real timestamps, with sines and cosines interleaved."""
    angles = times[..., None] * 10_000.0 ** (-jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(*times.shape, width)


class TimestepEmbedding(nn.Module):
    """An MLP that gives every block of a denoiser a bias for every noise level, all at once before the reverse loop.

    Attributes:
        num_levels: in the noise schedule.
        hidden: units in its two hidden layers.
        blocks: biases for each level.
        width: the size of each bias.
        features: sinusoids that it reads.
    """

    num_levels: int
    hidden: int
    blocks: int
    width: int
    features: int = 32

    @nn.compact
    def __call__(self, table: Float[Array, "level feature"] | None = None) -> Float[Array, "level block width"]:
        """Return the biases. A published model passes its own `table` of sinusoids, in place of the smooth ones."""
        table = smooth_timestep_features(self.num_levels, self.features) if table is None else table
        dense = functools.partial(Dense, exact=True)
        embedded = nn.silu(dense(self.hidden, name="first")(jax.lax.stop_gradient(table)))
        embedded = nn.silu(dense(self.hidden, name="second")(embedded))
        return dense(self.blocks * self.width, name="blocks")(embedded).reshape(-1, self.blocks, self.width)
