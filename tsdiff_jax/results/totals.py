"""Sums of paths over items."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.tables import Schema
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import listing, positions


def sum_paths(paths: Sequence[Paths], schema: Schema, by: Any) -> list[Paths]:
    """Return the total of each group of items, in the order in which the groups appear."""
    groups: dict[Hashable, list[Paths]] = {}
    for one, name in zip(paths, _group_names(paths, schema, by), strict=True):
        if pd.isna(name):
            raise InputError(f"The item {one.id!r} has no group. Pass by= a mapping from every id to its group.")
        groups.setdefault(name, []).append(one)
    return [_total(name, members) for name, members in groups.items()]


def _group_names(paths: Sequence[Paths], schema: Schema, by: Any) -> list[Any]:
    if by is None:
        return ["total"] * len(paths)
    if isinstance(by, Mapping | pd.Series):
        names = {as_key(item): name for item, name in by.items()}
        return [names.get(as_key(one.id)) for one in paths]
    if not schema.static or paths[0].before is None:
        raise InputError(f"{by!r} is no static column of a forecast. Pass by= a mapping from each id to its group.")
    column, categories = positions(schema.static, by, "static")[0], dict(schema.categories)
    first = sum(len(categories.get(name, [name])) for name in schema.static[:column])
    static = np.stack([one.before.static[first:] for one in paths if one.before])
    if (own := categories.get(schema.static[column])) is None:
        return [int(value) if value.is_integer() else value for value in static[:, 0].tolist()]
    return [None if np.isnan(row[0]) else own[row.argmax()] for row in static[:, : len(own)]]


def _total(name: Hashable, members: Sequence[Paths]) -> Paths:
    first = max(members, key=lambda one: one.index[-1])
    if others := [one.id for one in members if not one.index.equals(first.index)]:
        raise InputError(
            f"Items can be summed only at the same times, and {listing(others)} have other times than {first.id!r}. "
            "Leave them out of the table, or add their missing rows."
        )
    given, values = (sum(part) for part in ((one.given for one in members), (one.values() for one in members)))
    before = first.before
    if before is not None:
        earlier = (one.before.at(before.index).values for one in members if one.before)
        before = replace(before, id=name, values=np.asarray(sum(earlier)))
    units, limits = np.array([one.support.unit for one in members]), sum(one.support.limits for one in members)
    support = Support.unlimited(units.shape[1])._replace(
        limits=np.asarray(limits), unit=units[0] * (units == units[0]).all(axis=0)
    )
    blank = Paths.of_cells(name, first.index, np.asarray(given), support, before)
    return blank.holding(np.asarray(values)[:, np.isnan(given)])
