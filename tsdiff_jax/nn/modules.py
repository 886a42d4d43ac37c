"""Calling Flax Linen modules that hold parameters and no other variables."""

from typing import Any

import flax.linen as nn
from jaxtyping import PRNGKeyArray


def init_with_output(module: nn.Module, key: PRNGKeyArray, *inputs: Any) -> tuple[Any, dict[str, Any]]:
    """Return the module's output for these inputs, and its new weights."""
    output, variables = module.init_with_output(key, *inputs)
    return output, dict(variables["params"])


def init(module: nn.Module, key: PRNGKeyArray, *inputs: Any) -> dict[str, Any]:
    """Return the module's new weights, for inputs like these."""
    return init_with_output(module, key, *inputs)[1]


def apply(module: nn.Module, weights: dict[str, Any], *inputs: Any, dropout_key: PRNGKeyArray | None = None) -> Any:
    """Return the module's output with these weights. Dropout is active only if it is given a key."""
    return module.apply({"params": weights}, *inputs, rngs=None if dropout_key is None else {"dropout": dropout_key})
