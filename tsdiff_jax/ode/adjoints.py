"""How gradients pass through a loop of unknown length. A sample that failed gets none."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from tsdiff_jax.errors import InputError
from tsdiff_jax.ode.controllers import PID
from tsdiff_jax.ode.loop import Problem, Record, Saved, Span, largest, run
from tsdiff_jax.ode.solution import Status
from tsdiff_jax.ode.stepping import add, choose, filled, interpolate, pick

_SMALL_FIELD = 256  # weights


@dataclass(frozen=True)
class Forward:
    """The bare loop, for `jax.jvp`. It has no reverse mode."""

    def solve(self, problem: Problem, y0: PyTree, constants: Any, ts: Array, span: Span) -> tuple[Saved, Record]:
        return run(problem, y0, constants, ts, span)


@dataclass(frozen=True)
class Checkpointed:
    """The exact gradient of the steps taken. It keeps each `every`-th state, √max_steps by default."""

    every: int | None = None

    def solve(self, problem: Problem, y0: PyTree, constants: Any, ts: Array, span: Span) -> tuple[Saved, Record]:
        return _reversible(self, problem, y0, constants, ts, span)

    def spacing(self, problem: Problem) -> int:
        return self.every or math.ceil(problem.max_steps**0.5)

    def pull_back(self, problem: Problem, past: "_Past", cotangent: Saved) -> tuple[Any, Any, Array]:
        every, ts, edges = self.spacing(problem), past.ts, past.record.edges
        taken = jnp.where(past.record.status == Status.OK, past.record.stats.accepted, 0)
        longest = largest(taken)

        # XLA fuses the stages of a small field, and then repeats them in each of its derivatives.
        large = sum(leaf.size for leaf in jax.tree.leaves(past.moving)) > _SMALL_FIELD
        derived = problem if large else replace(problem, tableau=replace(problem.tableau, unroll=False))

        def step(problem: Problem, number: Array, y: PyTree, moving: list[Any]) -> PyTree:
            return problem.step(past.constants(moving), past.span, pick(edges, number), pick(edges, number + 1), y)

        def through_block(done: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            block = (longest - 1) // every - done
            first = block * every
            count = jnp.minimum(longest - first, every)

            def replay(at: Array, states: Any) -> Any:
                end = step(problem, first + at - 1, pick(states, at - 1), past.moving).end
                return jax.tree.map(lambda old, new: jax.lax.dynamic_update_index_in_dim(old, new, at, 0), states, end)

            def through_step(done: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
                (of_y, of_moving, of_ts, unread), number = carry, first + count - 1 - done
                active = number < taken
                y = pick(states, count - 1 - done)
                piece, pull = jax.vjp(lambda y, moving: step(derived, number, y, moving).piece, y, past.moving)
                of_piece = pick(cotangent.pieces, number) if problem.keep_pieces else filled(piece, 0)
                of_piece = jax.tree.map(lambda whole, end: whole.at[1].add(end), of_piece, of_y)
                ends = pick(edges, number), pick(edges, number + 1)
                of_piece, of_ts, unread = _unsave(cotangent.ys, of_piece, of_ts, unread, ts, piece, *ends, active)
                earlier, more = pull(of_piece)
                return *choose(active, (earlier, add(of_moving, more)), (of_y, of_moving)), of_ts, unread

            kept = pick(past.record.checkpoints, block)
            states = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (every, *leaf.shape)), kept)
            if every > 1:
                states = jax.lax.fori_loop(1, count, replay, states)
            return jax.lax.fori_loop(0, count, through_step, carry)

        start = filled(past.y0, 0), filled(past.moving, 0), jnp.zeros_like(ts), jnp.array(len(ts))
        return jax.lax.fori_loop(0, -(-longest // every), through_block, start)[:3]


@dataclass(frozen=True)
class Backsolve:
    """Solves the adjoint equation backwards, in constant memory. It is approximate, and unstable on decaying systems.

    A backward solve that fails gives NaN.
    """

    def solve(self, problem: Problem, y0: PyTree, constants: Any, ts: Array, span: Span) -> tuple[Saved, Record]:
        if problem.keep_pieces or span.controller.jump_ts is not None:
            raise InputError("Backsolve cannot save steps or dense output, nor cross jump_ts. Use Checkpointed.")
        return _reversible(self, problem, y0, constants, ts, span)

    def spacing(self, problem: Problem) -> int:
        return 0

    def pull_back(self, problem: Problem, past: "_Past", cotangent: Saved) -> tuple[Any, Any, Array]:
        def adjoint_field(time: Array, state: tuple[Any, Any, Any], _: None) -> Any:
            slope, pull = jax.vjp(
                lambda y, moving: problem.field(-time, y, past.constants(moving)), state[0], past.moving
            )
            return jax.tree.map(jnp.negative, slope), *pull(state[1])

        backwards, controller = replace(problem, field=adjoint_field), past.span.controller
        if isinstance(controller, PID):
            controller = controller.replace(error_leaves=2 * len(jax.tree.leaves(past.y0)))

        def through_span(carry: tuple[Any, Any], row: tuple[Any, ...]) -> tuple[Any, Any]:
            earlier, later, y, of_saved = row
            state = y, add(carry[0], of_saved), carry[1]
            span = Span(-later, -earlier, past.span.first_size, controller, past.record.status)
            moved = pick(run(backwards, state, None, -earlier[None], span)[0].ys, 0)
            rates = jax.tree.map(jnp.vdot, of_saved, problem.field(later, y, past.constants(past.moving)))
            return choose(later > earlier, moved, state)[1:], sum(jax.tree.leaves(rates))

        ts, ys = past.ts, choose(past.ts > past.span.start, past.ys, jax.tree.map(lambda leaf: leaf[None], past.y0))
        rows = jnp.append(past.span.start, ts[:-1]), ts, ys, cotangent.ys
        (of_y, of_moving), of_ts = jax.lax.scan(through_span, filled((past.y0, past.moving), 0), rows, reverse=True)
        return of_y, of_moving, of_ts.astype(ts.dtype)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Past:
    """What the forward pass leaves. Each constant is in `moving` if its gradient is wanted, and else in `still`."""

    y0: PyTree
    moving: list[Any]
    still: list[Any]
    ts: Array
    span: Span
    ys: PyTree
    record: Record

    def constants(self, moving: list[Any]) -> list[Any]:
        return [still if own is None else own for own, still in zip(moving, self.still, strict=True)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _reversible(adjoint: Any, problem: Problem, y0: PyTree, constants: list[Any], ts: Array, span: Span) -> PyTree:
    return run(problem, y0, constants, ts, span)


def _forwards(adjoint: Any, problem: Problem, *inputs: Any) -> tuple[Any, _Past]:
    moving, still = ([one.value if one.perturbed == wanted else None for one in inputs[1]] for wanted in (True, False))
    y0, constants, ts, span = jax.custom_derivatives.custom_vjp_primal_tree_values(inputs)
    saved, record = run(problem, y0, constants, ts, span, adjoint.spacing(problem))
    return (saved, record._replace(checkpoints=None)), _Past(y0, moving, still, ts, span, saved.ys, record)


def _backwards(adjoint: Any, problem: Problem, past: _Past, cotangents: PyTree) -> tuple[Any, ...]:
    def concrete(leaf: Any) -> Array:
        return jnp.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, jax.custom_derivatives.SymbolicZero) else leaf

    gradients = adjoint.pull_back(problem, past, jax.tree.map(concrete, cotangents[0]))
    return *choose(past.record.status == Status.OK, gradients, filled(gradients, 0)), None


_reversible.defvjp(_forwards, _backwards, symbolic_zeros=True)


def _unsave(
    of_ys: PyTree,
    of_piece: PyTree,
    of_ts: Array,
    unread: Array,
    ts: Array,
    piece: PyTree,
    start: Array,
    stop: Array,
    active: Array,
) -> tuple[Any, Array, Array]:
    """Add the cotangents of the times saved within a step, last first, to that of its interpolant."""

    def is_due(unread: Array) -> Array:
        return active & (unread > 0) & (pick(ts, unread - 1) > start)

    def unsave_one(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        of_piece, of_ts, unread = carry
        due, at = is_due(unread), unread - 1
        more, rate = jax.vjp(lambda piece, t: interpolate(piece, start, stop, t), piece, pick(ts, at))[1](
            pick(of_ys, at)
        )
        of_ts = of_ts.at[jnp.where(due, at, len(ts))].set(rate, mode="drop")
        return choose(due, add(of_piece, more), of_piece), of_ts, unread - due

    carry = of_piece, of_ts, unread
    return (
        unsave_one(carry)
        if len(ts) == 1
        else jax.lax.while_loop(lambda carry: largest(is_due(carry[2])), unsave_one, carry)
    )
