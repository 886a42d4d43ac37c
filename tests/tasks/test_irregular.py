"""Uneven times through the tasks, on a process whose conditional law is known."""

import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from tsdiff_jax import evaluation, models, tables

OPTIONS = {"train_steps": 250, "quiet": True}
SMALL = models.HiddenState(12.0, size=8, heads=2, width=8, memory=0, steps=8, solver="heun")


def visits(count, seed=0):
    """Long rows of two variables. Each has unit variance, and forgets at a rate of 0.3 an hour."""
    rng = np.random.default_rng(seed)
    times, values = np.sort(rng.uniform(0, 12, (count, 16))), rng.normal(size=(count, 16, 2))
    for step in range(1, 16):
        kept = np.exp(-0.3 * (times[:, step] - times[:, step - 1]))[:, None]
        values[:, step] = kept * values[:, step - 1] + np.sqrt(1 - kept**2) * values[:, step]
    wide = pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(count), 16),
            "time": times.ravel(),
            "a": values[..., 0].ravel(),
            "b": values[..., 1].ravel(),
        }
    )
    return wide.melt(["unique_id", "time"]).sample(frac=0.8, random_state=seed)


def test_long_rows_are_read_at_their_own_times():
    rows = pd.DataFrame(
        {
            "ID": [1, 1, 1, 2, 1],
            "Time": [0.5, 0.5, 2.25, 1.0, 0.5],
            "Variable": ["hr", "bp", "hr", "bp", " hr"],
            "Value": [60, 90, 70, 80, 64],
        }
    )
    schema = tables.Schema.infer(rows, tables.Roles(id_col="id"), irregular=True)
    first, second = schema.split(rows)
    assert (schema.targets, list(first.index)) == (("hr", "bp"), [0.5, 2.25])
    np.testing.assert_array_equal(np.vstack([first.values, second.values]), [[62, 90], [70, np.nan], [np.nan, 80]])
    assert np.isnan(schema.split(rows[rows["Variable"] == "bp"])[0].values[:, 0]).all()
    with pytest.raises(td.InputError, match="dhs"):
        td.Imputer(id_col="id").fit(rows)


def test_physionet_records_are_read_in_their_own_format(tmp_path):
    (tmp_path / "7.txt").write_bytes(b"Time,Parameter,Value\r\n00:00,RecordID,7\r\n00:00,Height,-1\r\n47:30,HR,73\r\n")
    expected = pd.DataFrame({"unique_id": 7, "time": [0, 47.5], "variable": ["Height", "HR"], "value": [np.nan, 73]})
    pd.testing.assert_frame_equal(tables.read_physionet(tmp_path), expected)


@pytest.mark.long
def test_an_imputer_answers_at_any_times_with_the_bridges_spread(tmp_path):
    td.Imputer(model=models.DHS(SMALL), **OPTIONS).fit(visits(400)).save(tmp_path)
    imputer = td.load(tmp_path)
    table = visits(1, seed=1).query("not 3 <= time <= 9")
    ends = pd.DataFrame(
        {"unique_id": 0, "time": [4.0, 4.0, 7.0, 7.0], "variable": list("abab"), "value": [1.0, 0, 1, 0]}
    )
    table = pd.concat([table, ends])
    samples = imputer.impute(table, at=[4.0, 4.2, 5.5, 5.6], num_samples=2000)
    assert list(samples.index) == [4.0, 4.2, 5.5, 5.6]
    drawn = samples.values[..., list(samples.columns).index("a")]
    np.testing.assert_allclose(drawn.mean(axis=0), [1, 0.98, 0.91, 0.91], atol=0.25)
    np.testing.assert_allclose(drawn.std(axis=0), [0, 0.33, 0.65, 0.65], rtol=0.35)
    assert np.corrcoef(drawn[:, 2], drawn[:, 3])[0, 1] > 0.6
    assert imputer.impute(table).to_table().notna().all(axis=None)
    with pytest.raises(td.InputError, match="before 0"):
        imputer.impute(table, at=[-1.0])


@pytest.mark.long
def test_a_forecaster_takes_a_duration_and_its_intervals_hold():
    def dated(table):
        return table.assign(time=pd.Timestamp("2024") + pd.to_timedelta(table["time"], "h").dt.round("ms"))

    forecaster = td.Forecaster("6h", model="dhs", **OPTIONS | {"train_steps": 100}).fit(dated(visits(400)))
    assert forecaster.predict()[0].index[-1] == dated(visits(400)).query("unique_id == 0")["time"].max() + pd.Timedelta(
        "6h"
    )
    table = visits(150, seed=2)
    last = table["time"].where(table["time"] < 7).groupby(table["unique_id"]).transform("max")
    history, later = (
        dated(table[table["time"] <= last]),
        dated(table[(table["time"] > last) & (table["time"] < last + 5.9)]),
    )
    history = history[history["unique_id"].isin(later["unique_id"])]
    samples = forecaster.predict(history, at=later)
    truth = {item.id: item.values for item in forecaster.schema.split(later)}
    drawn, real = np.hstack([samples[one].values for one in truth]), np.vstack(list(truth.values()))
    assert evaluation.coverage(drawn, real, 90) == pytest.approx(0.9, abs=0.05)
    assert evaluation.rmse(drawn, real) < 0.95
    with pytest.raises(td.InputError, match="the horizon"):
        forecaster.predict(at=["2024-01-03"])
    with pytest.raises(td.InputError, match="duration such as"):
        td.Forecaster(6, model="dhs").fit(dated(table))


@pytest.mark.long
def test_a_classifier_gives_chances_by_id_for_any_length_and_survives_saving(tmp_path):
    def labelled(seed):
        table = visits(300, seed)
        labels = pd.Series(np.where(np.arange(300) % 3, "flat", "rising"))
        return table.assign(value=table["value"] + 0.5 * (table["time"] - 6) * (table["unique_id"] % 3 == 0)), labels

    table, labels = labelled(0)
    td.Classifier(model=models.DHSClassifier(SMALL), **OPTIONS).fit(table, labels[:280]).save(tmp_path)
    classifier, (new, truth) = td.load(tmp_path), labelled(1)
    chances = classifier.predict_proba(new)
    assert list(chances) == ["flat", "rising"]
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-5)
    assert (classifier.predict(new).sort_index() == truth).mean() > 0.9
    assert classifier.validation["majority"] == pytest.approx(2 / 3, abs=0.02)
    assert classifier.predict(new[new["unique_id"] % 3 == 0].assign(unique_id="all")[:100]).tolist() == ["rising"]
    with pytest.raises(td.InputError, match="'nobody' have labels but no rows"):
        td.Classifier().fit(table, {0: "a", "nobody": "b"})
