"""The discriminative and predictive scores of TimeGAN (Yoon et al. 2019), under their published protocol.

Windows are `(window, time, channel)`, and are scaled to the real ones' range. Copying the real windows wins both
scores, so read them beside `novelty`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError

_BATCH = 128


def discriminative_score(real: np.ndarray, synthetic: np.ndarray, *, repeats: int = 5, updates: int = 2000) -> float:
    """Return |accuracy - 0.5| of a small GRU that learns to tell them apart on 80 % of each, as a mean of repeats."""
    return _mean_of_repeats(_discriminator(updates), real, synthetic, repeats)


def predictive_score(real: np.ndarray, synthetic: np.ndarray, *, repeats: int = 5, updates: int = 5000) -> float:
    """Return the MAE on real windows of a GRU that learned the last channel's next value from synthetic ones."""
    if real.shape[2] < 2:
        raise InputError("The predictive score reads all channels but the last, so it needs two or more.")
    return _mean_of_repeats(_predictor(updates), real, synthetic, repeats)


def _mean_of_repeats(probe: Callable[..., Array], real: np.ndarray, synthetic: np.ndarray, repeats: int) -> float:
    low, width = real.min(axis=(0, 1)), np.ptp(real, axis=(0, 1)) + 1e-7
    data = [((windows - low) / width).astype(np.float32) for windows in (real, synthetic)]
    return float(parallel.map_paths(probe, data, np.zeros(1), np.arange(repeats)[None], chunk=1).mean())


@functools.cache
def _discriminator(updates: int) -> Callable[..., Array]:
    def probe(data: list[Array], _: Array, seed: Array) -> Array:
        split_key, key = jax.random.split(jax.random.key(seed))
        shuffled = (jax.random.permutation(*pair) for pair in zip(jax.random.split(split_key), data, strict=True))
        learned, tested = zip(*(jnp.split(side, [int(0.8 * len(side))]) for side in shuffled), strict=True)

        def loss(weights: Any, key: Array) -> Array:
            batch = jnp.concatenate([_batch(*pair) for pair in zip(jax.random.split(key), learned, strict=True)])
            return 2 * optax.sigmoid_binary_cross_entropy(_gru(weights, batch)[-1], np.repeat([1, 0], _BATCH)).mean()

        weights = _train(loss, key, data[0].shape[2], data[0].shape[2], updates)
        right = jnp.concatenate([_gru(weights, tested[0])[-1] > 0, _gru(weights, tested[1])[-1] <= 0])
        return jnp.abs(right.mean() - 0.5)

    return probe


@functools.cache
def _predictor(updates: int) -> Callable[..., Array]:
    def error(weights: Any, windows: Array) -> Array:
        return jnp.abs(jax.nn.sigmoid(_gru(weights, windows[:, :-1, :-1])).T - windows[:, 1:, -1]).mean()

    def probe(data: list[Array], _: Array, seed: Array) -> Array:
        channels = data[0].shape[2]
        weights = _train(
            lambda weights, key: error(weights, _batch(key, data[1])),
            jax.random.key(seed),
            channels - 1,
            channels,
            updates,
        )
        return error(weights, data[0])

    return probe


def _batch(key: Array, windows: Array) -> Array:
    return windows[jax.random.randint(key, (_BATCH,), 0, len(windows))]


def _gru(weights: dict[str, Array], windows: Array) -> Array:
    """Return `(time, window)` logits. The cell is TensorFlow 1's, which resets the state before its product."""
    inputs, units = windows.shape[2], len(weights["output"])
    kernel = jnp.hstack([weights["gates"], weights["content"]]).T
    driven = jnp.einsum("gi,wti->tgw", kernel[:, :inputs], windows) + weights["biases"][:, None]

    def step(state: Array, drive: Array) -> tuple[Array, Array]:
        reset, keep = jnp.split(jax.nn.sigmoid(drive[:-units] + kernel[:-units, inputs:] @ state), 2)
        state = keep * state + (1 - keep) * jnp.tanh(drive[-units:] + kernel[-units:, inputs:] @ (reset * state))
        return state, state

    return weights["output"][:, 0] @ jax.lax.scan(step, jnp.zeros_like(driven[0, :units]), driven)[1] + weights["bias"]


def _train(loss: Callable[[Any, Array], Array], key: Array, inputs: int, channels: int, updates: int) -> Any:
    """The protocol's plain Adam, which the library's own loop would change by its schedule and its averaging."""
    units, optimiser, keys = max(channels // 2, 1), optax.adam(1e-3), jax.random.split(key, updates + 3)
    shapes = {"gates": (inputs + units, 2 * units), "content": (inputs + units, units), "output": (units, 1)}
    weights = {name: jax.nn.initializers.glorot_uniform()(keys[at], shapes[name]) for at, name in enumerate(shapes)}
    weights |= {"biases": jnp.repeat(jnp.array([1.0, 1.0, 0.0]), units), "bias": jnp.zeros(())}

    def update(carry: tuple[Any, Any], key: Array) -> tuple[tuple[Any, Any], None]:
        change, state = optimiser.update(jax.grad(loss)(carry[0], key), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    return jax.lax.scan(update, (weights, optimiser.init(weights)), keys[3:])[0][0]
