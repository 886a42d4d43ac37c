"""TimeGrad's denoiser: dilated convolutions that run along the series, not along time."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import (
    Dense,
    NarrowDense,
    circular_pad,
    circular_taps,
    end_kernel,
    gated,
    merge_residual,
    to_activation,
)
from tsdiff_jax.nn.layers import InitializerName

_WRAP = 2  # series repeated at each end, which the last two convolutions use up
_LEAST_HIDDEN = 4  # the paper's series // 2 would squeeze a few series through one unit, or none


def _leaky(x: Array) -> Array:
    return jnp.maximum(x, 0.4 * x)


class Upsampler(nn.Module):
    """Turns the encoder's output into `features` numbers for each series."""

    condition_width: int
    series: int
    features: int

    @nn.compact
    def __call__(self, encoded: Array) -> Array:
        condition = Dense(self.condition_width, name="condition")(encoded)
        outputs = self.series * self.features
        hidden = _leaky(Dense(max(self.series // 2, _LEAST_HIDDEN * self.features), name="first")(condition))
        return _leaky(Dense(outputs, name="second")(hidden)).reshape(*encoded.shape[:-1], self.series, self.features)


class SeriesConvolutions(nn.Module):
    """Maps `(row, series)` noisy values and a `(row, series, feature)` condition to `(row, series)`.

    The network is too narrow to fill a vector register, so it works on `(feature, series × row)` arrays. A shift
    by one series is then a contiguous slice, and each convolution is one matrix product.
    """

    width: int
    blocks: int

    @nn.compact
    def __call__(self, noisy: Array, condition: Array, level_biases: Array) -> Array:
        """`level_biases` is `(block, width)`, or `(row, block, width)` if rows have levels of their own."""
        rows, series = noisy.shape

        def flatten(cells: Array) -> Array:
            return jax.lax.collapse(circular_pad(cells.T, _WRAP), 1)

        def narrowing_taps(x: Array) -> Array:
            return jnp.concatenate([x[:, : -2 * rows], x[:, rows:-rows], x[:, 2 * rows :]])

        def halves(initializer: InitializerName, name: str) -> NarrowDense:
            return NarrowDense(2 * self.width, initializer, parts=2, name=name)

        (projected,) = NarrowDense(self.width, "he", exact=True, name="input")(flatten(noisy[..., None]))
        x, condition = to_activation(_leaky(projected)), flatten(condition)
        biases = (
            level_biases[..., None]
            if level_biases.ndim == 2
            else jnp.tile(level_biases.transpose(1, 2, 0), series + 2 * _WRAP)
        )
        skips = jnp.zeros_like(x)
        for block in range(self.blocks):
            shift, biased = rows * 2 ** (block % 2), to_activation(x + biases[block])
            taps = circular_taps(biased, shift)
            mixed = halves("default", f"dilated_{block}")(taps), halves("he", f"condition_{block}")(condition)
            residual, skip = halves("he", f"output_{block}")(end_kernel(gated(*map(jnp.add, *mixed))))
            x, skips = end_kernel(merge_residual(x, _leaky(residual))), skips + _leaky(skip)
        (hidden,) = NarrowDense(self.width, "he", name="head")(narrowing_taps(skips * self.blocks**-0.5))
        (output,) = NarrowDense(1, "zero", exact=True, name="output")(narrowing_taps(_leaky(hidden)))
        return output.reshape(series, rows).T
