"""Putting a forecaster on top of a base, and fitting their blend to the base's errors at past origins."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from tsdiff_jax import models, parallel, series, training
from tsdiff_jax.bases.calling import CONTEXT, Base, History, ask
from tsdiff_jax.bases.chronos import Chronos
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import with_fitted
from tsdiff_jax.models.first_stages.forecast.bijector import fit_correlation, usual_correlation
from tsdiff_jax.preprocessing.units import Units
from tsdiff_jax.stats.stacking import LEVELS, fit_stack
from tsdiff_jax.tables import Item
from tsdiff_jax.tasks.dependence import StandardisedErrors, loadings_from

# The steps that a fit may show a base, over all series and origins. A pretrained network reads them slowly.
_PRETRAINED_STEPS, _OTHER_STEPS = 150_000, 2_000_000
_STEPS_A_CALL = 64  # what a series costs besides its own steps
_MOST_CASES, _MOST_ORIGINS, _MOST_CELLS = 2000, 400, 1_000_000
_LEAST_HISTORY = 4
_LEAST_FOR_DEPENDENCE = 100, 24  # independent forecasts for that over time and channels, and origins for that of items


class Cases(NamedTuple):
    """Past forecasts, `(case,)` each: the item's number, the steps before the origin, and the origin's age from 0."""

    item: np.ndarray
    stop: np.ndarray
    age: np.ndarray
    size: float  # how many independent forecasts they are worth

    def split(self, items: Sequence[Item], horizon: int) -> tuple[list[Item], list[Item]]:
        """Return each case's history, and its future."""
        due = [(items[number], stop) for number, stop in zip(self.item, self.stop, strict=True)]
        return [item.until(stop) for item, stop in due], [
            item.until(stop + horizon).last(horizon) for item, stop in due
        ]


def as_base(choice: Base | str | Path | None) -> Base | None:
    """Return a function as it is, and a name or a folder as a Chronos model."""
    if isinstance(choice, str | Path):
        return Chronos(str(choice))
    if choice is not None and not callable(choice):
        raise InputError(f"base is the name or the folder of a Chronos model, or a function; got {choice!r}.")
    return choice


def blended(model: models.ResidualForecaster) -> models.BlendedForecaster:
    return models.BlendedForecaster(**{field.name: getattr(model, field.name) for field in dataclasses.fields(model)})


def untrained(model: models.ResidualForecaster, window: series.Window) -> training.Trained:
    """Return a model that has seen no data. It gives a base's quantiles a usual dependence, and their tails."""
    params = jax.device_get(parallel.compile_for_one_use(model.init)(jax.random.key(0), window))
    params = with_fitted(params, correlation=usual_correlation(model.horizon, window.values.shape[1]))
    return training.Trained(params | {"widening": np.float32(1)}, np.zeros(0), np.zeros(0))


def with_quantiles(
    windows: Sequence[series.Window],
    base: Base,
    units: Units,
    items: Sequence[Item],
    later: Sequence[Item],
    horizon: int,
) -> list[series.BaseWindow]:
    """Ask the base once about all the items, and return their windows with its standardised answers."""
    levels, answers = ask(base, list(map(History.of, items, later, map(units.encode, items))), len(later[0].index))
    answers = np.pad(answers, ((0, 0), (0, 0), (0, horizon - answers.shape[2]), (0, 0)), "edge")
    quantiles: list[Any] = [units.scaler(item).standardise(own) for item, own in zip(items, answers, strict=True)]
    return [
        series.BaseWindow(**vars(window), quantiles=own, levels=levels)
        for window, own in zip(windows, quantiles, strict=True)
    ]


def past_cases(items: Sequence[Item], horizon: int, base: Base) -> Cases:
    """Return the latest origins that the base's budget allows, within the later half of the table."""
    newest, first = max(items, key=lambda item: (item.index[-1], len(item.index))), items[0]
    columns = sum(part.shape[1] for part in (first.values, first.known, first.past))
    cost = columns * (np.mean([min(len(item.index), CONTEXT) for item in items]) + horizon + _STEPS_A_CALL)
    budget = (_PRETRAINED_STEPS if isinstance(base, Chronos) else _OTHER_STEPS) / cost
    affordable = int(np.clip(min(budget, _MOST_CELLS / (horizon * first.values.shape[1])), 1, _MOST_CASES))
    count, room = int(np.clip(affordable // len(items), 1, _MOST_ORIGINS)), max(len(newest.index) // 2 - horizon, 1)
    stride = int(np.clip(room // count, 1, horizon + 1))
    origins = newest.index[(len(newest.index) - horizon - np.arange(0, room, stride)[:count]).clip(0)]
    found = [
        (number, stop, age)
        for number in np.unique(np.linspace(0, len(items) - 1, affordable).round().astype(int)).tolist()
        for age, stop in enumerate(items[number].index.get_indexer(origins).tolist())
        if _LEAST_HISTORY <= stop <= len(items[number].index) - horizon
        and not np.isnan(items[number].values[stop - 1]).all()
    ]
    item, stop, age = np.array(found, int).reshape(-1, 3).T
    # Neighbouring origins share their errors, and items their shocks.
    size = (1 + (len(set(age)) - 1) * min(stride / horizon, 1)) * len(set(item)) ** 0.5
    return Cases(item, stop, age, size)


def fit_blend(
    model: models.BlendedForecaster, params: models.Params, windows: series.Window, cases: Cases, items: int
) -> tuple[models.Params, np.ndarray | None]:
    """Return the parameters with the blend, and the items' loadings if the cases are enough to show those.

    The windows hold the truth. With few cases, the dependence stays that of the model's own errors, which are many.
    """
    own, median, deviation = parallel.map_windows(_Parts(model), params, windows)
    params = params | {
        "base": fit_stack(own, median, deviation, np.asarray(windows.values)[:, -model.horizon :], cases.size)
    }
    over_time = cases.size >= max(_LEAST_FOR_DEPENDENCE[0], 2 * model.horizon, 4 * median.shape[2])
    over_items = items > 1 and cases.age.max() >= _LEAST_FOR_DEPENDENCE[1]
    if not (over_time or over_items):
        return params, None
    errors, weight = parallel.map_windows(StandardisedErrors(model), params, windows)
    if over_time:
        params = with_fitted(params, correlation=fit_correlation(errors.clip(-4, 4), weight, 2 * cases.size))
    by_origin = np.zeros((2, cases.age.max() + 1, items, *errors.shape[1:]), np.float32)
    by_origin[:, cases.age, cases.item] = errors, weight
    return params, loadings_from(*by_origin) if over_items else None


@dataclasses.dataclass(frozen=True)
class _Parts:
    model: Any

    def __call__(self, params: models.Params, window: series.Window, number: Any) -> Any:
        marginals = self.model.guess(params, window).inner.marginals
        return jax.vmap(marginals.parts, out_axes=(0, None, 0))(jnp.asarray(special.ndtri(LEVELS), float))
