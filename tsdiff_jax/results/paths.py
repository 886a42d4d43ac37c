"""The sampled paths of one item, stored as only the drawn cells."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.series import Scaler
from tsdiff_jax.tables import Item

_VALUES_AT_ONCE = 250_000
_FEWEST_ON_DEVICE = 10_000_000  # the host reduces fewer values sooner than a reduction compiles


def stays_on_device(items: int, values_each: int) -> bool:
    """Tell whether draws are worth keeping on the accelerator, to be reduced there."""
    return values_each >= _FEWEST_ON_DEVICE and parallel.has_room(4 * items * values_each)


@dataclass(frozen=True, eq=False)
class Paths:
    """Draws stay standardised, in float32, and are brought to the data's units a chunk at a time.

    Attributes:
        given: `(time, channel)` values, with NaN in the cells that were drawn.
        draws: `(sample, cell)`, for those cells row by row. A JAX array gives its mean and quantiles on its device.
        support: what draws are clipped, rounded or wrapped to.
        before: the steps that led up to a forecast, for plots.
    """

    id: Hashable
    index: pd.Index
    given: np.ndarray
    draws: Any
    scaler: Scaler
    support: Support
    before: Item | None = None

    @classmethod
    def blank(cls, item: Item, support: Support, before: Item | None = None) -> "Paths":
        """Return no paths yet for the missing cells of an item."""
        return cls.of_cells(item.id, item.index, item.values, support, before)

    @classmethod
    def of_cells(
        cls, name: Hashable, index: pd.Index, given: np.ndarray, support: Support, before: Item | None
    ) -> "Paths":
        """Return no paths yet for the cells that are NaN in `given`."""
        none = np.zeros((0, np.isnan(given).sum()))
        return cls(name, index, given, none, _same(given), support, before)

    def holding(self, draws: np.ndarray, scaler: Scaler | None = None) -> "Paths":
        """Fill a blank with standardised draws and their scaler, or with draws in the data's units."""
        held = replace(self, draws=draws.reshape(len(draws), -1), scaler=scaler or self.scaler)
        if not self.support.rising.any():
            return held
        return replace(held, draws=self.support.keep_rising(self.given, held.drawn()), scaler=_same(self.given))

    def overruled(self, blank: "Paths") -> "Paths":
        """Return these paths for a blank that is given some of the cells that they drew."""
        if (wanted := np.isnan(blank.given)[np.isnan(self.given)]).all():
            return self
        return replace(blank, draws=self.draws[:, wanted], scaler=self.scaler)

    def at_steps(self, steps: np.ndarray, channels: Any = slice(None)) -> "Paths":
        """Return some steps and channels."""
        missing = np.isnan(self.given)
        numbers = np.where(missing, np.cumsum(missing).reshape(missing.shape) - 1, -1)[steps][:, channels]
        scaler = Scaler(self.scaler.location[channels], self.scaler.scale[channels])
        parts = self.index[steps], self.given[steps][:, channels], self.draws[:, numbers[numbers >= 0]]
        return Paths(self.id, *parts, scaler, self.support.of(channels), self.before)

    def some(self, samples: slice) -> "Paths":
        return replace(self, draws=self.draws[samples])

    def drawn(self) -> np.ndarray:
        """Return `(sample, cell)` in the data's units."""
        return self._restore(self.draws, np.flatnonzero(np.isnan(self.given)))

    def in_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return each path's values at some flat positions, drawn or given."""
        found = np.tile(self.given.ravel()[cells], (len(self.draws), *[1] * cells.ndim))
        missing = np.isnan(self.given).ravel()
        drawn = cells[missing[cells]]
        found[:, missing[cells]] = self._restore(self.draws[:, np.cumsum(missing)[drawn] - 1], drawn)
        return found

    def values(self) -> np.ndarray:
        """Return `(sample, time, channel)`."""
        if self.draws.shape[1] < self.given.size:
            return self._by_cell(lambda drawn, channels: drawn, len(self.draws))
        return self.support.snap(self.scaler.restore(self.draws.reshape(-1, *self.given.shape)))

    def mean(self) -> np.ndarray:
        """Return the `(time, channel)` mean. An angle's is taken around its circular mean."""
        if isinstance(self.draws, jax.Array) and self.support.is_interval:
            limits = self.scaler.standardise(self.support.limits)[:, np.nonzero(np.isnan(self.given))[1]]
            return replace(self, draws=np.asarray(_clipped_mean(self.draws, *limits))).values()[0]
        return self._statistic(lambda drawn: drawn.mean(axis=0), 1, self.support.continuous())[0]

    def quantiles(self, levels: Sequence[float], method: Any = "weibull") -> np.ndarray:
        """Return `(level, time, channel)`. An angle's go clockwise around its circular mean, and may cross zero."""
        if not all(0 <= level <= 1 for level in levels):
            raise InputError(f"Quantiles lie between 0 and 1, got {list(levels)}.")
        said = np.where((len(self.draws) > 1) | np.equal(levels, 0.5), 1, np.nan)[:, None]  # one path is no interval
        if isinstance(self.draws, jax.Array) and self.support.is_interval:
            # NumPy's estimators all interpolate between two order statistics, so only those leave the device.
            ranks = np.quantile(np.arange(len(self.draws)), levels, method=method)
            below, above = np.split(self._order_statistics(np.hstack([np.floor(ranks), np.ceil(ranks)])), 2)
            return below + (ranks % 1)[:, None, None] * (above - below)
        return self._statistic(
            lambda drawn: said * np.quantile(drawn, levels, 0, method=method), len(levels), self.support
        )

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the flat positions of some drawn cells, and their `(sample, cell)` values in the data's units."""
        cells = np.flatnonzero(np.isnan(self.given))
        size = max(_VALUES_AT_ONCE // max(len(self.draws), 1), 1)
        for first in range(0, len(cells), size):
            part = slice(first, first + size)
            yield cells[part], self._restore(self.draws[:, part], cells[part])

    def _order_statistics(self, ranks: np.ndarray) -> np.ndarray:
        return replace(self, draws=np.asarray(jnp.sort(self.draws, axis=0, stable=False)[ranks.astype(int)])).values()

    def _restore(self, draws: np.ndarray, cells: np.ndarray) -> np.ndarray:
        channel = cells % self.given.shape[1]
        drawn = Scaler(self.scaler.location[channel], self.scaler.scale[channel]).restore(draws)
        return self.support.of(channel).snap(drawn)

    def _statistic(self, reduce: Callable[[np.ndarray], np.ndarray], count: int, support: Support) -> np.ndarray:
        def of_chunk(drawn: np.ndarray, channels: np.ndarray) -> np.ndarray:
            own = support.of(channels)
            return own.snap(reduce(own.centred(drawn)))

        return self._by_cell(of_chunk, count)

    def _by_cell(self, reduce: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int) -> np.ndarray:
        result = np.tile(self.given.ravel(), (count, 1))
        for cells, drawn in self.chunks():
            result[:, cells] = reduce(drawn, cells % self.given.shape[1])
        return result.reshape(count, *self.given.shape)


def _same(given: np.ndarray) -> Scaler:
    return Scaler(np.zeros(given.shape[1]), np.ones(given.shape[1]))


@jax.jit
def _clipped_mean(draws: jax.Array, low: np.ndarray, high: np.ndarray) -> jax.Array:
    return draws.clip(low, high).mean(axis=0, keepdims=True)
