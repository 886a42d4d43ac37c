"""NAOMI's layers as plain arrays, because its scan calls them one cell at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.models.protocols import Params
from tsdiff_jax.nn import gru_scan, gru_step, product
from tsdiff_jax.nn.layers import symmetric_uniform


def init_stack(key: Array, inputs: int, width: int, layers: int) -> Params:
    """Return the weights of stacked GRUs."""
    shapes = {"input": (inputs, 3 * width), "between": (layers - 1, width, 3 * width)}
    shapes |= {"state": (layers, width, 3 * width), "biases": (layers, 2, 3 * width)}
    keys = jax.random.split(key, len(shapes))
    return {name: symmetric_uniform(width**-0.5)(key, shapes[name]) for name, key in zip(shapes, keys, strict=True)}


def advance(stack: Params, states: Array, inputs: Array) -> Array:
    """Return the `(layer, width)` states after one more step."""
    advanced: list[Array] = []
    for layer, (state, kernel, biases) in enumerate(zip(states, stack["state"], stack["biases"], strict=True)):
        driven = _times(advanced[-1], stack["between"][layer - 1]) if layer else _times(inputs, stack["input"])
        advanced.append(gru_step(state, driven + biases[0], kernel, biases[1]))
    return jnp.stack(advanced)


def read(stack: Params, inputs: Array, live: Array, *, reverse: bool = False) -> Array:
    """Return the states after each step, `(time, layer, width)`. They stand still where it is not `live`."""
    layers: list[Array] = []
    for layer, (kernel, biases) in enumerate(zip(stack["state"], stack["biases"], strict=True)):
        driven = _times(layers[-1], stack["between"][layer - 1]) if layer else _times(inputs, stack["input"])
        layers.append(gru_scan(driven + biases[0], live, kernel, biases[1], reverse=reverse))
    return jnp.stack(layers, axis=1)


def init_heads(key: Array, count: int, inputs: int, width: int, outputs: int, *, zero: bool) -> Params:
    """Return `count` networks of one hidden layer, side by side. Those that only correct a line start at `zero`."""
    initializer, keys = symmetric_uniform(inputs**-0.5), jax.random.split(key)
    hidden = {"kernel": initializer(keys[0], (inputs, count * width)), "bias": initializer(keys[1], (count * width,))}
    output = symmetric_uniform(0 if zero else width**-0.5)(jax.random.fold_in(key, 2), (count * width, outputs))
    return hidden | {"output": output, "offset": jnp.zeros((count, outputs))}


def apply_head(heads: Params, number: Any, inputs: Array) -> Array:
    """All heads run and one is kept, since picking weights for each sequence would break up the batched product."""
    count = len(heads["offset"])
    chosen = jnp.arange(len(heads["bias"])) // (len(heads["bias"]) // count) == number
    hidden = jnp.where(chosen, jax.nn.relu(_times(inputs, heads["kernel"]) + heads["bias"]), 0)
    return _times(hidden, heads["output"], exact=True) + jax.nn.one_hot(number, count) @ heads["offset"]


def apply_one_head(heads: Params, number: int, inputs: Array) -> Array:
    """Run only one head, on any number of rows."""
    width = len(heads["bias"]) // len(heads["offset"])
    own = slice(number * width, (number + 1) * width)
    hidden = jax.nn.relu(_times(inputs, heads["kernel"][:, own]) + heads["bias"][own])
    return _times(hidden, heads["output"][own], exact=True) + heads["offset"][number]


def _times(vector: Array, kernel: Array, *, exact: bool = False) -> Array:
    return product("...i,io->...o", vector, kernel, exact=exact)
