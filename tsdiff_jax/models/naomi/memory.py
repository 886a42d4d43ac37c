"""Training windows that the model keeps, and what those most like a new one did in its gaps.

Five points can settle a ball's whole path, but a GRU is very slow to learn how. Looking the path up is quick.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.series import Window, interpolate
from tsdiff_jax.series.neighbours import Neighbour, line_between

_SHARPNESS = (3.0, 6.0, 16.0)  # a window's weight is its misfit to minus this power
KINDS = len(_SHARPNESS)
_LEAST_MISFIT = 1e-4  # for each observed cell
_SAME = 1e-5  # the relative misfit that rounding leaves between equal windows


class Recalled(NamedTuple):
    """Weighted means of the kept windows, and their spreads: `(kind, time, channel)`."""

    mean: Array
    spread: Array

    def bends(self, step: Array, left: Neighbour, right: Neighbour) -> Array:
        """Return how far each mean lies, at `step`, from its own line between the places of two neighbours."""
        steps, channels = self.mean.shape[1:]
        before, after = (
            side._replace(value=self.mean[:, jnp.clip(step + sign * side.distance, 0, steps - 1), np.arange(channels)])
            for sign, side in ((-1, left), (1, right))
        )
        return self.mean[:, step] - line_between(before, after)[0]


def empty_memory(values: int, window: Window) -> Params:
    steps, channels = window.values.shape
    count = max(values // window.values.size, 1)
    return {"windows": jnp.zeros((channels, count, steps)), "used": jnp.zeros(count)}


def memorise(memory: Params, windows: Window) -> Params:
    """Keep each distinct window once, with straight lines in its own gaps."""
    truth, known = np.asarray(windows.truth), np.asarray(windows.observed | windows.scored)
    count = len(memory["used"])
    chosen = np.sort(np.unique(truth.reshape(len(truth), -1), axis=0, return_index=True)[1])[:count]
    padded = np.resize(chosen, count)
    filled = jax.jit(jax.vmap(interpolate))(truth[padded], known[padded])[0]
    return {"windows": np.moveaxis(filled, -1, 0), "used": np.float32(np.arange(count) < len(chosen))}


def recall(memory: Params, window: Window) -> Recalled:
    """The first kind matches whole windows, and the others each channel alone.

    A kept window that agrees in every observed cell is left out. In training it is the answer.
    """
    kept, shown, seen = jax.lax.stop_gradient(memory["windows"]), window.shown, window.observed * 1.0
    if len(shown) != kept.shape[-1]:
        raise InputError(f"This NAOMI remembers windows of {kept.shape[-1]} steps, but was given one of {len(shown)}.")
    with jax.default_matmul_precision("highest"):
        size = (shown**2).sum(axis=0)[:, None]
        misfit = size + jnp.einsum("ckt,tc->ck", kept**2, seen) - 2 * jnp.einsum("ckt,tc->ck", kept, shown)
        unusable = (misfit.sum(axis=0) <= _SAME * size.sum()) | (memory["used"] == 0)
        misfit = jnp.abs(misfit) + _LEAST_MISFIT * (seen.sum(axis=0)[:, None] + 1)
        whole = len(kept) ** 0.5 * jnp.log(misfit.sum(axis=0))
        distances = jnp.stack(jnp.broadcast_arrays(whole, *[jnp.log(misfit)] * (KINDS - 1)))
        weights = jax.nn.softmax(-jnp.array(_SHARPNESS)[:, None, None] * distances - 1e4 * unusable)
        mean, square = (jnp.einsum("nck,ckt->ntc", weights, part) for part in (kept, kept**2))
    return Recalled(mean, jnp.sqrt(jnp.abs(square - mean**2) + 1e-4))
