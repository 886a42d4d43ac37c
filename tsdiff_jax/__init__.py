"""Generative time-series models in JAX: forecasts, filled gaps and new series as sampled paths.

The names here load on first use, so that importing the core brings in no pandas, Matplotlib or Orbax.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tsdiff_jax.errors import DivergenceError, InputError, TsdiffError

if TYPE_CHECKING:
    from tsdiff_jax.parallel import setup
    from tsdiff_jax.tables import demo_table, load_dataset, read_table
    from tsdiff_jax.tasks import (
        Bound,
        Chronos,
        City,
        Classifier,
        Forecaster,
        Generator,
        History,
        Imputation,
        Imputer,
        Order,
        Pin,
        Samples,
        Sum,
        Synthetic,
        Total,
        Transfer,
        backtest,
        load,
        write_paths,
    )

__all__ = [
    "Bound",
    "Chronos",
    "City",
    "Classifier",
    "DivergenceError",
    "Forecaster",
    "Generator",
    "History",
    "Imputation",
    "Imputer",
    "InputError",
    "Order",
    "Pin",
    "Samples",
    "Sum",
    "Synthetic",
    "Total",
    "Transfer",
    "TsdiffError",
    "backtest",
    "demo_table",
    "load",
    "load_dataset",
    "read_table",
    "setup",
    "write_paths",
]

_HOMES = {"setup": "parallel", "demo_table": "tables", "read_table": "tables", "load_dataset": "tables"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'tasks')}"), name)


def __dir__() -> list[str]:
    return __all__
