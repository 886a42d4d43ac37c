"""Write results whole or not at all."""

import collections
import contextlib
import gzip
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.folders import new_tag, writer_is_running
from tsdiff_jax.tables.cells import ANY_NUMBER

_EXTENSIONS = {
    "table": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", ".pq"),
    "plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg"),
}


def check_output(path: str | Path, *, inputs: Sequence[Path] = (), kind: Literal["table", "plot"]) -> None:
    """Refuse a path that could not or should not be written, before any work is spent on it."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not path.name.lower().endswith(_EXTENSIONS[kind]):
        raise InputError(f"Cannot write a {kind} to {path}. End the name in {', '.join(_EXTENSIONS[kind])}.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or write somewhere else.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is not writable. Write somewhere else.")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise InputError(f"Writing {path} would overwrite an input. Choose another name.")


@contextlib.contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a temporary sibling with the same suffix, which replaces `path` only if the block succeeds.

    A symbolic link is followed, a private file stays private, and what killed writers left beside it is removed.
    """
    path, suffixes = Path(path).resolve(), "".join(Path(path).suffixes[-2:])
    temporary = path.with_name(f".tsdiff-{new_tag()}{suffixes}")
    try:
        for left in path.parent.glob(".tsdiff-*"):
            if writer_is_running(left.name) is False:
                with contextlib.suppress(OSError):  # it may be another user's
                    left.unlink()
        temporary.touch(path.stat().st_mode | 0o200 if path.exists() else 0o666, exist_ok=False)
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror or error}). Write somewhere else.") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_table(frame: pd.DataFrame, path: str | Path | None) -> None:
    """Write a frame in the format of the path's extension, or as CSV on standard output for None."""
    write_tables([frame], path)


def write_tables(frames: Iterable[pd.DataFrame], path: str | Path | None) -> None:
    """Write frames with the same columns as one table, holding one at a time. Of many hosts, the first writes."""
    frames = map(_with_index_as_columns, frames)
    if not parallel.is_first_host():
        collections.deque(frames, maxlen=0)  # making them may need every host
    elif path is None:
        _write_text(frames, sys.stdout, ",")
    else:
        check_output(path, kind="table")
        name = Path(path).name.lower()
        with atomic_path(path) as temporary:
            if is_parquet(path):
                _write_parquet(frames, temporary)
            else:
                with open_plain_or_gzip(temporary, "wt", encoding="utf-8", newline="") as file:
                    _write_text(frames, file, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")


def is_parquet(path: str | Path | None) -> bool:
    """Tell whether a path's extension is Parquet's."""
    return str(path).lower().endswith((".parquet", ".pq"))


def open_plain_or_gzip(path: Path, mode: str, **options: Any) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, **options)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    numbered = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    return frame if numbered else frame.reset_index(allow_duplicates=True)


def _write_text(frames: Iterable[pd.DataFrame], file: Any, separator: str) -> None:
    for number, frame in enumerate(frames):
        _for_spreadsheets(frame).to_csv(file, sep=separator, header=not number, index=False, lineterminator="\n")


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for frame in frames:
            mixed = [label for label in frame if pd.api.types.infer_dtype(frame[label]).startswith("mixed")]
            plain = frame.astype(dict.fromkeys(mixed, "str")).rename(columns=str)
            table = pa.Table.from_pandas(plain, preserve_index=False)
            repeating = [name for name in plain if plain[name].dtype.kind != "f"]
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema, use_dictionary=repeating))
            writer.write_table(table)


def _for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    columns = {number: _spell(column) for number, (_, column) in enumerate(frame.items())}
    names = _defuse(pd.Series([str(name) for name in frame.columns], dtype="str"))
    return pd.DataFrame(columns).set_axis(list(names), axis="columns")


def _spell(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f":
        # One gap turns a column of counts into floats, but an observed 138 should stay 138.
        return column.astype("str").str.removesuffix(".0")
    return column if column.dtype.kind in "iubMm" else _defuse(column.astype("str"))


def _defuse(text: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = text.str.match(r"\s*[-=+@]|[\t\r]") & ~text.str.fullmatch(rf"\s*(?:{ANY_NUMBER}|-+)\s*")
    return text.mask(formula, "'" + text)
