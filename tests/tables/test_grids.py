"""Raw logs, closed hours and absent rows, and filled tables in the layout that they were given."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsdiff_jax import InputError
from tsdiff_jax.tables import ReadOptions, Roles, Schema, read_table

FIVE_MINUTES = pd.date_range("2024-03-01", periods=200, freq="5min")


def series_at(times, values=None):
    return pd.DataFrame({"ds": times, "y": 50.0 + np.arange(len(times)) % 7 if values is None else values})


def read(table, **roles):
    schema = Schema.from_json(Schema.infer(table, Roles(**roles)).to_json())
    return schema, schema.split(table)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("early", "late", "phase"), [(-4, 4, "0s"), (0, 20, "0s"), (-1, 1, "2min")])
def test_small_jitter_needs_no_option(seed, early, late, phase):
    grid = FIVE_MINUTES + pd.Timedelta(phase)
    jitter = pd.to_timedelta(np.random.default_rng(seed).uniform(early, late, len(grid)), "s").round("ms")
    table = series_at(grid + jitter).drop(range(50, 60))
    schema, (item,) = read(table)
    assert (schema.frequency, list(item.index)) == ("5min", list(grid))
    np.testing.assert_array_equal(item.values[table.index, 0], table["y"])


@pytest.mark.parametrize(
    ("times", "frequency", "following"),
    [
        (
            pd.date_range("2020-01-01", periods=24, freq="MS").map(lambda t: t.replace(day=min(30, t.days_in_month))),
            "ME",
            "2022-01-31",
        ),
        (
            pd.date_range("2020-01", periods=24, freq="BME").map(lambda t: t - pd.Timedelta(days=int(t.month == 5))),
            "ME",
            "2022-01-31",
        ),
        (
            pd.date_range("2024-01-05", periods=20, freq="7D").map(lambda t: t - pd.Timedelta(days=int(t.day == 29))),
            "W-FRI",
            "2024-05-24",
        ),
        (pd.date_range("2024-03-01", periods=90, tz="Europe/Berlin").tz_convert("UTC"), "D", "2024-05-29 22:00Z"),
        (
            pd.date_range("2022-09-01", periods=20).tz_localize("America/Santiago", nonexistent="shift_forward"),
            "D",
            "2022-09-21 03:00Z",
        ),
        (pd.date_range("2024", periods=512, freq="3906250ns"), "3906250ns", "2024-01-01 00:00:02"),
    ],
)
def test_odd_calendars_are_read(times, frequency, following):
    schema, (item,) = read(series_at(times))
    assert (schema.frequency, schema.future_index(item, 1)[0]) == (frequency, pd.Timestamp(following))
    np.testing.assert_array_equal(item.values[:, 0], series_at(times)["y"])


def test_a_clock_shift_and_a_repeat_are_refused_with_the_options_that_read_them():
    shifted = series_at(FIVE_MINUTES + pd.to_timedelta(130 * (np.arange(200) >= 90) - (np.arange(200) == 5), "s"))
    with pytest.raises(InputError, match="--freq"):
        read(shifted)
    assert list(read(shifted, freq="5min")[1][0].index) == list(FIVE_MINUTES)
    repeated = series_at(FIVE_MINUTES.insert(3, FIVE_MINUTES[3]))
    with pytest.raises(InputError, match="--aggregate"):
        read(repeated)
    assert read(repeated, aggregate="mean")[1][0].values[2:5, 0].tolist() == [52, 53.5, 55]


@pytest.mark.parametrize("aggregate", ["mean", "median", "min", "max", "first", "last"])
@pytest.mark.parametrize(("freq", "days"), [("h", 4), ("D", 60), ("W", 300), ("MS", 900), ("QE", 2000), ("B", 60)])
def test_a_finer_log_is_aggregated_as_pandas_resamples_it(freq, days, aggregate):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2021-02-03", tz="Asia/Kolkata") + pd.to_timedelta(rng.uniform(0, days, 700), "D").round("s")
    table = series_at(times, rng.normal(size=700))
    expected = table.set_index("ds")["y"].sort_index().resample(freq).agg(aggregate)
    _, (item,) = read(table, freq=freq, aggregate=aggregate)
    assert list(item.index) == list(expected.index)
    np.testing.assert_allclose(item.values[:, 0], expected)


def test_a_sum_that_lacks_some_of_its_rows_is_a_gap():
    hours = series_at(pd.date_range("2024-01-01 06:00", periods=240, freq="h"), 1.0).drop(100)
    _, (item,) = read(hours, freq="D", aggregate="sum")
    np.testing.assert_array_equal(item.values[:, 0], [np.nan, 24, 24, 24, np.nan, 24, 24, 24, 24, 24, np.nan])
    _, (item,) = read(series_at(pd.date_range("2023-01-01", "2024-04-10"), 1.0), freq="MS", aggregate="sum")
    np.testing.assert_array_equal(item.values[[0, 1, -2, -1], 0], [31, 28, 31, np.nan])


@pytest.mark.parametrize(
    ("is_open", "freq", "seasons"),
    [
        (lambda t: (t.day_of_week < 5) & (t.hour >= 9) & (t.hour < 17), "h", (8, 40)),
        (
            lambda t: (t.day_of_week < 6) & (t.hour >= 8) & (t.hour < np.where(t.day_of_week == 5, 12, 18)),
            "30min",
            (108,),
        ),
        (lambda t: t.day_of_week != 6, "D", (6,)),
    ],
)
def test_times_that_never_occur_are_not_on_the_grid(is_open, freq, seasons):
    times = pd.date_range("2024-03-04", "2024-05-20", freq=freq, tz="Europe/Berlin")
    times = times[is_open(times)]
    table = series_at(times[:-20]).drop([30, 31])
    schema, (item,) = read(table)
    assert list(item.index.append(schema.future_index(item, 20))) == list(times)
    assert (schema.seasons, np.isnan(item.values).sum()) == (seasons, 2)
    assert not read(table, absent="gap")[0].open_times
    with pytest.raises(InputError, match="hours and days that the fitted table has"):
        schema.split(series_at(pd.date_range("2024-03-04", periods=60, freq=freq, tz="Europe/Berlin")))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("days", "absent"), [(3, 0.2), (15, 0.2), (22, 0.5), (15, 0.02)])
def test_random_gaps_close_no_hours(seed, days, absent):
    table = series_at(pd.date_range("2024", periods=288 * days, freq="5min"))
    assert not read(table[np.random.default_rng(seed).random(len(table)) > absent])[0].open_times


def test_sales_that_list_no_zeros_are_refused_until_absent_is_given():
    weeks = pd.date_range("2023-01-01", periods=80, freq="W")
    sold = pd.DataFrame(np.random.default_rng(0).poisson(0.55, (80, 6)), weeks.rename("ds"))
    sold.iloc[0], sold.iloc[-1] = 1, [1, 0, 0, 0, 0, 0]
    table = sold.stack().rename("y").rename_axis(["ds", "unique_id"]).loc[lambda y: y > 0].reset_index()
    with pytest.raises(InputError, match="--absent zero"):
        read(table)
    np.testing.assert_array_equal(np.hstack([item.values for item in read(table, absent="zero")[1]]), sold)
    assert np.isnan(read(table, absent="gap")[1][0].values).sum() == (sold[0] == 0).sum()


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        ({"freq": "often"}, "--freq"),
        ({"freq": 0}, "--freq"),
        ({"freq": 5}, "holds dates"),
        ({"aggregate": "avg"}, "one of"),
    ],
)
def test_bad_options_are_refused(roles, cause):
    with pytest.raises(InputError, match=cause):
        read(series_at(FIVE_MINUTES), **roles)


def test_an_aligned_report_is_read_once_its_flags_are_ignored(tmp_path):
    rows = [
        f" {2020 + at // 12}  {at % 12 + 1:2}  {at}.5{'*' * (at == 3):1}  {'---' if at < 2 else at}" for at in range(30)
    ]
    lines = ["Some station", "At 52.0, 40 m up", " yyyy  mm  rain  sun", "            mm  hours", *rows]
    (tmp_path / "in.txt").write_text("\n".join(lines) + "  Provisional\n")
    with pytest.raises(InputError, match="--ignore"):
        read(read_table(tmp_path / "in.txt"))
    schema, (item,) = read(
        read_table(tmp_path / "in.txt", options=ReadOptions(skip_rows=2, ignore=["*", "Provisional"]))
    )
    assert (schema.frequency, schema.targets, item.values[3].tolist()) == ("MS", ("rain", "sun"), [3.5, 3])


def test_a_blank_among_aligned_numbers_is_refused(tmp_path):
    (tmp_path / "in.txt").write_text(
        "  a    b    c\n" + "1.0  2.0  3.0\n" * 5 + "1.0       3.0\n" + "1.0  2.0  3.0\n" * 5
    )
    with pytest.raises(InputError, match="blank among its numbers"):
        read_table(tmp_path / "in.txt")


SPELLINGS = {
    "dates": lambda t: {"ds": t},
    "text": lambda t: {"ds": t.dt.strftime("%d.%m.%Y %H:%M")},
    "unpadded": lambda t: {"ds": t.map(lambda one: f"{one.month}/{one.day}/{one.year}")},
    "compact": lambda t: {"ds": t.dt.strftime("%Y%m%d").astype(int)},
    "parts": lambda t: {"year": t.dt.year, "month": t.dt.month, "day": t.dt.day},
}


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(list(SPELLINGS)),
    st.permutations(["unique_id", "time", "variable"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 1000),
)
def test_filling_a_table_that_lost_rows_gives_it_back_whole(spelling, order, long, ascending, seed):
    times, rng = pd.date_range("2023-01-13", periods=30), np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([["a", "b"], times, ["u", "v"]], names=["unique_id", "time", "variable"])
    whole = pd.Series(rng.normal(size=120), cells, name="value")
    rows = whole.reset_index() if long else whole.unstack().rename_axis(columns=None).reset_index()
    rows = rows.sort_values([name for name in order if name in rows], ascending=ascending, ignore_index=True)
    lost = (rng.random(len(rows)) < 0.15) & ~rows["time"].isin(times[[0, -1]])
    table = rows.assign(**SPELLINGS[spelling](rows["time"]), size=rows["unique_id"].map({"a": 10**18 + 1, "b": 2}))
    table = table.drop(columns="time")
    schema, items = read(table[~lost], static="size")
    truth = [whole[item.id].unstack()[list(schema.targets)].to_numpy() for item in items]
    pd.testing.assert_frame_equal(schema.fill(table[~lost], items, truth), table, check_dtype=False, check_exact=True)


def test_a_time_index_and_other_columns_survive_added_rows():
    table = series_at(FIVE_MINUTES[:30]).set_index("ds").rename_axis(None).assign(code=10**18 + 1, note="x")
    schema, items = read(table.drop(table.index[4]), target="y")
    filled = schema.fill(table.drop(table.index[4]), items, [table[["y"]].to_numpy()])
    pd.testing.assert_series_equal(filled["y"], table["y"], check_freq=False)
    assert (filled["code"].iloc[3], filled.iloc[4, 1:].isna().all()) == (10**18 + 1, True)
    assert len(schema.fill(table.drop(table.index[4]), items, [items[0].values], add_rows=False)) == 29


def test_two_values_of_a_variable_at_one_time_are_refused_on_a_grid():
    table = pd.DataFrame({"ds": FIVE_MINUTES[[*range(20), 0]], "variable": "a", "value": [20.0] * 20 + [1000]})
    with pytest.raises(InputError, match=r"row 21 .* --aggregate"):
        read(table)
    assert read(table, aggregate="max")[1][0].values[0] == 1000
