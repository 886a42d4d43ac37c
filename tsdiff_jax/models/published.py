"""The papers' own recipes: each published network with its optimiser, its masks, its budget and its sampler."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tsdiff_jax import diffusion, series
from tsdiff_jax.models.csdi.model import CSDI
from tsdiff_jax.models.naomi.model import NAOMI
from tsdiff_jax.models.recipes import DataStats, Job, Recipe
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.sssd.model import SSSD
from tsdiff_jax.models.timegrad.model import TimeGrad

_TRAINING_SHARE = 0.9


class Published(NamedTuple):
    """What the registry asks of a class, for a recipe that is not the class's own."""

    jobs: tuple[Job, ...]
    recipe: Callable[[DataStats], Recipe]


def _adam(updates: int, batch: int, rate: float, milestones: tuple[float, ...] = (), **others: float) -> Settings:
    """Plain Adam, with no clipping, no averaging of the weights and no early stop, unless `others` say so."""
    plain = {"weight_decay": 0.0, "clip_norm": math.inf, "average_decay": 0.0, "patience": 1000}
    return Settings(updates, batch, rate, milestones=milestones, **plain | others)  # type: ignore[arg-type]


def _window(data: DataStats, usual: int) -> tuple[int, float]:
    """Return a window's length, and how many training windows make an epoch."""
    whole = data.has_short_items
    length = data.window(data.longest if whole else usual)
    return length, _TRAINING_SHARE * ((data.aligned_items or data.rows / length) if whole else data.rows)


def _csdi(data: DataStats) -> Recipe:
    length, epoch = _window(data, 168 if data.horizon else 36)
    model = CSDI.paper(linear_attention=True, train_channels=min(data.channels, 64)) if data.horizon else CSDI.paper()
    epochs, batch = (100, 8) if data.horizon else (200, 16)
    settings = _adam(math.ceil(epochs * epoch / batch), batch, 1e-3, (0.75, 0.9), weight_decay=1e-6)
    return Recipe(model, length, settings, shared_scale=True, sampler=diffusion.DDPM(), mask=series.MixedMask())


def _timegrad(data: DataStats) -> Recipe:
    usual = {1: (1, 2), 5: (1, 2), 7: (1, 7, 14)}.get(data.cycle, (1, *data.seasons))
    context = data.context or data.horizon
    lags = tuple(lag for lag in usual if lag == 1 or lag + context + 2 * data.horizon <= data.longest)
    model = TimeGrad.paper(horizon=data.horizon, context=context, lags=lags)
    return Recipe(model, model.history + model.horizon, _adam(10_000, 64, 1e-3, patience=5), sampler=diffusion.DDPM())


def _sssd(data: DataStats) -> Recipe:
    masks = series.MixedMask(tuple(series.NAMED_MASKS[name] for name in ("rm", "rbm", "bm")))
    settings = _adam(150_000, 50, 2e-4)
    return Recipe(
        SSSD.paper(), _window(data, 100)[0], settings, shared_scale=True, sampler=diffusion.DDPM(), mask=masks
    )


def _naomi(data: DataStats) -> Recipe:
    length, epoch = _window(data, 50)
    settings = _adam(math.ceil(1.6 * 50 * epoch / 64), 64, 1e-3, (0.5,), clip_norm=10.0)  # 50 epochs, then the critic's
    return Recipe(NAOMI.paper(), length, settings, shared_scale=True, mask=series.RowMask(0.98, least=0.8))


PUBLISHED = {
    "csdi-paper": Published(("forecast", "impute"), _csdi),
    "timegrad-paper": Published(("forecast",), _timegrad),
    "sssd-paper": Published(("forecast", "impute"), _sssd),
    "naomi-paper": Published(("impute",), _naomi),
}
