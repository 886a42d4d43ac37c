"""The small forecasters of which each region has its own.

A predictor is any Flax module that maps a `Neighbourhood` to the centre's next values. Convolutions
are products of shifted slices, which `vmap` over weights keeps fast.
"""

from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.nn import Dense, Dropout, gated, layer_norm


@runtime_checkable
class HasSpatialWeights(Protocol):
    """A predictor that says, by the beginnings of their top-level names, which of its weights mix regions."""

    spatial: ClassVar[tuple[str, ...]]


class Neighbourhood(NamedTuple):
    """A region, in slot 0, and its neighbours. Unused slots have zero values and no edges."""

    values: Array  # (node, time), standardised
    time_of_day: Array  # (time,), from 0 to 1
    weekday: Array  # of the last step
    adjacency: Array  # (node, node), normalised

    def inputs(self, published: bool) -> Array:
        """Return `(node, time, feature)`: the value, and the time of day as a number or as a point on a circle."""
        angle = 2 * jnp.pi * self.time_of_day
        time = [3.5 * (self.time_of_day - 0.5)] if published else [jnp.cos(angle), jnp.sin(angle)]
        return jnp.stack(jnp.broadcast_arrays(self.values, *time), axis=-1)


def _rectify(x: Array, published: bool) -> Array:
    """A few units all die under a plain ReLU, on data that mostly stands still."""
    return nn.leaky_relu(x, 0 if published else 0.2)


def _taps(x: Array, count: int, dilation: int = 1) -> Array:
    steps = x.shape[-2] - (count - 1) * dilation
    return jnp.concatenate([x[..., tap * dilation : tap * dilation + steps, :] for tap in range(count)], axis=-1)


class STGCN(nn.Module):
    """Gated convolutions over time around one over the graph (Yu et al. 2018).

    `STGCN(6, 32, 8, published=True)` is GPD's. The small default has fewer ReLUs, and keeps the centre's own features.
    """

    horizon: int = 6
    width: int = 8
    graph_width: int = 4
    published: bool = False

    spatial: ClassVar[tuple[str, ...]] = ("graph",)

    @nn.compact
    def __call__(self, around: Neighbourhood) -> Array:
        def gate(x: Array, name: str) -> Array:
            taps = _taps(x, min(4, x.shape[-2]))
            first, second, opening = jnp.split(Dense(3 * self.width, "he", False, name=name)(taps), 3, axis=-1)
            opened = (first + second) * nn.sigmoid(opening)
            return nn.relu(opened) if self.published else opened

        early = gate(around.inputs(self.published), "early")
        # Only the centre is forecast, so only its row of the graph is needed.
        mixed = (around.adjacency[0, :, None, None] * early).sum(axis=0)
        mixed = mixed if self.published else jnp.hstack([early[0], mixed])
        x = _rectify(Dense(self.graph_width, "he", False, name="graph")(mixed), self.published)
        return Dense(self.horizon, use_bias=False, name="output")(gate(gate(x, "late"), "later").ravel())


class GraphWaveNet(nn.Module):
    """Dilated gated convolutions, each followed by diffusion over the graph (Wu et al. 2019). Published: width 32."""

    horizon: int = 6
    width: int = 4
    layers: int = 8
    dropout: float = 0.0
    published: bool = False

    spatial: ClassVar[tuple[str, ...]] = ("graph",)

    @nn.compact
    def __call__(self, around: Neighbourhood) -> Array:
        dilations, skips = [1 + layer % 2 for layer in range(self.layers)], jnp.zeros(self.width)
        reach = 1 + sum(dilations)
        x = Dense(self.width, use_bias=False, name="input")(
            jnp.pad(around.inputs(self.published), ((0, 0), (reach, 0), (0, 0)))[:, -reach:]
        )
        hops = [around.adjacency, around.adjacency @ around.adjacency]
        walks = jnp.stack([jnp.eye(len(x)), *hops, *(hop.T for hop in hops)])
        for layer, dilation in enumerate(dilations):
            gates = Dense(2 * self.width, use_bias=False, name=f"time_{layer}")(_taps(x, 2, dilation))
            opened = gated(*jnp.split(gates, 2, axis=-1))
            skips += Dense(self.width, use_bias=False, name=f"skip_{layer}")(opened[0, -1])
            if layer < self.layers - 1:
                spread = jnp.einsum("kmn,ntw->mtkw", walks, opened).reshape(*opened.shape[:2], -1)
                mixed = Dense(self.width, use_bias=False, name=f"graph_{layer}")(spread)
                x = layer_norm(Dropout(self.dropout)(mixed) + x[:, dilation:], f"norm_{layer}")
        hidden = Dense(self.width, use_bias=False, name="hidden")(_rectify(skips, self.published))
        return Dense(self.horizon, use_bias=False, name="output")(_rectify(hidden, self.published))


class STID(nn.Module):
    """A network on the history, the region's identity, hour and weekday (Shao et al. 2022). Published: 32, 3."""

    horizon: int = 6
    width: int = 4
    blocks: int = 2
    dropout: float = 0.0

    spatial: ClassVar[tuple[str, ...]] = ("identity",)

    @nn.compact
    def __call__(self, around: Neighbourhood) -> Array:
        sizes = {
            "identity": (1, 0),
            "hours": (24, (24 * around.time_of_day[-1]).astype(int)),
            "days": (7, around.weekday),
        }
        codes = [
            nn.one_hot(at, rows) @ self.param(name, nn.initializers.normal(0.1), (rows, self.width))
            for name, (rows, at) in sizes.items()
        ]
        x = jnp.concatenate([Dense(self.width, name="history")(around.values[0]), *codes])
        for _ in range(self.blocks):
            x += Dense(len(x))(Dropout(self.dropout)(nn.relu(Dense(len(x))(x))))
        return Dense(self.horizon, name="output")(x)


PREDICTORS = {"stgcn": STGCN, "graph-wavenet": GraphWaveNet, "stid": STID}
