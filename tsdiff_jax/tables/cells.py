"""What a cell means: a number, a missing value or a word."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tsdiff_jax.errors import InputError

# "None" and "NA" can be real categories, so text columns know fewer spellings than numeric ones.
MISSING_TEXT = frozenset({"", "n/a", "#n/a", "nan", "nat", "null", "<na>"})
MISSING = MISSING_TEXT | {"na", "n.a.", "#na", "none", "nil", "missing", "\\n", "-", "--", "---", "–", "—", "?", "."}
MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}  # a spreadsheet's formulas that gave nothing

_GROUP_SPACES = " '’\u00a0\u202f"


def _number_pattern(decimal: str, group: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_GROUP_SPACES}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"(?:[-+−]?(?:{digits}(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))|\({digits}\)|{digits}-)"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"
# Amounts such as $12 and 5% show that a column is meant as numbers, though we do not read them.
_AMOUNT = rf"[-($€£¥ ]*{ANY_NUMBER}[-)%$€£¥ ]*"


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as text without surrounding spaces, and "" where there is no value."""
    return column.astype("str").fillna("").str.strip()


def as_key(value: Any) -> str:
    """Spell an id or a category so that 7, 7.0 and "7" agree, and so do all kinds of space and of Unicode form."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return " ".join(unicodedata.normalize("NFKC", str(value)).split())


def refuse_look_alikes(names: Sequence[Any], codes: np.ndarray, places: np.ndarray, kind: str) -> None:
    """Refuse names that differ only in case or a full stop and never share a place: one may be a slip for the other.

    Row i has the name `names[codes[i]]` and the place, such as a time, `places[i]`.
    """
    groups, loose = pd.factorize(np.array([as_key(name).casefold().rstrip(".") for name in names], object))
    if len(loose) == len(names):
        return
    rows = pd.DataFrame({"code": codes, "group": groups[codes], "place": places}).drop_duplicates()
    distinct = rows.loc[rows.duplicated(["group", "place"]), "group"]
    if (doubtful := np.setdiff1d(np.flatnonzero(np.bincount(groups) > 1), distinct)).size:
        one, other, *_ = (names[code] for code in np.flatnonzero(groups == doubtful[0]).tolist())
        raise InputError(
            f"The {kind} {one!r} and {other!r} look like one, spelled in two ways. Spell them alike or, if they "
            "differ, rename one."
        )


def without_missing(text: pd.Series) -> pd.Series:
    """Drop the cells that spell "missing"."""
    return text[~text.str.lower().isin(MISSING)]


def tidy_labels(labels: pd.Series) -> pd.Series:
    """Drop the missing labels, and give those that differ only in case or spacing their first spelling."""
    labels = labels.dropna()
    if labels.dtype.kind != "O" or not all(isinstance(label, str) for label in labels):
        return labels[labels != ""]
    keys = labels.map(as_key).str.casefold().to_numpy()
    return labels.str.strip().groupby(keys).transform("first")[~np.isin(keys, [*MISSING_TEXT, "na"])]


def is_zero_padded(text: pd.Series) -> bool:
    """Tell whether the cells are codes of one width, such as 007 and 112."""
    return bool(text.str.fullmatch("0[0-9]+").any() and text.str.len().nunique() == 1)


def has_number_type(column: pd.Series) -> bool:
    """Tell whether the column is stored as integers or floats."""
    return column.dtype.kind in "iuf"


def holds_numbers(column: pd.Series) -> bool:
    """Tell whether a column is meant as numbers, even if stray words spoil it or it is empty."""
    if has_number_type(column):
        return True
    if column.dtype.kind in "bMm" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    text = without_missing(as_text(column))
    return 2 * text.str.fullmatch(_AMOUNT).sum() >= len(text) and not is_zero_padded(text)


def decimal_mark(columns: Iterable[pd.Series], *, separator: str | None = None) -> str:
    """Find the decimal mark of some text columns from the cells that can be read in one way only."""
    # Semicolons hint at a country where 1.234 is over a thousand; elsewhere only a comma raises doubt.
    doubtful = "[.,]" if separator == ";" else ","
    columns = list(columns)
    if not any(text.str.contains(doubtful).any() for text in columns):
        return "."
    votes, example = {".": 0, ",": 0}, None
    for text in filter(holds_numbers, columns):
        point, comma = text.str.fullmatch(NUMBER["."]), text.str.fullmatch(NUMBER[","])
        votes["."] += (point & ~comma).sum()
        votes[","] += (comma & ~point).sum()
        unsettled = text[point & comma & text.str.contains(doubtful)]
        example = example or (describe_cell(unsettled) if len(unsettled) else None)
    if example and not any(votes.values()) and separator != ",":
        raise InputError(
            f"{example}, whose mark could set off decimals or thousands. Say which is the decimal mark "
            "with decimal / --decimal when reading the file, or store the column as numbers."
        )
    return "," if votes[","] > votes["."] else "."


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """Read text cells as correctly rounded float64, with NaN for whatever is not a number."""
    group = "," if decimal == "." else "."
    plain = text.where(text.str.fullmatch(NUMBER[decimal]))
    plain = plain.str.replace(f"[+{group}{_GROUP_SPACES}]", "", regex=True)
    plain = plain.str.replace("−", "-").str.replace(",", ".")
    if plain.str.endswith((")", "-")).any():  # as accountants write a negative
        plain = plain.str.replace(r"^\(?(.*)[-)]$", r"-\1", regex=True)
    numbers = pa.array(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return pd.Series(numbers, index=text.index, name=text.name)


def to_numbers(column: pd.Series) -> np.ndarray:
    """Return a column as float64 with NaN for gaps, refusing words and infinities by row."""
    if has_number_type(column) or column.dtype.kind == "b":
        numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        text = as_text(column)
        numbers = parse_numbers(text, decimal_mark([text])).to_numpy()
        if len(words := without_missing(text[np.isnan(numbers)])):
            raise InputError(
                f"{describe_cell(words)}, which is not a plain number. Correct or empty the cell, read the file "
                "with missing / --missing, ignore / --ignore or skip_rows / --skip-rows, or choose other columns with "
                "target / --target."
            )
    if (infinite := np.isinf(numbers)).any():
        raise InputError(
            f"{describe_cell(column[infinite])}, which is infinite. Correct the cell, or empty it for a gap."
        )
    return numbers


def describe_cell(cells: pd.Series) -> str:
    """Begin a message about the first of some cells, whose index holds their positions in the table."""
    value = "" if pd.isna(cells.iloc[0]) else str(cells.iloc[0])
    name = int(cells.name) if isinstance(cells.name, np.integer) else cells.name
    return f"Column {name!r}, row {cells.index[0] + 1} holds {value[:60]!r}"
