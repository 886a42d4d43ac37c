"""DHS's attention against its definitions, and the invariances of the model."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import legendre
from scipy.integrate import quad_vec

from tsdiff_jax import models, ode, series, training
from tsdiff_jax.models.dhs.attention import Keys
from tsdiff_jax.models.dhs.noise import draw_noise, fit_noise
from tsdiff_jax.nn.hippo import legs

pytestmark = pytest.mark.long

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
EXACTLY = {"ridge": 0, "floor": 0}


def test_the_worked_example():
    keys = Keys.of(jnp.array([[[1.0, 0, 1, -1], [0, 1, 1, 2]]]), jnp.ones(4, bool), **EXACTLY)
    weights = keys.attend(jnp.array([[1.0, -1]]))
    found = weights, keys.state(weights), keys.rate(weights, jnp.array([[1.0, 0]])), *keys.recover(keys.state(weights))
    published = [0.557013, 0.135419, 0.274646, 0.032923, 0.798736, 0.475910, 0.160232, -0.121146]
    published += [0.503830, 0.241785, 0.274646, -0.020260, 0.185888, -1.296462]
    np.testing.assert_allclose(np.hstack(found)[0], published, atol=1e-5)


def test_the_identities_hold_with_masks_and_heads():
    rows, valid, (query, velocity) = RNG.normal(size=(2, 8, 50)), np.arange(50) % 5 > 0, RNG.normal(size=(2, 2, 8))
    with jax.enable_x64():
        keys = Keys.of(jnp.where(valid, rows, jnp.nan), jnp.asarray(valid), **EXACTLY)
        state, rate = jax.jvp(lambda query: keys.state(keys.attend(query)), (query,), (velocity,))
        np.testing.assert_allclose(keys.rate(keys.attend(query), velocity), rate, atol=1e-10)
        recovered = np.asarray(keys.recover(state)[0])
        assert not recovered[:, ~valid].any()
        for own, weights, wanted, softmax, z in zip(
            rows[..., valid], recovered[:, valid], state, keys.attend(query), query, strict=True
        ):
            inverse = np.linalg.pinv(own)
            free, shortest = (np.eye(40) - inverse @ own).sum(axis=1), inverse @ wanted
            np.testing.assert_allclose(weights, shortest - (shortest.sum() - 1) * free / free.sum(), atol=1e-10)
            np.testing.assert_allclose(
                weights, np.linalg.pinv(np.vstack([own, np.ones(40)])) @ np.append(wanted, 1), atol=1e-10
            )
            logs = np.log(softmax[valid])
            np.testing.assert_allclose(8**0.5 * np.linalg.pinv(own.T - own.mean(axis=1)) @ logs, z, atol=1e-10)
        small = 1e-4 * query
        np.testing.assert_allclose(keys.recover(keys.state(keys.attend(small)))[1], small, atol=1e-7)


@pytest.mark.parametrize(("memory", "steps", "tolerance"), [(16, 256, 1e-3), (6, 32, 1e-2)])
def test_the_memory_holds_the_legendre_coefficients_of_its_input(memory, steps, tolerance):
    transition, inlet = legs(memory)
    term = ode.ODETerm(lambda t, c, _: (transition @ c + inlet * jnp.sin(t) * jnp.cos(3 * t)) / t)
    grid = np.geomspace(1, 10, steps + 1)
    solved = ode.solve(
        term, ode.RK4(), 1, 10, jnp.zeros(memory), controller=ode.StepTo(grid), saveat=ode.SaveAt([1.5, 4, 10])
    )
    for time, found in zip((1.5, 4, 10), solved.ys, strict=True):
        basis = quad_vec(
            lambda s, t=time: np.sin(s) * np.cos(3 * s) * legendre.legvander(2 * s / t - 1, memory - 1)[0], 1, time
        )
        np.testing.assert_allclose(found, inlet * basis[0] / time, atol=tolerance)


@pytest.fixture(scope="module", params=["hoyer", "exact"])
def fitted(request):
    state = models.HiddenState(
        10.0, size=8, width=8, dynamics=request.param, memory=4 * (request.param == "hoyer"), steps=16
    )
    model = models.DHS(state, width=8)
    params = jax.jit(model.init)(KEY, series.Window.from_values(np.zeros((20, 2))))
    params["network"] = jax.tree.map(lambda leaf: leaf + RNG.normal(0, 0.2, leaf.shape).astype("f"), params["network"])
    return model, params


def test_padding_and_other_queries_change_no_prediction(fitted):
    model, params = fitted
    values, times = RNG.normal(size=(20, 2)), np.sort(RNG.uniform(3, 12, 20))
    values[[0, 4, 5, 11, 18, 19]] = np.nan
    many = series.Window.from_values(values, times=times)
    rows = np.r_[1:5, 6:11, 12:19, 0, 0, 0, 0]
    few = jax.tree.map(lambda leaf: leaf[rows], many)
    few = few.replace(target=few.target.at[-4:].set(False), times=few.times.at[-4:].set(np.nan))
    marginals = jax.jit(model.marginals)
    np.testing.assert_allclose(
        np.array(jax.tree.leaves(marginals(params, few)))[:, :16],
        np.array(jax.tree.leaves(marginals(params, many)))[:, rows[:16]],
        rtol=2e-3,
        atol=2e-4,
    )


def test_few_or_identical_observations_give_finite_gradients(fitted):
    model, params = fitted
    measure = jax.jit(
        jax.value_and_grad(lambda network, window: model.loss(params | {"network": network}, KEY, window))
    )
    for values, times in ((RNG.normal(size=(20, 2)), np.arange(20)), (np.ones((20, 2)), np.zeros(20))):
        for count in (0, 1, 8, 9):
            window = series.Window.from_values(values, times=times).hide(np.tile(np.arange(20)[:, None] >= count, 2))
            chex.assert_tree_all_finite(measure(params["network"], window))


@pytest.mark.slow
def test_the_state_alone_learns_a_family_of_curves():
    times = np.linspace(1, 10, 25)
    angles = times + RNG.uniform(0, 7, (512, 1))
    curves, shown = (2 * np.sin(angles) * np.cos(3 * angles))[..., None].astype("f"), RNG.random((512, 25, 1)) < 0.7
    windows = series.Window(curves, shown, np.ones_like(shown), np.tile(times.astype("f"), (512, 1)))
    model = models.DHS(models.HiddenState(9.0, 1.0, memory=0, steps=24, solver="heun"), anchored=False, cells=10_000)
    params = training.train(model, training.Pool(windows), None, training.Settings(1500, 16, 4e-3)).params
    medians = jax.jit(jax.vmap(model.marginals, (None, 0)))(params, windows).median
    assert np.mean((medians - curves) ** 2) < 0.4 * curves.var()


def test_the_fitted_dependence_is_that_of_the_errors():
    truth = {
        "share": np.array([0.9, 0.45]),
        "rate": np.array([0.5, 3.0]),
        "mix": np.array([[0.95, 0.312], [0.312, 0.95]]),
    }
    times, observed = np.sort(RNG.uniform(1, 10, (500, 40))), RNG.random((500, 40, 2)) < 0.05
    errors = np.asarray(jax.vmap(draw_noise, (None, 0, 0, 0))(truth, jax.random.split(KEY, 500), times, observed))
    fitted = fit_noise(errors, ~observed, observed, times)
    np.testing.assert_allclose(errors.std(axis=(0, 1)), 1, atol=0.04)
    for name, tolerance in (("share", 0.15), ("rate", 0.5), ("mix", 0.35)):
        np.testing.assert_allclose(fitted[name], truth[name], rtol=tolerance)
