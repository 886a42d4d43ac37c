"""Every model at a size to time or to compile, with a random window for it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from tsdiff_jax import models
from tsdiff_jax.diffusion import Sampler
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import Params, registry
from tsdiff_jax.models.gpd.model import Prompted
from tsdiff_jax.models.recipes import DataStats, Timing
from tsdiff_jax.series import Window

_ROWS = 10_000  # of the hourly table for which a model with no published size is sized
_PROMPT_WIDTH = 32


class Preset(NamedTuple):
    """`steps` are the last ones of the window that hold targets. Drawing them takes so many reverse `processes`."""

    model: Any
    window: Window
    steps: int
    processes: int


@dataclass(frozen=True)
class _GeneratedWeights:
    """GPD as a sampler of windows, whose one channel holds a predictor's weights."""

    gpd: models.GPD

    @property
    def process(self) -> Any:
        return self.gpd.process

    def init(self, key: Array, window: Window) -> Params:
        tokens = jnp.ones(self.gpd.tokenizer().used.shape)
        normalisation = {"mean": tokens, "deviation": tokens[:, :1], "largest": tokens[:, :1]}
        return self.gpd.init(key, self._example(window)) | {"normalisation": normalisation}

    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        return self.gpd.loss(params, key, self._example(window), training=training)

    def sample(self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None) -> Array:
        return ravel_pytree(self.gpd.generate(params, key, *self._example(window)[:2], sampler=sampler))[0][:, None]

    def footprint(self, window: Window) -> models.Footprint:
        return self.gpd.footprint(self._example(window))

    def _example(self, window: Window) -> Prompted:
        used, prompt = self.gpd.tokenizer().used, jnp.resize(window.truth, (_PROMPT_WIDTH,))
        return Prompted(prompt, prompt, jnp.resize(window.truth, used.shape), jax.device_put(used))


def find_preset(name: str, time: int, channels: int) -> Preset:
    """Return the `paper` size of CSDI, SSSD or TimeGrad, or any other model as its name sizes it for a forecast.

    `time` is the window of CSDI and SSSD, and otherwise the horizon. GPD draws the weights of its default predictor.
    """
    if name.lower() not in preset_names():
        raise InputError(f"The model {name!r} is not known. Choose from {', '.join(preset_names())}.")
    return _PUBLISHED.get(name.lower(), functools.partial(_sized, name))(time, channels)


def preset_names() -> list[str]:
    """Return every name that `find_preset` takes."""
    return [name for name in registry.classes_for("forecast") | _PUBLISHED if not name.endswith("-paper")]


def _imputing(kind: Any, time: int, channels: int) -> Preset:
    rng = np.random.default_rng(0)
    values = np.where(rng.random((time, channels)) < 0.5, np.nan, rng.normal(size=(time, channels)))
    return Preset(kind.paper(channels), Window.from_values(values), time, 1)


def _forecasting(model: Any, history: int, horizon: int, channels: int, processes: int) -> Preset:
    values = np.random.default_rng(0).normal(size=(history + horizon, channels))
    values[history:] = np.nan
    return Preset(model, Window.from_values(values), horizon, processes)


def _sized(name: str, time: int, channels: int) -> Preset:
    timing = Timing([np.arange(_ROWS, dtype=float)], False, time)
    data = DataStats("forecast", channels, _ROWS, _ROWS, seasons=(24,), horizon=time, timing=timing)
    model, length, *_ = registry.find_recipe(name, data)
    return _forecasting(model, length - time, time, channels, isinstance(model, models.DiffusionModel))


def _timegrad(time: int, channels: int) -> Preset:
    model = models.TimeGrad.paper(channels, horizon=time)
    return _forecasting(model, model.history, time, channels, processes=time)


def _gpd(time: int, channels: int) -> Preset:
    return _forecasting(_GeneratedWeights(models.GPD()), 0, int(models.GPD().tokenizer().used.sum()), 1, 1)


_PUBLISHED: dict[str, Callable[[int, int], Preset]] = {
    "csdi": functools.partial(_imputing, models.CSDI),
    "sssd": functools.partial(_imputing, models.SSSD),
    "timegrad": _timegrad,
    "gpd": _gpd,
}
