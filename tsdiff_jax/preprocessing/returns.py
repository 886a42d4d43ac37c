"""Prices as log returns, and back."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Label, Names, positions
from tsdiff_jax.tables.items import of_item

Prices = Names | Mapping[Label, Label] | bool


class Returns(NamedTuple):
    """Each of the `priced` channels is modelled as the log of its ratio to the last value of its `base`."""

    priced: np.ndarray
    base: np.ndarray

    @classmethod
    def of(cls, prices: Prices, columns: Sequence[Label]) -> "Returns":
        """A column is its own base, unless a mapping gives another. True means every column."""
        if isinstance(prices, bool | str | int):
            prices = list(columns) if prices is True else [] if prices is False else [prices]
        named = prices.items() if isinstance(prices, Mapping) else ((name, name) for name in prices)
        pairs = [positions(columns, pair, "price") for pair in named]
        bases = {base: base for _, base in pairs} | {pair[0]: pair[1] for pair in pairs}
        if chained := [base for base in bases.values() if bases[base] != base]:
            raise InputError(f"{columns[chained[0]]!r} is a base for other prices, so it must be its own base.")
        return cls(np.array(list(bases), int), np.array(list(bases.values()), int))

    def encode(self, item: Item) -> np.ndarray:
        """Return the item's values with returns for prices. One that follows a gap spans it."""
        if not self.priced.size:
            return item.values
        if (wrong := np.argwhere(item.values[:, self.priced] <= 0)).size:
            raise InputError(
                f"Log returns need positive prices, and one at {item.index[wrong[0, 0]]}{of_item(item.id)} is not."
            )
        values = item.values.copy()
        values[:, self.priced] = np.log(
            values[:, self.priced] / pd.DataFrame(values[:, self.base]).ffill().shift().to_numpy()
        )
        return values

    def decode(self, paths: np.ndarray, before: Item) -> np.ndarray:
        """Turn `(sample, time, channel)` returns into prices that follow the last ones of `before`."""
        last = pd.DataFrame(before.values[:, self.base]).ffill().to_numpy()[-1]
        if np.isnan(last).any():
            raise InputError(f"A price{of_item(before.id)} has no recent value for its returns to start from.")
        growth = np.cumsum(paths[..., self.base], axis=1) - paths[..., self.base]
        paths[..., self.priced] = last * np.exp(growth + paths[..., self.priced])
        return paths
