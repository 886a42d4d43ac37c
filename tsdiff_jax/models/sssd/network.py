"""SSSD's residual block and its head. Arrays are `(time, feature)`."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import Dense, S4Block, gated

NORMALISED = ("convolution", "condition", "residual", "skip")


class Block(nn.Module):
    """DiffWave's block. Given `spectra`, an S4 block follows its convolution and another its condition."""

    @nn.compact
    def __call__(
        self, x: Array, condition: Array, live: Array, level_bias: Array, dilation: Array, spectra: Array | None
    ) -> tuple[Array, Array]:
        steps, width = x.shape
        biased = jnp.where(live[:, None], x + level_bias, 0)
        # The dilation differs between the blocks of one scan, so it is a value and the shifts are gathers.
        before, after = (
            biased.at[jnp.arange(steps) + shift].get(mode="fill", fill_value=0, wrap_negative_indices=False)
            for shift in (-dilation, dilation)
        )
        hidden = Dense(2 * width, name="convolution")(jnp.hstack([before, biased, after]))
        if spectra is not None:
            hidden = S4Block(name="first_s4")(hidden, live, spectra[0])
        hidden += Dense(2 * width, name="condition")(condition)
        if spectra is not None:
            hidden = S4Block(name="second_s4")(hidden, live, spectra[1])
        output = gated(hidden[:, width:], hidden[:, :width])
        return (x + Dense(width, name="residual")(output)) * 0.5**0.5, Dense(width, name="skip")(output)


class Head(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, skips: Array) -> Array:
        hidden = nn.relu(Dense(skips.shape[-1], name="hidden")(skips))
        return Dense(self.channels, "zero", zero_bias=True, name="output")(hidden)
