"""A fitted sampler as a program that runs with JAX alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax import Array

from tsdiff_jax import nn
from tsdiff_jax.diffusion import Sampler
from tsdiff_jax.models.precision import precision_of
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.series import Window


def export_sampler(
    model: Any,
    params: Params,
    window: Window,
    *,
    sampler: Sampler | None = None,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
) -> jax.export.Exported:
    """Return `call(keys, fields) -> (path, time, channel)`, for any number of keys, with the weights inside.

    `keys` are raw, as from `jax.random.split(jax.random.PRNGKey(0), paths)`. `fields` is `vars(window)` for any window
    with the shapes of this one. The precision "auto" is float32 on a CPU, and bfloat16 elsewhere.
    """
    options = {} if sampler is None else {"sampler": sampler}
    weights, chosen = jax.tree.map(jax.numpy.asarray, params), nn.current_precision(default=precision_of(model))

    def draw(precision: str, keys: Array, fields: dict[str, Any]) -> Array:
        with nn.precision(precision):
            return jax.vmap(lambda key: model.sample(weights, key, type(window)(**fields), **options))(
                jax.random.wrap_key_data(keys)
            )

    def on_target(keys: Array, fields: dict[str, Any]) -> Array:
        if chosen != "auto":
            return draw(chosen, keys, fields)
        return jax.lax.platform_dependent(keys, fields, cpu=partial(draw, "float32"), default=partial(draw, "bfloat16"))

    keys = jax.ShapeDtypeStruct(jax.export.symbolic_shape("paths, 2"), "uint32")
    return jax.export.export(jax.jit(on_target), platforms=platforms)(keys, dict(vars(window)))
