import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsdiff_jax import folders
from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Schema, atomic_path, check_output, read_table, write_table


def test_a_filled_file_differs_only_in_its_gaps(tmp_path, capsys):
    text = "unique_id,ds,001,note\n007,2021/3/2,138,None\n007,2021/3/1,,\n007,2021/3/4,0.1,x\n"
    (tmp_path / "in.csv").write_text(text)
    table = read_table(tmp_path / "in.csv")
    schema = Schema.infer(table)
    write_table(schema.fill(table, schema.split(table), [np.full((4, 1), 2.5)], add_rows=False), None)
    assert capsys.readouterr().out == text.replace(",,", ",2.5,")


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(
    numbers=st.lists(st.floats(allow_infinity=False), min_size=1, max_size=8),
    name=st.sampled_from(["x.csv", "x.tsv", "x.csv.gz", "x.parquet"]),
)
def test_numbers_and_gaps_survive_a_file_exactly(tmp_path_factory, numbers, name):
    path = tmp_path_factory.mktemp("round") / name
    write_table(pd.DataFrame({"y": [1.5, *numbers]}), path)
    table = read_table(path)
    np.testing.assert_array_equal(Schema.infer(table).split(table)[0].values[:, 0], [1.5, *numbers])


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    write_table(pd.DataFrame({"=name": ["=1+1", "@x", "-3.5", None], "y": -3.5}), None)
    assert capsys.readouterr().out == "'=name,y\n'=1+1,-3.5\n'@x,-3.5\n-3.5,-3.5\n,-3.5\n"


def test_dates_in_the_index_are_written(capsys):
    write_table(pd.DataFrame({"y": [1.0]}, pd.DatetimeIndex(["2021-01-01"], name="day")), None)
    assert capsys.readouterr().out == "day,y\n2021-01-01,1\n"


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "plot.png"
    path.write_text("old")
    mode = path.stat().st_mode
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text(), temporary.suffix) == ([path], "old", ".png")
    with atomic_path(path) as temporary:
        temporary.write_text("new")
    assert (list(tmp_path.iterdir()), path.read_text(), path.stat().st_mode) == ([path], "new", mode)


def test_a_link_is_written_through_and_a_killed_writers_file_is_removed(tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "real.csv")
    running = tmp_path / f".tsdiff-{folders.new_tag()}.csv"
    for left in (running, tmp_path / running.name.replace(f"-{os.getpid()}-", "-99999999-")):
        left.touch()
    write_table(pd.DataFrame({"y": [1]}), tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink() and (tmp_path / "real.csv").read_text() == "y\n1\n"
    assert list(tmp_path.glob(".*")) == [running]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.png", "End the name"), ("no/a.csv", "does not exist"), (".", "a folder"), ("link.csv", "overwrite")],
)
def test_bad_outputs_are_refused(tmp_path, name, cause):
    (tmp_path / "in.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "in.csv")
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, inputs=[tmp_path / "in.csv"], kind="table")
