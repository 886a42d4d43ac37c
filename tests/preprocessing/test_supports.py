import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tsdiff_jax as td
from tsdiff_jax.preprocessing.encoding import Encoding
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.projection import Request, draw_constrained, find_regions
from tsdiff_jax.tables import Schema

STEPS = 1500


def station(seed=0):
    rng = np.random.default_rng(seed)
    slow = pd.DataFrame(rng.normal(size=(STEPS, 4))).ewm(alpha=0.1).mean().to_numpy()[20:] * 4.4
    columns = {
        "meter": (500 + rng.gamma(2, 0.2, len(slow)).cumsum()).round(2),
        "wind": (70 * slow[:, 0] + rng.normal(0, 5, len(slow))).round(-1) % 360,
        "humidity": (68 + 15 * slow[:, 1]).clip(5, 100).round(1),
        "gear": np.array([0, 1.5, 7])[np.digitize(slow[:, 2], [-0.5, 0.5])],
        "heat": 10 * slow[:, 3],
    }
    return pd.DataFrame(columns)


def limits_of(table, kinds=None):
    schema = Schema.infer(table)
    return Limits.fit(schema.split(table), schema.targets, None, kinds)


@pytest.mark.parametrize("seed", range(3))
def test_each_kind_of_column_is_told_from_the_others(seed):
    said = limits_of(station(seed)).describe(list(station()))
    assert {"running total: 'meter'", "angle: 'wind'", "fixed levels: 'gear'", "ceiling: 'humidity', 'gear'"} <= set(
        said
    )
    assert "heat" not in "".join(said)


def test_columns_that_only_look_alike_get_no_such_support():
    rng = np.random.default_rng(0)
    columns = {
        "wave": 178 + 177 * np.sin(np.arange(600) / 9.1),
        "count": rng.poisson(0.7, 600),
        "price": np.repeat([9.99, 10.49, 11.99, 10.49], 150),
        "day": np.arange(600) % 365 + 1,
    }
    said = "".join(limits_of(pd.DataFrame(columns)).describe(list(columns)))
    assert not any(kind in said for kind in ("angle", "levels", "running"))
    assert not limits_of(pd.DataFrame({"people": np.geomspace(1, 3, 60)})).inferred.rising.any()


def test_a_later_value_overturns_what_was_inferred_but_not_what_was_stated():
    later = station().to_numpy()[:50].copy()
    later[-1, :4] = 3, 400, 101, 2
    dropped = limits_of(station()).given(later)
    assert not (dropped.rising.any() or dropped.circle.any() or np.isfinite(dropped.levels).any())
    assert dropped.limits[1, 2] == np.inf
    kinds = {"meter": "any", "wind": "Degrees", "gear": [7, 0], "heat": "whole"}
    stated = limits_of(station(), kinds).given(later)
    assert stated.snap(np.array([-4.5, 370, 50.25, 3.6, 1.4])).tolist() == [-4.5, 10, 50.25, 7, 1]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"heat": "running-total"}, "falls at"),
        ({"wind": "compass"}, "'degrees'"),
        ({"rain": "any"}, "rain"),
        (["a"], "maps"),
    ],
)
def test_a_wrong_declaration_is_named(kinds, message):
    with pytest.raises(td.InputError, match=message):
        limits_of(station(), kinds)


def test_the_statistics_of_an_angle_are_circular():
    support = limits_of(station()[["wind"]]).inferred.continuous()
    blank = Paths.of_cells(None, pd.RangeIndex(1), np.full((1, 1), np.nan), support, None)
    paths = blank.holding(np.linspace(-16, 24, 399))
    np.testing.assert_allclose(
        [*paths.quantiles([0.25, 0.5, 0.75]).ravel(), paths.mean().item()], [354, 4, 14, 4], atol=0.1
    )


def test_the_gap_of_a_gamma_process_is_filled_with_its_exact_bridge():
    readings, rng = np.array([np.nan, 2, np.nan, np.nan, 12, np.nan])[:, None], np.random.default_rng(0)
    filled = Encoding(np.array([0])).fill(readings, rng.gamma(2, 1, (4000, 6)))
    assert stats.kstest((filled[:, 1] - 2) / 10, stats.beta(2, 4).cdf).statistic < 0.03
    assert stats.kstest(2 - filled[:, 0], stats.gamma(2).cdf).statistic < 0.03
    assert stats.kstest(filled[:, 3] - 12, stats.gamma(2).cdf).statistic < 0.03


def test_a_constraint_does_not_make_a_running_total_fall():
    support = limits_of(station()[["meter"]]).inferred
    blank = Paths.of_cells(None, pd.RangeIndex(4), np.full((4, 1), np.nan), support, None)

    def draw(count, seed):
        return [blank.holding(np.random.default_rng(seed).normal(10, 1, (count, 4)))]

    paths = draw_constrained(draw, [blank], ["meter"], Request(20, 0, td.Pin(14.0, times=1)))[0].values()[..., 0]
    assert (np.diff(paths) >= 0).all()
    np.testing.assert_allclose(paths[:, 1], 14)


def test_a_constraint_on_an_angle_keeps_its_declared_bounds():
    support = limits_of(station()[["wind"]]).bounded((90, 180), ["wind"]).given(np.zeros((0, 1)))
    blank = Paths.of_cells(None, pd.RangeIndex(2), np.full((2, 1), np.nan), support, None)
    with pytest.raises(td.InputError, match="No path"):
        find_regions(td.Pin(270.0, times=1), [blank], ["wind"])


def assert_possible(paths):
    meter, wind, humidity, gear, _ = np.moveaxis(paths, -1, 0)
    assert (np.diff(meter) >= 0).all() and humidity.max() <= 100 and np.isin(gear, [0, 1.5, 7]).all()
    assert ((wind >= 0) & (wind <= 360) & (wind % 10 == 0)).all()


@pytest.mark.long
def test_fills_are_possible_and_no_worse_than_straight_lines(tmp_path):
    table = station()
    hidden = np.random.default_rng(1).random((len(table) // 4, 5)).repeat(4, axis=0) < 0.15
    td.Imputer(train_steps=0).fit(gappy := table.mask(hidden)).save(tmp_path)
    filled = (imputer := td.load(tmp_path)).impute(gappy, num_samples=50)
    assert_possible(filled.values)
    errors = [(one - table).where(hidden).abs() for one in (filled.median(), gappy.interpolate(limit_direction="both"))]
    assert (errors[0].mean() < 1.1 * errors[1].mean()).all()
    assert np.minimum(errors[0]["wind"], 360 - errors[0]["wind"]).mean() < 30
    assert list(imputer.self_check(gappy).by_column.index) == list(table)


@pytest.mark.long
def test_forecasts_and_new_series_are_possible():
    table = station()
    paths = td.Forecaster(6, train_steps=0).fit(table).predict(num_samples=400).values
    assert_possible(paths)
    rise = paths[:, -1, 0] - table["meter"].iloc[-1]
    assert (rise.mean(), rise.std()) == pytest.approx((2.4, 0.2 * 12**0.5), rel=0.25)
    assert_possible(td.Generator(8, train_steps=0).fit(table).sample(200).values)


def test_a_sensor_that_lingers_at_its_highest_once_has_no_ceiling():
    values = np.sin(np.arange(1000) / 50).round(2) * np.linspace(0.5, 1, 1000)
    values[600:630] = np.resize([2, 2, np.nan], 30)
    assert limits_of(pd.DataFrame({"y": values})).inferred.limits[1, 0] == np.inf
