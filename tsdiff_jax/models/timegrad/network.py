"""TimeGrad's denoiser: dilated convolutions that run along the series, not along time."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import Dense, gated
from tsdiff_jax.nn.layers import Start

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
            return jnp.pad(cells.T, ((0, 0), (_WRAP, _WRAP), (0, 0)), mode="wrap").reshape(cells.shape[-1], -1)

        def narrowing_taps(x: Array) -> Array:
            return jnp.concatenate([x[:, : -2 * rows], x[:, rows:-rows], x[:, 2 * rows :]])

        def dense(width: int, start: Start, name: str) -> Dense:
            return Dense(width, start, features_first=True, name=name)

        x = _leaky(dense(self.width, "he", "input")(flatten(noisy[..., None])))
        condition = flatten(condition)
        biases = (
            level_biases[..., None]
            if level_biases.ndim == 2
            else jnp.tile(level_biases.transpose(1, 2, 0), series + 2 * _WRAP)
        )
        skips = jnp.zeros_like(x)
        for block in range(self.blocks):
            shift, biased = rows * 2 ** (block % 2), x + biases[block]
            taps = jnp.concatenate([jnp.roll(biased, shift, axis=1), biased, jnp.roll(biased, -shift, axis=1)])
            mixed = dense(2 * self.width, "default", f"dilated_{block}")(taps)
            mixed += dense(2 * self.width, "he", f"condition_{block}")(condition)
            output = _leaky(dense(2 * self.width, "he", f"output_{block}")(gated(*jnp.split(mixed, 2))))
            x, skips = (x + output[: self.width]) * 0.5**0.5, skips + output[self.width :]
        hidden = _leaky(dense(self.width, "he", "head")(narrowing_taps(skips * self.blocks**-0.5)))
        return dense(1, "zero", "output")(narrowing_taps(hidden)).reshape(series, rows).T
