"""Turn a time column, however it is spelled, into dates or whole step numbers."""

import datetime
import itertools
import re
import warnings
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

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
_END_OF_SPAN = r"^(.{8,}?)(?: (?:-|–|to) \d.{4,}|/\d{4}-\d\d-\d\d.*)$"
# Fixed formats, because a guessing parser swaps day and month cell by cell to make a date fit.
_DAY_FORMATS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%Ym%m", "%G w%V %u"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y", "%Y %b", "%b %y"),
)
_CLOCK_FORMATS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p")
_PART_FORMATS = ("%Y", "%m", "%d", "%H", "%M", "%G%V", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%Y-%m-%dT%H:%M:%SZ")
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def holds_dates(column: pd.Series) -> bool:
    """Tell whether a column is meant as dates, judging by its first cells."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if has_number_type(column):
        return False
    text = without_missing(as_text(column.dropna().head(200)))
    return bool(2 * text.str.fullmatch(DATE).sum() > len(text))


def counts_like_dates(column: pd.Series) -> bool:
    """Tell whether a column of whole numbers spells dates, as 20210331 does."""
    head = column.dropna().head(200)
    if not has_number_type(column) or head.nunique() < 5 or not head.between(1e5, 1e14).all():
        return False
    return bool((head % 1 == 0).all()) and _compact_dates(head.astype("int64")) is not None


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


def spell_like(times: pd.Index, cells: pd.Series, their_times: pd.Index) -> pd.Series:
    """Write times as a column's `cells` write `their_times`, or else as ISO 8601. The cells may hold one part only."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        return pd.Series(times.to_period(cells.dtype.freq))
    if cells.dtype.kind == "M" and (pd.DatetimeIndex(cells) == their_times.normalize()).all():
        return pd.Series(times.normalize())
    if cells.dtype.kind == "M" or not isinstance(times, pd.DatetimeIndex):
        return pd.Series(times).astype(cells.dtype if has_number_type(cells) or cells.dtype.kind == "M" else "str")
    some = slice(None, None, max(len(cells) // 200, 1))
    text, known = as_text(cells[some]).str.removesuffix(".0").to_numpy(), their_times[some]
    with warnings.catch_warnings(action="ignore"):  # pandas warns where a date has its day first
        guesses = [guess_datetime_format(text[-1], dayfirst) for dayfirst in (False, True)]
    spellings = [*filter(None, guesses), *_COMPACT_FORMATS.values(), *_CLOCK_FORMATS, *_PART_FORMATS]
    for spelling, zeros in itertools.product(spellings, (r"$^", r"(?<![\d:])0(?=\d)")):

        def spell(index: pd.Index, spelling: str = spelling, zeros: str = zeros) -> pd.Series:
            return pd.Series(index.strftime(spelling), dtype=object).str.replace(zeros, "", regex=True)

        if (spell(known) == text).mean() > 0.5:
            return spell(times).astype(cells.dtype)
    return pd.Series(times.quarter if has_number_type(cells) else times.astype("str"))


def _refuse(cells: pd.Series) -> NoReturn:
    raise InputError(
        f"{describe_cell(cells)}, which is neither a date such as 2021-03-31 14:00 nor a whole step number. "
        "Correct or remove the row, or name another column with time_col / --time-col. Give another spelling "
        "with time_format / --time-format. Uneven times need the model dhs."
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
    dates = _compact_dates(column.astype("int64"))
    return pd.Index(column.to_numpy(dtype=np.int64)) if dates is None else dates


def _compact_dates(column: pd.Series) -> pd.DatetimeIndex | None:
    first, last = str(column.min()), str(column.max())
    if not (len(first) == len(last) and len(first) in _COMPACT_FORMATS and "1800" <= first <= last < "2100"):
        return None
    text, spellings = pd.Index(column.astype("str").to_numpy()), {_COMPACT_FORMATS[len(first)]: ""}
    if len(first) == 6:  # a year and a week, if its name or a turn of the year says so
        weekly = {"%G%V%u": "1"}
        named = "week" in str(column.name).lower()
        spellings = weekly if named else spellings | (weekly if first[:4] != last[:4] and column.nunique() > 20 else {})
    for spelling, ending in spellings.items():
        dates = pd.to_datetime(text + ending, format=spelling, errors="coerce")
        # Unix times also have ten digits; a round trip tells them from 2021033114.
        if not dates.hasnans and (dates.strftime(spelling) == text + ending).all():
            return dates
    return None


def _from_text(text: pd.Series, day_first: bool | None) -> tuple[pd.DatetimeIndex, bool | None]:
    if text.str.fullmatch(r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d)?)?").all():
        wall, offsets = pd.to_datetime(text, format="ISO8601", errors="coerce"), None
    else:
        starts = text.str.lower().str.replace(_END_OF_SPAN, r"\1", regex=True)
        parts = starts.str.replace(f"^{_WEEKDAY}", "", regex=True).str.extract(_PARTS).fillna("")
        _check_year_is_there(parts["day"].drop_duplicates().rename(text.name))
        days, day_first = _put_year_first(parts["day"].rename(text.name), day_first)
        clocks = parts["clock"].replace("", "0:00").str.replace(" ", "")
        at_end = clocks.isin(["24:00", "24:00:00"])
        time_of_day = _parse_any(clocks.mask(at_end, "0:00"), _CLOCK_FORMATS) - pd.Timestamp("1900-01-01")
        time_of_day += pd.to_timedelta(at_end.astype(int), "D")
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
    first, second, stated = fields[0].astype(int), fields[2].astype(int), day_first is not None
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
    day, month = (first, second) if day_first else (second, first)
    year = _with_century(fields[3])
    _check_order(days[fields.index], _dates(year, month, day), _dates(year, day, month), None if stated else fields)
    spelled = year.astype("str") + "-" + month.astype("str") + "-" + day.astype("str")
    return days.map(dict(zip(days[fields.index], spelled, strict=True))).fillna(days), day_first


def _with_century(years: pd.Series) -> pd.Series:
    """Put two-digit years in the shortest run that holds them all, and end that in 1969 to 2068."""
    numbers, short = years.astype(int), years.str.len() == 2
    if not short.any():
        return numbers
    distinct = np.unique(numbers[short])
    last = distinct[np.diff(distinct, append=distinct[0] + 100).argmax()]
    return numbers.mask(short, last + (1900 if last >= 69 else 2000) - (last - numbers) % 100)


def _dates(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
    return pd.to_datetime(pd.DataFrame({"year": year, "month": month, "day": day}), errors="coerce")


def _runs_one_way(dates: pd.Series) -> bool:
    return bool(dates.is_monotonic_increasing or dates.is_monotonic_decreasing)


def _check_order(days: pd.Series, read: pd.Series, swapped: pd.Series, fields: pd.DataFrame | None) -> None:
    """Refuse distinct days that run one way in time, or lie far closer, if their numbers are read in another order."""
    if read.notna().all() and not _runs_one_way(read) and swapped.isna().any() and _runs_one_way(swapped.fillna(read)):
        raise InputError(
            f"{describe_cell(days[swapped.notna() & (swapped != read)])}. The rows are in order only if such dates "
            "have day and month the other way round, as a spreadsheet can leave them. Export them as 2021-03-31."
        )
    if fields is None or (fields[3].str.len() > 2).any() or (fields[0].str.len() < 2).any():
        return
    other = _dates(_with_century(fields[0]), fields[2].astype(int), fields[3].astype(int))
    if other.isna().any() or read.isna().any():
        return
    closer = 10 * np.ptp(other) < np.ptp(read) and not (read.dt.is_month_start | read.dt.is_month_end).all()
    if (_runs_one_way(other), closer) > (_runs_one_way(read), False):
        raise InputError(
            f"{describe_cell(days)}, whose year may come first. Give the spelling with time_format / --time-format, "
            "as in %y/%m/%d, or put the year last with day_first / --day-first or --month-first."
        )


def _check_year_is_there(days: pd.Series) -> None:
    """Refuse distinct days such as Jan 05, which would read as a month of 2005, if the months stay as those change."""
    months = days.str.extract(rf"^({_MONTH})([-., ]+)(?:[0-2]\d|3[01])$").dropna()
    stays = len(months) == len(days) > 2 and (months[0] == months[0].shift()).mean() > 0.5
    if stays and (months[0].nunique() > 1 or (months[1] != "-").all()):
        raise InputError(
            f"{describe_cell(days)}, which seems to lack its year. Add it or, if that number is the year, say so with "
            "time_format / --time-format '%b %y'."
        )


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
