"""Tables in, tables out."""

from tsdiff_jax.tasks.backtests import Backtest, backtest
from tsdiff_jax.tasks.bench import bench
from tsdiff_jax.tasks.classifier import Classifier
from tsdiff_jax.tasks.constraints import Bound, Order, Pin, Total
from tsdiff_jax.tasks.demo import demo_table
from tsdiff_jax.tasks.forecaster import Forecaster
from tsdiff_jax.tasks.generator import Generator
from tsdiff_jax.tasks.imputer import Imputation, Imputer
from tsdiff_jax.tasks.loading import load
from tsdiff_jax.tasks.samples import Samples
from tsdiff_jax.tasks.streaming import write_paths
from tsdiff_jax.tasks.synthetic import Synthetic
from tsdiff_jax.tasks.task import Task
from tsdiff_jax.tasks.transfer import City, Transfer

__all__ = [
    "Backtest",
    "Bound",
    "City",
    "Classifier",
    "Forecaster",
    "Generator",
    "Imputation",
    "Imputer",
    "Order",
    "Pin",
    "Samples",
    "Synthetic",
    "Task",
    "Total",
    "Transfer",
    "backtest",
    "bench",
    "demo_table",
    "load",
    "write_paths",
]
