"""What sampling returns."""

import copy
import html
import numbers
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.questions import Questions
from tsdiff_jax.results.totals import sum_paths
from tsdiff_jax.tables import Schema
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import Label, Names, Table, listing
from tsdiff_jax.tables.frequency import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VALUES_IN_BLOCK = 1_000_000

Levels = float | Sequence[float] | None


class Samples(Questions):
    """Sampled paths in the data's own units. With many items, `samples[id]` is one item's.

    Quantiles are NumPy's "weibull" ones: the k-th of n draws stands at k / (n + 1). A 90 % interval then holds a new
    draw 90 % of the time, where NumPy's default gives 88 % for 100 draws.
    """

    def __init__(self, paths: Sequence[Paths], schema: Schema, first_sample: int = 0, *, joint: bool = False) -> None:
        self.first_sample, self._joint = first_sample, joint
        self.paths, self.columns, self._schema = list(paths), pd.Index(schema.targets), schema
        self._by_id = {as_key(one.id): one for one in paths}

    @property
    def ids(self) -> list[Hashable]:
        """The ids of the items, which are `[None]` for a table with no id column."""
        return [one.id for one in self.paths]

    @property
    def num_samples(self) -> int:
        """The number of paths of each item."""
        return len(self.paths[0].draws)

    @property
    def cells(self) -> int:
        """The values drawn for each path, over all items."""
        return sum(one.draws.shape[1] for one in self.paths)

    @property
    def values(self) -> np.ndarray:
        """One item's paths, `(sample, time, channel)`."""
        return self._only.values()

    @property
    def index(self) -> pd.Index:
        """One item's times."""
        return self._only.index

    def __getitem__(self, item_id: Hashable) -> "Samples":
        if as_key(item_id) not in self._by_id:
            raise KeyError(f"There is no item {item_id!r}; the ids are {listing(self.ids)}.")
        return Samples([self._by_id[as_key(item_id)]], self._schema, self.first_sample)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.ids)

    def __repr__(self) -> str:
        extent = f"{len(self.paths)} items" if len(self.paths) > 1 else f"{len(self.index)} steps"
        return f"Samples({self.num_samples} paths, {extent}, columns {listing(self.columns)})"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.to_frame().to_html(max_rows=10, index=False)}"

    def sum_items(self, by: Any = None) -> "Samples":
        """Return the paths of the total over all items, whose id is "total", or of the total of each group.

        Args:
            by: a static column of a forecast, or a mapping from each id to its group.
        """
        if len(self.paths) > 1 and not self._joint:
            warnings.warn(
                "These items were drawn independently, so the intervals of their total are too narrow if they move "
                "together. A default Forecaster that is fitted on many items draws them jointly.",
                stacklevel=2,
            )
        return Samples(sum_paths(self.paths, self._schema, by), self._schema, self.first_sample, joint=True)

    def mean(self) -> pd.DataFrame:
        """Return a frame of times by channels. With many items, its index is (id, time)."""
        return self._wide(Paths.mean)

    def median(self) -> pd.DataFrame:
        """Return the median of each cell, in a frame like `mean`'s."""
        return self.quantile(0.5)

    def quantile(self, q: float | Sequence[float], *, method: Any = "weibull") -> pd.DataFrame:
        """Return a frame like `mean`'s. Several quantiles are stacked under an outer index."""
        if isinstance(q, numbers.Real):
            return self._wide(lambda paths: paths.quantiles([float(q)], method)[0])
        return pd.concat({one: self.quantile(one, method=method) for one in _listed(q)}, names=["quantile"])

    def to_frame(self, level: Levels = 90, quantiles: Levels = None) -> pd.DataFrame:
        """Return rows of `unique_id, ds, mean, median`, then `lo-90, hi-90` for a level and `q-0.1` for a quantile.

        Without an id column, `unique_id` is the channel's name. Items with several channels add `variable`.
        """
        wanted = {"median": 0.5} | interval_quantiles(level) | {f"q-{q:g}": q for q in _listed(quantiles)}
        statistics = [np.concatenate([one.mean()[None], one.quantiles(list(wanted.values()))]) for one in self.paths]
        return self.by_cell(["mean", *wanted], statistics)

    def by_cell(self, names: Sequence[str], arrays: Sequence[np.ndarray]) -> pd.DataFrame:
        """Return rows like `to_frame`'s, with a column for each name, from each item's `(name, time, channel)`."""
        return self._keys().assign(**dict(zip(names, _by_row(arrays), strict=True)))

    def paths_frame(self) -> pd.DataFrame:
        """Return every drawn value, as rows of `unique_id, ds, sample, value`."""
        drawn = _by_row([np.isnan(one.given)[None] for one in self.paths])[0]
        values = np.hstack([_drawn_by_channel(one) for one in self.paths])
        keys = self._keys()[drawn]
        rows = keys.iloc[np.tile(np.arange(len(keys)), self.num_samples)].reset_index(drop=True)
        return rows.assign(
            sample=self.first_sample + np.arange(self.num_samples).repeat(len(keys)), value=values.ravel()
        )

    def paths_frames(self) -> Iterator[pd.DataFrame]:
        """Yield `paths_frame` a few paths at a time."""
        size = max(_VALUES_IN_BLOCK // max(self.cells, 1), 1)
        for first in range(0, self.num_samples, size):
            part = copy.copy(self)
            part.paths = [one.some(slice(first, first + size)) for one in self.paths]
            part.first_sample += first
            yield part.paths_frame()

    def to_xarray(self) -> Any:
        """Return one item's paths as an xarray `DataArray` over sample, time and channel."""
        import xarray

        labels = {
            "sample": self.first_sample + np.arange(self.num_samples),
            "time": self.index,
            "channel": self.columns,
        }
        return xarray.DataArray(self.values, {name: (name, own) for name, own in labels.items()}, list(labels))

    def to_gluonts(self) -> list[Any]:
        """Return a GluonTS `SampleForecast` for each item. With one channel its samples are `(sample, time)`."""
        from gluonts.model.forecast import SampleForecast

        if not isinstance(self._schema.frequency, str) or self._schema.open_times:
            raise InputError("GluonTS needs dates at a regular frequency, and these paths have none.")
        return [
            SampleForecast(
                one.values()[..., 0 if len(self.columns) == 1 else slice(None)],
                pd.Period(one.index[0].tz_localize(None), Grid.of(self._schema.frequency).period(one.index[0])),
                None if one.id is None else str(one.id),
            )
            for one in self.paths
        ]

    def plot(self, truth: Table | None = None, *, columns: Sequence[Label] | None = None, paths: int = 3) -> "Figure":
        """Draw the median, the 50 % and 90 % bands and a few paths, for the first 8 series.

        Args:
            truth: real values to draw beside them: a table like the fitted one. With no time column, it holds
                either just the drawn steps or all steps from the first.
            columns: the channels to show.
            paths: how many sampled paths to show.
        """
        from tsdiff_jax.results.plots import plot_samples  # Matplotlib is slow to import

        return plot_samples(self.paths, self._schema, truth, columns, paths)

    def plot_plane(self, x: Names, y: Names, truth: Table | None = None, *, paths: int = 5) -> "Figure":
        """Draw one item's paths in the plane, with its observed points. `x` and `y` name a column for each agent."""
        from tsdiff_jax.results.plots import plot_plane

        return plot_plane(self._only, self._schema, truth, x, y, paths)

    @property
    def _only(self) -> Paths:
        if len(self.paths) > 1:
            raise InputError(f"These samples hold {len(self.paths)} items. Pick one, as in samples[{self.ids[0]!r}].")
        return self.paths[0]

    def _wide(self, statistic: Callable[[Paths], np.ndarray]) -> pd.DataFrame:
        frames = [pd.DataFrame(statistic(one), one.index, self.columns) for one in self.paths]
        return frames[0] if len(frames) == 1 else pd.concat(frames, keys=self.ids, names=[self._schema.id_col])

    def _keys(self) -> pd.DataFrame:
        """Name each cell, in the order item, channel, time."""
        lengths = np.repeat([len(one.index) for one in self.paths], len(self.columns))
        variable = pd.Index(list(self.columns) * len(self.paths)).repeat(lengths)
        first, *others = (one.index for one in self.paths for _ in self.columns)
        times = first.append(others)
        if self.ids == [None]:
            return pd.DataFrame({"unique_id": variable, "ds": times})
        keys = pd.DataFrame({"unique_id": pd.Index(self.ids).repeat(len(self.columns)).repeat(lengths), "ds": times})
        return keys.assign(variable=variable) if len(self.columns) > 1 else keys


def interval_quantiles(level: Levels) -> dict[str, float]:
    """Return the ends of central intervals that hold `level` per cent, by column name."""
    ends: dict[str, float] = {}
    for percent in _listed(level):
        if not 1 <= percent < 100:
            raise InputError(f"A level is a percentage from 1 to below 100, such as 90; got {percent}.")
        ends |= {f"lo-{percent:g}": (100 - percent) / 200, f"hi-{percent:g}": (100 + percent) / 200}
    return ends


def _listed(levels: Levels) -> list[float]:
    return [] if levels is None else np.ravel(levels).tolist()


def _by_row(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Turn each item's `(kind, time, channel)` into one `(kind, row)`, in the order of `_keys`."""
    return np.hstack([array.swapaxes(1, 2).reshape(len(array), -1) for array in arrays])


def _drawn_by_channel(paths: Paths) -> np.ndarray:
    return paths.drawn()[:, np.argsort(np.nonzero(np.isnan(paths.given))[1], kind="stable")]
