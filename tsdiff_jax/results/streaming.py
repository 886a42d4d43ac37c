"""More paths than memory holds, written as they are drawn."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tsdiff_jax.checks import check_count
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.tables import write_tables

_FIRST_PATHS, _VALUES_AT_ONCE = 100, 10_000_000


def draw_in_parts(draw: Callable[..., Samples], num_samples: int, cells: int | None = None) -> Iterator[Samples]:
    """Yield the paths of one large draw. Unless a path's `cells` are given, a small first part finds them."""
    check_count("The number of samples", num_samples, 1)
    first = 0
    while first < num_samples:
        size = _FIRST_PATHS if cells is None else max(_VALUES_AT_ONCE // max(cells, 1), 1)
        part = draw(num_samples=min(size, num_samples - first), first_sample=first)
        first, cells = first + part.num_samples, part.cells
        yield part


def write_paths(path: str | Path, draw: Callable[..., Samples], num_samples: int, **options: Any) -> None:
    """Write the `paths_frame` of any number of paths to Parquet or CSV, in bounded memory, whole or not at all.

    Example:
        >>> import pandas, tsdiff_jax as td
        >>> forecaster = td.Forecaster(horizon=6, train_steps=0).fit(td.demo_table(days=7))
        >>> td.write_paths("paths.parquet", forecaster.predict, num_samples=10, seed=3)
        >>> len(pandas.read_parquet("paths.parquet"))
        180
    """
    parts = draw_in_parts(lambda **counts: draw(**counts, **options), num_samples)
    write_tables((frame for part in parts for frame in part.paths_frames()), path)
