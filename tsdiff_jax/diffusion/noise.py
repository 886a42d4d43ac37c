"""The noise of a reverse process, which several draws may partly share."""

from typing import Any, NamedTuple

import jax
from jax import Array


class MixedKey(NamedTuple):
    """Several keys in place of one. Their noises are added with these `weights`, whose squares sum to 1.

    Each draw has its usual distribution, and draws that have some keys in common are correlated.
    """

    keys: Array
    weights: Array


def normal(key: Array | MixedKey, shape: tuple[int, ...], dtype: Any = float) -> Array:
    """Return standard normal noise, as `jax.random.normal` does, for either kind of key."""
    if not isinstance(key, MixedKey):
        return jax.random.normal(key, shape, dtype)
    return (jax.vmap(lambda one: jax.random.normal(one, shape, dtype))(key.keys).T * key.weights).T.sum(axis=0)


def split_over_steps(key: Array | MixedKey, numbers: Any) -> tuple[Any, Any]:
    """Return a key for the start, and a stack of keys, one for each of the whole `numbers`."""
    if isinstance(key, MixedKey):
        start, steps = jax.vmap(split_over_steps, (0, None), (0, 1))(key.keys, numbers)
        return MixedKey(start, key.weights), MixedKey(steps, jax.lax.broadcast(key.weights, (len(numbers),)))
    start, rest = jax.random.split(key)
    return start, jax.vmap(jax.random.fold_in, (None, 0))(rest, numbers)
