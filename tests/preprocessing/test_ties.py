import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.ties import Ties


def bars(rows=1500):
    rng = np.random.default_rng(0)
    close = 50 + rng.normal(size=rows)
    low, high = (close + side * rng.normal(0.02, 0.03, rows).clip(0) for side in (-1, 1))
    sensor = np.round(np.round(rng.normal(size=rows) / 0.067) * 0.067, 3)
    return pd.DataFrame({"high": high, "close": close, "again": close, "low": low, "sensor": sensor})


def find(table, **supports):
    schema, items = td.Generator(4).read(table)
    return Ties.find(items, Limits.fit(items, schema.targets, None, supports))


def test_equal_and_ordered_columns_are_found_through_gaps():
    table = bars()
    ties = find(table.mask(np.random.default_rng(1).random(table.shape) < 0.1))
    assert set(map(tuple, ties.orders)) == {(1, 0), (2, 0), (3, 0), (1, 2), (2, 1), (3, 1), (3, 2)}
    assert np.isfinite(ties.readings).any(axis=0).tolist() == [False] * 4 + [True]


def test_the_line_about_a_table_names_them():
    line = td.Generator(4).describe(bars()[["high", "close", "sensor"]])
    assert line.endswith("kept in order: 'close <= high'; recurring readings: 'sensor'")


def test_chance_makes_no_tie():
    rng = np.random.default_rng(0)
    rain = rng.normal(size=500).clip(0)
    table = pd.DataFrame({"rain": rain, "more": 2 * rain, "far": 100 + rain, "count": rng.poisson(30, 500)})
    assert find(table) is None
    assert find(bars(50)) is None
    assert find(bars()[["close", "again", "sensor"]], again="any", sensor="any") is None


def test_only_values_near_a_reading_move():
    ties = Ties(np.zeros((0, 2), int), np.array([[0.0], [0.1], [0.2], [0.3], [2.0]]))
    assert ties.impose(np.array([[0.04], [0.26], [1.0], [1.9], [7.0]])).ravel().tolist() == [0, 0.3, 1, 2, 7]


@pytest.mark.long
def test_a_generator_keeps_them_also_after_loading(tmp_path):
    table = bars()
    td.Generator(4, train_steps=0, quiet=True).fit(table).save(tmp_path / "saved")
    made = td.load(tmp_path / "saved").sample(2000).to_table()
    assert made["close"].equals(made["again"])
    assert made["close"].between(made["low"], made["high"]).all()
    assert made["sensor"].isin(table["sensor"]).mean() > 0.97
    np.testing.assert_allclose(made[table.columns].std(), table.std(), rtol=0.05)


@pytest.mark.long
def test_a_constraint_on_one_of_two_equal_columns_moves_both():
    generator = td.Generator(4, train_steps=0, quiet=True).fit(bars())
    made = generator.sample(200, constraints=td.Pin(51.0, columns="close", times=1)).values
    np.testing.assert_allclose(made[:, 1, 1:3], 51, atol=0.01)
