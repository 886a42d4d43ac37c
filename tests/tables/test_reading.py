import gzip

import numpy as np
import pandas as pd
import pytest

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import ReadOptions, Roles, Schema, read_table

NAN = np.nan
EV_SITES = {"JHB": 47, "MEL": 63, "SPO": 47}
CLEAN = "date,a,b\n2021-03-12,1200.5,-3\n2021-03-13,,4\n2021-03-14,2.25,5\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, options=ReadOptions(**options))

    return read


def only_item(table):
    (item,) = Schema.infer(table).split(table)
    return item


def assert_clean(table):
    item = only_item(table)
    np.testing.assert_array_equal(item.values, [[1200.5, -3], [NAN, 4], [2.25, 5]])
    assert list(item.index) == list(pd.date_range("2021-03-12", periods=3))


SPELLINGS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "export details": "Exported,2020-01-01\nLatitude,52.1\n" + CLEAN,
    "empty rows": CLEAN.replace("4\n", "4\n,,\n\n  \n") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "missing": CLEAN.replace(",,", ",N/A,"),
    "no header": CLEAN.split("\n", 1)[1],
    "numbers as names": CLEAN.replace("date,a,b", ",10,20"),
    "row numbers": ",date,a,b\n0,2021-03-12,1200.5,-3\n1,2021-03-13,,4\n2,2021-03-14,2.25,5\n",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_a_file_gives_the_same_item(read, name):
    assert_clean(read(SPELLINGS[name]))


@pytest.mark.filterwarnings("ignore:.*load_merged_cells")  # Between pandas and calamine.
def test_every_format_gives_the_same_item(read, tmp_path):
    assert_clean(read(gzip.compress(CLEAN.encode()), "DATA.CSV.GZ"))
    table = read(CLEAN).assign(date=pd.date_range("2021-03-12", periods=3))
    table.to_parquet(tmp_path / "data.parquet")
    assert_clean(read_table(tmp_path / "data.parquet"))
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"About": ["Notes"]}).to_excel(book, sheet_name="notes", index=False)
        table.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    assert_clean(read_table(tmp_path / "data.xlsx"))
    np.save(tmp_path / "data.npy", np.eye(2))
    assert read_table(tmp_path / "data.npy").to_dict("list") == {"0": [1, 0], "1": [0, 1]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n1\n\n3\n\n\n", [[1], [NAN], [3]]),
        ('y\n\n2\n""\n', [[NAN], [2], [NAN]]),
        ("y\n1,5\n2\n3,25\n", [[1.5], [2], [3.25]]),
        ("1.5\n2\n", [[1.5], [2]]),
        ("a,b\n1,2\n,\n\n3,4\n", [[1, 2], [NAN, NAN], [3, 4]]),
        (",\n1,\n3,4\n5,6\n", [[NAN, NAN], [1, NAN], [3, 4], [5, 6]]),
        ("1.0e+00  2.5\n 3 4\n", [[1, 2.5], [3, 4]]),
        ("1\n2\n" + "\n" * 5 + "NA\n", [[1], [2]] + [[NAN]] * 6),
        ("y\n5\n05\n100\n", [[5], [5], [100]]),
        ("step,y\n1.0,5\n2.0,6\n4.0,7\n", [[5], [6], [NAN], [7]]),
        ("unique_id,101\nA,5\nA,600\n", [[5], [600]]),
        ("0,1,2\n5,6,7\n", [[5, 6, 7]]),
        ("773869,767541,767542\n64.5,67,61\n", [[64.5, 67, 61]]),
        ("a\tb\n1.234\t2\n", [[1.234, 2]]),
    ],
)
def test_without_dates_every_step_keeps_its_place(read, content, expected):
    np.testing.assert_array_equal(only_item(read(content)).values, expected)


@pytest.mark.filterwarnings("ignore:.*load_merged_cells")
def test_numbers_typed_as_text_in_a_workbook_do_not_change_true_numbers(tmp_path):
    pd.DataFrame({"a": ["1.200", "3,5"], "b": [1.234, 2]}).to_excel(tmp_path / "x.xlsx", index=False)
    assert read_table(tmp_path / "x.xlsx").to_dict("list") == {"a": [1200, 3.5], "b": [1.234, 2]}


def test_names_ids_and_text_keep_their_spelling(read):
    table = read("unique_id,ds,001001,note\n007,2021/3/1,1,NA\n1.10,2021/3/2,2,None\n")
    assert table.to_dict("list") == {
        "unique_id": ["007", "1.10"],
        "ds": ["2021/3/1", "2021/3/2"],
        "001001": [1, 2],
        "note": ["NA", "None"],
    }
    assert list(read("shop,y\n1.1,1\n1.10,2\n", text=("shop",))["shop"]) == ["1.1", "1.10"]


def test_options_settle_what_the_file_leaves_open(read):
    with pytest.raises(InputError, match=r"'1\.234'.*--decimal"):
        read("a;b\n1.234;2\n")
    assert read("a;b\n1.234;2\n", decimal=",")["a"][0] == 1234
    assert read("a;b\n1.234;2\n", decimal=".")["a"][0] == 1.234
    with pytest.raises(InputError, match="--header"):
        read("0\n0.5\n0.7\n")
    assert list(read("0\n0.5\n0.7\n", header=True)["0"]) == [0.5, 0.7]
    assert list(read("0\n0.5\n0.7\n", header=False)["0"]) == [0, 0.5, 0.7]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("date,a\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("a,b", "a,a"), "named 'a'"),
        (CLEAN.replace("2.25", "2,25"), "line 4"),
        (CLEAN.replace("1200.5", "1,200.5"), "separator"),
        (CLEAN.replace("1200.5", "about 3"), "'a', row 1 holds 'about 3'"),
        (CLEAN.replace("2.25", "inf"), "'a', row 3.*infinite"),
        (CLEAN + "Total,1,2\n", "row 4.*totals"),
        ("1.5,oops,2.5\n1,2,3\n4,5,6\n", "names or data"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        only_item(read(content))


@pytest.mark.parametrize("name", ["x.parquet", "x.xlsx", "x.npy", "x.csv.gz", "x.doc"])
def test_a_damaged_file_is_refused_by_name(read, name):
    with pytest.raises(InputError, match=name):
        read("not what it says", name)


@pytest.mark.parametrize(
    ("name", "shape", "frequency", "first"),
    [
        ("stocks/GOOG.csv", (2609, 6), "B", 269.006683),
        ("pm25/pm25_missing.txt", (8759, 36), "h", 138),
        ("electricity/electricity_first6.csv.gz", (26304, 6), "h", 14),
        ("exchange_rate/exchange_rate.txt.gz", (7588, 8), None, 0.7855),
        ("los_loop/los_speed.csv.gz", (2016, 207), None, 64.375),
        ("pm25/pm25_ground.txt", (8759, 36), "h", 138),
        ("energy/energydata_complete.csv.gz", (19735, 28), "10min", 60),
        ("solar/solar_AL_12plants.csv.gz", (52560, 12), None, 0),
        ("stocks/stock_data.csv", (3685, 6), None, 49.676899),
        ("ett/ETTh1.csv", (17420, 7), "h", 5.827),
        ("ett/ETTh2.csv", (17420, 7), "h", 41.13),
        ("ett/ETTm1.txt.gz", (69680, 7), None, 5.827),
        ("ett/ETTm2.txt.gz", (69680, 7), None, 41.13),
        *((f"ev_charging/{city}/volume.csv.gz", (4392, sites), "h", None) for city, sites in EV_SITES.items()),
    ],
)
def test_public_data_is_read_as_it_stands(shared, name, shape, frequency, first):
    table = read_table(shared / "data" / name)
    schema = Schema.infer(table, Roles())
    (item,) = schema.split(table)
    assert (item.values.shape, schema.frequency) == (shape, frequency)
    assert first is None or item.values[0, 0] == pytest.approx(first)
    plain = pd.read_csv(shared / "data" / name, header=None, dtype=str).iloc[-len(item.rows) :, -shape[1] :]
    np.testing.assert_array_equal(item.values[item.steps], plain.to_numpy(float))


def test_gluonts_json_lines_get_dates_from_their_metadata(read, tmp_path):
    lines = '{"start": "2021-03-12 05:00", "target": [0.1, "NaN", null], "item_id": "a"}\n'
    lines += '{"start": "2021-03-13", "target": [4, 5], "item_id": "b"}\n'
    assert read(lines, "data.json")["ds"].tolist() == [0, 1, 2, 0, 1]
    (tmp_path / "metadata.json").write_text('{"freq": "2H"}')
    table = read(lines, "data.json")
    first, second = Schema.infer(table).split(table)
    assert (first.id, str(first.index[-1]), str(second.index[-1])) == (
        "a",
        "2021-03-12 09:00:00",
        "2021-03-13 02:00:00",
    )
    np.testing.assert_array_equal(first.values[:, 0], [0.1, NAN, NAN])


def test_a_spreadsheets_negatives_and_errors_are_read(read):
    table = read("ds;y\n1;(1.234,5)\n2;4,25-\n3;#DIV/0!\n4;1e-2\n")
    np.testing.assert_array_equal(table["y"], [-1234.5, -4.25, np.nan, 0.01])
