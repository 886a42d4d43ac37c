"""Times that a table spreads over several columns: a year and a month, or a date and a time of day."""

from collections.abc import Hashable, Mapping

import pandas as pd

from tsdiff_jax.tables.cells import as_text, has_number_type
from tsdiff_jax.tables.stamps import holds_dates

JOINED = "(joined time)"  # the label of the column that holds them whole
_SHORT = {"yyyy": "year", "mm": "month", "dd": "day", "hh": "hour"}
_FINER = ("month", "day", "hour", "minute")


def find_parts(frame: pd.DataFrame) -> dict[str, Hashable]:
    """Return the columns that together may give the time, by their names in lower case."""
    named = {str(label).strip().casefold(): label for label in frame.columns}
    named = {_SHORT.get(name, name): label for name, label in named.items()} | named
    if {"date", "time"} <= named.keys():
        clock = as_text(frame[named["time"]].dropna().head(200)).str.fullmatch(r"(?i:\d\d?:\d\d[\d:. apm]*)?")
        if clock.all() and holds_dates(frame[named["date"]]):
            return {name: named[name] for name in ("date", "time")}
    numeric = {name for name in ("year", "quarter", *_FINER) if name in named and _holds_digits(frame[named[name]])}
    finer = [name for at, name in enumerate(_FINER) if numeric >= set(_FINER[: at + 1])] or numeric & {"quarter"}
    return {name: named[name] for name in ("year", *finer)} if finer and "year" in numeric else {}


def _holds_digits(column: pd.Series) -> bool:
    return has_number_type(column) or bool(as_text(column.head(200)).str.fullmatch(r"\d*").all())


def join_parts(frame: pd.DataFrame, parts: Mapping[str, Hashable]) -> pd.Series:
    """Return the times as text, which is then read, or refused by row, like any other."""
    if "date" in parts:
        return (
            as_text(frame[parts["date"]]).str.removesuffix(" 00:00:00") + " " + as_text(frame[parts["time"]])
        ).str.strip()
    marks = {"year": "", "quarter": "Q", "month": "-", "day": "-", "hour": " ", "minute": ":"}
    digits = {name: as_text(frame[label]).str.removesuffix(".0") for name, label in parts.items()}
    text = pd.Series("", frame.index)
    for name, own in digits.items():
        text += marks[name] + (own if name == "quarter" else own.str.zfill(2))
    return (text + ":00" * (list(parts)[-1] == "hour")).where(digits["year"] != "", "")
