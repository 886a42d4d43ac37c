"""The one entry point."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from tsdiff_jax.errors import InputError
from tsdiff_jax.ode.adjoints import Backsolve, Checkpointed, Forward
from tsdiff_jax.ode.controllers import PID, Constant, StepTo
from tsdiff_jax.ode.loop import Problem, Record, Saved, Span
from tsdiff_jax.ode.solution import Pieces, SaveAt, Solution, Stats, Status
from tsdiff_jax.ode.stepping import Field, Step, choose, filled, is_finite, take_step
from tsdiff_jax.ode.tableaux import Tableau
from tsdiff_jax.ode.terms import ODETerm


def solve(
    term: ODETerm,
    solver: Tableau,
    t0: ArrayLike,
    t1: ArrayLike,
    y0: PyTree,
    args: PyTree = None,
    *,
    dt0: ArrayLike | None = None,
    controller: PID | Constant | StepTo | None = None,
    saveat: SaveAt | None = None,
    adjoint: Checkpointed | Backsolve | Forward | None = None,
    max_steps: int = 4096,
) -> Solution:
    """Integrate `term` from `y0` at time `t0` to `t1`, which may be earlier. Under `vmap` each has its own steps.

    Args:
        term: the field.
        solver: a method, such as `Tsit5()`.
        t0: the first time.
        t1: the last.
        y0: any pytree of float arrays. It keeps its types.
        args: passed to the field.
        dt0: the size of the first step. `PID` can choose it.
        controller: `PID()` by default.
        saveat: the state at `t1` by default.
        adjoint: `Checkpointed()` by default. A fixed grid is a plain scan, which has every derivative; there an
            explicit `Checkpointed()` recomputes each step's stages to save memory.
        max_steps: the most attempts in a loop.

    Example:
        >>> from tsdiff_jax import ode
        >>> solution = ode.solve(ode.ODETerm(lambda t, y, rate: -rate * y), ode.Tsit5(), 0.0, 1.0, 1.0, 2.0)
        >>> round(float(solution.ys[0]), 3)
        0.135
    """
    controller, saveat = controller or PID(), saveat or SaveAt()
    y0 = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), y0)
    _check(solver, y0, dt0, controller, saveat, max_steps)
    t0, t1 = jnp.asarray(t0, float), jnp.asarray(t1, float)
    direction = jnp.where(t1 < t0, -1, 1).astype(t0.dtype)
    ts = t1[None] if saveat.ts is None else jnp.asarray(saveat.ts, float)
    start, stop, times = direction * t0, direction * t1, direction * ts
    status = jnp.where(_is_rising(start, times, stop), Status.OK, Status.BAD_TS)

    def field(time: Array, y: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: direction.astype(leaf.dtype) * leaf, term(direction * time, y, args))

    if isinstance(controller, StepTo):
        grid = direction * jnp.asarray(controller.grid, float)
        spans_all = jnp.isclose(grid[0], start) & jnp.isclose(grid[-1], stop)
        grid = jnp.hstack([start, grid[1:-1], stop])
        status = jnp.where(spans_all & _is_rising(start, grid, stop), status, Status.BAD_TS)
        saved, record = _on_grid(solver, field, grid, None, y0, None if saveat.ts is None else times, status, adjoint)
    elif isinstance(controller, Constant) and controller.num_steps:
        grid, size = jnp.linspace(start, stop, controller.num_steps + 1), (stop - start) / controller.num_steps
        saved, record = _on_grid(solver, field, grid, size, y0, None if saveat.ts is None else times, status, adjoint)
    else:
        if controller.jump_ts is not None:
            controller = controller.replace(jump_ts=direction * jnp.asarray(controller.jump_ts, float))
        span = Span(start, stop, None if dt0 is None else jnp.abs(jnp.asarray(dt0, float)), controller, status)
        keep_pieces = saveat.steps or saveat.dense
        saved, record = _in_loop(solver, field, span, y0, times, adjoint or Checkpointed(), max_steps, keep_pieces)

    ys = saved.ys
    if saveat.steps:
        used, ends = (
            jnp.arange(len(record.edges) - 1) < record.stats.accepted,
            jax.tree.map(lambda leaf: leaf[:, 1], saved.pieces),
        )
        ts, ys = choose(used, (direction * record.edges[1:], ends), filled((record.edges[1:], ends), jnp.nan))
    if (view := saveat.fn) is not None:
        ys = jax.vmap(lambda t, y: view(t, y, args))(ts, ys)
    pieces = Pieces(record.edges, saved.pieces) if saveat.dense else None
    return Solution(ts, ys, record.status, record.stats, direction, pieces)


def _on_grid(
    solver: Tableau,
    field: Field,
    grid: Array,
    size: Array | None,
    y0: PyTree,
    times: Array | None,
    status: Array,
    adjoint: Any,
) -> tuple[Saved, Record]:
    if isinstance(adjoint, Backsolve):
        raise InputError("A fixed grid is differentiated through its steps. Leave adjoint out.")

    pure_field, constants = _without_closure(field, grid[0], y0)

    def integrate(y0: PyTree, constants: list[Array], grid: Array, size: Array | None, times: Array | None) -> Any:
        return _fixed_steps(solver, lambda time, y: pure_field(time, y, constants), grid, size, y0, times, adjoint)

    guarded = jax.custom_jvp(integrate)

    @guarded.defjvp
    def without_failures(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        """A sample that fails is differentiated standing still, or its NaN would reach shared weights."""
        outputs = integrate(*primals)
        succeeded = is_finite(outputs[0])

        def safely(y0: PyTree, constants: list[Array], grid: Array, size: Array | None, times: Array | None) -> Any:
            def held(time: Array, y: PyTree) -> PyTree:
                rate = pure_field(jnp.where(succeeded, time, grid[0]), y, constants)
                return choose(succeeded, rate, filled(rate, 0))

            start = choose(succeeded, y0, jax.lax.stop_gradient(jax.tree.map(_finite, y0)))
            return _fixed_steps(solver, held, grid, size, start, times, adjoint)

        return outputs, jax.jvp(safely, primals, tangents)[1]

    end, ys, pieces = guarded(y0, constants, grid, size, times)
    steps = jnp.array(len(grid) - 1)
    stats = Stats(steps, 0 * steps, len(solver.rows) * steps + (times is not None))
    ys = choose(status == Status.OK, ys, filled(ys, jnp.nan))
    return Saved(ys, pieces), Record(jnp.where(is_finite(end), status, Status.NON_FINITE), stats, grid, None)


def _finite(leaf: Array) -> Array:
    return jnp.where(jnp.isfinite(leaf), leaf, 1)


def _fixed_steps(
    solver: Tableau, field: Field, grid: Array, size: Array | None, y0: PyTree, times: Array | None, adjoint: Any
) -> tuple[PyTree, PyTree, Any]:
    """Return the last state, those at the `times`, and each step's interpolant."""

    def step_from(ends: tuple[Array, Array], *state: PyTree) -> Step:
        # One `size` for all steps folds into the stages' weights.
        return take_step(solver, field, ends[0], ends[1] - ends[0] if size is None else size, *state)

    def advance(y: PyTree, ends: tuple[Array, Array]) -> tuple[Any, Any]:
        step = step_from(ends, y)
        return step.end, step.piece

    def advance_with_slope(carry: tuple[Any, Any], ends: tuple[Array, Array]) -> tuple[Any, Any]:
        step = step_from(ends, *carry)
        return (step.end, step.slope), step.piece

    rematerialised = jax.checkpoint if isinstance(adjoint, Checkpointed) else lambda function: function
    rows = grid[:-1], grid[1:]
    if times is None:  # the slope at each step's end then serves nothing, and the compiler drops it
        end, pieces = jax.lax.scan(rematerialised(advance), y0, rows)
        return end, jax.tree.map(lambda leaf: leaf[None], end), pieces
    (end, _), pieces = jax.lax.scan(rematerialised(advance_with_slope), (y0, field(grid[0], y0)), rows)
    return end, jax.vmap(Pieces(grid, pieces).at)(times), pieces


def _without_closure(field: Field, time: Array, y0: PyTree) -> tuple[Any, list[Array]]:
    """Trace the field once, with every value that it closes over made an argument that gradients can reach."""
    traced, structure = jax.make_jaxpr(field)(time, y0), jax.tree.structure(y0)

    def pure_field(time: Array, y: PyTree, constants: list[Array]) -> PyTree:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(traced.jaxpr, constants, time, *jax.tree.leaves(y)))

    return pure_field, [jnp.asarray(one) for one in traced.consts]


def _in_loop(
    solver: Tableau, field: Field, span: Span, y0: PyTree, times: Array, adjoint: Any, max_steps: int, keep_pieces: bool
) -> tuple[Saved, Record]:
    pure_field, constants = _without_closure(field, span.start, y0)

    def drifted(delay: Array) -> Any:
        """Return `y0` itself, with the derivative of a state that follows the field for `delay`."""
        delay -= jax.lax.stop_gradient(delay)
        return jax.tree.map(lambda leaf, rate: leaf + delay.astype(leaf.dtype) * rate, y0, slope)

    slope = jax.tree.map(jnp.nan_to_num, jax.lax.stop_gradient(pure_field(span.start, y0, constants)))
    problem = Problem(pure_field, solver, max_steps, keep_pieces)
    saved, record = adjoint.solve(problem, drifted(-span.start), constants, times, jax.lax.stop_gradient(span))
    record = jax.lax.stop_gradient(record)
    at_start = jax.vmap(drifted)(times - span.start)
    at_start = choose(record.status == Status.OK, at_start, jax.lax.stop_gradient(at_start))
    return saved._replace(ys=choose((times == span.start) & (span.status == Status.OK), at_start, saved.ys)), record


def _is_rising(start: Array, times: Array, stop: Array) -> Array:
    return (jnp.diff(jnp.hstack([start, times, stop])) >= 0).all()


def _check(solver: Tableau, y0: PyTree, dt0: ArrayLike | None, controller: Any, saveat: SaveAt, max_steps: int) -> None:
    types = {leaf.dtype for leaf in jax.tree.leaves(y0)}
    if not types or not all(jnp.issubdtype(kind, jnp.floating) for kind in types):
        raise InputError(f"y0 must hold real floats, but has {sorted(map(str, types))}. Write 1.0 for 1.")
    if isinstance(controller, PID) and solver.error is None:
        raise InputError("This method has no error estimate. Pass controller=Constant(num_steps), or use Tsit5.")
    if isinstance(controller, Constant) and (controller.num_steps is None) == (dt0 is None):
        raise InputError("Constant steps need either Constant(num_steps) or dt0, and not both.")
    if (
        min(
            max_steps,
            getattr(controller, "num_steps", None) or 1,
            jnp.size(getattr(controller, "grid", jnp.zeros(2))) - 1,
        )
        < 1
    ):
        raise InputError("A solve needs room for at least one step.")
    if saveat.ts is not None and (saveat.steps or jnp.asarray(saveat.ts).ndim != 1 or not len(saveat.ts)):
        raise InputError("SaveAt takes either steps=True or a vector of one or more times ts. Use vmap for a batch.")
