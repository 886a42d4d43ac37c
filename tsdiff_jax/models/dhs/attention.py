"""The attention whose output is the hidden state, its derivative, and the way back from a state to its weights.

Vectors are `(head, feature)`, and weights `(head, row)`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Keys(NamedTuple):
    """The encoded observations Z, which are both keys and values."""

    valid: Array  # (row,)
    centre: Array
    centred: Array  # (head, feature, row), zero in rows that are not valid
    inverse: Array  # (head, feature, feature), of their covariance with a ridge

    @classmethod
    def of(cls, rows: Array, valid: Array, *, ridge: float = 1e-3, floor: float = 1e-6) -> "Keys":
        """Take `(head, feature, row)` encodings. The ridge is `ridge` times their mean variance, plus `floor`."""
        count, size = jnp.maximum(valid.sum(), 1), rows.shape[1]
        centre = jnp.where(valid, rows, 0).sum(axis=-1) / count
        centred = jnp.where(valid, rows - centre[..., None], 0)
        covariance = jnp.matmul(centred, centred.mT, precision="highest") / count
        penalty = ridge * jnp.trace(covariance, axis1=1, axis2=2) / size + floor
        return cls(valid, centre, centred, jax.vmap(_invert)(covariance + penalty[:, None, None] * jnp.eye(size)))

    def attend(self, query: Array) -> Array:
        """Return softmax(Z z / √d)."""
        logits = jnp.where(self.valid, self._scores(query) / query.shape[-1] ** 0.5, -1e30)
        return jax.nn.softmax(logits) * self.valid

    def state(self, weights: Array) -> Array:
        return self.centre + self._average(weights)

    def rate(self, weights: Array, velocity: Array) -> Array:
        """Return the state's derivative when the query moves: the weighted covariance times `velocity`, over √d."""
        scores = self._scores(velocity)
        return self._average(weights * (scores - (weights * scores).sum(-1, keepdims=True))) / velocity.shape[-1] ** 0.5

    def recover(self, state: Array) -> tuple[Array, Array]:
        """Return the weights of the Hoyer closed form, which may be negative, and the query to first order.

        They are the shortest weights that sum to 1 and give this state, and so the least sparse.
        """
        direction = (self.inverse * (state - self.centre)[:, None]).sum(axis=-1)
        weights = (self.valid + self._scores(direction)) / jnp.maximum(self.valid.sum(), 1)
        return weights, direction * state.shape[-1] ** 0.5

    def _scores(self, vector: Array) -> Array:
        return jnp.einsum("hfr,hf->hr", self.centred, vector)

    def _average(self, weights: Array) -> Array:
        return jnp.einsum("hfr,hr->hf", self.centred, weights)


@jax.custom_jvp
def _invert(positive: Array) -> Array:
    """Sweep a small positive definite matrix, which needs no pivoting. Batched LAPACK calls can hang on two devices."""

    def sweep(matrix: Array, at: Array) -> tuple[Array, None]:
        here = jnp.arange(len(matrix)) == at
        column = jnp.where(here, -1, matrix[at])
        return jnp.where(here | here[:, None], 0, matrix) - jnp.outer(column, column) / matrix[at, at], None

    return -jax.lax.scan(sweep, positive, jnp.arange(len(positive)))[0]


@_invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _invert(*primals)
    return inverse, -jnp.einsum("ij,jk,kl->il", inverse, *tangents, inverse, precision="highest")
