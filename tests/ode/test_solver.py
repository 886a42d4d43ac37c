"""The solver against closed forms, SciPy and diffrax, in float64."""

import chex
import diffrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tsdiff_jax import DivergenceError, InputError, ode

METHODS = {"euler": ode.Euler(), "heun": ode.Heun(), "rk4": ode.RK4(), "tsit5": ode.Tsit5(), "dopri5": ode.Dopri5()}
PEERS = {"euler": diffrax.Euler(), "heun": diffrax.Heun(), "tsit5": diffrax.Tsit5(), "dopri5": diffrax.Dopri5()}
TIGHT = ode.PID(1e-8, 1e-8)
DECAY = ode.ODETerm(lambda t, y, rate: -rate * y)
RATES, TS = np.array([1.5, 1.0, 3.0]), np.linspace(0, 10, 50)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


def predators(t, y, rates=RATES):
    return jnp.array([rates[0] * y[0] - rates[1] * y[0] * y[1], y[0] * y[1] - rates[2] * y[1]])


def van_der_pol(t, y, _=None):
    return jnp.array([y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]])


def lorenz(t, y, _=None):
    return jnp.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_the_tableau_is_consistent_and_shows_its_order(method):
    weights, fractions = method.matrix[-1], method.matrix.sum(axis=1)
    for power in range(1, method.order + 1):
        assert weights @ fractions ** (power - 1) == pytest.approx(1 / power, abs=1e-13)
    assert sum(method.error or ()) == pytest.approx(0, abs=1e-13)
    if method.dense:
        np.testing.assert_allclose(np.sum(method.dense, axis=1), weights, atol=1e-13)
    term = ode.ODETerm(lambda t, y, _: y * jnp.cos(t))
    coarse, fine = (
        abs(ode.solve(term, method, 0, 2, 1.0, controller=ode.Constant(steps)).ys[0] - np.exp(np.sin(2)))
        for steps in (32, 64)
    )
    assert np.log2(coarse / fine) > method.order - 0.3


@pytest.mark.parametrize("name", PEERS)
def test_a_fixed_grid_agrees_with_diffrax_on_a_pytree(name):
    def field(t, y, _):
        return {"a": jnp.sin(t) * y["b"].sum() - y["a"], "b": y["a"] * y["b"] ** 2}

    y0, grid = {"a": jnp.array(0.3), "b": jnp.array([0.1, -0.4])}, np.linspace(0, 1.5, 12) ** 2
    ours = ode.solve(ode.ODETerm(field), METHODS[name], 0, grid[-1], y0, controller=ode.StepTo(grid))
    steps = diffrax.StepTo(grid)
    theirs = diffrax.diffeqsolve(diffrax.ODETerm(field), PEERS[name], 0, grid[-1], None, y0, stepsize_controller=steps)
    chex.assert_trees_all_close(ours.ys, theirs.ys, atol=1e-12)


def by_diffrax(field, name, y0, args, ts):
    options = {"saveat": diffrax.SaveAt(ts=ts), "stepsize_controller": diffrax.PIDController(1e-8, 1e-8)}
    return diffrax.diffeqsolve(diffrax.ODETerm(field), PEERS[name], 0, ts[-1], None, y0, args, **options)


@pytest.mark.long
@pytest.mark.parametrize(
    ("field", "name", "y0", "stop"),
    [(predators, "tsit5", [1.0, 1.0], 10), (van_der_pol, "dopri5", [2.0, 0.0], 10), (lorenz, "tsit5", [1.0, 1, 1], 2)],
)
def test_adaptive_solves_agree_with_scipy_in_as_many_steps_as_diffrax(field, name, y0, stop):
    ts, y0 = np.linspace(0, stop, 50), np.array(y0)
    ours = ode.solve(ode.ODETerm(field), METHODS[name], 0, stop, y0, RATES, controller=TIGHT, saveat=ode.SaveAt(ts))
    exact = solve_ivp(jax.jit(field), (0, stop), y0, "DOP853", ts, rtol=1e-12, atol=1e-12).y.T
    np.testing.assert_allclose(ours.ys, exact, atol=1e-5, rtol=0)
    steps = by_diffrax(field, name, jnp.asarray(y0), RATES, ts).stats["num_steps"]
    assert int(ours.stats.accepted + ours.stats.rejected) == pytest.approx(int(steps), rel=0.05)


def energy(point, adjoint=None):
    options = {"controller": TIGHT, "saveat": ode.SaveAt(TS), "adjoint": adjoint}
    return (ode.solve(ode.ODETerm(predators), ode.Tsit5(), 0, 10, point[:2], point[2:], **options).ys ** 2).sum()


@pytest.mark.long
def test_every_adjoint_gives_the_gradient():
    point, measure = np.array([1.0, 1.0, *RATES]), jax.jit(energy)
    differences = [(measure(point + nudge) - measure(point - nudge)) / 2e-5 for nudge in 1e-5 * np.eye(5)]
    every, some, solved = (
        jax.grad(energy)(point, adjoint) for adjoint in (ode.Checkpointed(1), ode.Checkpointed(64), ode.Backsolve())
    )
    theirs = jax.grad(lambda point: (by_diffrax(predators, "tsit5", point[:2], point[2:], TS).ys ** 2).sum())(point)
    for other, tolerance in ((differences, 1e-5), (theirs, 1e-5), (some, 1e-12), (solved, 1e-4)):
        np.testing.assert_allclose(every, other, atol=tolerance * np.abs(every).max(), rtol=0)
    np.testing.assert_allclose(jax.jacfwd(energy)(point, ode.Forward()), every, rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [{"controller": TIGHT}, {"controller": TIGHT, "adjoint": ode.Backsolve()}, {"controller": ode.Constant(40)}],
)
def test_times_and_closed_over_values_have_their_gradients(options):
    def ours(t0, middle, t1, rate):
        term, saveat = ode.ODETerm(lambda t, y, _: -rate * t * y), ode.SaveAt(jnp.array([t0, middle, t1]))
        return ode.solve(term, ode.Tsit5(), t0, t1, 2.0, saveat=saveat, **options).ys.sum()

    def exact(t0, middle, t1, rate):
        return (2 * jnp.exp(-rate * (jnp.array([t0, middle, t1]) ** 2 - t0**2) / 2)).sum()

    gradient = jax.jit(jax.grad(ours, range(4)))
    for point in ((0.5, 1.0, 2.0, 0.7), (1.5, 1.0, 0.2, 0.7)):
        np.testing.assert_allclose(gradient(*point), jax.grad(exact, range(4))(*point), rtol=1e-5)


@pytest.mark.long
def test_a_sample_that_blows_up_fails_alone():
    def end(rate, y0, t1):
        solution = ode.solve(
            ode.ODETerm(lambda t, y, rate: rate * y**2), ode.Tsit5(), 0, t1, y0, rate, controller=TIGHT
        )
        return solution.ys[0], solution

    starts, stops = np.array([0.1, 1.0, -1.0, np.nan]), np.array([3.0, 2.0, 0.5, 1.0])
    many = jax.vmap(end, (None, 0, 0))
    ends, solutions = many(1.0, starts, stops)
    assert solutions.status.tolist() == [0, ode.Status.DT_UNDERFLOW, 0, ode.Status.NON_FINITE]
    assert np.isnan(ends[1::2]).all()
    assert ends[0] == pytest.approx(float(end(1.0, 0.1, 3.0)[0]), abs=1e-10)
    of_rate, of_starts = jax.grad(lambda *inputs: many(*inputs, stops)[0].sum(), (0, 1))(1.0, starts)
    assert of_rate == pytest.approx(float((stops * ends**2)[::2].sum()), rel=1e-5)
    np.testing.assert_allclose(of_starts, [1 / 0.7**2, 0, 1 / 1.5**2, 0], rtol=1e-5)
    with pytest.raises(DivergenceError, match="2 of 4 solves failed"):
        solutions.raise_if_failed()


@pytest.mark.parametrize("controller", [TIGHT, ode.Constant(30)])
def test_reversed_empty_and_repeated_times_need_no_new_compilation(controller):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def solve(t1, ts, controller):
        return ode.solve(DECAY, ode.Dopri5(), 0.0, t1, 1.0, 1.0, controller=controller, saveat=ode.SaveAt(ts))

    for t1, ts in ((-1.0, [0, -0.3, -1.0]), (0.0, [0.0, 0, 0]), (2.0, [0.5, 2, 2])):
        np.testing.assert_allclose(solve(t1, np.array(ts), controller).ys, np.exp(-np.array(ts)), rtol=1e-6)
    for ts in ([0.5, 0.2, 1], [0.5, 1, 3], [0, np.nan, 1]):
        solution = solve(1.0, np.array(ts), jax.tree.map(lambda number: number * 10, controller))
        assert solution.status == ode.Status.BAD_TS
        assert np.isnan(solution.ys).all()


@pytest.mark.long
def test_steps_and_dense_output_follow_the_solution_and_pass_gradients():
    def solve(rate):
        saveat = ode.SaveAt(steps=True, dense=True, fn=lambda t, y, rate: 2 * y)
        return ode.solve(DECAY + DECAY, ode.Tsit5(), 0, 2, 1.0, rate, controller=TIGHT, saveat=saveat, max_steps=64)

    solution = solve(0.5)
    assert np.isfinite(solution.ts).sum() == solution.stats.accepted > 3
    np.testing.assert_allclose(solution.ys, 2 * np.exp(-solution.ts), rtol=1e-6)
    np.testing.assert_allclose(
        jax.vmap(solution.evaluate)(np.array([0, 0.7, 2, 2.1])), np.exp([0, -0.7, -2, np.nan]), rtol=1e-6
    )
    assert jax.grad(lambda rate: solve(rate).evaluate(0.7))(0.5) == pytest.approx(-1.4 * np.exp(-0.7), rel=1e-5)


def test_edge_cases():
    short = ode.solve(
        DECAY, ode.Heun(), 0, 1, 1.0, 1.0, dt0=0.1, controller=ode.Constant(), saveat=ode.SaveAt([0.2, 1]), max_steps=3
    )
    assert short.status == ode.Status.MAX_STEPS
    np.testing.assert_allclose(short.ys, [0.905**2, np.nan])
    assert ode.solve(DECAY, ode.Tsit5(), 0, 1e6, 3.0, 0.0).ys == 3
    narrow = ode.solve(DECAY, ode.Tsit5(), 0, 1, jnp.ones(2, jnp.bfloat16), 1.0, controller=ode.PID(1e-2, 1e-2)).ys
    assert narrow.dtype == jnp.bfloat16
    np.testing.assert_allclose(narrow.astype(float), np.exp(-1), rtol=0.05)
    switch = ode.ODETerm(lambda t, y, _: jnp.where(t < 0.3, 1.0, -2.0))
    jumped = ode.solve(switch, ode.Tsit5(), 0, 1, 0.0, controller=ode.PID(jump_ts=[0.3]))
    assert (jumped.ys[0], jumped.stats.rejected) == (pytest.approx(-1.1, abs=1e-12), 0)


@pytest.mark.long
def test_flax_parameters_pass_through_args():
    layer, y0 = nn.Dense(2, use_bias=False, param_dtype=float), np.array([1.0, -0.5])
    params = layer.init(jax.random.key(0), y0)
    term = ode.ODETerm(lambda t, y, params: layer.apply(params, y))
    ours = jax.grad(lambda params: ode.solve(term, ode.Tsit5(), 0, 1, y0, params, controller=TIGHT).ys.sum())(params)
    exact = jax.grad(lambda params: (y0 @ jax.scipy.linalg.expm(params["params"]["kernel"])).sum())(params)
    chex.assert_trees_all_close(ours, exact, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y0": 1}, "floats"),
        ({"solver": ode.RK4()}, "no error estimate"),
        ({"controller": ode.Constant()}, "dt0"),
        ({"args": np.ones(3)}, "shapes"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        ode.solve(**{"term": DECAY, "solver": ode.Tsit5(), "t0": 0, "t1": 1, "y0": 1.0, "args": 1.0} | change)


def test_a_sample_that_fails_on_a_fixed_grid_leaves_shared_gradients_alone():
    def end(rate, y0):
        term = ode.ODETerm(lambda t, y, _: rate * y**2)
        return ode.solve(term, ode.RK4(), 0, 2, y0, controller=ode.Constant(64)).ys[0]

    starts = np.array([0.1, 5.0, -1.0, np.nan])
    of_rate, of_starts = jax.grad(lambda *inputs: jax.vmap(end, (None, 0))(*inputs)[::2].sum(), (0, 1))(1.0, starts)
    assert not np.isfinite(end(1.0, 5.0))
    assert of_rate == pytest.approx(float((2 * (starts / (1 - 2 * starts)) ** 2)[::2].sum()), rel=1e-4)
    np.testing.assert_allclose(of_starts, [1 / 0.8**2, 0, 1 / 9, 0], rtol=1e-4)
