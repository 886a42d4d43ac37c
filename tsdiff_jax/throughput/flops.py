"""The arithmetic in a sampler's matrix products, and the most that this machine does."""

import math
import timeit
from collections.abc import Iterator
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from tsdiff_jax import nn, parallel
from tsdiff_jax.diffusion import Sampler
from tsdiff_jax.models import Params
from tsdiff_jax.series import Window


def path_flops(model: Any, params: Params, window: Window, sampler: Sampler | None = None) -> int:
    """Return what one more path adds. Work that paths share, S4's filters and all that is no product count for nothing.

    The count is the same for every device, whichever kernels it takes.
    """
    options, (paths,) = {"sampler": sampler} if sampler else {}, jax.export.symbolic_shape("paths")
    draw = jax.vmap(lambda params, key: model.sample(params, key, window, **options), (None, 0))
    jaxpr = jax.make_jaxpr(draw)(params, jax.ShapeDtypeStruct((paths,), jax.random.key(0).dtype)).jaxpr
    return sum(flops // paths for flops in _product_flops(jaxpr) if jax.export.is_symbolic_dim(flops))


def _product_flops(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left, result = equation.invars[0].aval, equation.outvars[0].aval
            yield 2 * math.prod(result.shape) * math.prod(left.shape[axis] for axis in summed)
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        if platforms := equation.params.get("branches_platforms"):  # the CPU's branch is always the plain form
            inner = [next(own for own, names in zip(inner, platforms, strict=True) if not names or "cpu" in names)]
        yield from (flops * equation.params.get("length", 1) for own in inner for flops in _product_flops(own))


def peak_flops(precision: str = "float32") -> float:
    """Return the rate of a large product on every device at once."""
    size, mesh, split = 1024 if parallel.on_cpu() else 8192, parallel.mesh(), jax.P(parallel.AXIS)
    square = jax.shard_map(lambda x: nn.product("ij,jk->ik", x, x), mesh=mesh, in_specs=split, out_specs=split)
    compiled = parallel.compile_for_device(square)
    with nn.precision(precision):
        blocks = parallel.place(np.ones((mesh.size * size, size), nn.activation_dtype() or jnp.float32), mesh, split)
        seconds = min(timeit.repeat(lambda: compiled(blocks).block_until_ready(), number=1, repeat=30))
    return 2 * mesh.size * size**3 / seconds
