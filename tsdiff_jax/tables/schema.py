"""What a fitted model remembers about its table, and what it does with later ones."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import gridding
from tsdiff_jax.tables.cells import MISSING, as_key, as_text
from tsdiff_jax.tables.columns import (
    Label,
    Roles,
    Table,
    find_column,
    find_time_column,
    flatten,
    listing,
    require_column,
)
from tsdiff_jax.tables.covariates import encode, find_categories
from tsdiff_jax.tables.doubts import check_absent, check_codes, check_untimed
from tsdiff_jax.tables.filling import fill_table
from tsdiff_jax.tables.frequency import Grid, infer_grid
from tsdiff_jax.tables.future import find_future_rows
from tsdiff_jax.tables.items import Item, SortedRows, clock, of_item, stable_hash
from tsdiff_jax.tables.long_form import is_long, widen
from tsdiff_jax.tables.public_holidays import is_holiday
from tsdiff_jax.tables.roles import assign_roles
from tsdiff_jax.tables.split_times import JOINED
from tsdiff_jax.tables.stamps import parse_stamps


@dataclasses.dataclass(frozen=True)
class Schema:
    """The role of each column of a table, and its time axis.

    Attributes:
        frequency: A pandas offset alias for dates, an integer for step numbers, None with no time axis.
        categories: (column, categories) pairs for the covariates that are one-hot encoded.
        left_out: The columns that had no role.
        day_first: The order of day and month, kept for later tables too short to settle it.
        long: Its rows are single measurements, as variable and value.
        irregular: Rows are taken at their own times, with no grid. `frequency` is then None unless they fill one.
        origin: The time from which all items count, as patients' hours do from admission.
        freq: The grid that the user asked for, onto which every table's rows are moved.
        aggregate: How rows at one time are joined. With None they are refused.
        absent: "zero" if an absent row has values of zero. Otherwise it is a gap.
        open_times: The times of the week that are on the grid, in microseconds, if others never occur.
        holidays: The country whose public holidays are a known covariate.
        cycles: The seasons that the user gave.
    """

    targets: tuple[Label, ...]
    known: tuple[Label, ...] = ()
    past: tuple[Label, ...] = ()
    static: tuple[Label, ...] = ()
    id_col: Label | None = None
    time_col: Label | None = None
    frequency: str | int | None = None
    categories: tuple[tuple[Label, tuple[str, ...]], ...] = ()
    left_out: tuple[Label, ...] = ()
    day_first: bool | None = None
    long: bool = False
    irregular: bool = False
    origin: float | None = None
    freq: str | int | None = None
    aggregate: str | None = None
    absent: str | None = None
    open_times: tuple[int, ...] = ()
    holidays: str | None = None
    cycles: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, choices in {"aggregate": gridding.AGGREGATES, "absent": ("gap", "zero")}.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"{name} / --{name} is one of {listing(choices)}; got {getattr(self, name)!r}.")
        if self.absent == "zero" and self.irregular:
            raise InputError("At uneven times no row is absent. Leave absent out, or choose another model than dhs.")
        if self.time_col is None and (self.freq or self.aggregate or self.absent == "zero"):
            raise InputError("freq, aggregate and absent need a column of times. Name it with time_col / --time-col.")

    @classmethod
    def infer(cls, table: Table, roles: Roles = Roles(), *, irregular: bool = False) -> "Schema":
        """Work out a table's schema from what the user said and what the cells hold."""
        frame = flatten(table)
        if long := is_long(frame, roles):
            frame = widen(frame, "first")
        labels = assign_roles(frame, roles)
        covariates = (*labels["known"], *labels["past"], *labels["static"])
        schema = cls(
            targets=labels["target"],
            known=labels["known"],
            past=labels["past"],
            static=labels["static"],
            id_col=next(iter(labels["id_col"]), None),
            time_col=next(iter(labels["time_col"]), None),
            categories=tuple((name, found) for name in covariates if (found := find_categories(frame[name]))),
            left_out=labels["left_out"],
            day_first=roles.day_first,
            long=long,
            irregular=irregular,
            freq=None if roles.freq is None else gridding.check_freq(roles.freq),
            aggregate=roles.aggregate,
            absent=roles.absent,
            holidays=roles.holidays,
            cycles=roles.cycles,
        )
        if schema.time_col is None:
            if schema.id_col is None:
                check_untimed(frame, schema.targets, schema.left_out)
            return schema
        schema._suggest_ids(frame)
        rows, day_first = schema._sort(frame)
        if not rows.advances.any():
            raise InputError(f"One time in {schema.time_col!r} for each series shows no frequency. Add rows.")
        if irregular:
            return dataclasses.replace(schema, frequency=_filled_grid(rows), day_first=day_first, origin=_origin(rows))
        frequency = schema.freq or infer_grid(rows.stamps, rows.advances).frequency(rows.stamps[0])
        open_times = () if roles.absent == "gap" else gridding.find_open_times(rows.stamps, frequency)
        steps = rows.steps_on(frequency, open_times)  # Refuses times that are irregular.
        if roles.absent is None and (on_grid := (steps[rows.bounds[1:] - 1] + 1).sum()) > rows.advances.sum() + len(
            rows.ids
        ):
            values = gridding.join_repeats(encode(frame, schema.targets, {}, "target")[rows.rows], rows, "first")
            check_absent(values[np.append(True, rows.advances | ~rows.same_item)], int(on_grid))
        return dataclasses.replace(schema, frequency=frequency, day_first=day_first, open_times=open_times)

    def to_json(self) -> dict[str, Any]:
        """Return the schema as plain JSON values."""
        return {name: _nest(value, list) for name, value in dataclasses.asdict(self).items()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Schema":
        """Rebuild a schema from `to_json`."""
        try:
            schema = cls(**{name: _nest(value, tuple) for name, value in saved.items()})
            Grid.of(schema.frequency)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"The saved description of the table is damaged ({error}). Fit again.") from error
        return schema

    def describe(self) -> str:
        """Say in one line how the table was understood."""
        parts = ["no time column" if self.time_col is None else f"time {self.time_col!r}"]
        if self.frequency is not None:
            parts[0] += f", frequency {self.frequency}"
            parts[0] += f", only the {len(self.open_times)} steps of a week that occur" * bool(self.open_times)
        elif self.time_col is not None:
            parts[0] += ", uneven"
        if self.id_col is not None:
            parts.append(f"id {self.id_col!r}")
        count = len(self.targets)
        parts.append(f"{count} channel{'s' * (count != 1)}: {listing(self.targets)}")
        others = {"known": self.known, "past": self.past, "static": self.static, "left out": self.left_out}
        return "; ".join(parts + [f"{role}: {listing(labels)}" for role, labels in others.items() if labels])

    def split(self, table: Table) -> list[Item]:
        """Return the items of the fitted table, or of a later one, in order of first appearance."""
        frame, categories = flatten(self.wide(table)), dict(self.categories)
        values = encode(frame, self.targets, {}, "target")
        known = encode(frame, self.known, categories, "known")
        past = encode(frame, self.past, categories, "past")
        check_codes(values, self.targets)
        rows, _ = self._sort(frame)
        static = [np.empty((len(rows.ids), 0))]
        for name in self.static:
            static.append(rows.per_item(encode(frame, [name], categories, "static")[rows.rows], name))
        timed = [part[rows.rows] for part in (values, known, past)]
        if self.aggregate:
            of_covariates = self.aggregate if self.aggregate in ("first", "last") else "mean"
            timed = list(map(gridding.join_repeats, timed, [rows] * 3, (self.aggregate, of_covariates, of_covariates)))
        if self.irregular:
            return rows.as_they_come(timed, np.concatenate(static, axis=1))
        return rows.to_items(self.frequency, self.open_times, timed, np.hstack(static), self.absent == "zero")

    def wide(self, table: Table) -> Table:
        """Return a table with a column for each variable. One that a later table never measured is empty."""
        aggregate = self.aggregate or ("mean" if self.irregular else None)
        if not self.long or (wide := widen(frame := flatten(table), aggregate)) is frame:
            return table
        return wide.assign(
            **{
                str(name): np.nan
                for name in (*self.targets, *self.past, *self.static)
                if find_column(wide, name) is None
            }
        )

    def time_deltas(self, index: pd.Index) -> np.ndarray:
        """Return the time from the row before, or for the first row from the origin."""
        times = clock(index)
        if self.origin is not None and times[0] < self.origin:
            raise InputError(f"The time {index[0]} is before {self.origin:g}, at which the fitted series start.")
        return np.diff(times, prepend=times[0] if self.origin is None else self.origin).astype(np.float32)

    def future_index(self, item: Item, horizon: int) -> pd.Index:
        """Return the `horizon` times that follow an item, on its own calendar."""
        if self.frequency is None:
            return pd.RangeIndex(horizon) + (item.index[-1] + 1)
        return self.grid.index(self.grid.following(item.index, horizon), like=item.index)

    def future_known(self, future: Table | None, items: Sequence[Item], horizon: int) -> list[np.ndarray]:
        """Return each item's known covariates over the horizon, (horizon, feature), from a future table."""
        if not self.known:
            if future is not None:
                raise InputError("A future table was given, but no column is known. Name some with known / --known.")
            return [np.empty((horizon, 0)) for _ in items]
        if future is None:
            raise InputError(
                f"The known columns {listing(self.known)} need values for the next {horizon} steps. "
                "Pass a table of them with future / --future."
            )
        try:
            frame = flatten(future)
            frame = frame.iloc[find_future_rows(self._sort(frame)[0], items, self.frequency, self.grid, horizon)]
            blocks = [encode(frame, [name], dict(self.categories), "known") for name in self.known]
            for name, block in zip(self.known, blocks, strict=True):
                if (gaps := np.isnan(block[:, 0])).any():
                    number, step = divmod(int(gaps.argmax()), horizon)
                    time = self.future_index(items[number], horizon)[step]
                    raise InputError(f"{name!r} has no value at {time}{of_item(items[number].id)}. Fill it in.")
        except InputError as error:
            raise InputError(f"In the future table: {error}") from None
        return list(np.concatenate(blocks, axis=1).reshape(len(items), horizon, -1))

    def calendar(self, index: pd.Index, harmonics: int = 1) -> np.ndarray:
        """Return float32 (time, feature): (cos, sin) pairs whose periods depend on the frequency alone."""
        uneven_dates = self.frequency is None and isinstance(index, pd.DatetimeIndex)
        return Grid.of("h" if uneven_dates else self.frequency).calendar(index, harmonics)

    def holiday_flags(self, index: pd.Index) -> np.ndarray:
        """Return a float32 column that is 1 on public holidays, or no column if no country was named."""
        if self.holidays is None:
            return np.zeros((len(index), 0), np.float32)
        if not isinstance(index, pd.DatetimeIndex) or not (self.irregular or self.grid.shows_days):
            raise InputError("holidays / --holidays needs dates that are a day apart or less. Leave it out.")
        return is_holiday(index, self.holidays).astype(np.float32)[:, None]

    @property
    def grid(self) -> Grid:
        """The steps that every item's times lie on."""
        return Grid.of(self.frequency, self.open_times)

    @property
    def seasons(self) -> tuple[int, ...]:
        """The cycle lengths in steps, ascending: the user's, or else the natural ones."""
        return self.cycles or self.grid.seasons

    def fill(
        self,
        table: Table,
        items: Sequence[Item],
        filled: Sequence[np.ndarray],
        extra: Mapping[str, Sequence[np.ndarray]] | None = None,
        add_rows: bool = True,
    ) -> pd.DataFrame:
        """Return the table in its own layout, with its missing target cells replaced and its absent rows added.

        `filled[i]` is (time, channel) on `items[i].index`. Each `extra` entry has the same layout and
        adds a column NAME-KEY for every target.
        """
        return fill_table(self, table, items, filled, extra or {}, add_rows).table

    def _sort(self, frame: pd.DataFrame) -> tuple[SortedRows, bool | None]:
        ids = None if self.id_col is None else require_column(frame, self.id_col, "id")
        times = None if self.time_col is None else self.time_column(frame)
        used = self._rows_in_use(frame, ids if times is None else times)
        stamps, day_first = None, self.day_first
        if times is not None:
            stamps, day_first = parse_stamps(
                times.iloc[used], day_first, real=self.irregular or isinstance(self.freq, int)
            )
            stamps = stamps.rename(None if times.name in ("", "index", "(index)", JOINED) else times.name)
            dated = isinstance(stamps, pd.DatetimeIndex)
            if self.frequency is not None and dated != isinstance(self.frequency, str):
                found, fitted = ("dates", "step numbers") if dated else ("step numbers", "dates")
                raise InputError(f"Column {times.name!r} holds {found}, but the model was fitted on {fitted}.")
            if self.freq is not None and dated != isinstance(self.freq, str):
                raise InputError(f"freq is {self.freq!r}, but {times.name!r} holds {'dates' if dated else 'numbers'}.")
        rows = SortedRows.sort(used, None if ids is None else ids.iloc[used], stamps)
        if self.freq is not None:
            rows = dataclasses.replace(rows, stamps=gridding.to_steps(rows, self.freq), gridded=True)
        elif isinstance(stamps, pd.DatetimeIndex) and not self.irregular:
            rows = gridding.without_jitter(rows)
        if not self.aggregate:
            rows.refuse_repeats()
        return rows, day_first

    def _suggest_ids(self, frame: pd.DataFrame) -> None:
        """Refuse times that mostly repeat, if a text column tells their rows apart."""
        if (
            self.id_col is None
            and self.left_out
            and not self.aggregate
            and frame[self.time_col].duplicated().mean() > 0.3
        ):
            for label in self.left_out:
                if not frame.duplicated([label, self.time_col]).any() and frame[label].duplicated().mean() > 0.5:
                    raise InputError(
                        f"The times in {self.time_col!r} repeat, once for each {label!r}. If those are separate "
                        f"series, pass id_col={label!r} / --id-col {label}."
                    )

    def time_column(self, frame: pd.DataFrame) -> pd.Series:
        """Find the time column, which a later table may keep in its index or under another name."""
        assert self.time_col is not None
        if (label := find_column(frame, self.time_col)) is None:
            taken = {*self.targets, *self.known, *self.past, *self.static, *self.left_out, self.id_col}
            label = find_time_column(frame, [label for label in frame.columns if label not in taken])
        return require_column(frame, self.time_col if label is None else label, "time")

    def _rows_in_use(self, frame: pd.DataFrame, key: pd.Series | None) -> np.ndarray:
        """Return the positions of all rows but those with neither a time (or id) nor a value."""
        if key is None:
            return np.arange(len(frame))
        blank = key.isna().to_numpy() if key.dtype.kind in "iufM" else (as_text(key) == "").to_numpy()
        spacers = frame[blank]
        for name in (*self.targets, *self.known, *self.past) if blank.any() else ():
            if (label := find_column(frame, name)) is not None:
                spacers = spacers[as_text(spacers[label]).str.lower().isin(MISSING)]
        if len(spacers) == len(frame):
            raise InputError(f"Column {key.name!r} is empty in every row. Fill it in.")
        return np.delete(np.arange(len(frame)), spacers.index)


def _filled_grid(rows: SortedRows) -> str | int | None:
    """Return the frequency of a grid that holds all rows and is at least half full."""
    if rows.stamps.dtype.kind == "f":
        return None
    frequency = infer_grid(rows.stamps, rows.advances).frequency(rows.stamps[0])
    try:
        return frequency if (rows.steps_on(frequency)[rows.bounds[1:] - 1] + 1).sum() <= 2 * len(rows.rows) else None
    except InputError:
        return None


def _origin(rows: SortedRows) -> float | None:
    """Many items whose times all lie near zero, for their length, share a clock."""
    if len(rows.ids) < 10 or isinstance(rows.stamps, pd.DatetimeIndex):
        return None
    times = clock(rows.stamps)
    longest = (times[rows.bounds[1:] - 1] - times[rows.bounds[:-1]]).max()
    return float(min(times.min(), 0)) if np.abs(times).max() <= 1.5 * longest else None


def step_number(schema: Schema, label: Hashable) -> int:
    """Return a number in [0, 2**32) for an index label, whatever its resolution, zone or process."""
    if isinstance(schema.frequency, str):
        return stable_hash(int(pd.Timestamp(label).to_datetime64().astype("datetime64[us]").astype(np.int64)))
    return stable_hash(as_key(label))


def _nest(value: Any, container: type) -> Any:
    return container(_nest(part, container) for part in value) if isinstance(value, list | tuple) else value
