"""NAOMI's scan against its definition, and its training."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsdiff_jax as td
from tsdiff_jax import models, series, training
from tsdiff_jax.evaluation import trajectories
from tsdiff_jax.models.naomi import memory
from tsdiff_jax.models.naomi.plan import plan
from tsdiff_jax.series.neighbours import Neighbour

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
VALUES = RNG.normal(size=(13, 2))
planned = jax.jit(plan, static_argnums=1)


def order(known, stride):
    """The definition: (step, stride) of each draw."""
    known, cursor, draws = list(known), -1, []
    while cursor < len(known) - 1:
        if known[cursor + 1]:
            cursor += 1
            continue
        pivot = next((at for at in range(cursor + 1, len(known)) if known[at]), len(known))
        reach = min(stride, 2 ** int(np.log2((pivot - cursor) // 2)))
        known[cursor + reach] = True
        draws.append((cursor + reach, reach))
    return draws


def test_the_published_orders():
    assert order([1, 0, 0, 0, 0, 0, 0, 1], 8) == [(2, 2), (1, 1), (4, 2), (3, 1), (5, 1), (6, 1)]
    assert order([0, 0, 0, 1, 0, 0], 8) == [(1, 2), (0, 1), (2, 1), (4, 1), (5, 1)]


@pytest.mark.long
@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from([1, 9, 100]), st.sampled_from([1, 4, 16]), st.sets(st.integers(0, 99), max_size=30))
def test_the_tape_keeps_the_order_and_always_has_room(length, stride, shown):
    known = np.isin(np.arange(length), list(shown))
    ticks = jax.device_get(planned(known, stride))
    assert list(zip(ticks.step[ticks.decodes], 2 ** ticks.level[ticks.decodes], strict=True)) == order(known, stride)
    assert list(ticks.step[ticks.advances]) == list(range(length))


@functools.cache
def set_up(stride):
    model = models.NAOMI(width=4, layers=2, head_width=4, stride=stride, memory=130 * (stride > 1))
    params = model.init(KEY, series.Window.from_values(VALUES))
    if model.memory:
        params["memory"] = {"windows": RNG.normal(size=(2, 5, 13)).astype("f"), "used": np.ones(5, "f")}
    params["network"] = jax.tree.map(lambda leaf: leaf + RNG.normal(0, 0.3, leaf.shape).astype("f"), params["network"])

    traces = []

    def total(network, window):
        traces.append(window)
        assert len(traces) == 1, "a new mask must not compile again"
        path = model.sample(params | {"network": network}, KEY, window)
        return (path**2).sum(), path

    @jax.jit
    def redraw(network, window, values, known, step, level, left, right):
        """Draw one step from states that are all worked out afresh."""
        cells, (rows, _) = (
            model.cells(params | {"network": network}, window),
            model.rows(params | {"network": network}, KEY, window),
        )
        before, steps, zeros = jnp.vstack([values[:1], values[:-1]]), jnp.arange(13), jnp.zeros((2, 4))

        def run(cell, inputs, used, reverse):
            def one(states, row):
                return jnp.where(row[1], cell(states, *row[0]), states), None

            return jax.lax.scan(one, zeros, (inputs, used), reverse=reverse)[0][-1]

        earlier = run(cells.forward, (values, before, rows), steps <= step - 2**level, False)
        later = run(cells.backward, (values, known, rows), steps >= step + 2**level, True)
        sides = (Neighbour((at >= 0) & (at < 13), values[at, np.arange(2)], abs(at - step)) for at in (left, right))
        drawn = cells.head(level, earlier, later, *sides, jax.tree.map(lambda leaf: leaf[step], rows))[0]
        return values.at[step].set(jnp.where(known[step], values[step], drawn))

    return params["network"], jax.jit(jax.value_and_grad(total, has_aux=True)), redraw


@pytest.mark.long
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from([1, 4]), st.sets(st.integers(0, 12)), st.sets(st.integers(0, 25), max_size=4))
def test_the_scan_equals_the_slow_definition_in_values_and_gradients(stride, steps, cells):
    network, fast, redraw = set_up(stride)
    observed = np.isin(np.arange(13), list(steps))[:, None] | np.isin(np.arange(26), list(cells)).reshape(13, 2)
    window = series.Window.from_values(np.where(observed, VALUES, np.nan))

    def slow(network):
        values, known, places = window.shown, observed.copy(), np.arange(13)[:, None]
        for step, reach in order(observed.all(axis=1), stride):
            left, right = (
                np.where(known & (places <= step), places, -1).max(0),
                np.where(known & (places >= step), places, 13).min(0),
            )
            values = redraw(network, window, values, known.copy(), step, reach.bit_length() - 1, left, right)
            known[step] = True
        return (values**2).sum(), values

    chex.assert_trees_all_close(
        fast(network, window), jax.value_and_grad(slow, has_aux=True)(network), rtol=2e-3, atol=2e-3
    )


def walks(count, seed):
    values = np.cumsum(np.random.default_rng(seed).normal(size=(count, 16, 2)), axis=1)
    return pd.DataFrame(values.reshape(-1, 2), columns=["x", "y"]).assign(unique_id=np.repeat(np.arange(count), 16))


@pytest.mark.long
def test_with_no_complete_sequence_it_learns_a_random_walks_bridge():
    table = walks(600, 0)
    table[["x", "y"]] = table[["x", "y"]].mask(RNG.random((len(table), 2)) < 0.25)
    table.loc[5::16, "x"] = np.nan
    imputer = td.Imputer(model="naomi", train_steps=150, quiet=True).fit(table)
    gappy = walks(1, 1)
    gappy.loc[[0, *range(4, 11)], ["x", "y"]] = np.nan
    filled, steps = imputer.impute(gappy, num_samples=1000), np.arange(1, 8)
    np.testing.assert_allclose(filled.values[:, 4:11, 1].std(axis=0), np.sqrt(steps * (8 - steps) / 8), rtol=0.2)
    assert np.abs(filled.values[:, 0].mean(axis=0) - walks(1, 1).loc[0, ["x", "y"]]).max() < 3
    assert len(filled.plot_plane("x", "y").axes[0].lines) > 3
    with pytest.raises(td.InputError, match="no gaps"):
        td.Imputer(model=models.NAOMI(adversary="step")).fit(table)


@pytest.mark.long
def test_the_memory_recalls_a_bouncing_ball_from_six_points_but_never_the_window_itself():
    balls = series.billiards(1000).astype("f")
    windows = jax.vmap(series.Window.from_values)(np.vstack([balls, balls[:100]]))
    kept = memory.memorise(memory.empty_memory(2 * balls.size, series.Window.from_values(balls[0])), windows)
    assert kept["used"].sum() == 1000
    shown = np.isin(np.arange(200), [0, 17, 58, 91, 140, 185])[:, None]

    @jax.vmap
    def error(ball):
        recalled = memory.recall(kept, series.Window.from_values(jnp.where(shown, ball, jnp.nan)))
        return ((recalled.mean[-1] - ball) ** 2).mean()

    new, known = np.median(error(series.billiards(100, seed=1))), np.median(error(balls[:100]))
    assert new < 0.02 * balls.var() and 0.5 < known / new < 2
    with pytest.raises(td.InputError, match="windows of 200 steps"):
        memory.recall(kept, series.Window.from_values(balls[0, :50]))


@pytest.mark.long
def test_the_adversary_alone_widens_steps_that_are_too_small():
    model = models.NAOMI.forward_only("step", width=8, head_width=8, generator_lr_scale=0.1)
    table = walks(300, 0)[["x", "y"]].to_numpy("f").reshape(-1, 16, 2) / 3
    shown = np.broadcast_to(np.arange(16)[:, None] < 1, table.shape)
    windows = series.Window(table, shown, ~shown, np.zeros((300, 16), "f"))

    class Contest(models.NAOMI):
        def stages(self):
            return model.stages()[0], model.stages()[-1]

    params = training.train(
        Contest(**vars(model)), training.Pool(windows), None, training.Settings(400, 16, 1e-2)
    ).params
    paths = models.sample_paths(model, params, jax.tree.map(lambda leaf: leaf[:1], windows), num_samples=200)[0]
    assert 0.8 < 3 * np.diff(paths, axis=1).std() < 1.6, "it starts at 0.66 of the truth, and a contest overshoots"


def test_a_deterministic_head_gives_one_answer_and_no_interval():
    model, table = models.NAOMI(8, head_width=8, stride=2, stochastic=False, partial=False), walks(40, 0)
    forecaster = td.Forecaster(2, model=model, train_steps=0, quiet=True).fit(table)
    with pytest.raises(td.InputError, match="num_samples=1"):
        forecaster.predict()
    frame = forecaster.predict(num_samples=1).to_frame()
    assert frame["median"].notna().all() and frame[["lo-90", "hi-90"]].isna().all(axis=None)


def test_each_step_reads_the_slope_and_the_length_of_its_gap():
    model = models.NAOMI(2, head_width=2, stride=2)
    window, key = series.Window.from_values([np.nan, 1, np.nan, np.nan, np.nan, -7, -6, np.nan]), jax.random.key(0)
    slope, size, nearness = model.rows(model.init(key, window), key, window)[0].covariates.T
    np.testing.assert_allclose(np.sinh(slope), [0, -2, -2, -2, -2, 1, 0, 0], rtol=1e-5)
    np.testing.assert_allclose(size, np.abs(slope))
    np.testing.assert_allclose(nearness, [0, 1, 1, 1, 1, 2, 0, 0], rtol=1e-5)


def test_the_measures_of_movement():
    balls = series.billiards(300)
    assert np.abs(balls).max() <= series.WALL
    assert trajectories.sinuosity(balls, balls) == pytest.approx(1, abs=1e-3)
    assert trajectories.step_change(balls) == pytest.approx(1.6e-3, rel=0.2)
    assert trajectories.wall_distance(balls, series.WALL) == pytest.approx(0.011, abs=0.004)
    play = np.array([[[0, 0, 0, 1], [3, 4, 0, 1], [3, 5, 0, 1]]], float)
    assert (trajectories.path_length(play), trajectories.path_difference(play), trajectories.step_change(play)) == (
        3,
        6,
        2,
    )
    assert trajectories.player_distance(play) == pytest.approx((1 + 18**0.5 + 5) / 3)
    assert trajectories.out_of_bounds(play, (0, 0), (2, 4)) == 3 / 12
    assert trajectories.l2(play + 1, play, np.array([[False, True, True]])) == 4


def test_a_step_that_it_cannot_read_is_an_error_or_under_jit_nan():
    model, key = models.NAOMI(4, head_width=4, stride=2, partial=False), jax.random.key(0)
    window = series.Window.from_values(np.where(np.eye(4, 2), np.nan, 1.0))
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), jax.eval_shape(model.init, key, window))
    with pytest.raises(td.InputError, match="partial=True"):
        model.sample(params, key, window)
    assert np.isnan(jax.jit(model.sample)(params, key, window)[window.target]).all()


def test_dense_teacher_forcing_scores_every_head_at_every_step():
    """With weights of zero, the loss is the sum of the squares that each stride reaches."""
    model = models.NAOMI.paper(width=2, head_width=2, stride=4, stochastic=False, adversary=None)
    values = np.arange(18.0).reshape(9, 2)
    window = series.Window.from_values(values).hide(np.arange(9)[:, None] % 4 > 0)
    params = jax.tree.map(jnp.zeros_like, jax.eval_shape(model.init, key := jax.random.key(0), window))
    loss = jax.jit(model.loss)(params, key, window)
    reached = [step + stride for stride in (1, 2, 4) for step in range(9) if step + 2 * stride <= 9]
    assert loss == pytest.approx((values[reached] ** 2).sum() / 9)
