"""Forecasts from past origins, scored beside naive ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tsdiff_jax import evaluation, series
from tsdiff_jax.checks import check_count, check_request
from tsdiff_jax.errors import InputError
from tsdiff_jax.results.projection import Request
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Table, as_pandas, listing
from tsdiff_jax.tables.items import of_item
from tsdiff_jax.tasks.forecaster import Forecaster
from tsdiff_jax.tasks.task import Reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_WINDOWS = 28
_UNDEFINED = {"weighted_crps": "all of the truth is zero", "mase": "no history changes from one season to the next"}


@dataclass(frozen=True, eq=False)
class Backtest:
    """The result of `backtest`. A case is one item at one origin.

    Attributes:
        scores: a row for the model and for each baseline. Lower is better, except for coverage and bias.
        by_lead: the model's CRPS, coverage and interval width at each step ahead.
        samples: the model's paths, `(sample, case, lead, channel)`.
        truth: `(case, lead, channel)`.
        cases: the id and the last time seen, for each case.
        by_item: the model's CRPS, MAE, bias and coverage for each item.
    """

    scores: pd.DataFrame
    by_lead: pd.DataFrame
    samples: np.ndarray
    truth: np.ndarray
    cases: pd.DataFrame
    by_item: pd.DataFrame

    def __str__(self) -> str:
        return "\n".join([self.scores.to_string(float_format="{:.4g}".format), *self.notes])

    @property
    def notes(self) -> list[str]:
        """Why each score that is NaN is so."""
        notes = [f"{name} is NaN because {why}." for name, why in _UNDEFINED.items() if self.scores[name].isna().any()]
        unscored = self.by_lead.index[self.by_lead["crps"].isna()]
        return notes + [f"The table has no values at the leads {listing(unscored)}."] * bool(len(unscored))

    def to_json(self) -> dict[str, Any]:
        """Return the scores as plain values, with None where one is undefined."""
        scores, by_lead = (frame.astype(object).where(frame.notna(), None) for frame in (self.scores, self.by_lead))
        return {
            "cases": len(self.cases),
            "scores": scores.to_dict("index"),
            "by_lead": by_lead.reset_index().to_dict("records"),
            "by_item": self.by_item.rename(index=str).reset_index().to_dict("records"),
            "notes": self.notes,
        }

    def plot(self) -> "Figure":
        """Draw how often the truth fell below each quantile, and the coverage by lead time."""
        from tsdiff_jax.results.plots import plot_calibration  # Matplotlib is slow to import

        return plot_calibration(evaluation.ranks(self.samples, self.truth), self.by_lead)


def backtest(
    forecaster: Forecaster,
    table: Table,
    *,
    windows: int | None = None,
    refit: bool = False,
    num_samples: int = 100,
    seed: int = 0,
) -> Backtest:
    """Forecast the last `windows` horizons of each item, each from the rows before it.

    Only the options of `forecaster` are used: a copy is fitted on the rows before the first origin, so that
    nothing it learns has seen the truth. Known covariates are read from the table.

    Args:
        forecaster: fitted or not. It is left as it is.
        table: all the data.
        windows: consecutive origins, one horizon apart: by default 28, or as many as fit in the later half.
        refit: fit again at every origin.
        num_samples: paths for each case.
        seed: fixes them.
    """
    horizon = forecaster.horizon
    schema, items = forecaster.read(table)
    table = schema.wide(table)
    if schema.irregular and not (isinstance(horizon, int) and (schema.frequency or schema.time_col is None)):
        raise InputError("A backtest needs regular times, and a horizon in steps.")
    if windows is None:
        windows = int(np.clip(max(len(item.index) for item in items) // (2 * horizon), 1, _MOST_WINDOWS))
    check_count("windows", windows, 1)
    check_request(num_samples, seed, windows * len(items) * horizon * len(schema.targets))
    # Origins are shared, so that no item's training rows are later than another's test rows.
    origins = _origins(items, horizon, windows, aligned=schema.frequency is not None)
    cases, paths = [], []
    for group in [[origin] for origin in origins] if refit else [origins]:
        rows = np.sort(
            np.concatenate([item.rows[item.steps < stop] for item, stop in zip(items, group[0], strict=True)])
        )
        try:
            earlier = as_pandas(table).iloc[rows]
            # Origins are counted on the whole table's grid, which fewer rows might not have shown.
            own = replace(forecaster.read(earlier).schema, frequency=schema.frequency, open_times=schema.open_times)
            fitted = forecaster.unfitted().fit(Reading(own, own.split(earlier)))
        except InputError as error:
            raise InputError(f"Before the first of {windows} windows: {error} Try fewer windows.") from None
        due = [
            (item, stop)
            for origin in group
            for item, stop in zip(fitted.schema.split(table), origin, strict=True)
            if _is_scorable(item, stop, horizon)
        ]
        later = [item.until(stop + horizon).last(horizon) for item, stop in due]
        if due:
            paths += fitted.continue_items([item.until(stop) for item, stop in due], later, Request(num_samples, seed))
        cases += due
    if not cases:
        raise InputError(f"The last {windows * horizon} steps{of_item(items[0].id)} have no values to score.")
    return _score(cases, np.stack([one.values() for one in paths], axis=1), schema.seasons, seed)


def _origins(items: Sequence[Item], horizon: int, windows: int, *, aligned: bool) -> list[np.ndarray]:
    """Return, for each window, how many steps of each item lie before it."""
    lengths = np.array([len(item.index) for item in items])
    newest = max(items, key=lambda item: (item.index[-1], len(item.index)))
    if windows * horizon >= len(newest.index):
        raise InputError(
            f"{windows} windows of {horizon} steps need more than {windows * horizon} rows, but there are "
            f"{len(newest.index)}. Try fewer windows."
        )
    backs = horizon * np.arange(windows, 0, -1)
    if not aligned:
        return [lengths - back for back in backs]
    return list(np.transpose([item.index.searchsorted(newest.index[-backs]) for item in items]))


def _is_scorable(item: Item, stop: int, horizon: int) -> bool:
    if stop < 1 or stop + horizon > len(item.index):
        return False
    before, after = item.values[max(stop - 2, 0) : stop], item.values[stop : stop + horizon]
    return not np.isnan(before).all() and not np.isnan(after).all()


def _score(cases: Sequence[tuple[Item, int]], samples: np.ndarray, seasons: tuple[int, ...], seed: int) -> Backtest:
    count, _, horizon, _ = samples.shape
    truth = np.stack([item.values[stop : stop + horizon] for item, stop in cases])
    histories = [item.values[:stop] for item, stop in cases]
    season = (*(seasons or series.find_seasons(max(histories, key=len))), 1)[0]
    forecasts = {"model": samples}
    for name, lag in {"seasonal naive": season, "last value": 1}.items():
        naive = [evaluation.naive_forecast(past, horizon, lag, num_samples=count, seed=seed) for past in histories]
        forecasts[name] = np.stack(naive, axis=1)
    if season == 1:
        del forecasts["seasonal naive"]
    unit = np.stack([evaluation.naive_error(past, season) for past in histories])[:, None]
    names = pd.DataFrame([(item.id, item.index[stop - 1]) for item, stop in cases], columns=["unique_id", "cutoff"])
    origins = names["cutoff"].factorize()[0]
    scores = {
        name: evaluation.forecast_scores(paths, truth, unit) | evaluation.total_coverage(paths, truth, origins)
        for name, paths in forecasts.items()
    }
    numbers, ids = names["unique_id"].factorize(use_na_sentinel=False)
    own_cases = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    by_item = [evaluation.item_scores(samples[:, own], truth[own]) for own in own_cases]
    by_lead = pd.DataFrame(evaluation.scores_by_lead(samples, truth), pd.RangeIndex(1, horizon + 1, name="lead"))
    return Backtest(
        pd.DataFrame(scores).T, by_lead, samples, truth, names, pd.DataFrame(by_item, ids.rename("unique_id"))
    )
