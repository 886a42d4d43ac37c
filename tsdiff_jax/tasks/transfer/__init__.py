"""Forecasts for a city with a few days of data, learned from cities with plenty."""

from tsdiff_jax.tasks.transfer.cities import City
from tsdiff_jax.tasks.transfer.task import Transfer

__all__ = ["City", "Transfer"]
