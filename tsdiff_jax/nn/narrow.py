"""Layers of a few features over many positions, `(feature, position)`, which a GPU runs no faster than it launches.

A call to cuBLAS and a concatenation are each a launch of their own. For CUDA these layers are therefore elementwise,
and XLA fuses all that lies between two calls of `end_kernel`.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.nn.layers import Dense, affine
from tsdiff_jax.nn.products import keep_precision, to_activation

_MOST_WEIGHTS = 512  # a larger layer has enough arithmetic to pay for a launch


class NarrowDense(Dense):
    """A `Dense` layer with a bias over the first axis, whose result comes cut into equal `parts`."""

    parts: int = 1

    @nn.compact
    def __call__(self, x: Array) -> list[Array]:  # type: ignore[override]
        return _narrow_affine(*self.weights(len(x)), x, self.parts, self.exact)


@functools.partial(jax.jit, static_argnums=(3, 4))  # so that a stack of equal layers is traced once
def _narrow_affine(kernel: Array, bias: Array, x: Array, parts: int, exact: bool) -> list[Array]:
    def by_product(kernel: Array, bias: Array, x: Array) -> list[Array]:
        return jnp.split(affine(kernel, bias, x, features_first=True, exact=exact), parts)

    def by_sums(kernel: Array, bias: Array, x: Array) -> list[Array]:
        # XLA writes out a result that is then sliced, so the weights are cut instead.
        rows = jnp.unstack(x.astype(kernel.dtype))
        totals = (
            sum(map(jnp.multiply, jnp.unstack(columns), rows), offset)
            for columns, offset in zip(*(jnp.split(part[..., None], parts, -2) for part in (kernel, bias)), strict=True)
        )
        return [total if exact else to_activation(total) for total in totals]

    return (by_product if kernel.size > _MOST_WEIGHTS else _on_cuda(by_sums, by_product))(kernel, bias, x)


@jax.jit
def end_kernel(x: Array) -> Array:
    """Return `x`, which on CUDA is written out whole. Left alone, XLA cuts a chain of these layers in more places."""
    return _on_cuda(jax.lax.optimization_barrier, lambda x: x)(x)


def circular_taps(x: Array, shift: int) -> Array:
    """Stack `x` rolled by `shift`, as it is, and rolled back, so that a dense layer is a circular convolution."""

    def taps(roll: Callable[[Array, int], Array], x: Array) -> Array:
        return jnp.concatenate([roll(x, shift), x, roll(x, -shift)])

    by_gather = functools.partial(taps, lambda x, by: _take_circular(x, -by, x.shape[1]))
    return _on_cuda(by_gather, functools.partial(taps, lambda x, by: jnp.roll(x, by, axis=1)))(x)


def circular_pad(x: Array, margin: int) -> Array:
    """Extend the second axis by `margin` at each end, with entries from the other end."""
    margins = [(margin, margin) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    by_gather = functools.partial(_take_circular, first=-margin, count=x.shape[1] + 2 * margin)
    return _on_cuda(by_gather, lambda x: jnp.pad(x, margins, "wrap"))(x)


def _take_circular(x: Array, first: int, count: int) -> Array:
    order = jax.lax.rem(jnp.arange(count) + first % x.shape[1], jnp.asarray(x.shape[1]))
    return x.at[:, order].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _on_cuda(fusible: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """Derivatives take the plain form everywhere, since the fusible one's would be scatters and many small sums."""
    on_target = functools.partial(jax.lax.platform_dependent, cuda=fusible, default=plain)
    return parallel.with_derivative_of(keep_precision(plain), on_target)
