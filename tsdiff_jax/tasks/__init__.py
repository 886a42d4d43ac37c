"""The estimators, which take tables and return tables, with the results and the constraints that go with them."""

from tsdiff_jax.bases.calling import History
from tsdiff_jax.bases.chronos import Chronos
from tsdiff_jax.results.constraints import Bound, Order, Pin, Sum, Total
from tsdiff_jax.results.imputation import Imputation
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.results.streaming import write_paths
from tsdiff_jax.results.synthetic import Synthetic
from tsdiff_jax.tasks.backtests import Backtest, backtest
from tsdiff_jax.tasks.classifier import Classifier
from tsdiff_jax.tasks.forecaster import Forecaster
from tsdiff_jax.tasks.generator import Generator
from tsdiff_jax.tasks.imputer import Imputer
from tsdiff_jax.tasks.loading import load
from tsdiff_jax.tasks.task import Task
from tsdiff_jax.tasks.transfer import Transfer
from tsdiff_jax.transfer.cities import City

__all__ = [
    "Backtest",
    "Bound",
    "Chronos",
    "City",
    "Classifier",
    "Forecaster",
    "Generator",
    "History",
    "Imputation",
    "Imputer",
    "Order",
    "Pin",
    "Samples",
    "Sum",
    "Synthetic",
    "Task",
    "Total",
    "Transfer",
    "backtest",
    "load",
    "write_paths",
]
