import chex
import jax
import numpy as np
import pandas as pd
import pytest

from tsdiff_jax import InputError, series
from tsdiff_jax.series.recurrence import exponential_sum, lagged_products, lagged_sum

KEYS = jax.random.split(jax.random.key(0), 200)
OBSERVED = np.random.default_rng(0).random((20, 3)) < 0.8
FULL = np.ones((20, 3), bool)


def draw(mask, observed=OBSERVED, pattern=FULL):
    return np.asarray(jax.jit(jax.vmap(lambda key: mask(key, observed, pattern)))(KEYS))


def test_a_random_mask_hides_its_share_of_the_observed_cells():
    hidden = draw(series.RandomMask(0.25, 0.25))
    assert (hidden.sum(axis=(1, 2)) == round(0.25 * OBSERVED.sum())).all()
    np.testing.assert_array_equal(hidden.any(axis=0), OBSERVED)


def test_a_random_mask_can_hide_its_share_of_each_channel():
    hidden = draw(series.RandomMask(0.3, 0.3, per_channel=True))
    assert (hidden.sum(axis=1) == np.round(0.3 * OBSERVED.sum(axis=0))).all()
    assert np.abs(hidden.mean(axis=0) - 0.3)[OBSERVED].max() < 0.15


def test_the_forecast_mask_hides_a_range_of_last_steps():
    hidden = draw(series.NAMED_MASKS["tf"], FULL)
    assert (hidden == (np.arange(20, 0, -1) <= hidden[..., 0].sum(axis=1)[:, None])[..., None]).all()
    assert set(hidden[..., 0].sum(axis=1)) == set(range(1, 11))


@pytest.mark.parametrize(("steps", "reach"), [(7, 7), (11, 3), (12, 4)])
def test_sums_over_lags_equal_plain_loops(steps, reach):
    rng = np.random.default_rng(steps)
    left, right, weights = rng.normal(size=(steps, 2)), rng.normal(size=(steps, 2)), rng.normal(size=(steps, 2 * reach))
    padded = np.pad(right, ((reach, reach), (0, 0)))
    around = np.array([padded[step : step + 2 * reach] for step in range(steps)])
    fading = np.exp(-np.abs(np.arange(steps)[:, None] - np.arange(steps)) / 3)
    found = jax.jit(
        lambda: (lagged_products(left, right, reach), lagged_sum(weights, right), exponential_sum(left, 3.0))
    )()
    expected = np.einsum("tc,tlc->tl", left, around), np.einsum("tl,tlc->tc", weights, around), fading @ left
    chex.assert_trees_all_close(found, expected, atol=1e-5)


def test_a_shared_block_is_one_run_at_any_offset():
    hidden = draw(series.BlockMask(2, 5, shared=True), FULL)
    assert (hidden == hidden[..., :1]).all()
    assert set(hidden[..., 0].sum(axis=1)) == {2, 3, 4, 5}
    assert ((np.diff(hidden[..., 0].astype(int), prepend=0) > 0).sum(axis=1) == 1).all()
    assert hidden.any(axis=0).all()


def test_a_historical_mask_borrows_another_windows_gaps():
    assert (draw(series.HistoricalMask(), FULL, OBSERVED) == ~OBSERVED).all()


def test_a_horizon_mask_hides_the_horizon_and_sometimes_an_end_of_the_history():
    hidden = draw(series.HorizonMask(4, damage=0.5), FULL)[..., 0]
    assert hidden[:, -4:].all()
    assert hidden[:, 0].mean() == pytest.approx(0.25, abs=0.1)
    assert hidden[:, -5].mean() == pytest.approx(0.25, abs=0.1)
    assert not hidden.all(axis=1).any()


def test_interpolation_agrees_with_pandas():
    values = np.where(OBSERVED, np.random.default_rng(1).normal(size=OBSERVED.shape), np.nan)
    expected = pd.DataFrame(values).interpolate(limit_direction="both")
    np.testing.assert_allclose(jax.jit(series.interpolate)(values, OBSERVED)[0], expected, atol=1e-6)


def test_scaling_keeps_small_changes_in_large_values():
    values = 1e9 + np.array([[0.0], [0.5], [np.nan], [0.25]])
    scaler = series.Scaler.fit(values)
    np.testing.assert_allclose(scaler.restore(scaler.standardise(values)), values, rtol=0, atol=1e-6)


@pytest.mark.parametrize("cycle", [4, 7, 24, 144])
def test_a_cycle_is_found_under_a_trend_noise_and_gaps(cycle):
    rng, time = np.random.default_rng(cycle), np.arange(40 * cycle)
    values = np.abs(np.sin(np.pi * time / cycle)) + time / len(time) + 0.1 * rng.normal(size=len(time))
    assert series.find_seasons(np.where(rng.random(len(time)) < 0.1, np.nan, values)[:, None]) == (cycle,)


def test_white_noise_and_a_constant_have_no_cycle():
    assert series.find_seasons(np.random.default_rng(0).normal(size=(500, 2))) == ()
    assert series.find_seasons(np.ones((500, 1))) == ()


def test_a_transposed_covariate_is_refused():
    with pytest.raises(InputError, match="time comes first"):
        series.Window.from_values(np.ones((9, 2)), known=np.ones((2, 9)))
