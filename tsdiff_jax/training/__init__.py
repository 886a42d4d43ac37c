"""The one training loop, its windows and its checkpoints."""

from tsdiff_jax.models.settings import Settings
from tsdiff_jax.training.distillation import distil
from tsdiff_jax.training.loop import Metrics, Trained, train
from tsdiff_jax.training.updates import Examples
from tsdiff_jax.training.windows import Pool, WindowSource, first_held_out, split_windows

__all__ = [
    "Examples",
    "Metrics",
    "Pool",
    "Settings",
    "Trained",
    "WindowSource",
    "distil",
    "first_held_out",
    "split_windows",
    "train",
]
