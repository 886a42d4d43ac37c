"""Regular time grids. Every calendar is reduced to whole ticks, so all items are placed at once."""

import dataclasses
from typing import Literal

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

Unit = Literal["step", "ns", "us", "open", "D", "B", "MS", "ME", "BMS", "BME"]

_FIRST_STAMPS = 1000  # that rule most units out
_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
DAY = 24 * _HOUR
WEEK = 7 * DAY
_MONTHLY: tuple[Unit, ...] = ("MS", "ME", "BME", "BMS")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
MONDAY = np.datetime64("1970-01-05")
_PERIODS = {"second": 60, "minute": 60, "hour": 24, "day_of_week": 7, "day_of_year": 366, "week": 53, "month": 12}


@dataclasses.dataclass(frozen=True)
class Grid:
    """Stamps `size` units apart. Days and longer units follow the wall clock; "us" and "ns" are elapsed time.

    The unit "open" counts only the `open_times` of each week, which are microseconds after Monday's midnight.
    """

    unit: Unit
    size: int = 1
    open_times: tuple[int, ...] = ()

    @property
    def elapsed(self) -> bool:
        """Whether its steps ignore changes of the clocks."""
        return self.unit in ("us", "ns")

    @property
    def shows_days(self) -> bool:
        """Whether its steps are days or finer."""
        return self.size <= {"us": DAY, "D": 1, "B": 1, "open": 1}.get(self.unit, 0)

    @classmethod
    def of(cls, frequency: str | int | None, open_times: tuple[int, ...] = ()) -> "Grid":
        """Return the grid of a pandas offset alias, an integer step, or plain row numbers."""
        if open_times:
            return cls("open", 1, open_times)
        if not isinstance(frequency, str):
            return cls("step", frequency or 1)
        offset = to_offset(frequency)
        name = offset.rule_code.split("-")[0]
        if name in ("D", "B", "W"):
            return cls("B" if name == "B" else "D", offset.n * (7 if name == "W" else 1))
        for unit in _MONTHLY:
            for letter, months in (("M", 1), ("Q", 3), ("Y", 12)):
                if name == unit.replace("M", letter):
                    return cls(unit, offset.n * months)
        return cls("ns", offset.nanos) if offset.nanos % 1000 else cls("us", offset.nanos // 1000)

    def frequency(self, stamp: pd.Timestamp) -> str | int:
        """Name the grid that passes through `stamp`; the inverse of `of`."""
        if self.unit == "step":
            return self.size
        if self.elapsed:
            return to_offset(pd.Timedelta(self.size, self.unit)).freqstr
        count, name = self.size, str(self.unit)
        if self.unit == "D" and count % 7 == 0:
            count, name = count // 7, f"W-{_WEEKDAYS[stamp.day_of_week]}"
        elif self.unit in _MONTHLY and count % 12 == 0:
            count, name = count // 12, f"{name.replace('M', 'Y')}-{_MONTHS[stamp.month - 1]}"
        elif self.unit in _MONTHLY and count % 3 == 0:
            anchor = (stamp.month - 1) % 3 + (9 if name.endswith("E") else 0)
            count, name = count // 3, f"{name.replace('M', 'Q')}-{_MONTHS[anchor]}"
        return name if count == 1 else f"{count}{name}"

    def period(self, stamp: pd.Timestamp) -> str:
        """Name the pandas periods, one for each step, whose first holds `stamp`."""
        if self.unit not in _MONTHLY:
            return str(self.frequency(stamp))
        months, letter = next(pair for pair in ((12, "Y"), (3, "Q"), (1, "M")) if self.size % pair[0] == 0)
        return f"{self.size // months}{letter}"

    def readings(self, stamps: pd.Index) -> np.ndarray:
        """Return one integer for each stamp, on the clock that this grid follows."""
        if self.unit == "step":
            return stamps.to_numpy(dtype=np.int64)
        if self.elapsed:
            return stamps.as_unit(self.unit).asi8
        wall = stamps.tz_localize(None).as_unit("us").asi8
        if stamps.tz is None:
            return wall
        # Where the clocks skip midnight, the day's first moment stands for it.
        before = (stamps - pd.Timedelta(1, "s")).tz_localize(None).as_unit("us").asi8
        return np.where((wall - before > _SECOND) & (wall // DAY > before // DAY), wall - wall % DAY, wall)

    def locate(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the tick that each reading falls in, and its phase: how far past that tick it lies."""
        if self.unit == "step" or self.elapsed:
            return readings, np.zeros_like(readings)
        days = (readings // DAY).astype("datetime64[D]")
        if self.open_times:
            weeks, within = np.divmod(readings - MONDAY.astype(np.int64) * DAY, WEEK)
            ticks = weeks * len(self.open_times) + np.searchsorted(self.open_times, within, side="right") - 1
        elif self.unit == "B":
            ticks = np.busday_count(MONDAY, np.busday_offset(days, 0, roll="backward"))
        else:
            ticks = (days if self.unit == "D" else days.astype("datetime64[M]")).astype(np.int64)
        return ticks, readings - self.start_of(ticks)

    def start_of(self, ticks: np.ndarray) -> np.ndarray:
        """Return the reading of each tick; the inverse of `locate`."""
        if self.unit == "step" or self.elapsed:
            return ticks
        if self.open_times:
            weeks, slots = np.divmod(ticks, len(self.open_times))
            return MONDAY.astype(np.int64) * DAY + weeks * WEEK + np.take(self.open_times, slots)
        if self.unit == "D":
            days = ticks
        elif self.unit == "B":
            days = np.busday_offset(MONDAY, ticks)
        else:
            at_end = int(self.unit.endswith("E"))
            days = (ticks + at_end).astype("datetime64[M]").astype("datetime64[D]") - np.timedelta64(at_end, "D")
            if self.unit.startswith("B"):
                days = np.busday_offset(days, 0, roll="backward" if at_end else "forward")
        return days.astype(np.int64) * DAY

    def allows(self, phases: np.ndarray) -> np.ndarray:
        """Tell which phases exist in every tick: a time of day, or a day of the month up to the 28th."""
        return (phases >= 0) & (phases < {"MS": 28 * DAY, "open": 1}.get(self.unit, DAY))

    def index(self, readings: np.ndarray, like: pd.Index) -> pd.Index:
        """Turn readings into an index with the zone, resolution and name of `like`."""
        if self.unit == "step":
            return pd.Index(readings, name=like.name)
        index = pd.DatetimeIndex(readings.astype("M8[ns]" if self.unit == "ns" else "M8[us]"), name=like.name)
        index = index.as_unit(like.unit) if (index == index.as_unit(like.unit)).all() else index
        if like.tz is None:
            return index
        if self.elapsed:
            return index.tz_localize("UTC").tz_convert(like.tz)
        return index.tz_localize(like.tz, ambiguous=np.ones(len(index), bool), nonexistent="shift_forward")

    def following(self, index: pd.Index, count: int) -> np.ndarray:
        """Return the readings of the `count` stamps after the end of `index`."""
        tick, phase = self.locate(self.readings(index[-1:]))
        return self.start_of(tick + self.size * np.arange(1, count + 1)) + phase

    @property
    def seasons(self) -> tuple[int, ...]:
        """The natural cycles that span a whole number of steps, ascending."""
        if self.unit == "D" and self.size == 7:
            return (52,)
        if self.open_times:
            by_day = set(np.unique(np.array(self.open_times) // DAY, return_counts=True)[1].tolist())
            return tuple(sorted({*(by_day if len(by_day) == 1 else ()), len(self.open_times)} - {1}))
        by_unit = {"step": (), "ns": (), "us": (DAY, 7 * DAY), "D": (7,), "B": (5,)}
        cycles = by_unit.get(self.unit, (12,))
        return tuple(cycle // self.size for cycle in cycles if cycle % self.size == 0 and cycle > self.size)

    def calendar(self, index: pd.Index, harmonics: int = 1) -> np.ndarray:
        """Return (cos, sin) pairs of the calendar fields that vary at this frequency, and of their multiples."""
        features = []
        for field in self._calendar_fields():
            value = index.isocalendar()["week"] if field == "week" else getattr(index, field)
            angle = 2 * np.pi * value.to_numpy(dtype=np.float64) / _PERIODS[field]
            for multiple in range(1, min(harmonics, _PERIODS[field] // 2) + 1):
                features += [np.cos(multiple * angle), np.sin(multiple * angle)]
        return np.array(features, dtype=np.float32).reshape(len(features), len(index)).T

    def _calendar_fields(self) -> tuple[str, ...]:
        if self.unit == "us":
            fine = (("second", 60 * _SECOND), ("minute", _HOUR))
            return (*(field for field, cycle in fine if self.size < cycle), "hour", "day_of_week")
        if self.unit == "D":
            return ("day_of_week",) if self.size % 7 else ("week",)
        if self.unit == "B":
            return ("day_of_week", "day_of_year")
        return ("month",) if self.unit in _MONTHLY and self.size % 12 else ()


def infer_grid(stamps: pd.Index, same_item: np.ndarray) -> Grid:
    """Choose the grid for distinct stamps, ascending within each item. It need not fit them all.

    `same_item[i]` tells whether stamps i and i + 1 belong to one item.
    """
    unit = _infer_unit(stamps, same_item) if isinstance(stamps, pd.DatetimeIndex) else "step"
    ticks, _ = Grid(unit).locate(Grid(unit).readings(stamps))
    gaps, counts = np.unique(np.diff(ticks)[same_item], return_counts=True)
    # One stray stamp must not halve the step of a whole table: the step has to be common as well as short.
    step = gaps[np.argmax(4 * counts >= counts.max())]
    return Grid(unit, int(step))


def _infer_unit(stamps: pd.DatetimeIndex, same_item: np.ndarray) -> Unit:
    wall = Grid("D").readings(stamps)

    def fits(unit: Unit, count: int = len(wall)) -> bool:
        if count > _FIRST_STAMPS and not fits(unit, _FIRST_STAMPS):
            return False
        ticks, phases = Grid(unit).locate(wall[:count])
        advances = (np.diff(phases) == 0) & (np.diff(ticks) > 0)
        return bool(advances[same_item[: count - 1]].all() and Grid(unit).allows(phases).all())

    if not fits("D"):
        return "ns" if stamps.unit == "ns" and (stamps.asi8 % 1000).any() else "us"
    for unit in _MONTHLY:
        if fits(unit):
            return unit
    days = np.diff(wall)[same_item] // DAY
    skips_weekends = days.min() == 1 and (np.diff((wall // DAY + 3) // 7)[same_item] > 0).any()
    return "B" if skips_weekends and fits("B") else "D"
