"""What an imputer returns."""

from collections.abc import Sequence

import pandas as pd

from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.samples import Levels, Samples, interval_quantiles
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.columns import Table


class Imputation(Samples):
    """`Samples` of a table with gaps. Observed cells are the same in every path."""

    def __init__(
        self, paths: Sequence[Paths], schema: Schema, first_sample: int, table: Table, items: Sequence[Item]
    ) -> None:
        super().__init__(paths, schema, first_sample)
        self._table, self._items = table, items

    def to_table(self, level: Levels = None) -> pd.DataFrame:
        """Return the table as it was given, with medians in its gaps. A `level` adds NAME-lo-90 and NAME-hi-90."""
        ends = interval_quantiles(level)
        quantiles = [paths.quantiles([0.5, *ends.values()]) for paths in self.paths]
        filled, *extra = zip(*quantiles, strict=True)
        return self._schema.fill(self._table, self._items, filled, dict(zip(ends, extra, strict=True)))
