"""Rules for `vmap`, for functions to which a new leading axis is the wrong layout. None changes a result."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap, sequential_vmap
from jaxtyping import PyTree


def vmap_or_call(function: Callable[..., Any], *batches: Any) -> Any:
    """Map over the leading axis. A batch of one is unwrapped, since XLA is faster without that axis."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return jax.vmap(function)(*batches)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], batches)))


def varying_like(example: Any, tree: PyTree) -> PyTree:
    """Mark `tree` as differing between devices wherever `example` does, as a scan's carry needs in `shard_map`."""

    def cast(leaf: Any) -> Any:
        axes = tuple(jax.typeof(example).mat.varying - jax.typeof(leaf).mat.varying)
        return jax.lax.pcast(leaf, axes, to="varying") if axes else leaf

    return jax.tree.map(cast, tree)


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` loop over `function` on a CPU, where one call may fill the cache and batched LAPACK can hang."""

    def on_target(*args: Any) -> Any:
        traced_once = jax.jit(lambda *args: function(*args))
        return jax.lax.platform_dependent(*args, cpu=sequential_vmap(traced_once), default=traced_once)

    return with_derivative_of(function, on_target)


def folding(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make `vmap` lengthen the leading axis of `rows`, for a `function(shared, rows)` that maps over it."""
    return with_derivative_of(function, fold_vmap(function))


def fold_vmap(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Return `folding(function)` with no reverse derivative."""
    folded = custom_vmap(function)

    @folded.def_vmap
    def fold(size: int, batched: list[Any], shared: PyTree, rows: PyTree) -> tuple[Any, Any]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
            output = jax.vmap(function, in_axes=tuple(axes))(shared, rows)
        else:
            rows = jax.tree.map(lambda leaf, has: leaf if has else jax.lax.broadcast(leaf, (size,)), rows, batched[1])
            leading = jax.tree.leaves(rows)[0].shape[:2]
            output = folded(shared, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), rows))
            output = jax.tree.map(lambda leaf: leaf.reshape(*leading, *leaf.shape[1:]), output)
        return output, jax.tree.map(lambda _: True, output)

    return folded


def with_derivative_of(plain: Callable[..., Any], fast: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs `fast`, and that is `plain` under any derivative. The two must agree."""
    wrapped = jax.custom_jvp(lambda *args: fast(*args))
    wrapped.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return wrapped
