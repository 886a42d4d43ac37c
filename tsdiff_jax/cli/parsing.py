"""From the text of options to the values that the tasks take."""

import re
from typing import Any

import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.columns import DEFAULT_ID, find_column, listing
from tsdiff_jax.tasks import Order, Pin, Sum, Total


def split(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} takes numbers, got {text!r}.") from None


def horizon(text: str) -> int | float | str:
    return int(text) if text.isdigit() else float(text) if re.fullmatch(r"-?\d*\.?\d+", text) else text


def labels(table: pd.DataFrame, id_col: Any) -> pd.Series:
    """Return the classes by id. The ids are in the column of that name, or else in the first."""
    if table.shape[1] != 2:
        raise InputError(f"The labels need two columns, of ids and of classes, but have {listing(table.columns)}.")
    ids = find_column(table, id_col or DEFAULT_ID)
    return table.set_index(table.columns[0] if ids is None else ids).iloc[:, 0]


def bounds(texts: list[str]) -> Any:
    pairs = {}
    for text in texts:
        name, _, ends = text.rpartition("=")
        if ends.count(":") != 1 or (not name and len(texts) > 1):
            raise InputError(f"--bounds takes one LOW:HIGH, or any number of NAME=LOW:HIGH; got {text!r}.")
        pairs[name] = _range(ends, "--bounds")
    return pairs.get("", pairs or None)


def named_values(texts: list[str], option: str) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise InputError(f"{option} takes NAME=VALUE, got {wrong[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def supports(texts: list[str]) -> dict[str, Any]:
    kinds = named_values(texts, "--supports").items()
    return {
        name: [number(level, "--supports") for level in split([kind])] if "," in kind else kind for name, kind in kinds
    }


def prices(texts: list[str]) -> dict[str, str]:
    """NAME is a price, and NAME/BASE one whose returns are taken from BASE's last value."""
    return {name: base or name for name, _, base in (text.partition("/") for text in split(texts))}


def constraints(given: dict[str, Any]) -> list[Any]:
    found: list[Any] = [Order(split([text])) for text in given.get("order", [])]
    found += [Sum(total, split([parts])) for total, parts in named_values(given.get("sum", []), "--sum").items()]
    for text in given.get("pin", []):
        value, columns, times = _placed(text)
        found.append(Pin(number(value, "--pin"), columns, times))
    for option, over in (("total", "time"), ("row_total", "channels")):
        for text in given.get(option, []):
            (value, columns, times), flag = _placed(text), f"--{option.replace('_', '-')}"
            wanted = _range(value, flag) if value.count(":") == 1 else number(value, flag)
            found.append(Total(wanted, columns, times, "time" if over == "time" else "channels"))
    return found


def _placed(text: str) -> tuple[str, list[str] | None, Any]:
    """Read `[NAMES][@TIME[..TIME]]=VALUE`."""
    place, _, value = text.rpartition("=")
    names, _, when = place.partition("@")
    ends = [int(end) if end.isdigit() else end or None for end in map(str.strip, when.split("..", 1))]
    return value, split([names]) or None, slice(*ends) if len(ends) == 2 else ends[0]


def _range(text: str, option: str) -> Any:
    return tuple(number(end, option) if end.strip() else None for end in text.split(":"))
