"""A tree of weights as a sequence of tokens, and back."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.models.protocols import Params


class Tokenizer(NamedTuple):
    """Each tensor fills whole tokens, padded with zeros. `tensor` and `is_spatial` have an entry for each token."""

    structure: Any
    shapes: list[tuple[int, ...]]
    width: int
    tensor: np.ndarray
    is_spatial: np.ndarray

    @classmethod
    def of(cls, weights: Params, width: int | None = None, spatial: tuple[str, ...] = ()) -> "Tokenizer":
        """`width` is the sizes' greatest common divisor by default. `spatial` are beginnings of top-level names."""
        named, structure = jax.tree.flatten_with_path(weights)
        width = width or math.gcd(*(leaf.size for _, leaf in named))
        tensor = np.repeat(np.arange(len(named)), [-(-leaf.size // width) for _, leaf in named])
        roles = np.array([jax.tree_util.keystr(path, simple=True).startswith(spatial) for path, _ in named])
        return cls(structure, [leaf.shape for _, leaf in named], width, tensor, roles[tensor])

    @property
    def used(self) -> np.ndarray:
        """`(token, width)`: the cells that are not padding."""
        sizes = map(math.prod, self.shapes)
        return np.concatenate([np.arange(size + -size % self.width) < size for size in sizes]).reshape(-1, self.width)

    def encode(self, weights: Params) -> Array:
        padded = (jnp.pad(leaf.ravel(), (0, -leaf.size % self.width)) for leaf in jax.tree.leaves(weights))
        return jnp.concatenate(list(padded)).reshape(-1, self.width)

    def decode(self, tokens: Array) -> Params:
        parts = jnp.split(tokens, np.flatnonzero(np.diff(self.tensor)) + 1)
        return self.structure.unflatten(
            part.ravel()[: math.prod(shape)].reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)
        )

    def normalisation(self, tokens: np.ndarray) -> Params:
        """Return the mean of `(region, token, width)` tokens, and each tensor's deviation and largest score."""
        mean, same = tokens.mean(axis=0), self.tensor[:, None] == self.tensor
        squares = same @ ((tokens - mean) ** 2).mean(axis=0).sum(axis=1) / (same @ self.used.sum(axis=1))
        deviation = np.maximum(np.sqrt(squares), 1e-6)
        largest = (same * np.abs(tokens - mean).max(axis=(0, 2))).max(axis=1) / deviation
        return {
            "mean": mean,
            "deviation": deviation[:, None].astype(np.float32),
            "largest": largest[:, None].astype(np.float32),
        }
