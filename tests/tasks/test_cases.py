"""Small inputs of the kinds that break other libraries."""

import gzip

import jax
import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from docs.examples.own_model import MixerDiffusion
from tsdiff_jax import series
from tsdiff_jax.tables import items, reading

UNTRAINED = {"train_steps": 0, "quiet": True}
QUICK = {"model": MixerDiffusion(4), **UNTRAINED}


def loads(rows, columns, frequency="h"):
    return pd.DataFrame(series.hourly_load(rows, channels=columns), pd.date_range("2001", periods=rows, freq=frequency))


@pytest.mark.long
@pytest.mark.parametrize(("columns", "frequency"), [(1, "5min"), (3, "MS"), (70, "D")])
def test_only_the_horizon_is_needed_whatever_the_shape(columns, frequency):
    table = loads(100, columns, frequency)
    samples = td.Forecaster(2, **UNTRAINED).fit(table).predict(num_samples=8)
    assert samples.values.shape == (8, 2, columns)
    assert list(samples.index) == list(pd.date_range("2001", periods=102, freq=frequency)[-2:])
    assert np.median(np.abs(samples.median() / table.iloc[-1] - 1)) < 0.3


@pytest.mark.long
def test_exactly_as_many_paths_come_back_as_were_asked_for_whatever_was_drawn_before():
    forecaster = td.Forecaster(2, **QUICK).fit(loads(100, 1))
    drawn = [forecaster.predict(num_samples=count).values for count in (7, 1, 130, 7)]
    assert [len(np.unique(values[:, 0, 0])) for values in drawn] == [7, 1, 130, 7]
    np.testing.assert_array_equal(drawn[0], drawn[3])
    np.testing.assert_allclose(drawn[0], drawn[2][:7], rtol=1e-4)


@pytest.mark.long
def test_a_long_series_is_filled_at_both_ends_and_across_an_edge_with_no_jump():
    truth = pd.Series(np.sin(np.arange(1003) / 20), pd.date_range("2024", periods=1003, freq="30min"))
    gappy = truth.mask(np.isin(np.arange(1003), [0, *range(33, 39), 1002]))
    filled = td.Imputer(context=48, **QUICK).fit(gappy).impute(gappy)
    low, median, high = filled.to_table(90).to_numpy()[:, [1, 0, 2]].T
    assert len(median) == 1003 and np.abs(median - truth).max() < 0.1
    assert ((low <= median) & (median <= high)).all() and ((low < high) == gappy.isna()).all()


@pytest.mark.long
def test_ragged_items_keep_their_lengths_and_do_not_change_each_other():
    table = pd.DataFrame({"unique_id": np.repeat(list("abc"), [9, 50, 333]), "y": series.hourly_load(392)[:, 0]})
    table.loc[[4, 30, 300], "y"] = np.nan
    imputer = td.Imputer(context=24, **QUICK).fit(table)
    together, alone = imputer.impute(table), imputer.impute(table[:9])
    assert [len(together[name].index) for name in together] == [9, 50, 333]
    np.testing.assert_allclose(together["a"].values, alone.values, rtol=1e-4)


@pytest.mark.long
def test_a_table_with_a_few_more_rows_compiles_nothing_new(caplog):
    table = loads(1060, 2)
    td.Forecaster(2, **QUICK | {"train_steps": 2}).fit(table[:1030]).predict()
    with jax.log_compiles():
        td.Forecaster(2, **QUICK | {"train_steps": 2}).fit(table).predict()
        assert not [record for record in caplog.records if "Compiling" in record.message]
        td.Forecaster(3, **QUICK).fit(table)
    assert [record for record in caplog.records if "Compiling" in record.message]


@pytest.mark.long
def test_what_cannot_fit_is_refused_with_its_size(tmp_path, monkeypatch):
    with pytest.raises(td.InputError, match="200,000 cells, and the limit"):
        td.Forecaster(2000).fit(np.ones((5000, 100)))
    with pytest.raises(td.InputError, match="would take 960 GB"):
        td.Forecaster(80).check(loads(200, 3), num_samples=10**9)
    with pytest.raises(td.InputError, match="GB to learn from"):
        td.Imputer(model="csdi", context=100_000).fit(np.random.default_rng(0).random((100_000, 251)))
    monkeypatch.setattr(items, "MAX_CELLS", 500)
    with pytest.raises(td.InputError, match="600 cells"):
        td.Imputer().fit(loads(200, 3))
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 5000)
    (tmp_path / "small.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2000))
    loads(400, 2).rename(columns=str).to_parquet(tmp_path / "a.parquet")
    loads(400, 2).to_excel(tmp_path / "a.xlsx")
    for name in ("small.csv.gz", "a.parquet", "a.xlsx"):
        with pytest.raises(td.InputError, match="unpacked, and the limit"):
            td.read_table(tmp_path / name)


def test_a_save_that_was_killed_blocks_no_later_one_and_leaves_nothing_behind(tmp_path):
    for name in ("arrays-0123abcd.npz", ".0123456789ab.json"):
        (tmp_path / name).write_text("half")
    td.Forecaster(2, **QUICK).fit(loads(100, 1)).save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    assert td.load(tmp_path, custom=[MixerDiffusion]).horizon == 2
