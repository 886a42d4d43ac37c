"""Constraints, prices and questions, through the tasks."""

import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.projection import Request, draw_constrained

pytestmark = pytest.mark.long

UNTRAINED = {"train_steps": 0, "quiet": True}
STEPS = np.arange(10)
COVARIANCE = 0.8 ** np.abs(STEPS[:, None] - STEPS) * np.outer(1 + STEPS / 5, 1 + STEPS / 5)
DAYS = pd.date_range("2024-01-01", periods=400)
SALES = pd.DataFrame(np.random.default_rng(0).poisson([2.0, 6.0], (400, 2)), DAYS, ["tea", "cake"], float)


def gaussian_paths(constraints, reject=False):
    blank = Paths.of_cells(None, pd.RangeIndex(10), np.full((10, 1), np.nan), Support.unlimited(1), None)

    def draw(count, seed):
        return [blank.holding(np.random.default_rng(seed).multivariate_normal(np.zeros(10), COVARIANCE, count))]

    return draw_constrained(draw, [blank], ["y"], Request(4000, 0, constraints, reject))[0].drawn()


def test_pins_and_totals_give_the_conditional_law_of_a_gaussian_process():
    paths = gaussian_paths([td.Pin(1.0, times=2), td.Total(12.0)])
    matrix, free = np.stack([STEPS == 2, np.ones(10)]), STEPS != 2
    gain = COVARIANCE @ matrix.T @ np.linalg.inv(matrix @ COVARIANCE @ matrix.T)
    deviation = np.sqrt((COVARIANCE - gain @ matrix @ COVARIANCE).diagonal()[free])
    np.testing.assert_allclose(paths @ matrix.T, np.tile([1, 12], (4000, 1)), atol=1e-7)
    assert (np.abs(paths.mean(axis=0) - gain @ [1, 12])[free] < 0.1 * deviation).all()
    np.testing.assert_allclose(paths.std(axis=0)[free], deviation, rtol=0.1)


def test_rejecting_and_moving_both_condition_on_an_inequality():
    rejected, moved = (gaussian_paths(td.Bound(0, None, times=0), reject) for reject in (True, False))
    for paths in (rejected, moved):
        np.testing.assert_allclose(
            paths.mean(axis=0) / COVARIANCE.diagonal() ** 0.5, (2 / np.pi) ** 0.5 * 0.8**STEPS, atol=0.06
        )
        assert paths[:, 0].min() > 0
    with pytest.raises(td.InputError, match="too few for rejection"):
        gaussian_paths(td.Bound(9, None, times=0), reject=True)


@pytest.fixture(scope="module")
def forecaster():
    return td.Forecaster(7, bounds=(0, 50), **UNTRAINED).fit(SALES)


def test_every_path_keeps_bounds_and_a_weekly_total_and_an_impossible_one_is_refused(forecaster):
    paths = forecaster.predict(num_samples=1000, constraints=td.Total(70, "tea")).values
    assert paths.min() >= 0 and paths.max() <= 50
    np.testing.assert_allclose(paths[..., 0].sum(axis=1), 70, atol=1e-6)
    assert len(np.unique(paths[:, 0, 0])) > 900
    with pytest.raises(td.InputError, match=r"Total\(value=400.*bounds \(0 to 50\)"):
        forecaster.predict(constraints=[td.Order(["tea", "cake"]), td.Total(400, "tea")])


def test_orders_pins_and_row_totals_hold_together(forecaster):
    kept = [td.Order(["tea", "cake"]), td.Pin(4, "tea", "2025-02-06"), td.Total((8, 12), over="channels")]
    paths = forecaster.predict(constraints=kept).values
    assert (paths[..., 0] <= paths[..., 1]).all()
    assert (paths[:, 2, 0] == 4).all()
    assert (np.abs(paths.sum(axis=2) - 10) <= 2 + 1e-6).all()


def test_filled_gaps_keep_a_total_with_the_observed_cells():
    gappy = SALES.copy()
    gappy.loc["2024-03-05":"2024-03-08", "cake"] = np.nan
    march, imputer = slice("2024-03-01", "2024-03-31"), td.Imputer(**UNTRAINED).fit(gappy)
    filled = imputer.impute(gappy, constraints=td.Total(SALES.loc[march, "cake"].sum(), "cake", march))
    np.testing.assert_allclose(filled.total("cake", march).values, SALES.loc[march, "cake"].sum())
    with pytest.raises(td.InputError, match="observed values"):
        imputer.impute(gappy, constraints=td.Pin(99, "tea", "2024-03-05"))


def test_questions_are_those_of_the_paths(forecaster):
    samples = forecaster.predict(num_samples=200)
    cake = samples.values[..., 1]
    np.testing.assert_allclose(samples.total("cake").values, cake.sum(axis=1))
    np.testing.assert_allclose(samples.maximum("cake", slice(0, 2)).values, cake[:, :3].max(axis=1))
    np.testing.assert_allclose(samples.apply(np.ptp, "cake").values, np.ptp(cake, axis=1))
    np.testing.assert_allclose(samples.change("2025-02-05", "cake").values, cake[:, 1] - SALES["cake"].iloc[-1])
    assert samples.crossing("cake", above=10).value == (cake.max(axis=1) > 10).mean()
    with pytest.raises(td.InputError, match="not among the paths' times"):
        samples.at("2030-01-01", "cake")


def test_prices_are_modelled_as_log_returns_and_come_back_as_prices(tmp_path):
    rng = np.random.default_rng(0)
    close = 100 * np.exp(np.cumsum(rng.normal(0, 0.03, 3000)))
    bars = pd.DataFrame({"close": close, "high": close * np.exp(rng.uniform(0, 0.01, 3000))})
    td.Forecaster(9, log_returns={"high": "close"}, **UNTRAINED).fit(bars).save(tmp_path / "saved")
    prices = td.load(tmp_path / "saved").predict(bars * 1000, num_samples=2000).values / 1000
    returns = np.log(bars.div(bars["close"].shift(), axis="index"))
    of_returns = td.Forecaster(9, **UNTRAINED).fit(returns)
    expected = of_returns.predict(num_samples=2000).values
    before = np.hstack([np.full((2000, 1), close[-1]), prices[:, :-1, 0]])
    np.testing.assert_allclose(np.log(prices / before[..., None]), expected, atol=2e-3)  # the window lacks one return
    drifts = [
        of_returns.predict(returns[:stop], num_samples=2000).mean()["close"].sum() for stop in range(3000, 1000, -100)
    ]
    assert np.sqrt(np.mean(np.square(drifts))) < 0.015

    made = td.Generator(9, log_returns={"high": "close"}, **UNTRAINED).fit(bars).sample(2000).values
    growth = np.log(made[:, -1, 0] / close[-1])
    assert growth.mean() == pytest.approx(0, abs=0.015)
    assert growth.std() == pytest.approx(0.09, rel=0.1)
    assert np.median(np.log(made[:, -1, 1] / made[:, -1, 0])) == pytest.approx(0.005, abs=0.003)

    # Noise is pulled to its fitted mean only while the history agrees with that.
    shifted = of_returns.predict(returns + 0.3).values
    assert shifted.mean() == pytest.approx(0.3, abs=0.02)
