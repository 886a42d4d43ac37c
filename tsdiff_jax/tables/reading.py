"""Read a table from a file as people save it."""

import collections
import csv
import dataclasses
import datetime
import functools
import io
import itertools
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import cells, doubts, reshaping
from tsdiff_jax.tables.columns import DEFAULT_ID, TIME_NAMES, as_pandas, find_time_column, listing, simplify
from tsdiff_jax.tables.header import SAMPLE_ROWS, find_header, join_names
from tsdiff_jax.tables.json_lines import read_json_lines
from tsdiff_jax.tables.writing import is_parquet, open_plain_or_gzip

MAX_FILE_BYTES = 1_000_000_000  # unpacked

_TEXT = (".csv", ".tsv", ".txt")
# Commas come last because a tie means that they are decimal marks.
_SEPARATORS = ("\t", ";", "|", ",")
_UNREADABLE = (OSError, EOFError, ValueError, csv.Error, zlib.error, zipfile.BadZipFile, pa.ArrowException)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file can leave open. None means that the file has to settle it.

    Attributes:
        decimal: The decimal mark, "." or ",".
        header: Whether the table starts with a row of names.
        sheet: The name of the sheet to read from a workbook.
        text: Columns to keep as written, such as an id column in which 1.1 and 1.10 differ.
        missing: More spellings of a missing value, such as "-999".
        ignore: Text to remove from a text file or a sheet before it is read, such as a flag "*" or a unit "%".
        skip_rows: Lines or rows to pass over at the top of a text file or a sheet.
        time_format: The `strptime` format of the times, such as "%y/%m/%d".
        series_in_rows: Each row is a series, and time runs across the columns.
    """

    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    skip_rows: int = 0
    time_format: str | None = None
    series_in_rows: bool = False
    ignore: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal / --decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip_rows < 0:
            raise InputError(f"skip_rows / --skip-rows cannot be negative, as {self.skip_rows} is.")
        for name in ("missing", "ignore"):
            object.__setattr__(self, name, tuple(map(str, np.ravel(np.array(getattr(self, name), object)))))

    def without_ignored(self, text: str) -> str:
        """Return the text with all of `ignore` removed."""
        return functools.reduce(lambda text, mark: text.replace(mark, ""), self.ignore, text)


def read_table(path: str | Path, *, options: ReadOptions = ReadOptions()) -> pd.DataFrame:
    """Read CSV, TSV, txt or JSON lines (gzipped too), Parquet, xlsx or .npy. Names and text stay as written."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    try:
        if (size := _unpacked_bytes(path)) > MAX_FILE_BYTES:
            raise InputError(
                f"It holds {size / 1e9:,.1f} GB or more, unpacked, and the limit is {MAX_FILE_BYTES / 1e9:g} GB. "
                "Split it, or keep fewer rows or columns."
            )
        table = _read(path, options)
        table = reshaping.without_codes(table, options.missing) if options.missing else table
        table = reshaping.rows_to_items(table) if options.series_in_rows else table
        return reshaping.with_times(table, options.time_format) if options.time_format else table
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    except pd.errors.ParserError as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise InputError(
            f"{path}: {cause}. Put quotes around cells that hold the separator. Pass over titles with skip_rows / "
            "--skip-rows, and remove remarks with ignore / --ignore."
        ) from error
    except _UNREADABLE as error:
        raise InputError(f"{path} cannot be read ({error}). Check it, or save it again.") from error


def as_typed(filled: pd.DataFrame, sources: np.ndarray, path: str | Path, options: ReadOptions) -> pd.DataFrame:
    """Spell the cells that were not filled as a text file does. `sources` are their rows there, or -1 for new ones."""
    if not Path(path).name.lower().removesuffix(".gz").endswith(_TEXT) or options.series_in_rows or sources.max() < 0:
        return filled
    typed, filled = _read_text(Path(path), options, as_text=True).reindex(sources).set_axis(filled.index), filled.copy()
    for name, text in typed.items():
        new = filled[name]
        if cells.has_number_type(new):  # a decimal comma is respelled, since the filled cells have points
            same = (cells.parse_numbers(cells.as_text(text), ".") == new.astype(float)) | new.isna()
            filled[name] = text.where(same, cells.as_text(new).str.removesuffix(".0"))
        else:
            filled[name] = text.where(
                sources >= 0, new.dt.strftime(options.time_format) if new.dtype.kind == "M" else new
            )
    return filled


def _read(path: Path, options: ReadOptions) -> pd.DataFrame:
    name = path.name.lower()
    if name.removesuffix(".gz").endswith(_TEXT):
        return _read_text(path, options)
    if name.endswith(".xlsx"):
        return _read_workbook(path, options)
    if is_parquet(path):
        return pd.read_parquet(path)
    if name.removesuffix(".gz").endswith((".json", ".jsonl")):
        return read_json_lines(path)
    if name.endswith(".npy"):
        return as_pandas(np.load(path, allow_pickle=False)).rename(columns=str)
    raise InputError("This kind of file is not read. Use .csv, .tsv, .txt, .json (or .gz), .parquet, .xlsx or .npy.")


def _unpacked_bytes(path: Path) -> int:
    """Measure a file in constant memory. A packed one is read only just past the limit."""
    if is_parquet(path):
        described = pq.read_metadata(path)
        return 8 * described.num_rows * described.num_columns
    if path.suffix.lower() == ".xlsx":
        with zipfile.ZipFile(path) as workbook:
            return sum(part.file_size for part in workbook.infolist())
    with open_plain_or_gzip(path, "rb") as file:
        return file.seek(MAX_FILE_BYTES + 1) if path.suffix.lower() == ".gz" else path.stat().st_size


def _read_text(path: Path, options: ReadOptions, as_text: bool = False) -> pd.DataFrame:
    with open_plain_or_gzip(path, "rt", encoding="utf-8-sig") as file:
        collections.deque(itertools.islice(file, options.skip_rows), maxlen=0)
        text = options.without_ignored(file.read())
    if "\0" in text:
        raise InputError("The file holds NUL bytes, so it is not UTF-8 text. Save it again as 'CSV UTF-8'.")
    text = re.sub(r"\A(?:sep=.\n)?(?: *\n)*", "", text, count=1).rstrip(" \n")
    if not text:
        raise InputError("The file is empty. Export it again.")
    sample = [line for line in itertools.islice(io.StringIO(text[:2_000_000]), SAMPLE_ROWS) if line.strip()]
    separator, width = _find_separator(sample, options.decimal)
    if separator == " ":
        doubts.check_alignment(text)
    chunks = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        dtype="str",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=width > 1,  # In a single column, an empty line is how a missing value is saved.
        chunksize=max(1, 2_000_000 // width),
    )
    sheet = pd.concat(chunks, ignore_index=True)
    if len(sheet) <= text.count("\n"):
        doubts.check_quotes(sheet, separator)
    return _to_table(sheet, options, separator, as_text)


def _find_separator(lines: list[str], decimal: str | None) -> tuple[str, int]:
    """Return the separator that splits the most lines alike, and the number of columns."""

    def widths(separator: str) -> list[int]:
        stripped = (line.strip(" \n") for line in lines)
        return [len(row) for row in csv.reader(stripped, delimiter=separator, skipinitialspace=True)] or [1]

    def agreement(separator: str) -> float:
        counts = collections.Counter(width for width in widths(separator) if width > 1)
        return max(counts.values(), default=0) / len(widths(separator))

    def is_value(cell: str) -> bool:
        return bool(re.fullmatch(cells.ANY_NUMBER, cell)) or cell.lower() in cells.MISSING

    # One name over lines such as 12,5 is one column with decimal commas.
    one_name = not any(mark in lines[0] for mark in _SEPARATORS) and not re.search(r"\d\s+[-\d]", lines[0])
    if (one_name or decimal == ",") and all(is_value(line.strip("\n ")) for line in lines[1:]):
        return ";", max(widths(";"))
    separator = max(_SEPARATORS, key=agreement)
    words = " ".join(lines[-20:]).split()
    mostly_numbers = sum(map(is_value, words)) > len(words) / 2 or all(map(is_value, lines[-1].split()))
    if agreement(separator) < 0.1 and mostly_numbers and agreement(" ") > 0.5:
        separator = " "
    rows = widths(separator)
    usual = collections.Counter(rows).most_common(1)[0][0]
    # A row wider than both the header and its fellows has an unquoted separator, which shifts its cells.
    return separator, max(usual, *rows[: rows.index(usual) + 1])


def _read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    from python_calamine import CalamineError  # the benchmarks run without it

    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(error) from error
    chosen = [name for name in sheets if name == options.sheet]
    if options.sheet is None:
        chosen = [name for name, sheet in sheets.items() if _count_numbers(sheet) >= 3] or list(sheets)[:1]
    if len(chosen) != 1:
        raise InputError(f"The workbook has the sheets {listing(sheets)}. Choose one with sheet / --sheet.")
    stored = sheets[chosen[0]][options.skip_rows :].map(_to_whole_second)
    stored = stored.map(lambda cell: options.without_ignored(cell) if isinstance(cell, str) else cell)
    # Only numbers typed as text have a decimal mark; the true numbers are then spelled to match.
    typed = stored.map(lambda cell: cell if isinstance(cell, str) else "").rename(columns=lambda n: n + 1)
    decimal = options.decimal or cells.decimal_mark(cells.as_text(typed[number]) for number in typed)
    sheet = stored.map(lambda cell: str(cell).replace(".", decimal) if isinstance(cell, float) else str(cell))
    used = (sheet != "").to_numpy()
    if not used.any():
        raise InputError(f"The sheet {chosen[0]!r} is empty. Export it again.")
    sheet = sheet.iloc[used.any(axis=1).argmax() :, used.any(axis=0).argmax() :]
    return _to_table(sheet.astype("str"), dataclasses.replace(options, decimal=decimal), None)


def _to_whole_second(cell: object) -> object:
    """A sum of fractions of a day, as in =A2+1/24, leaves a time a millisecond off."""
    if isinstance(cell, datetime.datetime) and 0 < min(cell.microsecond, 1_000_000 - cell.microsecond) <= 1000:
        return pd.Timestamp(cell).round("s")
    return cell


def _count_numbers(sheet: pd.DataFrame) -> int:
    return int(cells.as_text(pd.Series(sheet.to_numpy().ravel())).str.fullmatch(cells.ANY_NUMBER).sum())


def _to_table(sheet: pd.DataFrame, options: ReadOptions, separator: str | None, as_text: bool = False) -> pd.DataFrame:
    """Give a sheet of text cells its column names and, unless they are wanted `as_text`, its numbers."""
    header, start = find_header(sheet, options.header)
    names = [str(n) for n in range(sheet.shape[1])] if header is None else join_names(sheet.iloc[header:start])
    body = sheet.iloc[start:].set_axis(names, axis="columns").reset_index(drop=True)
    body = body.loc[:, [name != "" or cells.as_text(column).ne("").any() for name, column in body.items()]]
    if (repeated := body.columns.duplicated()).any():
        name = body.columns[repeated.argmax()]
        raise InputError(
            f"Two columns are named {name!r}. Rename or remove one."
            if name
            else "Several columns have no name. Name them, and quote any cell that holds the separator."
        )
    if body.empty:
        raise InputError("There are no rows of data below the column names. Export the file again.")
    text = {name: cells.as_text(column) for name, column in body.items()}
    if options.missing:
        text = {name: column.mask(column.isin(options.missing), "NaN") for name, column in text.items()}
    _refuse_totals(next(iter(text.values())))
    decimal = options.decimal or cells.decimal_mark(text.values(), separator=separator)
    verbatim = {simplify(name) for name in (DEFAULT_ID, *TIME_NAMES, *options.text)}
    columns = {name: _typed(text[name], decimal, simplify(name) in verbatim) for name in text}
    for name in (name for name, typed in columns.items() if typed is not None and typed.dtype.kind == "f"):
        if not options.decimal:
            doubts.check_thousands(text[name], decimal, separator)
    table = pd.DataFrame({name: body[name] if typed is None else typed for name, typed in columns.items()})
    # Without a time column a row's place is its time, so an empty row is a gap and has to stay.
    empty = np.logical_and.reduce([(column == "").to_numpy() for column in text.values()])
    if empty.any() and find_time_column(table, list(text)) is not None:
        return _to_table(sheet.drop(sheet.index[start:][empty]), options, separator, as_text)
    return body if as_text else table


def _typed(text: pd.Series, decimal: str, verbatim: bool) -> pd.Series | None:
    """Return a column as numbers, or None if that would lose a word or a spelling that matters."""
    if text.str.fullmatch("0|-?[1-9][0-9]{0,17}").all():
        return text.astype("int64[pyarrow]").astype("int64")
    if verbatim or text.str.fullmatch("0[0-9]+|[0-9]{16,}").any():
        return None
    numbers = cells.parse_numbers(text, decimal)
    # With no number in sight, "NA" and "None" may well be meant as words.
    words = text[text != ""] if numbers.isna().all() else cells.without_missing(text[numbers.isna()])
    return numbers if words.empty else None


def _refuse_totals(first_column: pd.Series) -> None:
    totals = first_column[first_column.str.fullmatch("(?i:(?:grand )?totals?|sum):?")]
    if list(totals.index) == [len(first_column) - 1]:
        raise InputError(f"{cells.describe_cell(totals)}: a row of totals is not a time step. Remove it.")
