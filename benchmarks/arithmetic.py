"""The arithmetic in a sampler's matrix products, and the most that this machine does."""

import math
import timeit
from typing import Any

import jax
import jax.extend
import numpy as np

from tsdiff_jax import nn, parallel


def product_flops(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[at] for at in summed)
        inner = sum(map(product_flops, jax.extend.core.jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total


def path_flops(model: Any, params: Any, window: Any, sampler: Any = None) -> int:
    """Return what one more path adds. Work that paths share, and all that is no product, counts for nothing."""
    options = {"sampler": sampler} if sampler else {}

    def of(paths: int) -> int:
        draw = jax.vmap(lambda params, key: model.sample(params, key, window, **options), (None, 0))
        with parallel.as_accelerator():
            return product_flops(jax.make_jaxpr(draw)(params, jax.random.split(jax.random.key(0), paths)).jaxpr)

    return of(3) - of(2)


def peak_flops(precision: str = "float32") -> float:
    """Return the rate of a large product on every device at once."""
    size, mesh, split = 1024 if parallel.on_cpu() else 8192, parallel.mesh(), jax.P(parallel.AXIS)
    blocks = parallel.place(np.ones((mesh.size * size, size), "f"), mesh, split)
    square = jax.shard_map(lambda x: nn.products.product("ij,jk->ik", x, x), mesh=mesh, in_specs=split, out_specs=split)
    compiled = parallel.compile_for_device(square)
    with nn.precision(precision):
        seconds = min(timeit.repeat(lambda: compiled(blocks).block_until_ready(), number=1, repeat=30))
    return 2 * mesh.size * size**3 / seconds
