"""Teaching a diffusion model to reach in one or two calls the paths that it draws in many."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import diffusion, parallel
from tsdiff_jax.diffusion import Sampler, masked_mean
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import DiffusionModel, Footprint, GradientStage, Params, Stage, footprint_of, in_own_precision
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.series import Window
from tsdiff_jax.training.loop import train
from tsdiff_jax.training.updates import Examples

_REUSE = 4  # how often each of the teacher's pairs is learned from


class _TeacherPaths(NamedTuple):
    """Two of the teacher's paths for a window, and the keys that gave them."""

    window: Window
    keys: Array
    paths: Array
    scored: Array


@dataclass(frozen=True)
class _Student:
    """Both samplers are deterministic and start from the same noise, so a key ties a path to the teacher's."""

    model: Any
    sampler: Sampler
    teacher: Sampler
    cells: int

    def init(self, key: Array, window: Window) -> Params:
        return self.model.init(key, window)

    def stages(self) -> tuple[Stage, ...]:
        return (GradientStage(self.loss, ("network",), prepare=self._teacher_paths, cells=self.cells),)

    def loss(self, params: Params, key: Array, teacher: Any, *, training: bool = True) -> Array:
        """Errors are in units of the teacher's spread. Regression alone would narrow it, so it is matched too."""
        paths = self._draw(params, teacher.window, teacher.keys, self.sampler)
        own, wanted = (masked_mean(jnp.abs(pair[0] - pair[1]), teacher.scored) for pair in (paths, teacher.paths))
        error = masked_mean(jnp.abs(paths - teacher.paths).mean(axis=0), teacher.scored)
        return (error + 0.5 * jnp.abs(own - wanted)) / (wanted + 0.05)

    def footprint(self, window: Window) -> Footprint:
        own = footprint_of(self.model, window)
        return own._replace(training=2 * own.training)

    def _teacher_paths(self, params: Params, window: Window, number: Array) -> _TeacherPaths:
        keys = jax.random.key_data(jax.random.split(jax.random.key(number)))
        paths = self._draw(params, window, keys, self.teacher)
        scored = window.target & jnp.isfinite(paths).all(axis=0)  # a forecaster draws no gaps in its history
        return _TeacherPaths(window, keys, jnp.where(scored, paths, 0), scored)

    def _draw(self, params: Params, window: Window, keys: Array, sampler: Sampler) -> Array:
        return parallel.vmap_or_call(
            lambda key: self.model.sample(params, key, window, sampler=sampler), jax.random.wrap_key_data(keys)
        )


@in_own_precision
def distil(
    model: Any,
    params: Params,
    examples: Examples,
    sampler: Sampler = diffusion.Leap(2),
    settings: Settings = Settings(600, 8, 1e-3, weight_decay=0),
    *,
    teacher: Sampler = diffusion.DPMSolver(12),
    **options: Any,
) -> Params:
    """Return weights with which `sampler` draws what `teacher` draws with `params`. They suit no other sampler.

    Args:
        model: a diffusion model.
        params: its trained parameters.
        examples: draws windows, as for `train`. Their truth is not used.
        sampler: the student's: `Leap(1)` or `Leap(2)`.
        settings: the budget.
        teacher: a sampler that adds no noise on the way.
        **options: passed to `train`.
    """
    if not isinstance(model, DiffusionModel):
        raise InputError(f"{type(model).__name__} is not a diffusion model, so it cannot be distilled.")
    window = jax.eval_shape(examples.draw, jax.random.key(0))
    cells = min(settings.train_steps * settings.batch_size // _REUSE * window.values.size, 30_000_000)
    return train(_Student(model, sampler, teacher, cells), examples, None, settings, start=params, **options).params
