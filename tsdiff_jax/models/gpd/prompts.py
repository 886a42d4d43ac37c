"""What describes a region in a way that means the same in every city."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.models.gpd.network import Block
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import GradientStage, Stage
from tsdiff_jax.nn import Dense, apply, init, layer_norm

_NEAREST = 10
_HIDDEN_SHARE = 0.75


class Known(NamedTuple):
    """An example that is just an array, with the cells of it that are scored."""

    values: Any
    scored: Any


def describe_structure(weights: np.ndarray) -> np.ndarray:
    """Return each node's degrees, its neighbours' mean degree, its clustering, and the chances that walks return."""
    edges = (weights > 0).astype(float)
    degree, walk = edges.sum(axis=1), weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    triangles = (edges @ edges * edges).sum(axis=1) / np.maximum(degree * (degree - 1), 1)
    returns = [np.linalg.matrix_power(walk, steps).diagonal() for steps in range(2, 6)]
    sizes = degree, weights.sum(axis=1) / max(weights.max(), 1e-12), edges @ degree / np.maximum(degree, 1)
    return np.column_stack([*np.log1p(sizes), triangles, *returns])


def relations(borders: np.ndarray, closeness: np.ndarray, traits: np.ndarray, city: np.ndarray) -> np.ndarray:
    """Return `(region, relation, region)` for BorderBy, NearBy and SimilarFunc, each symmetric.

    Half of a region's similar ones are in other cities, which is what puts all cities into one space.
    """

    def nearest(scores: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
        allowed = allowed & ~np.eye(len(city), dtype=bool)
        return allowed & (np.where(allowed, -scores, np.inf).argsort(axis=1).argsort(axis=1) < count)

    unit, same = traits / np.maximum(np.linalg.norm(traits, axis=1, keepdims=True), 1e-12), city[:, None] == city
    similar = nearest(unit @ unit.T, same, _NEAREST // 2) | nearest(unit @ unit.T, ~same, _NEAREST // 2)
    found = np.stack([borders, nearest(closeness, closeness > 0, _NEAREST), similar], axis=1)
    return found | found.transpose(2, 1, 0)


@dataclass(frozen=True)
class KnowledgeGraph:
    """TuckER (Balažević et al. 2019). An example holds `relations` from some heads, which are the last entities.

    With `extending`, only the heads move, so that a later city joins the space of the `earlier` entities.
    """

    width: int = 16
    extending: bool = False

    def init(self, key: Array, example: Any) -> Params:
        (heads, kinds, tails), keys = example.values.shape, jax.random.split(key, 3)
        shapes = {"heads": (heads, self.width), "relations": (kinds, self.width), "core": (self.width,) * 3}
        drawn = {name: 0.1 * jax.random.normal(key, shapes[name]) for name, key in zip(shapes, keys, strict=True)}
        return drawn | {"earlier": jnp.zeros((tails - heads, self.width))}

    def stages(self) -> tuple[Stage, ...]:
        return (GradientStage(self.loss, ("heads",) if self.extending else ("heads", "relations", "core")),)

    def loss(self, params: Params, key: Array, example: Any, *, training: bool = True) -> Array:
        entities = jnp.vstack([params["earlier"], params["heads"]])
        scores = jnp.einsum("abc,ra,hb,tc->hrt", params["core"], params["relations"], params["heads"], entities)
        return masked_mean(-jax.nn.log_softmax(scores), example.scored)


class _Autoencoder(nn.Module):
    width: int
    layers: int

    @nn.compact
    def __call__(self, patches: Array, visible: Array) -> tuple[Array, Array]:
        position = self.param("position", nn.initializers.normal(0.5), (len(patches), self.width))
        x = Dense(self.width)(jnp.where(visible[:, None], patches, 0)) + position
        for _ in range(self.layers):
            x, _ = Block(4)(x, visible)
        encoded, blank = layer_norm(x), self.param("blank", nn.initializers.normal(0.5), (self.width,))
        x, _ = Block(4)(jnp.where(visible[:, None], Dense(self.width)(encoded), blank + position))
        return encoded.mean(axis=0), Dense(patches.shape[1])(layer_norm(x))


@dataclass(frozen=True)
class MaskedAutoencoder:
    """Learns to restore three quarters of a region's hourly values from the rest (Shao et al. 2022, STEP)."""

    width: int = 32
    layers: int = 2
    patch: int = 3

    def init(self, key: Array, example: Any) -> Params:
        patches = example.values.reshape(-1, self.patch)
        return {"network": init(self._network(), key, patches, jnp.ones(len(patches), bool))}

    def loss(self, params: Params, key: Array, example: Any, *, training: bool = True) -> Array:
        patches, scored = (part.reshape(-1, self.patch) for part in example)
        visible = jax.random.permutation(key, len(patches)) >= round(_HIDDEN_SHARE * len(patches))
        outputs = apply(self._network(), params["network"], patches, visible)
        return masked_mean(jnp.abs(outputs[1] - patches), scored & ~visible[:, None])

    def encode(self, params: Params, hours: Array, number: Any = None) -> Any:
        patches = hours.reshape(-1, self.patch)
        return apply(self._network(), params["network"], patches, jnp.ones(len(patches), bool))[0]

    def _network(self) -> _Autoencoder:
        return _Autoencoder(self.width, self.layers)
