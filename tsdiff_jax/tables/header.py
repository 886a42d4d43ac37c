"""Find the column names in a sheet of text cells, below any title, or find that there are none."""

import re

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import ANY_NUMBER, MISSING
from tsdiff_jax.tables.columns import DEFAULT_ID, simplify
from tsdiff_jax.tables.stamps import DATE

SAMPLE_ROWS = 200
_NUMBER, _DATE = re.compile(ANY_NUMBER), re.compile(DATE)
_EMPTY, _NUMERIC, _DATED, _WORD = range(4)


def find_header(sheet: pd.DataFrame, header: bool | None) -> tuple[int | None, int]:
    """Return the position of the first row of names (None if there is none) and of the first row of data."""
    if header is False:
        return None, 0
    cells = np.char.strip(sheet.head(SAMPLE_ROWS).to_numpy(dtype="U40"))
    kinds = np.vectorize(_kind)(cells)
    # The lower half of the sample shows what each column holds.
    body = kinds[(kinds != _EMPTY).any(axis=1)]
    body = body[len(body) // 2 :]
    numbers, dates, words = ((body == kind).sum(axis=0) for kind in (_NUMERIC, _DATED, _WORD))
    dated, typed = dates > numbers + words, numbers + dates > words
    misfits = (kinds[:, typed] == _WORD).sum(axis=1)
    if (kinds[0] == _DATED).sum() > max(sheet.shape[1] / 2, 2) > (kinds[-1] == _DATED).sum():
        return 0, 1  # time runs across
    is_data = ((misfits == 0) & (kinds[:, typed] != _EMPTY).any(axis=1)) | (
        (kinds[:, dated] == _DATED).any(axis=1) & (kinds[:, typed] == _NUMERIC).any(axis=1)
    )
    if not is_data.any():
        return 0, 1
    start = int(is_data.argmax())

    # Names fill a row better than titles do. Of equals, take the first after the last empty row.
    filled = kinds[:start] != _EMPTY
    widths = filled[:, 1:].sum(axis=1) if sheet.shape[1] > 1 else filled[:, 0]
    blocks = np.cumsum(~filled.any(axis=1))
    candidates = [row for row in range(start) if widths[row] and misfits[row]]
    candidates = [row for row in candidates if not cells[row, 0].startswith("#")] or candidates
    if candidates:
        row = max(candidates, key=lambda row: (widths[row], blocks[row]))
        fractions = any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells[row])
        if header is None and fractions and not dated.any() and 2 * misfits[row] <= typed.sum():
            raise _undecided(cells[row])
        # Rows below the names that hold no date give more of them, such as tickers or units.
        more = dated.any() and not (kinds[row:start, dated] == _DATED).any() and filled[row:].any(axis=1).all()
        more |= (
            start > row + 1 and not np.isin(kinds[row:start], (_NUMERIC, _DATED)).any() and misfits[row:start].min() > 1
        )
        return row, start if more and not (kinds[row + 1 : start, typed] == _NUMERIC).any() else row + 1
    if header or simplify(DEFAULT_ID) in map(simplify, cells[start]):
        return start, start + 1
    if _numbers_are_names(cells[start:, typed], dated[typed]):
        return start, start + 1
    # Rows of missing values at the top are data; only a title is not.
    titles = np.flatnonzero((kinds[:start] == _WORD).any(axis=1))
    return None, start if len(titles) else 0


def join_names(rows: pd.DataFrame) -> list[str]:
    """Return the first row of names. Later rows tell repeated ones apart, and a last one may name the index alone."""
    names, *others = (row.str.strip() for _, row in rows.iterrows())
    for row in others:
        if row.iloc[0] and not row.iloc[1:].any():
            names = names.where(names.index != names.index[0], row.iloc[0])
        else:
            names = names.where(~names.duplicated(keep=False), (names + " " + row).str.strip())
    return list(names)


def _kind(cell: str) -> int:
    if cell.lower() in MISSING:
        return _EMPTY
    return _NUMERIC if _NUMBER.fullmatch(cell) else _DATED if _DATE.fullmatch(cell) else _WORD


def _numbers_are_names(cells: np.ndarray, dated: np.ndarray) -> bool:
    """Tell whether a first row without words holds names, such as 0, 1, 2 or sensor numbers."""
    first = cells[0]
    if dated.any():
        return bool((first[dated] == "").all())
    if len(cells) < 2:
        return False
    body = pd.to_numeric(np.char.replace(cells[1:], ",", ".").ravel(), errors="coerce").reshape(-1, len(first))
    if first[0] == "" and np.array_equal(body[:, 0], np.arange(len(body))):
        return True  # pandas saved its row numbers under an empty name.
    if not all(re.fullmatch("[0-9]+", cell) for cell in first) or len(set(first)) < len(first):
        return False
    numbers = first.astype(float)
    counting = np.array_equal(numbers, np.arange(len(first)))
    far = (numbers > 100 * np.nan_to_num(np.abs(body)).max(axis=0).clip(min=1)).all()
    if len(first) >= 3:
        return bool(counting or far)
    if far or (counting and not (body % 1 == 0).all(axis=1).any()):
        raise _undecided(first)
    return False


def _undecided(row: np.ndarray) -> InputError:
    return InputError(
        f"The first row ({', '.join(row[:6])}) could be column names or data. "
        "Say which with header=True / --header or header=False / --no-header."
    )
