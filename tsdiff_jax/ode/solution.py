"""What to save, and what a solve returns."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, PyTree

from tsdiff_jax.errors import DivergenceError
from tsdiff_jax.ode.stepping import choose, filled, interpolate, pick


class Status(enum.IntEnum):
    """How a solve ended. `Solution.raise_if_failed` says what to do about each failure."""

    OK = 0
    MAX_STEPS = 1
    DT_UNDERFLOW = 2
    NON_FINITE = 3
    BAD_TS = 4


_ADVICE = {
    Status.MAX_STEPS: "It ran out of steps. Raise max_steps, or loosen the tolerances.",
    Status.DT_UNDERFLOW: "The step became too small. The solution may blow up, or the tolerance be below rounding.",
    Status.NON_FINITE: "The state or its slope is not finite.",
    Status.BAD_TS: "The times to save or step to must run from t0 towards t1, and stay between them.",
}


class SaveAt(struct.PyTreeNode):
    """Without `ts` or `steps`, the state at t1 is saved. Saving never changes the steps.

    Attributes:
        ts: monotone times, which may repeat.
        steps: the end of every step. Slots that were not needed hold NaN.
        dense: keep the interpolant, for `Solution.evaluate`.
        fn: `(t, y, args) -> what to return`, in place of each saved state.
    """

    ts: Any = None
    steps: bool = struct.field(pytree_node=False, default=False)
    dense: bool = struct.field(pytree_node=False, default=False)
    fn: Callable[[Array, Any, Any], Any] | None = struct.field(pytree_node=False, default=None)


class Stats(NamedTuple):
    """The counts of accepted steps, rejected steps and evaluations of the field."""

    accepted: Array
    rejected: Array
    evaluations: Array


class Pieces(NamedTuple):
    """The interpolants of all steps, between their `edges`, in a time that rises."""

    edges: Array
    stack: PyTree

    def at(self, time: Array) -> Any:
        step = jnp.clip(jnp.searchsorted(self.edges, time) - 1, 0, len(self.edges) - 2)
        return interpolate(pick(self.stack, step), self.edges[step], self.edges[step + 1], time)


class Solution(struct.PyTreeNode):
    """`ys` has the state's structure, with a leading axis over `ts`. A time that was not reached holds NaN."""

    ts: Array
    ys: PyTree
    status: Array
    stats: Stats
    direction: Array
    pieces: Pieces | None

    def evaluate(self, t: ArrayLike) -> Any:
        """Return the state at one time, or NaN outside the solved span. It needs `SaveAt(dense=True)`."""
        if self.pieces is None:
            raise ValueError("Only a solve with SaveAt(dense=True) can be evaluated.")
        time, edges = self.direction * t, self.pieces.edges
        state = self.pieces.at(jnp.clip(time, edges[0], edges[-1]))
        return choose((edges[0] <= time) & (time <= edges[-1]), state, filled(state, jnp.nan))

    def raise_if_failed(self) -> None:
        """Raise `DivergenceError` for the first failed sample. Call it outside `jit`."""
        statuses = np.ravel(jax.device_get(self.status))
        if (failed := np.flatnonzero(statuses)).size:
            raise DivergenceError(f"{failed.size} of {statuses.size} solves failed. {_ADVICE[statuses[failed[0]]]}")
