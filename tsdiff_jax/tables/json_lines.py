"""GluonTS's JSON lines: one series on each line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError

# Spellings that GluonTS's files use and pandas 3 has dropped.
_RENAMED = {"H": "h", "T": "min", "S": "s", "A": "Y"}


def read_json_lines(path: Path) -> pd.DataFrame:
    """Return rows of `unique_id, ds` and the targets. Times are dates if a `metadata.json` gives the frequency."""
    lines = pd.read_json(path, lines=True, dtype=False, precise_float=True)
    if "target" not in lines:
        raise InputError("Each line needs a series under 'target', as GluonTS writes it.")
    named = "item_id" in lines and lines["item_id"].notna().all() and lines["item_id"].is_unique
    frequency, frames = _frequency(path) if "start" in lines else None, []
    for name, line in zip(lines["item_id"] if named else lines.index, lines.to_dict("records"), strict=True):
        values = np.array(line["target"], float).T
        frame = pd.DataFrame(values, columns=["y"] if values.ndim == 1 else None).rename(columns=str)
        times = _times(line["start"], len(frame), frequency) if frequency else frame.index
        frames.append(pd.DataFrame({"unique_id": name, "ds": times}).join(frame))
    return pd.concat(frames, ignore_index=True)


def _times(start: str, count: int, frequency: str) -> pd.Index:
    """A week, a month or a year is the period that holds `start`, as in GluonTS. A week is named by its last day."""
    unit = frequency.lstrip("0123456789").partition("-")[0]
    if unit not in ("W", "M", "Q", "Y"):
        return pd.date_range(start, periods=count, freq=frequency)
    periods = pd.period_range(pd.Period(start, frequency), periods=count)
    firsts = periods.asfreq(frequency.lstrip("0123456789"), "start")
    return firsts.to_timestamp(how="end" if unit == "W" else "start").normalize()


def _frequency(path: Path) -> str | None:
    for folder in (path.parent, path.parent.parent, path.parent.parent / "metadata"):
        if (file := folder / "metadata.json").is_file():
            described = json.loads(file.read_text(encoding="utf-8"))
            alias = str(described.get("freq") or described.get("time_granularity") or "")
            count, unit = alias[: -len(alias.lstrip("0123456789"))], alias.lstrip("0123456789")
            unit, dash, anchor = unit.partition("-")
            return count + _RENAMED.get(unit, unit) + dash + anchor or None
    return None
