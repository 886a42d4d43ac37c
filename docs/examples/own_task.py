"""A whole task: how unusual is each item's latest row, given the rows before it?"""

import numpy as np
import pandas as pd

from tsdiff_jax import models, series, training
from tsdiff_jax.tasks import Task


class LatestRowCheck(Task):
    job = "impute"  # which models it takes, and how they size themselves

    def training_windows(self, whole: list[series.Series], data: models.DataStats, recipe: models.Recipe) -> tuple:
        return training.split_windows(whole, length=recipe.length, mask=series.HorizonMask(1))

    def ranks(self, table: pd.DataFrame, num_samples: int = 100, seed: int = 0) -> pd.DataFrame:
        """Return the share of the draws that lie below each item's latest values. Near 0 or 1 is unusual."""
        items, length = self.schema.split(table), self.recipe.length
        hidden = np.zeros((length, len(self.schema.targets)), bool)
        hidden[-1] = True
        ends = [self.standardise(item).cut(len(item.index) - length, len(item.index)) for item in items]
        windows = series.stack([end.window(hidden) for end in ends])
        drawn = self.sample_paths(windows, num_samples=num_samples, seed=seed)[:, :, -1]  # (item, sample, channel)
        latest = windows.values[:, -1]
        ranks = np.where(np.isnan(latest), np.nan, (drawn < latest[:, None]).mean(axis=1))
        return pd.DataFrame(ranks, [item.id for item in items], self.schema.targets)
