"""The discriminator of adversarial training."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import GRU, MLP


class Critic(nn.Module):
    """Returns, for each step after the first, the logit that it is real given those before it."""

    width: int

    @nn.compact
    def __call__(self, values: Array, step_size: Array) -> Array:
        changes = jnp.diff(values, axis=0, prepend=values[:1]) / step_size
        steps = jnp.hstack([values, changes, jnp.abs(jnp.diff(changes, axis=0, prepend=changes[:1]))])
        states = GRU(self.width)(steps[:-1], jnp.ones(len(steps) - 1, bool))
        return MLP((self.width, 1))(jnp.hstack([states, steps[1:]]))[:, 0]
