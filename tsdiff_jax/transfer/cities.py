"""A city's tables, checked and matched by label."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.series import Scaler
from tsdiff_jax.tables import Item, Roles, Schema
from tsdiff_jax.tables.cells import as_key, as_text, to_numbers
from tsdiff_jax.tables.columns import Table, as_pandas, listing, simplify

MAX_REGIONS = 2000  # in a city, and in all sources together
_NEAREST = 5


@dataclass(frozen=True, eq=False)
class City:
    """A dated table with a column for each region, and at most one of three ways to say which are neighbours.

    The other tables have a row for each region, labelled by their index or one of their columns. An array is taken in
    the order of the table's columns.

    Args:
        table: the data.
        graph: the weights of edges, with a column for each region too.
        features: numbers that describe a region, such as its population, its area and its mix of points of interest.
        distances: like `graph`.
        coordinates: an x and a y.
        day_first: whether 03/04/2021 is in April, if no other date settles it.
    """

    table: Table
    graph: Table | None = None
    features: Table | None = None
    distances: Table | None = None
    coordinates: Table | None = None
    day_first: bool | None = None


class CityGraph(NamedTuple):
    """A city as arrays. `closeness` ranks the regions near each, and is zero for the rest."""

    schema: Schema
    item: Item
    weights: np.ndarray
    closeness: np.ndarray
    features: pd.DataFrame

    @classmethod
    def of(cls, city: City | Table) -> "CityGraph":
        city = city if isinstance(city, City) else City(city)
        schema = Schema.infer(city.table, Roles(day_first=city.day_first, absent="gap"))
        if (
            schema.id_col is not None
            or not schema.seasons
            or not isinstance(schema.frequency, str)
            or len(schema.seasons) < 2
        ):
            raise InputError("A city needs one column for each region, and dates at steps that divide a day.")
        regions = schema.targets
        if len(regions) > MAX_REGIONS:
            raise InputError(f"The city has {len(regions):,} regions, and the limit is {MAX_REGIONS:,}.")
        features = (
            pd.DataFrame(index=range(len(regions)))
            if city.features is None
            else _by_region(city.features, regions, "features")
        )
        return cls(schema, schema.split(city.table)[0], *_edges(city, regions), features)

    @property
    def day(self) -> np.ndarray:
        """The number of each row's day, among the days that have a value."""
        dates = self.item.index.normalize()
        return np.searchsorted(dates[~np.isnan(self.item.values).all(axis=1)].unique(), dates, side="right") - 1

    def first_days(self, days: int) -> "CityGraph":
        return self._replace(item=self.item.until(int((self.day < days).sum())))

    def scaler(self) -> Scaler:
        """A region that has so far been still gets a tenth of the city's usual spread, or more."""
        own = Scaler.fit(self.item.values)
        spread = np.where(np.fmax.reduce(self.item.values) > np.fmin.reduce(self.item.values), own.scale, 0)
        return replace(own, scale=np.maximum(spread, 0.1 * spread.mean() or 1))

    def hours(self) -> np.ndarray:
        """Return `(day, hour, region)` means."""
        means = pd.DataFrame(self.item.values).groupby([self.day, self.item.index.hour]).mean()
        whole = means.reindex(pd.MultiIndex.from_product([range(self.day.max() + 1), range(24)]))
        return whole.to_numpy().reshape(-1, 24, means.shape[1])


def _edges(city: City, regions: tuple[Any, ...]) -> tuple[np.ndarray, np.ndarray]:
    if sum(part is not None for part in (city.graph, city.distances, city.coordinates)) > 1:
        raise InputError("Give a city only one of graph, distances and coordinates.")
    apart = ~np.eye(len(regions), dtype=bool)
    if city.distances is None and city.coordinates is None:
        given = 0 * apart if city.graph is None else _by_region(city.graph, regions, "graph", square=True).to_numpy()
        weights = np.maximum(given, given.T) * apart
        scaled = weights / max(weights.max(), 1e-12)
        return weights, scaled + scaled @ scaled / len(regions)
    if city.distances is not None:
        distances = _by_region(city.distances, regions, "distances", square=True).to_numpy()
    else:
        places = _by_region(city.coordinates, regions, "coordinates").to_numpy()
        distances = np.linalg.norm(places[:, None] - places, axis=-1)
    near = apart & (np.where(apart, distances, np.inf).argsort(axis=1).argsort(axis=1) < _NEAREST)
    unit = max(np.median(distances[near]), 1e-12) if near.any() else 1
    weights = near * np.exp(-((distances / unit) ** 2))
    return np.maximum(weights, weights.T), apart / (1 + distances / unit)


def _by_region(table: Table, regions: tuple[Any, ...], name: str, *, square: bool = False) -> pd.DataFrame:
    """Return the numbers of each region in turn. Labels match as column names do, whatever their case."""
    wanted = [as_key(region) for region in regions]
    frame = _labelled(table, wanted, name, square)
    spellings = {simplify(one): one for one in wanted}

    def matched(label: Any) -> str:
        return as_key(label) if as_key(label) in wanted else spellings.get(simplify(as_key(label)), as_key(label))

    frame = frame.rename(index=matched, columns=matched if square else as_key)
    for labels in (frame.index, frame.columns)[: 1 + square]:
        absent, strange = [one for one in wanted if one not in labels], [one for one in labels if one not in wanted]
        if absent or labels.has_duplicates:
            fault = f"lacks {listing(absent)}" if absent else f"repeats {listing(labels[labels.duplicated()])}"
            raise InputError(
                f"The {name} {fault}" + (f", and has {listing(strange)}, which the table has not." if strange else ".")
            )
    numbers = frame[wanted if square else frame.columns].reset_index(drop=True).apply(to_numbers)
    frame = numbers.set_axis(frame.index).loc[wanted]
    if square and not (frame >= 0).all(axis=None):
        raise InputError(f"The {name} must have a number of at least 0 in every cell.")
    if name == "coordinates" and frame.isna().any(axis=None):
        raise InputError("The coordinates have an empty cell. Fill it in.")
    return frame


def _labelled(table: Table, wanted: list[str], name: str, square: bool) -> pd.DataFrame:
    """Return the table with the regions' labels as its index."""
    frame = as_pandas(table)
    if isinstance(table, np.ndarray | list):
        if len(frame) != len(wanted) or (square and frame.shape[1] != len(wanted)):
            raise InputError(f"The {name} has shape {frame.shape}, but the table has {len(wanted)} regions.")
        return frame.set_axis(wanted).set_axis(wanted if square else frame.columns, axis="columns")
    if not isinstance(frame.index, pd.RangeIndex):
        return frame
    frame = frame[frame.apply(as_text).ne("").any(axis=1)]
    if square and len(frame) == frame.shape[1]:
        return frame.set_axis(frame.columns)
    known = set(map(simplify, wanted))
    free = [column for column in frame if not (square and simplify(column) in known)] or list(frame)
    matches = {column: len(known & {simplify(as_key(cell)) for cell in frame[column]}) for column in free}
    best = max(matches, key=matches.__getitem__)
    numbered = not square and matches[best] < len(wanted) and wanted == list(map(as_key, frame.index))
    return frame if numbered else frame.set_index(best)
