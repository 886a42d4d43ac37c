"""What an imputer returns."""

from collections.abc import Sequence

import pandas as pd

from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.samples import Levels, Samples, interval_quantiles
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.columns import Table
from tsdiff_jax.tables.filling import Filled, fill_table


class Imputation(Samples):
    """`Samples` of a table with gaps. Observed cells are the same in every path."""

    def __init__(
        self, paths: Sequence[Paths], schema: Schema, first_sample: int, table: Table, items: Sequence[Item]
    ) -> None:
        super().__init__(paths, schema, first_sample)
        self._table, self._items = table, items

    def to_table(self, level: Levels = None, *, add_rows: bool = True) -> pd.DataFrame:
        """Return the table in the layout that it was given, with medians in its gaps.

        Args:
            level: adds the ends of an interval for each target, such as NAME-lo-90 and NAME-hi-90.
            add_rows: also give a row to each step of the grid that has none, in its place in the table's order.
        """
        return self.filled(level, add_rows=add_rows).table

    def filled(self, level: Levels = None, *, add_rows: bool = True) -> Filled:
        """Return `to_table`, and which row of the given table each of its rows is."""
        ends = interval_quantiles(level)
        medians, *extra = zip(*(paths.quantiles([0.5, *ends.values()]) for paths in self.paths), strict=True)
        return fill_table(
            self._schema, self._table, self._items, medians, dict(zip(ends, extra, strict=True)), add_rows
        )
