import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Roles, Schema, stable_hash

NAN = np.nan
ROLES = Roles(known=["price", "Promo "], past="visits", static="region")


@pytest.fixture
def shops():
    return pd.DataFrame(
        {
            "unique_id": [7, 8, 7, 8, 7],
            "ds": ["2021-01-01", "2021-01-02", "2021-01-02", "2021-01-03", "2021-01-04"],
            "y": [1, 10, NAN, 20, 4],
            "price": [1.5, 2.5, 1.5, NAN, 1.0],
            "promo": [True, False, False, False, True],
            "visits": [5, 6, 7, 8, 9],
            "region": ["NA", "EU", None, "EU", "NA"],
            "note": list("abcde"),
            "empty": NAN,
        }
    )


@pytest.fixture
def future():
    days = ["2021-01-04", "2021-01-05", "2021-01-06", "2021-01-05"]
    return pd.DataFrame(
        {"unique_id": list("8877"), "ds": days, "price": [1, 2, 3, 4], "promo": ["TRUE", *["false"] * 3]}
    )


def test_a_long_table_splits_into_encoded_items(shops):
    schema = Schema.infer(shops, ROLES)
    assert schema.describe() == (
        "time 'ds', frequency D; id 'unique_id'; 1 channel: 'y'; known: 'price', 'promo'; "
        "past: 'visits'; static: 'region'; left out: 'note', 'empty'"
    )
    for table in (shops, shops[shops.columns[::-1]].assign(more=1), shops.set_index(["unique_id", "ds"])):
        first, second = schema.split(table)
        assert (first.id, list(first.rows), list(first.steps)) == (7, [0, 2, 4], [0, 1, 3])
        np.testing.assert_array_equal(first.values[:, 0], [1, NAN, NAN, 4])
        np.testing.assert_array_equal(first.known, [[1.5, 0, 1], [1.5, 1, 0], [NAN] * 3, [1, 0, 1]])
        np.testing.assert_array_equal(second.past, [[6], [8]])
        np.testing.assert_array_equal([first.static, second.static], [[0, 1], [1, 0]])


def test_every_kind_of_table_gives_the_same_values():
    numbers = 1e9 + np.random.default_rng(0).normal(size=300)
    dated = pd.Series(numbers, pd.date_range("2021", periods=300))
    frames = pd.DataFrame({"y": numbers}), pl.DataFrame({"y": numbers})
    for table in (numbers, numbers[:, None], pd.Series(numbers), dated, *frames):
        (item,) = Schema.infer(table).split(table)
        np.testing.assert_array_equal(item.values, numbers[:, None])


def test_an_unnamed_series_of_counts_is_not_taken_for_row_numbers():
    assert Schema.infer(pl.Series([0, 1, 2])).targets == ("",)


def test_a_schema_survives_json(shops):
    for schema in (Schema.infer(shops, ROLES), Schema.infer(np.eye(3), Roles(target=[0, "1"], known=2))):
        assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    assert schema.targets == (0, 1)


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        (Roles(target="sales"), "'sales' is not in the table"),
        (Roles(target="y", past="Y"), "both target and past"),
        (Roles(target="empty"), "'empty' has no values"),
        (Roles(known="empty"), "'empty' has no values"),
        (Roles(target="note"), "'note', row 1 holds 'a'"),
        (Roles(static="visits"), "'visits' varies for id 7"),
        (Roles(past=["y", "price", "visits"]), "no column of numbers"),
        (Roles(id_col="region"), "row 3.*needs an id"),
    ],
)
def test_bad_roles_are_refused(shops, roles, cause):
    with pytest.raises(InputError, match=cause):
        Schema.infer(shops, roles).split(shops)


def test_a_new_static_category_is_unknown_and_is_named(shops):
    with pytest.warns(UserWarning, match="'Asia', a category not seen"):
        items = Schema.infer(shops, ROLES).split(shops.assign(region="Asia"))
    assert np.isnan(items[0].static).all()


def test_bad_later_tables_are_refused(shops):
    schema = Schema.infer(shops, ROLES)
    for table, cause in [
        (shops.drop(columns="y"), "'y' is not in"),
        (shops.drop(columns="ds"), "'ds' is not in"),
        (shops.assign(promo="maybe"), "'maybe', a category not seen"),
        (shops.head(0), "no rows"),
    ]:
        with pytest.raises(InputError, match=cause):
            schema.split(table)


def test_categories_are_limited():
    with pytest.raises(InputError, match="101 categories"):
        Schema.infer(pd.DataFrame({"y": 1, "c": [f"c{n}" for n in range(101)]}), Roles(known="c"))


def test_future_rows_are_matched_by_id_and_date(shops, future):
    schema = Schema.infer(shops, ROLES)
    known = schema.future_known(future, schema.split(shops), 2)
    np.testing.assert_array_equal(known, [[[4, 1, 0], [3, 1, 0]], [[1, 0, 1], [2, 1, 0]]])


def test_future_rows_without_a_time_axis_are_taken_in_order():
    table = pd.DataFrame({"y": [1, 2], "x": [3, 4]})
    schema = Schema.infer(table, Roles(known="x"))
    future, items = pd.DataFrame({"x": [9, 8, 7]}), schema.split(table)
    np.testing.assert_array_equal(schema.future_known(future, items, 2), [[[9], [8]]])
    with pytest.raises(InputError, match="no row number 4"):
        schema.future_known(future, items, 4)


def test_an_incomplete_or_needless_future_is_refused(shops, future):
    schema = Schema.infer(shops, ROLES)
    for table, cause in [
        (None, "--future"),
        (future.drop(columns="price"), "future table.*'price'"),
        (future.head(2), "no rows for id 7"),
        (future.head(3), "2021-01-05.* for id 7"),
        (future.assign(price=[1, NAN, 3, 4]), "'price' has no value at 2021-01-05.* for id 8"),
    ]:
        with pytest.raises(InputError, match=cause):
            schema.future_known(table, schema.split(shops), 2)
    with pytest.raises(InputError, match="no column is known"):
        Schema.infer(shops).future_known(future, [], 2)


def test_fill_changes_only_missing_targets(shops):
    shops.index = [5, 5, 3, 2, 1]
    schema = Schema.infer(shops, ROLES)
    items = schema.split(shops)
    drawn = [100.0 + np.arange(len(item.index))[:, None] for item in items]
    expected = shops.assign(**{"y": [1.0, 10, 101, 20, 4], "y-lo-90": [100.0, 100, 101, 101, 103]})
    pd.testing.assert_frame_equal(schema.fill(shops, items, drawn, {"lo-90": drawn}, add_rows=False), expected)
    assert shops["y"].isna().sum() == 1
    with pytest.raises(InputError, match="'y-lo-90'"):
        schema.fill(expected, items, drawn, {"lo-90": drawn})


def test_an_id_hashes_alike_in_every_process_and_type():
    assert stable_hash(7) == stable_hash("7") == stable_hash(np.float64(7)) == 350472333
    assert stable_hash("007") != stable_hash(7)


def test_a_non_breaking_space_does_not_make_a_new_item():
    table = pd.DataFrame({"unique_id": ["North shop", "North\u00a0shop", "North  shop "], "y": [1, 2, 3]})
    assert [item.values.ravel().tolist() for item in Schema.infer(table).split(table)] == [[1, 2, 3]]


def test_two_spellings_of_an_id_are_merged_kept_apart_or_refused():
    def ids(*names, times=(1, 2, 3, 4)):
        table = pd.DataFrame({"unique_id": names, "ds": times, "y": 1.5})
        return [item.id for item in Schema.infer(table).split(table)]

    assert ids("caf\u00e9", "cafe\u0301", "\uff43af\u00e9", "caf\u00e9") == ["caf\u00e9"]
    assert ids("aB", "aB", "Ab", "Ab", times=(1, 2, 1, 2)) == ["aB", "Ab"]
    for slip in ("NORTH", "north."):
        with pytest.raises(InputError, match=f"'north' and '{slip}' look like one"):
            ids("north", slip, "north", "north")
    with pytest.raises(InputError, match="variables 'HR' and 'hr'"):
        Schema.infer(pd.DataFrame({"ds": [1, 2, 3], "variable": ["HR", "hr", "HR"], "value": 70}))
