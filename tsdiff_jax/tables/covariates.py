"""Encode covariates as numbers: numeric columns as they are, the others one-hot."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import MISSING_TEXT, as_key, describe_cell, holds_numbers, to_numbers
from tsdiff_jax.tables.columns import Label, listing, require_column

MAX_CATEGORIES = 100


def find_categories(column: pd.Series) -> tuple[str, ...] | None:
    """Return a covariate's categories in sorted order, or None if it is numeric."""
    categories = None if holds_numbers(column) else tuple(sorted(set(_spellings(column)[1]) - MISSING_TEXT))
    if not categories and (categories is not None or np.isnan(to_numbers(column)).all()):
        raise InputError(f"The covariate {column.name!r} has no values. Fill it, or leave it out.")
    if categories and len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"The covariate {column.name!r} has {len(categories)} categories, and the limit is "
            f"{MAX_CATEGORIES}. Group the rare ones, or leave the column out."
        )
    return categories


def encode(
    frame: pd.DataFrame, names: Sequence[Label], categories: Mapping[Label, tuple[str, ...]], role: str
) -> np.ndarray:
    """Return the named columns as float64 (row, feature), with NaN where a value is missing."""
    blocks = [np.empty((len(frame), 0))]
    for name in names:
        column = require_column(frame, name, role)
        blocks.append(_one_hot(column, categories[name], role) if name in categories else to_numbers(column)[:, None])
    return np.concatenate(blocks, axis=1)


def _spellings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return codes into a list of spellings whose last entry, the one for code -1, is empty."""
    codes, distinct = pd.factorize(column)
    return codes, [*(as_key(value).casefold() for value in distinct), ""]


def _one_hot(column: pd.Series, categories: tuple[str, ...], role: str) -> np.ndarray:
    codes, spellings = _spellings(column)
    missing = np.array([spelling in MISSING_TEXT for spelling in spellings])[codes]
    positions = pd.Index(categories).get_indexer(spellings)[codes]
    if (unseen := (positions < 0) & ~missing).any():
        fault = f"{describe_cell(column[unseen])}, a category not seen in fitting ({listing(categories)})."
        if role != "static":
            raise InputError(f"{fault} Use one of those, or fit again on data that has it.")
        warnings.warn(f"{fault} Such an item is treated as an average one.", stacklevel=1)
    encoded = np.eye(len(categories))[positions]
    encoded[missing | unseen] = np.nan
    return encoded
