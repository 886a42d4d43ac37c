"""Dependence across items, and the patterns that a forecast must get right with default settings."""

import jax
import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from tsdiff_jax import diffusion, models
from tsdiff_jax.stats.factors import fit_loadings
from tsdiff_jax.tables.public_holidays import is_holiday

DAYS, ITEMS = pd.date_range("2021-01-01", periods=560), 16
REGIONS = np.repeat(["north", "south"], ITEMS // 2)


def shops():
    """Sales double on the 1st and fall to a third on US holidays. Half of their variance is shared in a region."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(len(DAYS), 2)).repeat(ITEMS // 2, axis=1) + rng.normal(size=(len(DAYS), ITEMS))
    closed = is_holiday(DAYS, "US")
    sales = (100 + 2 * noise) * (np.where(DAYS.day == 1, 2, 1) / np.where(closed, 3, 1))[:, None]
    table = pd.DataFrame(sales, DAYS.rename("ds")).reset_index().melt("ds", var_name="unique_id", value_name="y")
    return table.assign(region=REGIONS.repeat(len(DAYS)))


TABLE = shops()
HISTORY = TABLE[TABLE["ds"] < "2022-06-29"]


@pytest.fixture(scope="module")
def forecaster():
    return td.Forecaster(7, static="region", holidays="us", train_steps=0).fit(HISTORY)


@pytest.fixture(scope="module")
def samples(forecaster):
    return forecaster.predict(num_samples=400)


@pytest.mark.long
def test_the_first_of_the_month_and_a_public_holiday_are_forecast(samples):
    np.testing.assert_allclose(
        samples.median().groupby("ds").mean()["y"], [100, 100, 200, 100, 100, 33, 100], rtol=0.06
    )


@pytest.mark.long
def test_totals_over_groups_and_over_all_items_have_their_true_spread(samples):
    usual, regions, total = [0, 1, 3, 4], samples.sum_items(by="region"), samples.sum_items()
    assert (regions.ids, total.ids) == (["north", "south"], ["total"])
    assert regions["south"].values[:, usual].std() == pytest.approx(2 * (64 + 8) ** 0.5, rel=0.2)
    assert total.values[:, usual].std() == pytest.approx(2 * (128 + 16) ** 0.5, rel=0.2)
    np.testing.assert_allclose(total.values, sum(samples[item].values for item in samples))
    np.testing.assert_allclose(regions.sum_items().values, total.values)
    np.testing.assert_array_equal(samples.sum_items(dict(enumerate(REGIONS)))["north"].values, regions["north"].values)
    assert total.change(0).mean().value == pytest.approx(
        total.values[:, 0].mean() - HISTORY.groupby("ds")["y"].sum().iloc[-1]
    )


@pytest.mark.long
def test_a_saved_model_draws_the_same_paths_for_fewer_steps_or_within_bounds(forecaster, samples, tmp_path):
    forecaster.save(tmp_path)
    loaded = td.load(tmp_path)
    loaded.bounds = (None, 150)
    shorter = loaded.predict(horizon=3, num_samples=400)
    np.testing.assert_allclose(shorter[3].values, samples[3].values[:, :3].clip(max=150), rtol=1e-4)
    with pytest.raises(td.InputError, match="horizon of 7, and cannot give 8"):
        loaded.predict(horizon=8)


@pytest.mark.long
def test_one_wild_value_changes_little_and_forecasts_follow_the_unit(forecaster, samples):
    wild = HISTORY.assign(y=HISTORY["y"].mask(HISTORY["ds"] == "2022-06-23", 5000))
    after = forecaster.predict(wild, num_samples=400).to_frame()
    np.testing.assert_allclose(after.iloc[:, 2:], samples.to_frame().iloc[:, 2:], rtol=0.04)
    small = forecaster.predict(HISTORY.assign(y=HISTORY["y"] / 1000), num_samples=400)
    np.testing.assert_allclose(1000 * small[0].values, samples[0].values, rtol=0.01)


@pytest.mark.long
def test_a_window_with_effects_can_be_exported(forecaster):
    window, keys = forecaster.window(item=0), jax.random.split(jax.random.PRNGKey(0), 2)
    exported = models.export_sampler(forecaster.model, forecaster.params, window, platforms=["cpu"])
    paths = forecaster.scaler(0).restore(exported.call(keys, vars(window)))
    np.testing.assert_allclose(paths[:, -5], 200, rtol=0.2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda fitted: fitted.predict(HISTORY[:-1], num_samples=400).sum_items(), "15 have other times"),
        (lambda fitted: fitted.predict(num_samples=400).sum_items(by={0: "a"}), "item 1 has no group"),
        (lambda fitted: fitted.predict(num_samples=400).sum_items(by="city"), "city"),
        (lambda _: td.Forecaster(2, holidays="Narnia").fit(HISTORY), "ISO 3166"),
        (lambda _: td.Forecaster(2, holidays="US").fit(np.arange(99.0)), "needs dates"),
        (lambda _: td.Forecaster(2, seasons=60).fit(np.arange(99.0)), "must occur twice"),
    ],
)
def test_bad_requests_name_their_cause(forecaster, attempt, message):
    with pytest.raises(td.InputError, match=message):
        attempt(forecaster)


@pytest.mark.parametrize(("seasons", "wanted"), [((), (7,)), ([30, 5], (5, 30)), (1, ())])
def test_given_seasons_replace_the_natural_ones(seasons, wanted):
    forecaster = td.Forecaster(2, seasons=seasons)
    assert forecaster._measure(*forecaster.read(HISTORY)).seasons == wanted


@pytest.mark.parametrize("sampler", [diffusion.DPMSolver(), diffusion.DDPM()])
def test_mixed_keys_keep_each_distribution_and_correlate_the_draws(sampler):
    def draw(own, weight):
        key = diffusion.MixedKey(
            jax.vmap(jax.random.key)(np.array([own, 0])), np.array([(1 - weight**2) ** 0.5, weight])
        )
        options = {"schedule": diffusion.CosineSchedule(), "sampler": sampler}
        return np.asarray(diffusion.sample(key, lambda noisy, level: level.signal * noisy, (20_000,), **options))

    alone, one, other = draw(1, 0.0), draw(2, 0.8), draw(3, 0.5)
    assert one.std() == pytest.approx(alone.std(), rel=0.03)
    assert np.corrcoef(one, other)[0, 1] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize(("cases", "shared"), [(2000, 0.3), (100, 0.3), (100, 0.0)])
def test_loadings_give_the_variance_of_the_total(cases, shared):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(cases, 1)) * shared**0.5 + rng.normal(size=(cases, 200)) * (1 - shared) ** 0.5
    loadings = fit_loadings(errors, np.ones_like(errors), 12)
    variance = (loadings.sum(axis=0) ** 2).sum() + (1 - (loadings**2).sum(axis=1)).sum()
    assert variance == pytest.approx(200 + 200 * 199 * shared, rel=0.3)
