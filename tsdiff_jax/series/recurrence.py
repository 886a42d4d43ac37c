"""What the rest of a window says about a step, from the stretches that resemble the one around it.

Arrays are `(time, ...)`. Only steps within `reach` are compared, so time and memory are linear in the length.
"""

import jax
import jax.numpy as jnp
from jax import Array


def exponential_sum(values: Array, memory: Array | float) -> Array:
    """Return the sum over s of `exp(-|t - s| / memory) · values[s]`, for each step t."""
    kept = jnp.exp(-1 / memory)
    return jax.lax.platform_dependent(values, kept, cpu=_exponential_by_scan, default=_exponential_by_doubling) - values


def _exponential_by_scan(values: Array, kept: Array) -> Array:
    def step(total: Array, value: Array) -> tuple[Array, Array]:
        total = kept * total + value
        return total, total

    before, after = (jax.lax.scan(step, jnp.zeros_like(values[0]), values, reverse=back)[1] for back in (False, True))
    return before + after


def _exponential_by_doubling(values: Array, kept: Array) -> Array:
    """Each round doubles the steps that a sum holds, since a scan would cost an accelerator launches at every step."""
    both = jnp.stack([values, values[::-1]], axis=1)
    for shift in (1 << power for power in range((len(values) - 1).bit_length())):
        both += kept**shift * jnp.concatenate([jnp.zeros_like(both[:shift]), both[:-shift]])
    return both[:, 0] + both[::-1, 1]


def lagged_products(left: Array, right: Array, reach: int) -> Array:
    """Return `left[t] · right[t + lag]` as `(time, lag)`, for lags from -reach up to reach - 1."""
    products = _blocks(left, reach) @ _neighbourhoods(right, reach).mT
    # Reading the rows back one longer moves each a place further left than the last.
    skewed = jnp.pad(products.reshape(len(products), -1), ((0, 0), (0, reach))).reshape(-1, 3 * reach + 1)
    return skewed[: len(left), : 2 * reach]


def lagged_sum(weights: Array, values: Array) -> Array:
    """Return the sum over lags of `weights[t, lag] · values[t + lag]`, with lags as in `lagged_products`."""
    reach = weights.shape[1] // 2
    rows = _blocks(jnp.pad(weights, ((0, 0), (0, reach + 1))), reach)
    straight = rows.reshape(len(rows), -1)[:, :-reach].reshape(-1, reach, 3 * reach)
    return jax.lax.collapse(straight @ _neighbourhoods(values, reach), 0, 2)[: len(values)]


def _blocks(steps: Array, size: int) -> Array:
    return jnp.pad(steps, ((0, -len(steps) % size), (0, 0))).reshape(-1, size, steps.shape[1])


def _neighbourhoods(steps: Array, size: int) -> Array:
    """Return each block with the one before it and the one after."""
    blocks = jnp.pad(_blocks(steps, size), ((1, 1), (0, 0), (0, 0)))
    return jnp.concatenate([blocks[:-2], blocks[1:-1], blocks[2:]], axis=1)
