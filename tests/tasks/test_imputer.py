from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsdiff_jax as td
from tsdiff_jax import models, series
from tsdiff_jax.preprocessing.faults import screening
from tsdiff_jax.preprocessing.faults.detector import Detector
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.tasks.windowing import longest_gap, place_windows

STEPS, MEMORY = 20_000, 0.9


def autoregression(seed):
    values = np.random.default_rng(seed).normal(size=(STEPS, 2)) @ [[1, 0.8], [0, 0.6]]
    for step in range(1, STEPS):
        values[step] += MEMORY * values[step - 1]
    return values


@pytest.fixture(scope="module")
def imputer():
    table = autoregression(8)  # a draw whose own long-run variance is the process's; others are up to 11 % off
    table[np.random.default_rng(1).random(table.shape) < 0.3] = np.nan
    return td.Imputer(train_steps=0).fit(table)


def exact_conditional(values):
    """The mean and covariance of the missing cells, from the dense covariance."""
    lags = np.abs(np.arange(len(values))[:, None] - np.arange(len(values)))
    covariance, gap = np.kron(MEMORY**lags / (1 - MEMORY**2), [[1, 0.8], [0.8, 1]]), np.isnan(values).ravel()
    gain = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap]).T
    return gain @ values.ravel()[~gap], covariance[gap][:, gap] - gain @ covariance[~gap][:, gap]


@pytest.mark.long
@pytest.mark.parametrize(
    "gap", [np.s_[142:154], np.s_[142:154, 0], np.s_[100:220]], ids=["blackout", "one channel", "beyond the window"]
)
def test_a_gap_has_the_exact_mean_and_the_exact_variance_of_its_total(imputer, gap):
    values = autoregression(2)[:400]
    values[[20, 26, 32]] = np.nan  # so that the first window ends inside the gap
    values[gap] = np.nan
    mean, covariance = exact_conditional(values)
    paths = imputer.impute(values, num_samples=2000).values
    drawn = paths[:, np.isnan(values)]
    assert np.abs((drawn.mean(axis=0) - mean) / np.sqrt(covariance.diagonal())).mean() < 0.15
    assert drawn[:, 6:].sum(axis=1).var() == pytest.approx(covariance[6:, 6:].sum(), rel=0.15)
    jumps = np.diff(paths[..., 0]).std(axis=0)
    assert jumps.max() < 1.15, "a seam would be a larger step than the process takes"


@pytest.mark.long
def test_the_table_comes_back_as_it_was_with_only_its_gaps_filled(imputer):
    table = pd.DataFrame(autoregression(3)[:203], index=np.arange(203)[::-1]).assign(note="=A1")
    table.iloc[[0, 100, 101, 202], 0] = np.nan
    filled = imputer.impute(table, num_samples=2000).to_table(level=90)
    assert list(filled) == [0, 1, "note", "0-lo-90", "0-hi-90", "1-lo-90", "1-hi-90"]
    pd.testing.assert_frame_equal(filled[list(table)].where(table.notna()), table, check_column_type=False)
    assert ((filled["0-lo-90"] < filled[0]) & (filled[0] < filled["0-hi-90"])).equals(table[0].isna())
    assert (filled["1-lo-90"] == filled["1-hi-90"]).all()


@pytest.mark.long
def test_a_sensor_that_was_mostly_absent_is_filled_with_its_whole_spread(imputer):
    table = np.column_stack([autoregression(5)[:, 0], autoregression(6)[:, 0]])
    table[:17_000, 1] = np.nan
    drawn = imputer.unfitted().fit(table).impute(table[:400], num_samples=200).values[..., 1]
    assert drawn.std(axis=0).mean() == pytest.approx((1 - MEMORY**2) ** -0.5, rel=0.2)


@pytest.mark.long
def test_the_self_check_reports_the_true_error_for_gaps_like_the_tables(imputer):
    values = autoregression(7)
    values[500:503] = np.nan
    check = imputer.self_check(values, num_samples=200)
    deviations = np.sqrt(exact_conditional(values[490:510])[1].diagonal() * (1 - MEMORY**2))
    assert check.unseen
    assert check.error == pytest.approx((2 / np.pi) ** 0.5 * deviations.mean(), rel=0.1)
    assert check.line_error == pytest.approx(check.error, rel=0.05), "straight lines are nearly exact here"
    assert check.coverage == pytest.approx(0.9, abs=0.04)


@pytest.mark.long
def test_a_table_with_no_gaps_is_unchanged(imputer):
    values = autoregression(3)[:30]
    assert imputer.self_check(values) is None
    samples = imputer.impute(values, num_samples=3)
    np.testing.assert_array_equal(samples.values, [values] * 3)
    assert samples.paths_frame().empty


@pytest.mark.long
def test_csdi_fills_ragged_items_and_survives_saving(tmp_path):
    values, lengths = autoregression(4)[:392, 0], {"short": 9, "middle": 50, "long": 333}
    table = pd.DataFrame({"unique_id": np.repeat(list(lengths), list(lengths.values())), "y": values})
    table.loc[[0, 8, 30, 31, 391], "y"] = np.nan
    imputer = td.Imputer(model="csdi", context=24, train_steps=2, batch_size=2).fit(table)
    imputer.save(tmp_path)
    samples, again = (one.impute(table, num_samples=20) for one in (imputer, td.load(tmp_path)))
    assert {name: len(samples[name].index) for name in samples} == lengths
    pd.testing.assert_frame_equal(samples.to_table(), again.to_table())
    assert np.abs(samples.to_table()["y"] - values).max() < 4


@pytest.mark.slow
def test_diffwave_continues_a_beat_through_a_blackout_whatever_its_pace(tmp_path):
    rng, time = np.random.default_rng(0), np.arange(96)
    beats = np.exp(3 * np.cos(time * 2 * np.pi / rng.uniform(14, 24, (60, 1)) + rng.uniform(0, 7, (60, 1))))
    table = pd.DataFrame({"unique_id": np.repeat(np.arange(60), 96), "y": beats.ravel(), "lit": rng.random(60 * 96)})
    gap = np.tile((time >= 40) & (time < 60), 60) & (table["unique_id"] >= 50)
    options = {"mask": ["BM", "tf"], "known": "lit", "context": 96, "train_steps": 50, "batch_size": 4}
    td.Imputer(model="diffwave", **options).fit(gappy := table.assign(y=table["y"].mask(gap))).save(tmp_path)
    errors = [filled["y"] - table["y"] for filled in (td.load(tmp_path).impute(gappy).to_table(), gappy.interpolate())]
    assert errors[0].abs().mean() < 0.3 * errors[1].abs().mean()


def test_an_unknown_mask_is_refused():
    with pytest.raises(td.InputError, match="rm, rbm, bm, tf"):
        td.Imputer(mask="blocks")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=80), st.integers(2, 20))
def test_windows_keep_each_gap_once_and_after_the_draws_that_they_read(has_gap, length):
    has_gap, behind, ahead = np.array(has_gap), max(length // 3, 1), length // 4
    kept, wave = np.zeros(len(has_gap), int), np.full(len(has_gap), -1)
    for place in place_windows(has_gap, length, behind, ahead):
        assert place.start <= place.first < place.stop <= place.start + length
        assert place.stop == len(has_gap) or place.stop + ahead <= place.start + length
        assert place.wave > wave[place.start : place.first][has_gap[place.start : place.first]].max(initial=-1)
        kept[place.first : place.stop] += 1
        wave[place.first : place.stop] = place.wave
    assert (kept[has_gap] == 1).all()
    runs = "".join("x" if gap else " " for gap in has_gap).split()
    assert longest_gap(has_gap[:, None]) == max(map(len, runs), default=0)


@pytest.mark.long
def test_one_wild_value_changes_no_gap_but_those_beside_it(imputer):
    table = autoregression(8)
    table[5000, 0], table[9000:9003] = 1e9, np.nan
    drawn = imputer.unfitted().fit(table).impute(table, num_samples=500).values[:, 9000:9003].reshape(500, -1)
    mean, covariance = exact_conditional(table[8990:9010])
    np.testing.assert_allclose(drawn.mean(axis=0), mean, atol=0.8)
    np.testing.assert_allclose(drawn.std(axis=0), covariance.diagonal() ** 0.5, rtol=1)


@pytest.mark.long
def test_a_new_item_with_few_values_gets_intervals_of_its_own_size():
    noise, sizes = np.random.default_rng(0).normal(size=(40, 60)), np.geomspace(1, 1e4, 40)
    table = pd.DataFrame({"unique_id": np.repeat(np.arange(40), 60), "y": ((20 + noise) * sizes[:, None]).ravel()})
    imputer = td.Imputer(train_steps=0).fit(table)
    new = table.assign(unique_id=table["unique_id"] + 40, y=table["y"].where(table.index % 5 == 0))
    spreads = np.array([paths.drawn().std() for paths in imputer.impute(new).paths])
    assert 0.85 < np.median(spreads / sizes) < 1.3 and (spreads < 2.5 * sizes).all()


@pytest.mark.long
def test_a_wild_reading_is_kept_but_drags_no_fill(imputer):
    values = autoregression(9)[:300]
    values[150, 0] = values[151, 1] = np.nan
    wild = values.copy()
    wild[150, 1], values[150, 1] = -998, np.nan
    filled, without = (imputer.impute(one, num_samples=2000).values for one in (wild, values))
    assert (filled[:, 150, 1] == -998).all()
    np.testing.assert_array_equal(filled[:, [150, 151], [0, 1]], without[:, [150, 151], [0, 1]])


@pytest.mark.long
def test_anomalies_are_listed_beside_their_fills_and_can_be_replaced(imputer):
    table = pd.DataFrame(autoregression(9)[:300])
    mean, covariance = exact_conditional(table.mask((table.index == 70)[:, None] & [False, True]).to_numpy()[60:80])
    table.loc[70, 1] += 6
    rows = imputer.anomalies(table, rate=1e-4, num_samples=2000)
    assert list(rows) == ["unique_id", "ds", "value", "median", "lo", "hi", "p"]
    assert rows[["unique_id", "ds", "value"]].to_numpy().tolist() == [[1, 70, table.loc[70, 1]]]
    expected = mean + covariance.item() ** 0.5 * np.array([0, -1.645, 1.645])
    np.testing.assert_allclose(rows.loc[0, ["median", "lo", "hi"]].astype(float), expected, atol=0.2)
    assert list(imputer.plot_anomalies(table, rows).axes[0].lines[-1].get_xdata()) == [70]
    replaced = imputer.impute(table, replace_anomalies=1e-4, num_samples=2000).to_table()
    assert (replaced != table).to_numpy().sum() == 1
    assert replaced.loc[70, 1] == pytest.approx(mean.item(), abs=0.2)


@dataclass(frozen=True)
class Bridge:
    """A user's own model, which is exact for a random walk whose standardised steps have this deviation."""

    step: float
    offset: float = 0.0

    def init(self, key, window):
        return {"unused": jnp.zeros(())}

    def loss(self, params, key, window, *, training=True):
        return params["unused"] ** 2

    def sample(self, params, key, window):
        walk = self.step * jax.random.normal(key, window.values.shape).cumsum(axis=0)
        return window.complete(walk + series.interpolate(window.shown - walk, window.observed)[0] + self.offset)


def test_a_gap_far_longer_than_the_window_meets_the_value_after_it():
    values = np.random.default_rng(0).normal(size=20_000).cumsum()
    values[5200:] += values[5000] + 40 - values[5200]
    values[5001:5200] = np.nan
    imputer = td.Imputer(model=Bridge(float(1 / np.nanstd(values))), context=24, train_steps=0).fit(values)
    paths = imputer.impute(values, num_samples=400).values[:, 5000:5201, 0] - values[5000]
    assert np.abs(paths.mean(axis=0) - np.linspace(0, 40, 201)).max() < 2
    assert paths[:, 100].std() == pytest.approx(50**0.5, rel=0.15)
    assert np.diff(paths).std(axis=0).max() < 1.2


@pytest.mark.long
def test_a_column_that_straight_lines_fill_better_is_centred_on_them():
    values = np.random.default_rng(0).normal(size=(3000, 2)).cumsum(axis=0)
    values[np.arange(5, 3000, 7), 0] = np.nan
    model = Bridge(float(1 / np.nanstd(values[:, 0])), offset=0.5)
    imputer = td.Imputer(model=model, fallback=True, context=24, train_steps=0).fit(values)
    assert "filled around straight lines: 0, 1" in imputer.describe()
    filled = imputer.impute(values, num_samples=50)
    np.testing.assert_allclose(filled.median(), pd.DataFrame(values).interpolate(), atol=1e-3)
    assert filled.values[:, 5::7, 0].std(axis=0).mean() == pytest.approx(0.5**0.5, rel=0.15)
    part = imputer.impute(values, num_samples=49, first_sample=1).values
    np.testing.assert_allclose(part, filled.values[1:], atol=1e-3)


@pytest.mark.long
def test_a_wide_table_is_filled_from_the_channels_that_are_alike():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 3))[:, np.arange(59) % 3] + 0.1 * rng.normal(size=(600, 59))
    gappy = np.where(rng.random(values.shape) < 0.1, np.nan, values)
    imputer = td.Imputer(train_steps=0, fallback=False).fit(gappy)
    assert isinstance(imputer.model.first_stage, models.GroupedConditional)
    errors = (imputer.impute(gappy, num_samples=50).values - values)[:, np.isnan(gappy)]
    assert np.median(np.abs(errors.mean(axis=0))) < 0.085, "the noise alone gives 0.067"
    assert np.median(errors.std(axis=0)) == pytest.approx(0.13, rel=0.4)


def test_a_rare_jump_that_a_known_column_explains_is_not_wild():
    values, offer = autoregression(9)[:1000], np.arange(1000) == 500
    values[[300, 500], 0] += 100
    schema, items = td.Imputer(known="offer").read(pd.DataFrame(values).assign(offer=offer))
    limits = Limits.fit(items, schema.targets, None)
    screened = screening.without_wild(items, Detector.fit([values], 1), limits)[0]
    assert np.argwhere(np.isnan(screened.values)).tolist() == [[300, 0]]
