"""What `vmap` should do to a network on a CPU, where a leading batch axis is often the slowest layout.

These wrappers change speed and memory only. Derivatives and accelerators get the plain function.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from tsdiff_jax.parallel.devices import on_cpu


def vmap_or_call(function: Callable[..., Any], *batches: Any) -> Any:
    """Map over the leading axis. A batch of one is unwrapped, since XLA is faster without that axis."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], batches)))


def varying_like(example: Any, tree: Any) -> Any:
    """Mark `tree` as differing between devices wherever `example` does, as a scan's carry needs in `shard_map`."""

    def cast(leaf: Any) -> Any:
        axes = tuple(jax.typeof(example).mat.varying - jax.typeof(leaf).mat.varying)
        return jax.lax.pcast(leaf, axes, to="varying") if axes else leaf

    return jax.tree.map(cast, tree)


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` loop over `function`, for a network whose single call already fills the cache."""
    return _with_plain_derivative(function, jax.custom_batching.sequential_vmap(function))


def folding(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make `vmap` lengthen the leading axis of `rows`, for a `function(shared, rows)` that maps over it."""
    folded = custom_vmap(function)

    @folded.def_vmap
    def fold(size: int, batched: list[Any], shared: Any, rows: Any) -> tuple[Any, Any]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
            output = jax.vmap(function, in_axes=tuple(axes))(shared, rows)
        else:
            merged = jax.tree.map(
                lambda leaf, is_batched: jax.lax.collapse(
                    leaf if is_batched else jax.lax.broadcast(leaf, (size,)), 0, 2
                ),
                rows,
                batched[1],
            )
            output = jax.tree.map(lambda leaf: jnp.reshape(leaf, (size, -1, *leaf.shape[1:])), folded(shared, merged))
        return output, jax.tree.map(lambda _: True, output)

    return _with_plain_derivative(function, folded)


def _with_plain_derivative(plain: Callable[..., Any], batchable: Callable[..., Any]) -> Callable[..., Any]:
    # custom_vmap has no reverse mode, so derivatives must never reach it.
    if not on_cpu():
        return plain
    wrapped = jax.custom_jvp(lambda *args: batchable(*args))
    wrapped.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return wrapped
