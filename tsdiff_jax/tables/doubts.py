"""Checks that a reading is believable. Each refuses one that would otherwise give a wrong answer in silence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_text, describe_cell, parse_numbers, to_numbers
from tsdiff_jax.tables.stamps import DATE

_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_CODES = {float(sign + "9" * nines + end) for sign in "+-" for nines in range(3, 9) for end in ("", ".9", ".99")}
_CODES |= {-99, -99.9, -99.99}


def check_quotes(sheet: pd.DataFrame, separator: str) -> None:
    """Refuse a quoted cell that holds whole rows, as one between two stray quotes does."""
    for _, column in sheet.items():
        for cell in column[column.str.contains("\n", regex=False)]:
            if all(line.count(separator) >= sheet.shape[1] - 1 for line in cell.split("\n")[1:]):
                raise InputError(
                    f"The quote before {cell[:40]!r} is closed only on a later line, and so hides the rows between. "
                    "Remove or double the stray quotes."
                )


def check_alignment(text: str) -> None:
    """Refuse a row of aligned numbers with a blank in it, since splitting at spaces would shift its later cells."""
    lines = pd.Series(text.split("\n"), dtype="str").str.rstrip()
    rows = lines[lines.str.match(r"\s*[-+]?\d")]
    counts, widths = rows.str.count(r"\S+"), rows.str.len()
    if len(
        short := rows[
            (counts < counts.max()) & widths.isin(widths[counts == counts.max()].mode()) & rows.str.contains("   ")
        ]
    ):
        raise InputError(f"The line {short.iloc[0]!r} has a blank among its numbers. Put NA there, or use commas.")


def check_thousands(text: pd.Series, decimal: str, separator: str | None) -> None:
    """Refuse a column of cells such as 1.290, unless its own numbers or plain usage bear out the file's `decimal`."""
    has_mark = text.str.contains("[.,]") & text.str.contains("[0-9]")
    marked = text[has_mark]
    if not all(part.str.fullmatch(_THOUSANDS).all() for part in (marked[:100], marked)) or marked.nunique() < 3:
        return
    as_thousands = decimal not in marked.iloc[0]
    whole = parse_numbers(text[~has_mark], decimal).abs().replace(0, np.nan).dropna()
    if whole.empty:
        borne_out = not as_thousands or (separator == "," and decimal == ".")
    else:
        as_decimals = marked.str.replace(",", ".").astype(float).abs().median()
        borne_out = as_thousands == (whole.median() > 1000**0.5 * as_decimals and (as_thousands or whole.max() < 1000))
    if not borne_out:
        raise InputError(
            f"{describe_cell(marked)}, whose mark could set off decimals or thousands. Say which is the decimal mark "
            "with decimal / --decimal, or spell all columns alike."
        )


def check_codes(values: np.ndarray, names: Sequence[object]) -> None:
    """Refuse a `(row, column)` value such as -999 that lies far outside the rest of its column."""
    for name, column, *ends in zip(names, values.T, np.fmin.reduce(values), np.fmax.reduce(values), strict=True):
        for code in _CODES.intersection(ends):
            rest, where = column[~np.isnan(column) & ~np.isin(column, list(_CODES))], np.flatnonzero(column == code)
            if len(rest) < 10 or (code > 0 and len(where) < 2):
                continue
            if np.abs(rest - code).min() > max(np.ptp(rest), abs(code) / 2) or code < 0 <= rest.min():
                raise InputError(
                    f"Column {name!r}, row {where[0] + 1} holds {code:.10g}, far from its other values, like a "
                    f"code for a missing one. Read the file with missing / --missing={code:.10g}, or make it NaN. "
                    "If it is real, change its last digit."
                )


def check_untimed(frame: pd.DataFrame, targets: Sequence[object], left_out: Sequence[object]) -> None:
    """Refuse a table with no time column whose times run across it, or stand in a spelling that is not read."""
    texts = [text for label in left_out if (text := as_text(frame[label].head(200))).nunique() > len(text) / 2]
    across = pd.Series(targets, dtype="str").str.fullmatch(DATE).sum() > max(len(targets) / 2, 2)
    if texts and len(targets) >= 10 and len(frame) > 1:
        values = pd.DataFrame({at: to_numbers(frame[label].head(200)) for at, label in enumerate(targets)})
        along, down = (values.diff(axis=axis).abs().stack().median() for axis in (1, 0))
        across |= along < down / 5
    if across:
        raise InputError(
            "Time seems to run across the table, with a series in each row. Read the file with series_in_rows / "
            "--series-in-rows, or name its time column with time_col / --time-col."
        )
    for text in texts:
        if text.str.contains(r"\b(?:19|20)\d\d\b").mean() > 0.9:
            raise InputError(
                f"{describe_cell(text)}, which looks like a time in a spelling that is not read. Give it with "
                "time_format / --time-format, write it as 2021-03-31, or remove the column to take the rows in order."
            )


def check_absent(values: np.ndarray, steps: int) -> None:
    """Refuse `(row, column)` values on a grid of so many `steps` if they look like sales that list no zeros."""
    if len(values) > 0.9 * steps or np.isnan(values).any() or not (values > 0).all():
        return
    if (values.min(axis=0) < np.maximum(values.std(axis=0), 1.5 * (values % 1 == 0).all(axis=0))).all():
        raise InputError(
            f"{1 - len(values) / steps:.0%} of the steps have no row, and no row has a zero though some come near. "
            "If an absent row means zero, as in a list of sales, pass absent='zero' / --absent zero. If it means "
            "that the value is not known, pass absent='gap' / --absent gap."
        )
