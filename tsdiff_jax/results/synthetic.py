"""What a generator returns."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tsdiff_jax import evaluation
from tsdiff_jax.errors import InputError
from tsdiff_jax.results.samples import Samples
from tsdiff_jax.tables.columns import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_VALUES = 20_000_000


class Synthetic(Samples):
    """`Samples` of generated series. Real tables are compared through their windows that have no gaps."""

    def paths_frame(self) -> pd.DataFrame:
        """Return rows of `sample, step`, then the channels."""
        values = self.values
        sample, step = np.divmod(np.arange(values[..., 0].size), values.shape[1])
        keys = pd.DataFrame({"sample": self.first_sample + sample, "step": step})
        keys.columns = [f"{name}_number" if name in self.columns else name for name in keys]
        return keys.join(pd.DataFrame(values.reshape(len(keys), -1), columns=self.columns))

    to_table = paths_frame

    def scores(self, real: Table, held_out: Table | None = None) -> pd.Series:
        """Return distances from the table that was learned from, where 0 is best.

        A copy wins them all. Rows that were `held_out` of training add `novelty`, which is 0 for a copy and 1 for new
        data, and `discrimination`, a classifier's accuracy above 0.5.
        """
        learned, made = self._windows(real), self.values
        scores = {
            "marginals": evaluation.marginal_distance(learned, made),
            "autocorrelations": evaluation.autocorrelation_distance(learned, made),
            "cross_correlations": evaluation.cross_correlation_distance(learned, made),
        }
        if held_out is not None:
            unseen = self._windows(held_out)
            scores["novelty"] = evaluation.novelty(learned, made, unseen)
            scores["discrimination"] = evaluation.boosted_discrimination(learned, made, unseen)
        return pd.Series(scores)

    def plot_beside(self, real: Table) -> "Figure":
        """Draw real windows beside generated ones, and both on the real ones' first two principal components."""
        from tsdiff_jax.results.plots import plot_beside  # Matplotlib is slow to import

        return plot_beside(self._windows(real, shorten=True), self.values, list(self.columns))

    def _windows(self, table: Table, *, shorten: bool = False) -> np.ndarray:
        items = replace(self._schema, known=(), static=()).split(table)
        values = np.vstack([np.pad(item.values, ((0, 1), (0, 0)), constant_values=np.nan) for item in items])
        steps = np.arange(len(values))
        complete_so_far = steps - np.maximum.accumulate(np.where(np.isnan(values).any(axis=1), steps, -1))
        length = min(len(self.index), max(complete_so_far.max(), 1)) if shorten else len(self.index)
        ends = steps[complete_so_far >= length]
        if not ends.size:
            raise InputError(f"The real table has no {length} steps in a row without a gap.")
        ends = np.random.default_rng(0).permutation(ends)[: max(_MOST_VALUES // (length * values.shape[1]), 1)]
        return values[ends[:, None] + np.arange(1 - length, 1)]
