"""Files that are read exactly or refused, and never misread."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsdiff_jax import InputError
from tsdiff_jax.tables import ReadOptions, Schema, as_typed, read_table
from tsdiff_jax.tables.cells import tidy_labels

DAYS, COUNT = pd.date_range("2023-03-01", periods=90), np.arange(90)


@pytest.fixture
def read(tmp_path):
    def items(lines, **options):
        (tmp_path / "table.csv").write_text("\n".join(lines))
        table = read_table(tmp_path / "table.csv", options=ReadOptions(**options))
        return Schema.infer(table).split(table)

    return items


def rows(times, values=COUNT, header="when,y", separator=","):
    return [header, *(f"{time}{separator}{value}" for time, value in zip(times, values, strict=False))]


ISO = list(DAYS.strftime("%Y-%m-%d"))
SWAPPED = [day.strftime("%m/%d/%Y" if day.day <= 12 else "%d/%m/%Y") for day in DAYS]
GROUPED = [f"{960 + step:,}".replace(",", ".") for step in COUNT]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (rows(DAYS.strftime("%y/%m/%d")), "--time-format"),
        (rows(DAYS[:20].strftime("%y.%m.%d")), "--time-format"),
        (rows(DAYS.strftime("%b %d")), "lack its year"),
        (rows(SWAPPED), "other way round"),
        (rows([*ISO[:9], "2032-03-10", *ISO[10:]]), r"2032-03-10.*row 10\b"),
        (rows([*ISO[:9], "2022-03-10", *ISO[10:]]), r"2022-03-10.*row 10\b"),
        (rows([f"{month} {year}" for year in (2021, 2020) for month in ("mai", "avril", "mars")]), "--time-format"),
        (rows(ISO, GROUPED, "when\ty", "\t"), "--decimal"),
        (rows(ISO, [f"0,5;1.{100 + step}" for step in COUNT], "when;x;y", ";"), "--decimal"),
        (rows(ISO, ['1,"', "2,ok", '3,"', "4,ok"], "when,y,note"), "stray quotes"),
        (rows(ISO, [-9999, *COUNT]), "--missing=-9999"),
        (rows(ISO, [*COUNT[:40], 999.9, 999.9]), "--missing=999.9"),
        (["place," + ",".join(ISO[:4]), "a,1,2,3,4", "b,5,6,7,8"], "--series-in-rows"),
        (
            rows(
                "abc",
                [",".join(map(str, 99 * row + COUNT[:12] / 2)) for row in (1, 7, 3)],
                "id," + ",".join("ABCDEFGHIJKL"),
            ),
            "in-rows",
        ),
    ],
)
def test_a_doubtful_reading_is_refused_with_its_remedy(read, lines, cause):
    with pytest.raises(InputError, match=cause):
        read(lines)


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (rows(DAYS.strftime("%y/%m/%d")), {"time_format": "%y/%m/%d"}),
        (rows(DAYS.strftime("%Y%m%d")[::-1], COUNT[::-1]), {}),
        (rows([f"{day:%d.%m.%Y} 00:00 - {day:%d.%m.%Y} 23:59" for day in DAYS]), {}),
        (rows((DAYS - pd.Timedelta(1, "D")).strftime("%Y-%m-%d 24:00")), {}),
        (rows(DAYS.strftime("%Y,%m,%d")[::-1], COUNT[::-1], "year,month,day,y"), {}),
        (["#kind,number", "#unit,kW", *rows(ISO)], {}),
        (["Price,Close", "Ticker,ABC", "Date,", *rows(ISO)[1:]], {}),
        (["1,2,3", *rows(ISO)], {"skip_rows": 1}),
        (["place," + ",".join(ISO), "a," + ",".join(map(str, COUNT))], {"series_in_rows": True}),
    ],
)
def test_other_layouts_give_the_same_series(read, lines, options):
    (item,) = read(lines, **options)
    assert list(item.index) == list(DAYS)
    np.testing.assert_array_equal(item.values, COUNT[:, None])


def test_options_settle_codes_and_thousands(read):
    values = read(rows(ISO, ["-999.0", "offline", *COUNT]), missing=("-999", "offline"))[0].values[:, 0]
    np.testing.assert_array_equal(values, [np.nan, np.nan, *COUNT[:-2]])
    np.testing.assert_array_equal(read(rows(ISO, GROUPED, "when\ty", "\t"), decimal=",")[0].values[:, 0], 960 + COUNT)
    assert read(rows(ISO, [999, 999, *10 * COUNT]))[0].values[0] == 999, "it is no outlier here"


def test_two_digit_years_and_weeks_stay_in_order(read):
    months, weeks = pd.date_range("1955", "2015", freq="MS"), pd.date_range("2019-12-30", periods=90, freq="W-MON")
    assert list(read(rows(months.strftime("%m/%d/%y"), range(999)))[0].index) == list(months)
    assert list(read(rows(weeks.strftime("%G%V")))[0].index) == list(weeks)


@pytest.mark.parametrize(
    ("frequency", "start", "first"),
    [
        ("M", "2012-01-31", "2012-01-01"),
        ("Q-DEC", "2012-02-15", "2012-01-01"),
        ("W", "2012-01-02/2012-01-08", "2012-01-08"),
    ],
)
def test_a_gluonts_series_starts_in_the_period_that_holds_its_start(tmp_path, frequency, start, first):
    (tmp_path / "metadata.json").write_text(json.dumps({"freq": frequency}))
    (tmp_path / "data.json.gz").write_bytes(gzip.compress(json.dumps({"start": start, "target": [1, 2]}).encode()))
    assert read_table(tmp_path / "data.json.gz")["ds"][0] == pd.Timestamp(first)


def test_cells_that_are_not_filled_come_back_as_typed(tmp_path):
    typed = "y,lot,version,flag,zip\n1.50,12E3,1.10,None,01234\n,7E10,1.1,1,501\n"
    (tmp_path / "in.csv").write_text(typed)
    filled = as_typed(
        read_table(tmp_path / "in.csv").fillna({"y": 2.5}), np.arange(2), tmp_path / "in.csv", ReadOptions()
    )
    assert filled.to_csv(index=False, lineterminator="\n") == typed.replace("\n,", "\n2.5,")


def test_labels_match_whatever_their_case_and_spacing():
    assert tidy_labels(pd.Series(["Yes", "no ", "yes", "NA", "N/A", None, "No"])).to_dict() == {
        0: "Yes",
        1: "no",
        2: "Yes",
        6: "no",
    }


SPELLINGS = "%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%y/%m/%d", "%d %b %Y", "%b %d, %Y"


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    start=st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()),
    frequency=st.sampled_from(["D", "B", "W", "MS", "ME"]),
    count=st.integers(15, 200),
    spelling=st.sampled_from(SPELLINGS),
    order=st.sampled_from([1, -1]),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,", "|."]),
)
def test_any_spelling_is_read_exactly_or_refused(tmp_path_factory, start, frequency, count, spelling, order, marks):
    times = pd.date_range(start, periods=count, freq=frequency)
    times += pd.DateOffset(years=28 * ("%y" in spelling and times[-1].year < 1969))  # no file could tell its century
    times, values = (
        pd.date_range(times[0], periods=count, freq=frequency),
        np.random.default_rng(count).normal(900, 200, count).round(2),
    )
    path = tmp_path_factory.mktemp("any") / "table.csv"
    pd.DataFrame({"when": times.strftime(spelling), "y": values})[::order].to_csv(
        path, sep=marks[0], decimal=marks[1], index=False
    )
    try:
        (item,) = Schema.infer(table := read_table(path)).split(table)
    except InputError:
        assert "%y" in spelling or spelling.startswith(("%d/", "%m/")), "only those can be ambiguous"
    else:
        assert list(item.index) == list(times)
        np.testing.assert_array_equal(item.values[:, 0], values)
