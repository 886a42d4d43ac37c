"""cuDNN's flash attention, made fit for any mask, any batch size and any nesting of `vmap`.

Arrays are `(batch, position, head, head_width)`, in bfloat16.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import parallel

IMPLEMENTATION: Any = "cudnn"  # JAX's "xla" takes the same arguments, and runs anywhere
MAX_BATCH = 65_535  # cuDNN fails at run time on a larger one


def can_fuse(query: Array) -> bool:
    """Tell whether cuDNN is installed and takes these `(..., head_width, position)` queries."""
    width, positions = query.shape[-2:]
    if query.dtype != jnp.bfloat16 or positions == 1 or not parallel.gpus_have_bfloat16():
        return False
    probe = jax.ShapeDtypeStruct((1, positions, 1, width), query.dtype)
    try:
        jax.eval_shape(lambda part: _kernel(part, part, part, None), probe)
    except RuntimeError:  # no cuDNN or, as its subclass NotImplementedError, a head that it cannot tile
        return False
    return True


def attend_fused(query: Array, key: Array, value: Array, visible: Array | None) -> Array:
    """Return `attend`'s result, in its layout and in memory linear in the positions. It has no forward derivative."""
    shape, lengths = query.shape, None
    query, key, value = (jnp.moveaxis(part, -1, -3) for part in (query, key, value))
    if visible is not None:
        # cuDNN hides only trailing keys without a quadratic mask, and the order of the keys does not matter.
        shown = jnp.maximum(visible.sum(dtype=jnp.int32), 1)
        key, value = (_reorder(part, jnp.argsort(~visible, stable=True)) for part in (key, value))
    query, key, value = (part.reshape(-1, *part.shape[-3:]) for part in (query, key, value))
    if visible is not None:
        lengths = jnp.full(len(query), shown)
    mixed = _attention(query, key, value, lengths)
    return jnp.moveaxis(mixed.reshape(*shape[:-3], *mixed.shape[1:]), -3, -1)


def _reorder(part: Array, order: Array) -> Array:
    return jnp.take(part, order, axis=-3, mode="clip", unique_indices=True)


def _kernel(query: Array, key: Array, value: Array, lengths: Array | None) -> Array:
    # A symbolic batch means an export, which may hold no call to cuDNN.
    implementation: Any = "xla" if jax.export.is_symbolic_dim(query.shape[0]) else IMPLEMENTATION
    return jax.nn.dot_product_attention(query, key, value, key_value_seq_lengths=lengths, implementation=implementation)


def _kernel_vjp(query: Array, key: Array, value: Array, lengths: Array | None, cotangent: Array) -> Any:
    batch, positions = query.shape[:2]
    if odd := positions % 2:  # JAX takes cuDNN's gradient at even lengths only
        lengths = jnp.full(batch, positions, jnp.int32) if lengths is None else lengths
    *inputs, cotangent = (jnp.pad(part, ((0, 0), (0, odd), (0, 0), (0, 0))) for part in (query, key, value, cotangent))
    pulled_back = jax.vjp(functools.partial(_kernel, lengths=lengths), *inputs)[1](cotangent)
    of_query, *others = (part[:, :positions] for part in pulled_back)
    # Nothing promises that cuDNN writes the gradients of hidden keys.
    shown = True if lengths is None else (jnp.arange(positions) < lengths[:, None])[..., None, None]
    return of_query, *(jnp.where(shown, part, 0) for part in others)


def _over_any_batch(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Fold the axes of `vmap` into the batch, and cut that to `MAX_BATCH`. JAX's own rule does neither reliably."""

    def in_slices(_: None, rows: tuple[Any, ...]) -> Any:
        batch = rows[0].shape[0]
        if jax.export.is_symbolic_dim(batch) or batch <= MAX_BATCH:
            return kernel(*rows)
        slices = (slice(first, first + MAX_BATCH) for first in range(0, batch, MAX_BATCH))
        results = (kernel(*(None if part is None else part[some] for part in rows)) for some in slices)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *results)

    return lambda *rows: parallel.fold_vmap(in_slices)(None, rows)


@jax.custom_vjp
def _attention(query: Array, key: Array, value: Array, lengths: Array | None) -> Array:
    return _over_any_batch(_kernel)(query, key, value, lengths)


_attention.defvjp(
    lambda *inputs: (_attention(*inputs), inputs),
    lambda inputs, cotangent: (*_over_any_batch(_kernel_vjp)(*inputs, cotangent), None),
)
