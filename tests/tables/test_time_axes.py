import numpy as np
import pandas as pd
import pytest

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Roles, Schema, step_number


def parse(stamps, name="ds", **roles):
    table = pd.DataFrame({name: stamps, "y": np.arange(len(stamps), dtype=float)})
    schema = Schema.infer(table, Roles(**roles))
    return schema, schema.split(table)[0]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    ("frequency", "seasons", "features"),
    [
        ("10min", (144, 1008), 6),
        ("15min", (96, 672), 6),
        ("h", (24, 168), 4),
        ("D", (7,), 2),
        ("B", (5,), 4),
        ("W-WED", (52,), 2),
        ("2W-SUN", (), 2),
        ("MS", (12,), 2),
        ("ME", (12,), 2),
        ("BME", (12,), 2),
        ("BMS", (12,), 2),
        ("QS-JAN", (4,), 2),
        ("QE-DEC", (4,), 2),
        ("YS-JAN", (), 0),
        ("YE-JUN", (), 0),
    ],
)
def test_shuffled_rows_with_gaps_recover_and_continue_their_calendar(frequency, seasons, features, zone):
    full = pd.date_range("2001-03-24", periods=45, freq=frequency, tz=zone)
    kept = np.random.default_rng(0).permutation(np.delete(np.arange(40), [1, 7, 8]))
    schema, item = parse(full[kept])
    assert (schema.frequency, schema.seasons) == (frequency, seasons)
    assert list(item.index) == list(full[:40]) and item.index.tz == full.tz
    assert list(schema.future_index(item, 5)) == list(full[40:])
    np.testing.assert_array_equal(item.values[kept, 0], np.arange(37))
    np.testing.assert_array_equal(kept[item.rows], item.steps)
    assert np.isnan(item.values[[1, 7, 8]]).all()
    assert schema.calendar(item.index).shape == (40, features)


@pytest.mark.parametrize(
    ("stamps", "following"),
    [
        (["12/03/2021", "13/03/2021"], "2021-03-14"),
        (["3/12/21", "3/13/21"], "2021-03-14"),
        (["03.04.2021", "04.04.2021"], "2021-04-05"),
        (["01/11/2020", "01/12/2020", "01/01/2021"], "2021-02-01"),
        (["3 Sept 2021", "04-Sep-21", "Sunday, September 5, 2021"], "2021-09-06"),
        (["3/13/2021 11:00 PM", "3/14/2021 12:00 AM"], "2021-03-14 01:00"),
        (["2021-01-15", "2021-02-15", "2021-03-15"], "2021-04-15"),
        (["2021-11", "2021-12"], "2022-01-01"),
        (["Nov-21", "Dec-21"], "2022-01-01"),
        (["2021Q3", "Q4 2021"], "2022-01-01"),
        (["2021-W01", "2021-W02"], "2021-01-18"),
        ([20210227, 20210228], "2021-03-01"),
        (pd.period_range("2021-01", periods=3, freq="M"), "2021-04-01"),
        (["2021-03-28T01:00:00+01:00", "2021-03-28T03:00:00+02:00"], "2021-03-28 04:00+02:00"),
        (["2021-03-28 00:00+01:00", "2021-03-29 00:00+02:00"], "2021-03-30"),
        (["2021-03-28T00:00:00.250Z", "2021-03-28T00:00:00.500Z"], "2021-03-28 00:00:00.75+00:00"),
    ],
)
def test_spellings_of_dates(stamps, following):
    schema, item = parse(stamps)
    assert schema.future_index(item, 1)[0] == pd.Timestamp(following)


def test_integer_steps_and_no_time_axis():
    schema, item = parse([30, 10, 15, 20], "step")
    assert (schema.frequency, list(item.index)) == (5, [10, 15, 20, 25, 30])
    assert list(schema.future_index(item, 2)) == [35, 40]
    schema, item = parse([3.5, 1.0, 2.0], "T")
    assert (schema.frequency, schema.targets, schema.seasons) == (None, ("T", "y"), ())
    assert list(schema.future_index(item, 2)) == [3, 4]
    assert schema.calendar(item.index).shape == (3, 0)


def test_day_first_settles_dates_and_is_remembered():
    assert parse(["03/04/2021", "04/04/2021"], day_first=True)[0].frequency == "D"
    assert parse(["03/04/2021", "04/04/2021"], day_first=False)[0].frequency == "MS"
    schema, _ = parse(["30/03/2021", "31/03/2021"])
    (later,) = schema.split(pd.DataFrame({"ds": ["01/04/2021", "02/04/2021"], "y": [1, 2]}))
    assert later.index[0] == pd.Timestamp("2021-04-01")


HOURS = pd.date_range("2021-01-01", periods=30, freq="h")
AUTUMN = pd.date_range("2021-10-31", periods=6, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [
        (["03/04/2021", "04/04/2021"], "03/04/2021.*day_first.*--day-first"),
        (["13/04/2021", "14/04/2021", "04/15/2021"], "row 3"),
        (["2021-01-01", "2021-01-02", "2021-13-01"], "row 3"),
        (["2021-01-01", "2021-01-02", None], "row 3"),
        (["2021-01-01 00:00Z", "2021-01-01 01:00"], "row 2.*offset"),
        (AUTUMN.tz_localize(None), "2021-10-31 02:00:00.*repeated"),
        (HOURS.append(pd.DatetimeIndex(["2021-01-01 10:30"])), "10:30.*irregular"),
        (HOURS.append(pd.DatetimeIndex(["2201-01-01"])), "longest gap.*2201"),
        ([44258, 44259], "serial"),
        ([0.5, 1.25], "whole step"),
        (HOURS[:1], "no frequency"),
    ],
)
def test_bad_time_axes_are_refused_by_their_cause(stamps, cause):
    with pytest.raises(InputError, match=cause):
        parse(stamps)


@pytest.mark.parametrize("frequency", ["30min", "D"])
def test_a_later_table_of_another_frequency_is_refused(frequency):
    later = pd.Series(1.0, pd.date_range("2021-02-01", periods=9, freq=frequency), name="y")
    with pytest.raises(InputError, match="frequency 'h'"):
        parse(HOURS)[0].split(later)


def test_calendar_periods_do_not_depend_on_the_dates_given():
    features = parse(HOURS)[0].calendar(pd.DatetimeIndex(["2021-01-04 06:00"]))
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, [[0, 1, 1, 0]], atol=1e-6)


def test_step_numbers_follow_the_instant():
    schema, item = parse(AUTUMN)
    numbers = [step_number(schema, label) for label in item.index]
    assert len(set(numbers)) == 6 and all(0 <= number < 2**32 for number in numbers)
    assert numbers == [step_number(schema, label) for label in AUTUMN.tz_convert("UTC").as_unit("ns")]


@pytest.mark.parametrize(
    ("frequency", "parts"),
    [("QS-JAN", ["year", "quarter"]), ("MS", ["Year", "Month"]), ("h", ["year", "month", "day", "hour"]), ("6h", [])],
)
def test_times_spread_over_several_columns_are_joined(frequency, parts):
    times = pd.date_range("2021", periods=30, freq=frequency)
    columns = {name: getattr(times, name.lower()) for name in parts}
    columns = columns or {"Date": times.strftime("%d.%m.%Y"), "Time": times.strftime("%H:%M")}
    table = pd.DataFrame(columns).assign(y=np.arange(30.0))[::-1]
    schema = Schema.infer(table)
    (item,) = schema.split(table)
    assert (schema.targets, schema.left_out, schema.frequency) == (("y",), (), frequency)
    assert list(item.index) == list(times) and list(item.values[:, 0]) == list(range(30))
    pd.testing.assert_frame_equal(schema.fill(table, [item], [item.values]), table)


def test_a_time_of_day_is_not_joined_to_dates_that_suffice():
    table = pd.DataFrame({"date": ["2021-03-01", "2021-03-02", "2021-03-03"], "time": ["8:02", "7:55", "8:10"], "y": 1})
    assert Schema.infer(table).frequency == "D"


def test_the_column_that_tells_repeated_times_apart_is_named():
    with pytest.raises(InputError, match="--id-col symbol"):
        Schema.infer(pd.DataFrame({"symbol": list("aaabbb"), "ds": [1, 2, 3] * 2, "y": 1.5}))
