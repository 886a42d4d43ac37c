"""One step of any tableau, and its interpolant."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from tsdiff_jax.ode.tableaux import Tableau

Field = Callable[[Array, Any], Any]


class Step(NamedTuple):
    """A `piece` has the state's structure. Each leaf stacks the step's start, its end, and its interpolant's bulges."""

    end: PyTree
    slope: PyTree  # at the end
    error: PyTree
    piece: PyTree


def take_step(tableau: Tableau, field: Field, start: Array, size: Array, y: PyTree, slope: PyTree = None) -> Step:
    """Step on from time `start`. Without the `slope` at the start, it is worked out."""
    matrix, first = tableau.matrix, int(slope is not None)
    fractions = matrix.sum(axis=1)

    def change(weights: Any, stages: list[Any]) -> Any:
        used = [at for at in range(len(stages)) if isinstance(weights, Array) or weights[at]]
        factors = weights if isinstance(weights, Array) else weights.tolist()

        def of_leaf(leaf: Array, *slopes: Array) -> Array:
            wide = jnp.promote_types(leaf.dtype, jnp.float32)
            terms = (jnp.asarray(factors[at], wide) * slopes[at] for at in used)
            return (size.astype(wide) * functools.reduce(jnp.add, terms, jnp.zeros_like(leaf, wide))).astype(leaf.dtype)

        return jax.tree.map(of_leaf, y, *stages)

    def stage(weights: Any, fraction: Any, stages: list[Any]) -> Any:
        return field(start + jnp.asarray(fraction, size.dtype) * size, add(y, change(weights, stages)))

    stages = [slope][:first]
    if tableau.unroll:
        for weights, fraction in zip(matrix[first:], fractions[first:], strict=True):
            stages.append(stage(weights, fraction, stages))
    else:

        def fill(stack: PyTree, row: tuple[Any, ...]) -> tuple[Any, None]:
            found = stage(row[1], row[2], _unstack(stack, len(matrix) - 1))
            return jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_index_in_dim(old, new, row[0], 0), stack, found
            ), None

        stack = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(matrix), *leaf.shape)), slope if first else y)
        rows = np.arange(first, len(matrix)), matrix[first:], fractions[first:]
        stages = _unstack(jax.lax.scan(fill, stack, rows)[0], len(matrix))
    end = add(y, change(matrix[-1], stages))
    piece = jax.tree.map(lambda *parts: jnp.stack(parts), y, end, *(change(row, stages) for row in tableau.bulges))
    return Step(end, stages[-1], change(np.array(tableau.error or 0 * fractions), stages), piece)


def interpolate(piece: PyTree, start: Array, stop: Array, time: Array) -> PyTree:
    """Return the state at a time within a step. It is exact at both ends."""
    fraction = jnp.where(stop == start, 1, (time - start) / jnp.where(stop == start, 1, stop - start))

    def of_leaf(parts: Array) -> Array:
        share = fraction.astype(jnp.promote_types(parts.dtype, jnp.float32))
        bulge = sum(share**power * part for power, part in enumerate(jnp.unstack(parts)[2:]))
        return ((1 - share) * parts[0] + share * parts[1] + share * (1 - share) * bulge).astype(parts.dtype)

    return jax.tree.map(of_leaf, piece)


def add(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def choose(condition: Array, chosen: Any, other: PyTree) -> PyTree:
    """Pick between two pytrees. The `condition` covers their leading axes."""

    def of_leaf(leaf: Array, otherwise: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(jnp.ndim(condition), leaf.ndim)), leaf, otherwise)

    return jax.tree.map(of_leaf, chosen, other)


def filled(tree: PyTree, value: float, *leading: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.full((*leading, *leaf.shape), value, leaf.dtype), tree)


def pick(tree: PyTree, index: Array | int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.at[index].get(mode="clip"), tree)


def is_finite(tree: PyTree) -> Array:
    return functools.reduce(jnp.logical_and, (jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)))


def _unstack(stack: PyTree, count: int) -> list[Any]:
    return [jax.tree.map(lambda leaf, at=at: leaf[at], stack) for at in range(count)]
