"""A fitted sampler as a program that runs with JAX alone."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import Sampler
from tsdiff_jax.models.contract import Params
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
    with the shapes of this one.
    """
    options = {} if sampler is None else {"sampler": sampler}
    weights = jax.tree.map(jax.numpy.asarray, params)

    def draw(keys: Array, fields: dict[str, Any]) -> Array:
        return jax.vmap(lambda key: model.sample(weights, key, Window(**fields), **options))(
            jax.random.wrap_key_data(keys)
        )

    keys = jax.ShapeDtypeStruct(jax.export.symbolic_shape("paths, 2"), "uint32")
    with parallel.as_accelerator(), jax.default_matmul_precision("highest"):
        return jax.export.export(jax.jit(draw), platforms=platforms)(keys, dict(vars(window)))
