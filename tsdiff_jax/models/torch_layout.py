"""Reading weights that are named and laid out as PyTorch does it. PyTorch itself is not needed."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from tsdiff_jax.errors import InputError
from tsdiff_jax.models.protocols import Params


class StateDict:
    """A mapping of PyTorch names to arrays or CPU tensors."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._state = state

    def __contains__(self, name: str) -> bool:
        return name in self._state

    def __getitem__(self, name: str) -> Any:
        if name not in self._state:
            raise InputError(f"The checkpoint has no {name!r}, so it is not in the authors' layout.")
        return jnp.asarray(np.asarray(self._state[name]), jnp.float32)

    def dense(self, *names: str) -> Params:
        """Return Linear or Conv1d layers as one Dense layer: outputs side by side, inputs tap by tap."""
        weights = [self[f"{name}.weight"] for name in names]
        kernels = [weight.T.reshape(-1, len(weight)) for weight in weights]
        return {"kernel": jnp.hstack(kernels), "bias": jnp.hstack([self[f"{name}.bias"] for name in names])}

    def norm(self, name: str) -> Params:
        return {"scale": self[f"{name}.weight"], "bias": self[f"{name}.bias"]}

    def level_embedding(self, prefix: str, blocks: list[str]) -> Params:
        return {
            "first": self.dense(f"{prefix}diffusion_embedding.projection1"),
            "second": self.dense(f"{prefix}diffusion_embedding.projection2"),
            "blocks": self.dense(*(f"{block}.diffusion_projection" for block in blocks)),
        }

    def blocks(self, prefix: str) -> list[str]:
        """Return the names of the residual blocks."""
        count = sum(name.startswith(prefix) and name.endswith(".diffusion_projection.bias") for name in self._state)
        return [f"{prefix}residual_layers.{number}" for number in range(max(count, 1))]


def split_outputs(dense: Params, *names: str) -> Params:
    """Cut a Dense layer's outputs into equal layers with these names."""
    kernels, biases = (jnp.split(dense[part], len(names), axis=-1) for part in ("kernel", "bias"))
    return {name: {"kernel": kernel, "bias": bias} for name, kernel, bias in zip(names, kernels, biases, strict=True)}
