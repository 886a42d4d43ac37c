"""Every model at a size to time or to compile, with a random window for it."""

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
from tsdiff_jax.models import Params
from tsdiff_jax.models.gpd.model import Prompted
from tsdiff_jax.series import Window
from tsdiff_jax.tasks.recipes import RECIPES
from tsdiff_jax.tasks.shapes import Shape
from tsdiff_jax.tasks.timing import Timing

NAMES = (*RECIPES["forecast"], "gpd")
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
    name, rng = name.lower(), np.random.default_rng(0)
    if name not in NAMES:
        raise InputError(f"The model {name!r} is not known. Choose from {', '.join(NAMES)}.")
    model: Any
    if name in ("csdi", "sssd"):
        model, length = (models.CSDI if name == "csdi" else models.SSSD).paper(channels), time
    elif name == "timegrad":
        model = models.TimeGrad.paper(channels, horizon=time)
        length = model.history + time
    elif name == "gpd":
        model = _GeneratedWeights(models.GPD())
        time, channels = (length := int(model.gpd.tokenizer().used.sum())), 1
    else:
        timing = Timing([np.arange(_ROWS, dtype=float)], False, time)
        model, length, *_ = RECIPES["forecast"][name](
            Shape(channels, _ROWS, _ROWS, 0, (24,), time, None, timing=timing)
        )
    hidden = np.repeat(np.arange(length)[:, None] >= length - time, channels, axis=1)
    if name in ("csdi", "sssd"):
        hidden = rng.random(hidden.shape) < 0.5
    window = Window.from_values(np.where(hidden, np.nan, rng.normal(size=hidden.shape)))
    return Preset(model, window, time, hasattr(model, "process") * (time if name == "timegrad" else 1))
