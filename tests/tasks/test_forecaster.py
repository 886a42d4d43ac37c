import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import tsdiff_jax as td
from tsdiff_jax import models

HORIZON = 4


def shop_table(lengths, seed=0):
    """Sales that rise by 10 on a promotion, and a count that is often zero."""
    rng, parts = np.random.default_rng(seed), []
    for number, (name, length) in enumerate(lengths.items()):
        promotion = rng.random(length) < 0.3
        columns = {
            "unique_id": name,
            "ds": pd.date_range(end="2024-03-29", periods=length, freq="D", tz="Europe/Berlin"),
            "sales": 1e9 + 100 * number + 10 * promotion + rng.normal(size=length),
            "returns": rng.poisson(0.4, length).astype(float),
            "fixed": 7.5,
            "offer": np.where(promotion, "Promo", "none at all"),
            "visits": rng.normal(size=length),
            "region": "north",
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def future_table(ids):
    days = pd.date_range("2024-03-30", periods=HORIZON, freq="D", tz="Europe/Berlin")
    offers = ["promo", "none at all"] * 2
    return pd.concat([pd.DataFrame({"unique_id": name, "ds": days, "offer": offers}) for name in ids])


LENGTHS = {"a": 333, "b": 50, "c": 9}
TABLE, FUTURE = shop_table(LENGTHS), future_table([*LENGTHS, "twin"])
ROLES = {"known": "offer", "past": "visits", "static": "region"}


@pytest.fixture(scope="module")
def forecaster():
    return td.Forecaster(HORIZON, train_steps=0, **ROLES).fit(TABLE)


@pytest.fixture(scope="module")
def samples(forecaster):
    return forecaster.predict(future=FUTURE)


@pytest.mark.long
def test_a_known_covariate_moves_the_forecast_of_every_item(samples):
    for number, name in enumerate(LENGTHS):
        expected = 100 * number + np.array([10, 0, 10, 0])
        np.testing.assert_allclose(samples[name].median()["sales"] - 1e9, expected, atol=2.5)
    assert 0.8 < samples["a"].values[..., 0].std(axis=0).mean() < 1.6


@pytest.mark.long
def test_a_past_covariate_that_leads_is_used_on_a_table_too_short_for_gradients():
    rng = np.random.default_rng(0)
    lead = rng.normal(size=190)
    table = pd.DataFrame({"y": 2 * np.roll(lead, 1) + 0.2 * rng.normal(size=190), "lead": lead})
    table.loc[189, "lead"] = 2.5
    forecaster = td.Forecaster(1, past="lead").fit(table)
    assert forecaster.loss_history.empty
    assert forecaster.predict().median().iloc[0, 0] == pytest.approx(5, abs=1)


@pytest.mark.long
def test_forecast_times_continue_the_calendar_through_a_clock_change(samples):
    assert list(samples["c"].index) == list(FUTURE["ds"][:HORIZON])


@pytest.mark.long
def test_recurring_zeros_make_a_floor_and_a_constant_stays_constant(forecaster, samples):
    values = samples["a"].values
    assert values[..., 1].min() == 0
    assert 0.3 < (values[..., 1] == 0).mean() < 0.8
    assert (values[..., 1] % 1 == 0).all()
    assert (values[..., 2] == 7.5).all()
    assert "zero: 'sales', 'returns'; constant: 'fixed'; whole numbers: 'returns'" in forecaster.describe()


@pytest.mark.long
def test_a_later_history_can_break_what_was_inferred(forecaster):
    later = TABLE.copy()
    later.loc[330, ["returns", "fixed"]] = -1, 9
    values = forecaster.predict(later, FUTURE)["a"].values
    assert values[..., 1].min() < 0
    assert values[..., 2].std() > 0


@pytest.mark.long
def test_a_rerun_names_a_delisted_item_and_a_new_category_and_goes_on(forecaster, samples):
    later = TABLE.assign(region=TABLE["region"].mask(TABLE["unique_id"] == "c", "south"))
    with pytest.warns(UserWarning, match="Not forecast.*'b'|'south', a category not seen") as said:
        rerun = forecaster.predict(later, future_table(["a", "c"]))
    assert (rerun.ids, len(said)) == (["a", "c"], 2)
    np.testing.assert_allclose(rerun["a"].values, samples["a"].values, rtol=0, atol=1e-2)
    np.testing.assert_allclose(rerun["c"].median()["sales"] - 1e9, [210, 200, 210, 200], atol=2.5)
    with pytest.raises(td.InputError, match="no rows for id 'b'"):
        forecaster.predict(future=future_table(["a"]))


def test_positive_values_have_a_floor_of_zero_unless_they_are_falling_towards_it_or_bounded():
    noise = np.random.default_rng(0).uniform(1, 2, 100)
    for values in (noise, noise * np.geomspace(50, 0.1, 100)):
        assert "floor of zero" in td.Forecaster(HORIZON).describe(values)
    assert "floor" not in td.Forecaster(HORIZON).describe(noise + np.linspace(20, 0, 100))
    assert "floor" not in td.Forecaster(HORIZON, bounds=(None, None)).describe(noise)


def test_one_outage_is_no_floor():
    values = np.random.default_rng(0).uniform(1, 2, 1000)
    values[200:300] = -1
    assert "floor" not in td.Forecaster(HORIZON).describe(values)


@pytest.mark.long
def test_an_items_paths_do_not_depend_on_the_others_or_on_column_order(forecaster, samples):
    alone = forecaster.predict(TABLE[TABLE["unique_id"] == "b"].iloc[::-1, ::-1], FUTURE)
    np.testing.assert_allclose(alone.values, samples["b"].values, rtol=0, atol=1e-3)


@pytest.mark.long
def test_items_with_the_same_history_get_different_noise(forecaster):
    first = TABLE[TABLE["unique_id"] == "a"]
    both = forecaster.predict(pd.concat([first, first.assign(unique_id="twin")]), FUTURE)
    one, other = (both[name].values[..., 0] - both[name].values[..., 0].mean(axis=0) for name in both)
    assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.2


@pytest.mark.long
def test_the_frames_agree_with_the_paths(samples):
    frame = samples.to_frame(level=[80, 90], quantiles=[0.1])
    assert list(frame) == ["unique_id", "ds", "variable", "mean", "median", "lo-80", "hi-80", "lo-90", "hi-90", "q-0.1"]
    rows, values = frame.query("unique_id == 'b' and variable == 'returns'"), samples["b"].values[..., 1]
    np.testing.assert_allclose(rows["mean"], values.mean(axis=0))
    np.testing.assert_allclose(rows["hi-90"], np.quantile(values, 0.95, axis=0, method="weibull").round())
    np.testing.assert_allclose(samples.quantile(0.95).loc["b"]["returns"], rows["hi-90"])
    long = samples.paths_frame().query("unique_id == 'b' and variable == 'returns'")
    np.testing.assert_array_equal(long.pivot(index="sample", columns="ds", values="value"), values)
    with pytest.raises(td.InputError, match="Pick one"):
        _ = samples.values


@pytest.mark.long
def test_a_saved_forecaster_gives_the_same_paths(forecaster, samples, tmp_path):
    for _ in range(2):
        forecaster.save(tmp_path / "model")
    assert len(list((tmp_path / "model").iterdir())) == 2
    loaded = td.load(tmp_path / "model")
    assert loaded.model == forecaster.model
    pd.testing.assert_frame_equal(loaded.predict(future=FUTURE).to_frame(), samples.to_frame())


@pytest.mark.long
def test_saving_never_overwrites_another_folder(forecaster, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(td.InputError, match="not a saved model"):
        forecaster.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "message"),
    [({"tsdiff_jax_format": 99}, "format version 99"), ({"arrays": "gone.npz"}, "damaged"), ({"units": {}}, "damaged")],
)
def test_a_newer_or_damaged_model_is_refused(forecaster, tmp_path, change, message):
    forecaster.save(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(td.InputError, match=message):
        td.load(tmp_path)


@pytest.mark.long
def test_a_damaged_weight_is_an_error_and_not_nan(forecaster, tmp_path):
    forecaster.save(tmp_path)
    loaded = td.load(tmp_path)
    loaded.params["first_stage"]["move"][0, 0, 0] = np.nan
    with pytest.raises(td.DivergenceError):
        loaded.predict(future=FUTURE)


@pytest.mark.long
def test_the_window_leads_down_to_the_core(forecaster):
    window = forecaster.window(future=FUTURE, item="a")
    path = jax.jit(forecaster.model.sample)(forecaster.params, jax.random.key(0), window)
    assert window.target.sum() == HORIZON * 3
    assert path[-4, 0] > path[-3, 0]


@pytest.mark.long
def test_the_plot_has_a_panel_for_each_series_and_shows_the_truth(samples):
    figure = samples.plot(FUTURE.assign(sales=3.0, returns=0, fixed=0), columns=["sales"])
    assert list(figure.axes[1].lines[-1].get_ydata()) == [3] * HORIZON
    assert [axis.get_title("left") for axis in figure.axes] == ["a: sales", "b: sales", "c: sales"]


@dataclass(frozen=True)
class Walk:
    """A user's own model: the last value plus noise."""

    noise: float

    def init(self, key, window):
        return {"drift": jnp.zeros(())}

    def loss(self, params, key, window, *, training=True):
        return (params["drift"] - 1) ** 2

    def sample(self, params, key, window):
        return window.complete(window.shown[-HORIZON - 1] + self.noise * jax.random.normal(key, window.values.shape))


def test_a_users_model_takes_every_kind_of_table_bounds_and_saving(tmp_path):
    values = np.sin(np.arange(300.0))
    tables = values, pd.Series(values), pd.DataFrame({"y": values}), pl.DataFrame({"y": values})
    fitted = [td.Forecaster(HORIZON, model=Walk(2.0), train_steps=3, bounds=(None, 1)).fit(table) for table in tables]
    fitted[0].save(tmp_path)
    with pytest.raises(td.InputError, match="your own class Walk"):
        td.load(tmp_path)
    first, *others = (one.predict(num_samples=7) for one in [*fitted, td.load(tmp_path, custom=[Walk])])
    assert list(first.index) == [300, 301, 302, 303]
    assert first.values.max() == 1
    assert first.values.min() < -1
    for other in others:
        np.testing.assert_array_equal(other.values, first.values)
    assert len(fitted[0].loss_history) == 3


def test_a_backtest_never_sees_the_truth():
    values = np.sin(np.arange(300.0))
    spoiled = np.where(np.arange(300) < 300 - HORIZON, values, 1e6)
    forecaster = td.Forecaster(HORIZON, model=Walk(2.0), train_steps=3)
    clean, leaky = (td.backtest(forecaster, table, windows=3) for table in (values, spoiled))
    np.testing.assert_array_equal(clean.samples, leaky.samples)
    np.testing.assert_array_equal(clean.truth.ravel(), values[-12:])
    assert list(clean.cases["cutoff"]) == [287, 291, 295]
    assert clean.scores.loc["model", "mae"] == pytest.approx(np.abs(np.median(clean.samples, 0) - clean.truth).mean())
    refitted = td.backtest(forecaster, values, windows=3, refit=True)
    np.testing.assert_array_equal(refitted.samples[:, 0], clean.samples[:, 0])
    assert (refitted.samples[:, 2] != clean.samples[:, 2]).any()


def test_a_backtest_fits_its_windows_and_scores_items_and_totals():
    noise = np.random.default_rng(0).normal(size=100)
    table = pd.concat(pd.DataFrame({"unique_id": name, "ds": range(100), "y": noise}) for name in "abcdefghi")
    report = td.backtest(td.Forecaster(HORIZON, model=Walk(2.0), train_steps=3), table)
    errors = report.samples.mean(axis=0) - report.truth
    assert len(report.cases) == 12 * 9
    assert report.scores.loc["model", "bias"] == pytest.approx(errors.mean())
    assert report.by_item.loc["b", "bias"] == pytest.approx(errors[1::9].mean())
    # This model draws the nine equal items independently, so their total's interval is a third of what it should be.
    assert report.scores.loc["model", "item_total_90"] < 0.7 < 0.9 < report.scores.loc["model", "coverage_90"]


def test_a_backtest_explains_each_nan_and_independent_items_warn_of_their_total():
    forecaster = td.Forecaster(HORIZON, model=Walk(2.0), train_steps=3)
    report = td.backtest(forecaster, np.zeros(100))
    assert [note.split()[0] for note in report.notes] == list(report.scores.columns[report.scores.isna().any()])
    assert "weighted_crps is NaN because" in str(report)
    table = pd.DataFrame({"unique_id": np.repeat([0, 1], 50), "y": np.sin(np.arange(100))})
    with pytest.warns(UserWarning, match="drawn independently"):
        forecaster.fit(table).predict().sum_items()


def test_a_column_can_be_the_sum_of_the_others():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "all", "b"])
    forecaster = td.Forecaster(HORIZON, model=Walk(2.0), train_steps=3).fit(table)
    first, total, second = forecaster.predict(constraints=td.Sum("all")).values.T
    np.testing.assert_allclose(total, first + second, atol=1e-6)
    assert total.std() > 1
    with pytest.raises(td.InputError, match="other columns than itself"):
        forecaster.predict(constraints=td.Sum("all", ["a", "all"]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: td.Forecaster(0), "horizon"),
        (lambda: td.Forecaster(5000), "limit"),
        (lambda: td.Forecaster(4, model="prophet"), "Choose from residual"),
        (lambda: td.Imputer(model="timegrad"), "cannot fill gaps. Choose from residual, csdi"),
        (lambda: td.Forecaster(4, model=models.TimeGrad(horizon=5)), "horizon is 5"),
        (lambda: td.Forecaster(4, sampler="euler"), "Choose from dpm"),
        (lambda: td.Forecaster(4, sampling_steps=500).fit(np.arange(99.0)), "50 levels"),
        (lambda: td.Forecaster(4, bounds=(2, 1)).fit(np.arange(99.0)), "low <= high"),
        (lambda: td.Forecaster(24).fit(np.arange(30.0)), "too short"),
        (lambda: td.Forecaster(4).fit(np.ones((20, 2001))), "limit"),
        (lambda: td.Forecaster(4).predict(), "not fitted"),
        (lambda: td.Forecaster(4, **ROLES).check(TABLE, FUTURE[1:]), "2024-03-30.* for id 'a'"),
        (lambda: td.Forecaster(4).check(np.arange(99.0), num_samples=10**9), "limit"),
    ],
)
def test_bad_requests_name_their_cause(attempt, message):
    with pytest.raises(td.InputError, match=message):
        attempt()
