"""Many paths of a model for many windows, with a key for each path that nothing else can change."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import MixedKey, Sampler
from tsdiff_jax.errors import DivergenceError, InputError
from tsdiff_jax.models.precision import in_own_precision
from tsdiff_jax.models.protocols import ChainableModel, Params, PointModel, SamplingModel, footprint_of
from tsdiff_jax.series import Window


@dataclass(frozen=True)
class _DrawPath:
    """One path. It is a value, so that equal requests share their compiled code."""

    model: Any
    sampler: Sampler | None
    keep: tuple[int, int]
    near: bool

    def __call__(self, params: Params, labelled: tuple[Window, Array, Any], path: tuple[Array, Array | None]) -> Array:
        (window, label, loadings), (number, opening) = labelled, path
        key: Any = functools.reduce(jax.random.fold_in, (*label, number), jax.random.key(0))
        if loadings is not None:
            common = functools.reduce(jax.random.fold_in, (label[0], label[-1], number), jax.random.key(1))
            keys = jnp.concatenate([key[None], jax.random.split(common, len(loadings))])
            key = MixedKey(keys, jnp.append(jnp.sqrt(jnp.maximum(1 - (loadings**2).sum(), 0)), loadings))
        own, options = window, {} if self.sampler is None else {"sampler": self.sampler}
        if opening is not None:
            own = window.replace(values=jnp.concatenate([opening, window.values[len(opening) :]]))
        if self.near:
            return self.model.sample_near(params, key, own, window, **options)[slice(*self.keep)]
        return self.model.sample(params, key, own, **options)[slice(*self.keep)]


@in_own_precision
def sample_paths(
    model: SamplingModel,
    params: Params,
    windows: Window,
    *,
    num_samples: int,
    seed: int = 0,
    first_sample: int = 0,
    sampler: Sampler | None = None,
    labels: np.ndarray | None = None,
    loadings: np.ndarray | None = None,
    keep: slice = slice(None),
    openings: np.ndarray | None = None,
    chunk: int | None = None,
    on_device: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> Any:
    """Return `(window, sample, time, channel)` paths, drawn in memory-bounded chunks on every device.

    Args:
        model: what draws them.
        params: its parameters.
        windows: windows stacked on a leading axis, as by `series.stack`.
        num_samples: paths for each window.
        seed: with a window's label and a path's number, all that the path's noise depends on.
        first_sample: the number of the first path, so that a large draw can be made in parts.
        sampler: for a diffusion model, in place of its default.
        labels: `(window, word)` 32-bit numbers that identify each window; by default its position.
        loadings: `(window, factor)`, for a `SharesNoise` model. Windows whose labels end in the same word then share
            noise, and the product of their loadings is its correlation.
        keep: the steps to return.
        openings: `(window, sample, step, channel)` values that replace the window's first steps in each path. If
            the windows hold stand-ins there and not NaN, a model's `sample_near` shares its work on those.
        chunk: paths that a device draws at once, in place of the rule in `parallel`.
        on_device: return a JAX array, of which nothing has crossed to the host, in place of a NumPy one.
        on_progress: called with the number of paths just finished.

    Example:
        >>> from tsdiff_jax import models, series
        >>> model, window = models.Residual(), Window.from_values([0.5, float("nan"), 0.7])
        >>> params = jax.jit(model.init)(jax.random.key(0), window)
        >>> sample_paths(model, params, series.stack([window, window]), num_samples=8).shape
        (2, 8, 3, 1)
    """
    if num_samples < 1 or not 0 <= seed < 2**32:
        raise InputError(
            f"The number of samples must be positive and the seed in [0, 2^32), got {num_samples} and {seed}."
        )
    if num_samples > 1 and isinstance(model, PointModel) and model.deterministic:
        raise InputError(f"This {type(model).__name__} gives one answer and no spread. Ask for num_samples=1.")
    windows = jax.device_get(windows)
    count, steps, _ = windows.values.shape
    labels = np.column_stack([np.full(count, seed), np.arange(count) if labels is None else labels]).astype(np.uint32)
    footprint = footprint_of(model, jax.tree.map(lambda leaf: leaf[0], windows))
    near = openings is not None and isinstance(model, ChainableModel)
    near = near and not np.isnan(np.asarray(windows.values)[windows.observed]).any()
    paths = parallel.map_paths(
        _DrawPath(model, sampler, keep.indices(steps)[:2], near),
        params,
        (windows, labels, loadings),
        (np.broadcast_to(first_sample + np.arange(num_samples, dtype=np.uint32), (count, num_samples)), openings),
        chunk=chunk or footprint.sampling_chunk(num_samples),
        on_device=on_device,
        on_progress=on_progress,
    )
    if not np.isfinite([paths.min(), paths.max()]).all():
        raise DivergenceError(
            "Sampling gave values that are not finite: the model's weights are damaged or diverged, or a window has "
            "gaps that this model cannot take."
        )
    return paths


def sample_sharded(
    model: SamplingModel,
    params: Params,
    keys: Array,
    window: Window,
    *,
    sampler: Sampler | None = None,
    mesh: jax.sharding.Mesh | None = None,
    chunk: int | None = None,
) -> Array:
    """Return `model.sample` for each of the `keys`, as `(path, time, channel)`, with the paths shared out over devices.

    It is pure, so it can be traced: under `jax.jit`, a mean or a quantile of the paths is taken where they were drawn.

    Args:
        model: what draws them.
        params: its parameters.
        keys: one for each path, in any number.
        window: one window. For several, use `jax.vmap`.
        sampler: for a diffusion model, in place of its default.
        mesh: the devices, all of whose axes share the paths out. By default, every device.
        chunk: paths that a device draws at once, in place of the rule in `parallel`.
    """
    options, mesh = {} if sampler is None else {"sampler": sampler}, mesh or parallel.mesh()
    share = -(-len(keys) // mesh.size)
    chunks, size = parallel.split_evenly(share, chunk or footprint_of(model, window).sampling_chunk(share))

    def on_device(params: Params, window: Window, keys: Array) -> Array:
        draw = jax.vmap(lambda key: model.sample(params, key, window, **options))
        return jax.lax.collapse(jax.lax.map(draw, keys), 0, 2)

    split = jax.P(mesh.axis_names)
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=(jax.P(), jax.P(), split), out_specs=split, check_vma=False)
    padded = np.minimum(np.arange(mesh.size * chunks * size), len(keys) - 1).reshape(-1, size)
    return sharded(params, window, keys[padded])[: len(keys)]
