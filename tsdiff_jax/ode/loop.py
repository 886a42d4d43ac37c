"""Stepping until the end, when the number of steps is not known in advance. Time rises here.

Under `vmap`, a loop with a condition for each sample copies all of its buffers at every turn. These loops run while
any sample needs them instead, and each sample masks its own writes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree

from tsdiff_jax.ode.controllers import Control
from tsdiff_jax.ode.solution import Stats, Status
from tsdiff_jax.ode.stepping import Step, choose, filled, interpolate, is_finite, pick, take_step
from tsdiff_jax.ode.tableaux import Tableau


@dataclass(frozen=True)
class Problem:
    """The static part of a solve. All that the field reads is in its last argument, `constants`."""

    field: Callable[[Array, Any, Any], Any]
    tableau: Tableau
    max_steps: int
    keep_pieces: bool = False

    def step(self, constants: Any, span: "Span", start: Array, stop: Array, y: PyTree, slope: PyTree = None) -> Step:
        if span.controller.jump_ts is None:
            return take_step(self.tableau, lambda t, y: self.field(t, y, constants), start, stop - start, y, slope)
        # The field is read strictly inside the step, so on the right side of a jump at either end.
        inside = jnp.nextafter(start, stop), jnp.nextafter(stop, start)
        return take_step(
            self.tableau, lambda t, y: self.field(jnp.clip(t, *inside), y, constants), start, stop - start, y
        )


class Span(NamedTuple):
    """The traced part of a solve that has no gradient."""

    start: Array
    stop: Array
    first_size: Array | None
    controller: Any
    status: Array


class Saved(NamedTuple):
    ys: PyTree
    pieces: PyTree  # one for each step, if they are kept


class Record(NamedTuple):
    status: Array
    stats: Stats
    edges: Array  # of the accepted steps, and then the last of them again
    checkpoints: Any


class _State(NamedTuple):
    time: Array
    y: PyTree
    slope: PyTree
    control: Control
    next_saved: Array
    saved: Saved
    record: Record


@custom_vmap
def largest(value: Array) -> Array:
    """Return the greatest value in any batch that `vmap` makes, as a number that all its samples share."""
    return value


largest.def_vmap(lambda size, batched, values: (largest(values.max(axis=0)), False))


def run(problem: Problem, y0: PyTree, constants: Any, ts: Array, span: Span, every: int = 0) -> tuple[Saved, Record]:
    """Solve, saving at those `ts` that follow the start, and keeping the state at each `every`-th step."""
    tableau, controller, most = problem.tableau, span.controller, problem.max_steps
    slope, size = problem.field(span.start, y0, constants), span.first_size
    if size is None:
        size = controller.first_size(lambda t, y: problem.field(t, y, constants), span.start, y0, slope, tableau.order)
    size, zero = jax.lax.stop_gradient(size).astype(span.start.dtype), jnp.zeros((), int)

    def is_running(state: _State) -> Array:
        return (state.time < span.stop) & (state.record.status == Status.OK)

    def attempt(state: _State) -> _State:
        time, y, slope, control, next_saved, saved, (status, stats, edges, checkpoints) = state
        running, limit = is_running(state), span.stop
        if controller.jump_ts is not None:
            limit = jnp.min(controller.jump_ts, where=controller.jump_ts > time, initial=jnp.inf).clip(max=limit)
        stop = jnp.where(running, jnp.where(time + 1.001 * control.size < limit, time + control.size, limit), time)
        step = problem.step(constants, span, time, stop, y, slope)
        size = jnp.minimum(control.size, stop - time)  # never rounded up, or a rejected step could stop shrinking
        good, control = controller.adapt(control, size, *jax.lax.stop_gradient((y, step)), tableau.order)
        accepted = running & good
        slot = jnp.where(accepted, stats.accepted, most)
        ys, next_saved = _save(saved.ys, next_saved, ts, step.piece, time, stop, accepted)
        saved = Saved(ys, _put(saved.pieces, slot, step.piece) if problem.keep_pieces else None)
        if every:
            checkpoints = _put(checkpoints, jnp.where(accepted & (slot % every == 0), slot // every, most), y)
        time, y, slope = choose(accepted, (stop, step.end, step.slope), (time, y, slope))
        stats = Stats(stats.accepted + accepted, stats.rejected + (running & ~good), stats.evaluations)
        stalled = ~(time + control.size > time) | (control.size < controller.dtmin)
        stall = jnp.where(is_finite(step[:2]), Status.DT_UNDERFLOW, Status.NON_FINITE)
        fault = jnp.where(stalled, stall, Status.MAX_STEPS * (stats.accepted + stats.rejected >= most))
        status = jnp.where(running & (time < span.stop), fault, status)
        record = Record(status, stats, _put(edges, slot + 1, stop), checkpoints)
        return _State(time, y, slope, control, next_saved, saved, record)

    status = jnp.where(is_finite((y0, slope)), span.status, Status.NON_FINITE).astype(int)
    pieces = filled(y0, 0, most, 2 + len(tableau.bulges)) if problem.keep_pieces else None
    checkpoints = filled(y0, 0, -(-most // every)) if every else None
    record = Record(status, Stats(zero, zero, zero), jnp.full(most + 1, span.start), checkpoints)
    control, saved = (
        Control(size, jnp.ones_like(size), jnp.ones_like(size)),
        Saved(filled(y0, jnp.nan, len(ts)), pieces),
    )
    first = _State(span.start, y0, slope, control, (ts <= span.start).sum(), saved, record)
    last = jax.lax.while_loop(lambda state: largest(is_running(state)), attempt, first)
    status, (accepted, rejected, _), edges, checkpoints = last.record
    each = len(tableau.rows) + (controller.jump_ts is not None)
    stats = Stats(accepted, rejected, 1 + (span.first_size is None) + each * (accepted + rejected))
    return last.saved, Record(status, stats, jnp.where(jnp.arange(most + 1) > accepted, last.time, edges), checkpoints)


def _save(
    ys: PyTree, first: Array, ts: Array, piece: PyTree, start: Array, stop: Array, accepted: Array
) -> tuple[Any, Array]:
    def is_due(at: Array) -> Array:
        return accepted & (at < len(ts)) & (pick(ts, at) <= stop)

    def save_one(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        ys, at = carry
        due = is_due(at)
        return _put(ys, jnp.where(due, at, len(ts)), interpolate(piece, start, stop, pick(ts, at))), at + due

    if len(ts) == 1:
        return save_one((ys, first))
    return jax.lax.while_loop(lambda carry: largest(is_due(carry[1])), save_one, (ys, first))


def _put(stack: PyTree, slot: Array, entry: Any) -> PyTree:
    """Write into a slot of each leaf. One past the end is dropped."""

    def of_leaf(leaf: Array, new: Array) -> Array:
        if len(leaf) == 1:
            return jnp.where(slot == 0, new, leaf)
        return leaf.at[slot].set(new, mode="drop")

    return jax.tree.map(of_leaf, stack, entry)
