"""A Gaussian whose precision is block tridiagonal, conditioned on any of its cells.

Arrays are `(block, cell)`. Time and memory are linear in the blocks, and the factor depends only on which cells
are hidden, so `vmap` shares it between paths.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_JITTER = 2e-6  # relative; without it float32's rounding can make a very smooth series' precision indefinite


class Factor(NamedTuple):
    """The Cholesky factor L of the hidden cells' precision: its diagonal blocks, their inverses, and those below."""

    diagonal: Array
    inverse: Array
    below: Array  # below[b] joins block b to block b - 1

    @classmethod
    def of(cls, first: Array, middle: Array, last: Array, joint: Array, hidden: Array) -> "Factor":
        """Factor the precision with these diagonal blocks, and `joint` below each of them."""
        blocks, size = hidden.shape
        identity = jnp.eye(size)

        def step(earlier: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple[Array, Array], Factor]:
            (earlier_inverse, was_hidden), (number, is_hidden) = earlier, row
            own = jnp.where(number == 0, first, jnp.where(number == blocks - 1, last, middle))
            own = jnp.where(is_hidden[:, None] & is_hidden, own * (1 + _JITTER * identity), identity)
            below = jnp.where(is_hidden[:, None] & was_hidden, joint, 0) @ earlier_inverse.T
            diagonal = jax.lax.linalg.cholesky(own - below @ below.T, symmetrize_input=False)
            inverse = jax.scipy.linalg.solve_triangular(diagonal, identity, lower=True)
            return (inverse, is_hidden), cls(diagonal, inverse, below)

        nothing = jnp.zeros_like(hidden[0])
        start = jnp.where(nothing[:, None], first, 0), nothing
        return jax.lax.scan(step, start, (jnp.arange(blocks), hidden))[1]

    def solve(self, right: Array) -> Array:
        """Return L⁻¹ · right."""

        def step(earlier: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            inverse, below, own = row
            solved = inverse @ (own - below @ earlier)
            return solved, solved

        return jax.lax.scan(step, jnp.zeros_like(right[0]), (self.inverse, self.below, right))[1]

    def colour(self, white: Array) -> Array:
        """Return L⁻ᵀ · white, which turns white noise into deviations of the hidden cells."""

        def step(from_later: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            inverse, below, own = row
            solved = (own - from_later) @ inverse
            return solved @ below, solved

        return jax.lax.scan(step, jnp.zeros_like(white[0]), (self.inverse, self.below, white), reverse=True)[1]

    def whiten(self, deviations: Array) -> Array:
        """Return Lᵀ · deviations."""
        own, passed = (jnp.einsum("bi,bij->bj", deviations, part) for part in (self.diagonal, self.below))
        return own.at[:-1].add(passed[1:])
