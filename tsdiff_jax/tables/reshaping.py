"""The reading options that apply to a table of any format, once it is read."""

from collections.abc import Sequence

import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_text, describe_cell, has_number_type, holds_numbers, to_numbers
from tsdiff_jax.tables.columns import DEFAULT_ID
from tsdiff_jax.tables.stamps import DATE


def without_codes(table: pd.DataFrame, codes: Sequence[str]) -> pd.DataFrame:
    """Empty the numbers that equal one of the codes."""
    numbers = pd.to_numeric(pd.Series(codes, dtype="str"), errors="coerce").dropna()
    return table.apply(lambda column: column.mask(column.isin(numbers)) if has_number_type(column) else column)


def with_times(table: pd.DataFrame, time_format: str) -> pd.DataFrame:
    """Read the first column that mostly has this `strptime` format as dates."""
    for name, column in table.items():
        text = as_text(column)
        if pd.to_datetime(text.head(200), format=time_format, errors="coerce").notna().mean() > 0.5:
            stamps = pd.to_datetime(text, format=time_format, errors="coerce")
            if (unread := stamps.isna() & (text != "")).any():
                raise InputError(f"{describe_cell(text[unread])}, which is no time of the format {time_format!r}.")
            return table.apply(lambda own, name=name, stamps=stamps: stamps if own.name == name else own)
    raise InputError(f"No column has times of the format {time_format!r}. Correct time_format / --time-format.")


def rows_to_items(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a series in each row into rows of `unique_id, ds, y`. The columns of text together make its id."""
    dated = table.columns[table.columns.astype("str").str.fullmatch(DATE)]
    labels = [name for name, column in table.items() if name == DEFAULT_ID or not holds_numbers(column)]
    steps = dated if len(dated) else table.columns.drop(labels)
    ids = table[labels].apply(as_text).agg(" ".join, axis=1).str.strip() if labels else table.index
    values = pd.DataFrame({at if dated.empty else name: to_numbers(table[name]) for at, name in enumerate(steps)})
    rows = values.set_axis(ids).rename_axis(index=DEFAULT_ID, columns="ds").stack().rename("y")
    ended = values.bfill(axis=1).isna().to_numpy().ravel() & dated.empty  # undated series may differ in length
    return rows[~ended].reset_index()
