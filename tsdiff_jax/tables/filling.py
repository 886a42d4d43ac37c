"""Put drawn values back into the table that they belong to."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables.cells import to_numbers
from tsdiff_jax.tables.columns import Label, Table, as_pandas, flatten, require_column
from tsdiff_jax.tables.items import Item


def fill_table(
    table: Table,
    targets: Sequence[Label],
    items: Sequence[Item],
    filled: Sequence[np.ndarray],
    extra: Mapping[str, Sequence[np.ndarray]],
) -> pd.DataFrame:
    """Return a copy of the table with its missing target cells filled, and the extra columns added."""
    result = as_pandas(table).copy()
    frame = flatten(result)
    rows = np.concatenate([item.rows for item in items])

    def by_row(arrays: Sequence[np.ndarray]) -> np.ndarray:
        cells = np.full((len(frame), len(targets)), np.nan)
        cells[rows] = np.concatenate([np.asarray(a)[item.steps] for item, a in zip(items, arrays, strict=True)])
        return cells

    drawn, extra_cells = by_row(filled), {suffix: by_row(arrays) for suffix, arrays in extra.items()}
    added = {}
    for channel, target in enumerate(targets):
        column = require_column(frame, target, "target")
        observed = to_numbers(column)
        if (gaps := np.isnan(observed)).any():
            position = frame.columns.get_loc(column.name)
            if position >= result.shape[1]:
                raise InputError(f"The target {target!r} is in the index. Make it a column with reset_index().")
            # Widening float32 would spell an observed 0.1 as 0.10000000149.
            dtype = np.float32 if column.dtype == np.float32 else np.float64
            result.isetitem(position, np.where(gaps, drawn[:, channel], observed).astype(dtype))
        for suffix, cells in extra_cells.items():
            name = f"{column.name}-{suffix}"
            if name in frame.columns or name in added:
                raise InputError(f"The table already has a column {name!r}. Rename or remove it.")
            added[name] = cells[:, channel]
    return pd.concat([result, pd.DataFrame(added, index=result.index)], axis="columns") if added else result
