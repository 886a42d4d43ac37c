"""The simulated table of `tsdiff demo`."""

import pandas as pd

from tsdiff_jax.series import hourly_load


def demo_table(days: int = 60, seed: int = 0) -> pd.DataFrame:
    """Return hourly loads of three regions, with daily and weekly cycles and partly shared noise."""
    index = pd.date_range("2024-01-01", periods=24 * days, freq="h", name="ds")
    return pd.DataFrame(hourly_load(len(index), seed=seed), index, ["north", "south", "west"])
