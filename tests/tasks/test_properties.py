"""What holds for any table and any gaps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsdiff_jax as td

UNTRAINED = {"train_steps": 0, "quiet": True}
ROWS = 48  # one shape, so that the examples share their compiled code


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    kinds = {
        "walk": rng.normal(size=ROWS).cumsum(),
        "heavy tails": rng.standard_cauchy(ROWS),
        "mostly zero": rng.poisson(0.4, ROWS) * 1.0,
        "constant": np.full(ROWS, 3.0),
        "near 1e9": 1e9 + rng.normal(0, 0.01, ROWS),
        "shift": 50.0 * (np.arange(ROWS) > 30) + rng.normal(size=ROWS),
    }
    columns = [rng.permutation(ROWS) * 1.0, *(kinds[draw(st.sampled_from(list(kinds)))] for _ in range(2))]
    values = np.column_stack(columns)
    values[draw(st.lists(st.integers(0, ROWS - 1), min_size=9, max_size=9, unique=True)), draw(st.integers(0, 2))] = (
        np.nan
    )
    return pd.DataFrame(values, pd.date_range("2024", periods=ROWS), ["a", "b", "c"])


TASKS = {
    "forecast": lambda table: td.Forecaster(3, **UNTRAINED).fit(table).predict(num_samples=20),
    "impute": lambda table: td.Imputer(**UNTRAINED).fit(table).impute(table, num_samples=20),
}


@pytest.mark.long
@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(table=tables(), column=st.sampled_from([1, 2]), factor=st.sampled_from([2.0**-20, 8.0, 2.0**30]))
def test_results_are_finite_ordered_and_follow_a_columns_units(task, table, column, factor):
    factors = np.where(np.arange(3) == column, factor, 1)
    samples, scaled = TASKS[task](table), TASKS[task](table * factors)
    assert np.isfinite(samples.values).all()
    assert (np.diff([samples.quantile(q) for q in (0.05, 0.5, 0.95)], axis=0) >= 0).all()
    assert (np.abs(scaled.values / factors - samples.values) <= 1e-3 * table.std().to_numpy()).all()
    if task == "impute":
        assert ((samples.values == table.to_numpy()) | table.isna().to_numpy()).all()
