"""The right-hand side of an equation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from tsdiff_jax.errors import InputError


@dataclass(frozen=True)
class ODETerm:
    """Wraps `field(t, y, args)`, the slope of a pytree `y`. Terms can be added."""

    field: Callable[[Array, Any, Any], Any]

    def __call__(self, t: Array, y: PyTree, args: PyTree) -> PyTree:
        slope = jax.tree.map(jnp.asarray, self.field(t, y, args))
        wanted, found = (jax.tree.map(jnp.shape, tree) for tree in (y, slope))
        if wanted != found:
            raise InputError(f"The field must return the state's structure and shapes, {wanted}, but gave {found}.")
        return jax.tree.map(lambda change, leaf: change.astype(leaf.dtype), slope, y)

    def __add__(self, other: "ODETerm") -> "ODETerm":
        return ODETerm(lambda *point: jax.tree.map(jnp.add, self(*point), other(*point)))
