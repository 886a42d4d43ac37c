"""Turn a time column, however it is spelled, into dates or whole step numbers."""

import datetime
import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import as_text, describe_cell, has_number_type, without_missing

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d{2})\b"
DATE = (
    rf"(?i:(?:{_WEEKDAY})?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}"
    rf"|(?:\d\d?[-. ]*)?{_MONTH}[-., ]+\d\d?(?:\d\d)?(?:[, ]+\d{{4}})?|\d{{4}}[- ]{_MONTH}(?:[- ]\d\d?)?"
    r"|[12]\d{3}(?:[-/]|-?[mqw]| q)\d\d?|\d\d?/[12]\d{3}|q[1-4][- ]\d{4})(?:[t ,].*)?)"
)
_PARTS = (
    r"^(?P<day>.*?)(?:[t ,]+(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?)"
    r" ?(?P<offset>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)
# Fixed formats, because a guessing parser swaps day and month cell by cell to make a date fit.
_DAY_FORMATS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%Ym%m", "%G w%V %u"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y", "%Y %b", "%b %y"),
)
_CLOCK_FORMATS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p")
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def holds_dates(column: pd.Series) -> bool:
    """Tell whether a column is meant as dates, judging by its first cells."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if has_number_type(column):
        return False
    text = without_missing(as_text(column.dropna().head(200)))
    return bool(2 * text.str.fullmatch(DATE).sum() > len(text))


def parse_stamps(column: pd.Series, day_first: bool | None, *, real: bool = False) -> tuple[pd.Index, bool | None]:
    """Return the column as dates, whole numbers or, if allowed, `real` ones, and the order of day and month."""
    if column.isna().any():
        _refuse(column[column.isna()])
    if isinstance(column.dtype, pd.PeriodDtype):
        return pd.DatetimeIndex(column.dt.to_timestamp()), day_first
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column), day_first
    if has_number_type(column):
        return _from_numbers(column, real), day_first
    # Long tables repeat their stamps, so each spelling is read once, under its first row's position.
    text = as_text(column)
    distinct = text.drop_duplicates()
    if distinct.str.fullmatch(r"-?\d{1,18}").all():
        return _from_numbers(text.astype("int64"), real), day_first
    if distinct.str.fullmatch(r"-?\d+(?:\.\d*)?").all():
        return _from_numbers(text.astype("float64"), real), day_first
    stamps, day_first = _from_text(distinct, day_first)
    return stamps[pd.factorize(text)[0]], day_first


def _refuse(cells: pd.Series) -> NoReturn:
    raise InputError(
        f"{describe_cell(cells)}, which is neither a date such as 2021-03-31 14:00 nor a whole step number. "
        "Correct or remove the row, or name another column with time_col / --time-col. Uneven times need the model dhs."
    )


def _from_numbers(column: pd.Series, real: bool) -> pd.Index:
    if str(column.name).lower() in ("date", "datetime", "ds") and column.between(30_000, 60_000).all():
        raise InputError(
            f"{describe_cell(column)}, which looks like a spreadsheet's serial number for a date. "
            "Format the column as dates and save again, or rename it 'step' if it counts steps."
        )
    if real and np.isfinite(column).all() and (column != column.round()).any():
        return pd.Index(column.to_numpy(dtype=float))
    if (broken := (column != column.round()) | (column.abs() >= 2**62)).any():
        _refuse(column[broken])
    steps = pd.Index(column.to_numpy(dtype=np.int64))
    first, last = str(steps.min()), str(steps.max())
    if len(first) == len(last) and len(first) in _COMPACT_FORMATS and "1800" <= first <= last < "2100":
        dates = pd.to_datetime(steps.astype("str"), format=_COMPACT_FORMATS[len(first)], errors="coerce")
        # Unix times also have ten digits; a round trip tells them from 2021033114.
        if not dates.hasnans and (dates.strftime(_COMPACT_FORMATS[len(first)]) == steps.astype("str")).all():
            return dates
    return steps


def _from_text(text: pd.Series, day_first: bool | None) -> tuple[pd.DatetimeIndex, bool | None]:
    if text.str.fullmatch(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?").all():
        wall, offsets = pd.to_datetime(text, format="ISO8601", errors="coerce"), None
    else:
        parts = text.str.lower().str.replace(f"^{_WEEKDAY}", "", regex=True).str.extract(_PARTS).fillna("")
        days, day_first = _put_year_first(parts["day"].rename(text.name), day_first)
        clocks = parts["clock"].replace("", "0:00").str.replace(" ", "")
        time_of_day = _parse_any(clocks, _CLOCK_FORMATS) - pd.Timestamp("1900-01-01")
        wall, offsets = _parse_any(_tidy_days(days), _DAY_FORMATS) + time_of_day, parts["offset"]
    if wall.isna().any():
        _refuse(text[wall.isna()])
    if offsets is None or (offsets == "").all():
        return pd.DatetimeIndex(wall), day_first
    if (offsets == "").any():
        raise InputError(
            f"{describe_cell(text[offsets == ''])}, which has no UTC offset although other rows do. "
            "Give every row an offset, or none."
        )
    return _apply_offsets(pd.DatetimeIndex(wall), offsets), day_first


def _put_year_first(days: pd.Series, day_first: bool | None) -> tuple[pd.Series, bool | None]:
    """Rewrite dates such as 03/04/2021 in the one order that the whole column supports."""
    fields = days.drop_duplicates().str.extract(_YEAR_LAST).dropna()
    if fields.empty:
        return days, day_first
    first, second = fields[0].astype(int), fields[2].astype(int)
    if (first > 12).any() or (second > 12).any():
        day_first = bool((first > 12).sum() >= (second > 12).sum())
    elif day_first is None and (fields[1] == ".").all():
        day_first = True  # No country writes month.day.year.
    elif day_first is None and (first != second).any():
        # Over several years, a field that never changes is the day of a monthly series.
        if fields[3].nunique() == 1 or (first.nunique() > 1 and second.nunique() > 1):
            raise InputError(
                f"{describe_cell(days[fields.index[first != second]])}, and no row settles whether the day "
                "or the month comes first. Pass day_first=True / --day-first, or day_first=False / "
                "--month-first, or write the dates as 2021-03-31."
            )
        day_first = bool(first.nunique() == 1)
    days = days.str.replace(_YEAR_LAST, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True)
    days = days.str.replace(r"^(69|[7-9]\d)(-\d+-\d+)$", r"19\1\2", regex=True)
    return days.str.replace(r"^(\d\d-\d+-\d+)$", r"20\1", regex=True), day_first


def _tidy_days(days: pd.Series) -> pd.Series:
    """Reduce the spellings of a day to those of `_DAY_FORMATS`."""
    days = days.str.replace(r"[-/., ]+", " ", regex=True).str.replace(r"([a-z]{3})[a-z]+", r"\1", regex=True)
    days = days.str.replace(r"^(q\d) (\d{4})$", r"\2\1", regex=True)
    for quarter in range(4):
        days = days.str.replace(f" ?q{quarter + 1}$", f" {3 * quarter + 1}", regex=True)
    return days.str.replace(r" ?(w\d+)$", r" \1 1", regex=True)


def _parse_any(text: pd.Series, formats: Sequence[str]) -> pd.Series:
    parsed = pd.Series(pd.NaT, index=text.index, dtype="datetime64[us]")
    for spelling in formats:
        if (todo := parsed.isna()).any():
            parsed[todo] = pd.to_datetime(text[todo], format=spelling, errors="coerce").dt.as_unit("us")
    return parsed


def _apply_offsets(wall: pd.DatetimeIndex, offsets: pd.Series) -> pd.DatetimeIndex:
    minutes = offsets.map({offset: _offset_minutes(offset) for offset in offsets.unique()}).to_numpy(int)
    if np.ptp(minutes) and (wall - wall.normalize()).nunique() == 1:
        return wall  # Local midnights across a clock change are days, not steps of 23 to 25 hours.
    instants = (wall - minutes.astype("timedelta64[m]")).tz_localize("UTC")
    # Offsets name no zone, so the latest one is the best guide to the times that follow.
    return instants.tz_convert(datetime.timezone(datetime.timedelta(minutes=int(minutes[instants.argmax()]))))


def _offset_minutes(offset: str) -> int:
    digits = re.sub(r"\D", "", offset).ljust(4, "0")
    return (-1 if offset[0] == "-" else 1) * (60 * int(digits[:2]) + int(digits[2:]))
