"""Weight normalisation (Salimans and Kingma 2016) on parameter trees, so that it is done once for many calls."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp


def add_gains(layers: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Give each named Dense layer a `gain` that leaves it as it is."""
    return layers | {name: layers[name] | {"gain": jnp.linalg.norm(layers[name]["kernel"], axis=-2)} for name in names}


def fold_gains(tree: Any) -> Any:
    """Return plain layers whose kernels' columns are as long as their gains."""
    if not isinstance(tree, dict):
        return tree
    if "gain" not in tree:
        return {name: fold_gains(part) for name, part in tree.items()}
    stretch = tree["gain"] / jnp.linalg.norm(tree["kernel"], axis=-2)
    return {"kernel": tree["kernel"] * stretch[..., None, :], "bias": tree["bias"]}
