"""What decides the steps. Their numbers are traced, so changing one never compiles again."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PyTree

from tsdiff_jax.ode.stepping import Field, Step, is_finite


class Control(NamedTuple):
    """The next step's size, and the errors of the last two that were accepted."""

    size: Array
    last: Array
    before_last: Array


class StepTo(struct.PyTreeNode):
    """Steps to each time of a monotone `grid` from t0 to t1, in one scan."""

    grid: Any


class Constant(struct.PyTreeNode):
    """`num_steps` equal steps in one scan or, without it, steps of `dt0` in a loop."""

    num_steps: int | None = struct.field(pytree_node=False, default=None)

    dtmin = 0.0
    jump_ts = None

    def adapt(self, control: Control, size: Array, y: PyTree, step: Step, order: int) -> tuple[Array, Control]:
        accepted = is_finite(step.end)
        return accepted, control._replace(size=control.size * accepted)


class PID(struct.PyTreeNode):
    """Keeps each step's error, as a root mean square over the state, below `atol + rtol · |y|`.

    Attributes:
        rtol: the relative tolerance.
        atol: the absolute one.
        pcoeff: with `icoeff` and `dcoeff`, the gains. If rejections are frequent, try 0.4, 0.3 and 0.
        dtmin: a smaller step is a failure.
        jump_ts: times at which the field jumps. Steps end on them.
        error_leaves: how many of the state's first leaves count in the error; all by default.
    """

    rtol: Any = 1e-3
    atol: Any = 1e-6
    pcoeff: Any = 0.0
    icoeff: Any = 1.0
    dcoeff: Any = 0.0
    dtmin: Any = 0.0
    jump_ts: Any = None
    error_leaves: int | None = struct.field(pytree_node=False, default=None)

    def first_size(self, field: Field, time: Array, y: PyTree, slope: PyTree, order: int) -> Array:
        """The rule of Hairer, Nørsett and Wanner, section II.4."""
        state, speed = self._norm(y, y, y), self._norm(slope, y, y)
        trial = jnp.where(jnp.minimum(state, speed) < 1e-5, 1e-6, 0.01 * state / speed).astype(time.dtype)
        later = field(time + trial, jax.tree.map(lambda leaf, rate: (leaf + trial * rate).astype(leaf.dtype), y, slope))
        fastest = jnp.maximum(speed, self._norm(jax.tree.map(jnp.subtract, later, slope), y, y) / trial)
        size = jnp.where(fastest <= 1e-15, jnp.maximum(1e-6, 1e-3 * trial), (0.01 / fastest) ** (1 / order))
        return jnp.fmin(100 * trial, jnp.where(size > 0, size, trial))

    def adapt(self, control: Control, size: Array, y: PyTree, step: Step, order: int) -> tuple[Array, Control]:
        error = jnp.where(is_finite(step[:3]), self._norm(step.error, y, step.end), jnp.inf).astype(size.dtype)
        accepted, p, i, d = error < 1, self.pcoeff, self.icoeff, self.dcoeff
        logs = -(p + i + d) * jnp.log(error) + (p + 2 * d) * jnp.log(control.last) - d * jnp.log(control.before_last)
        factor = jnp.clip(0.9 * jnp.exp(logs / order), jnp.where(accepted, 1, 0.2), jnp.where(accepted, 10, 0.9))
        last = jnp.where(accepted, jnp.where(error > 0, error, 1), control.last)
        before_last = jnp.where(accepted, control.last, control.before_last)
        return accepted, Control((size * factor).astype(size.dtype), last, before_last)

    def _norm(self, tree: PyTree, one: PyTree, other: PyTree) -> Array:
        leaves = list(zip(*map(jax.tree.leaves, (tree, one, other)), strict=True))[: self.error_leaves]
        ratios = [
            leaf.astype(float) / (self.atol + self.rtol * jnp.maximum(abs(a), abs(b)).astype(float))
            for leaf, a, b in leaves
        ]
        return jnp.sqrt(sum((ratio**2).sum() for ratio in ratios) / sum(ratio.size for ratio in ratios))
