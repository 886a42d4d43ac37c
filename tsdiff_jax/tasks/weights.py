"""Parameters that are not plain dictionaries of arrays, and those that a user brings."""

from typing import Any

import jax
import numpy as np

from tsdiff_jax import models, series
from tsdiff_jax.errors import InputError


def is_plain(params: Any) -> bool:
    """Tell whether parameters are dictionaries of arrays, which can be saved under their own names."""
    if type(params) is not dict:
        return isinstance(params, np.ndarray | np.generic | jax.Array)
    return bool(params) and all(
        isinstance(name, str) and "/" not in name and is_plain(part) for name, part in params.items()
    )


def check_start(model: Any, params: models.Params, window: series.Window) -> None:
    """Refuse weights that are not those of this model for windows like this one."""
    wanted, given = (_shapes(tree) for tree in (_abstract(model, window), params))
    if name := next((name for name in wanted | given if wanted.get(name) != given.get(name)), None):
        raise InputError(
            f"params do not fit this model and table: {name} has shape {given.get(name)}, where {wanted.get(name)} is "
            "needed. Pass the model that they belong to, and a table with the same columns."
        )


def to_leaves(model: Any, params: models.Params, window: series.Window) -> dict[str, Any]:
    """Return any pytree as numbered arrays, with the window from which the model's `init` gives its structure."""
    if len({jax.tree.structure(tree) for tree in (params, _abstract(model, window))}) > 1:
        raise InputError(
            f"The parameters cannot be saved: they are neither dictionaries of arrays, nor the pytree that "
            f"{type(model).__name__}.init gives."
        )
    return {
        "leaves": {str(number): np.asarray(leaf) for number, leaf in enumerate(jax.tree.leaves(params))},
        "paths": np.array(list(_shapes(params))),
        "window": {name: np.zeros(part.shape, part.dtype) for name, part in vars(window).items() if part is not None},
    }


def from_leaves(model: Any, saved: dict[str, Any]) -> tuple[models.Params, series.Window]:
    """Return the pytree that `to_leaves` was given, and its window."""
    kinds = {"label": series.LabelledWindow, "gain": series.AdjustedWindow}
    window = next((kind for name, kind in kinds.items() if name in saved["window"]), series.Window)(**saved["window"])
    if list(_shapes(abstract := _abstract(model, window))) != saved["paths"].tolist():
        raise InputError(f"{type(model).__name__}.init no longer gives the parameters that were saved.")
    leaves = [saved["leaves"][str(number)] for number in range(len(saved["paths"]))]
    return jax.tree.unflatten(jax.tree.structure(abstract), leaves), window


def _abstract(model: Any, window: series.Window) -> Any:
    return jax.eval_shape(model.init, jax.random.key(0), window)


def _shapes(tree: Any) -> dict[str, tuple[int, ...]]:
    return {jax.tree_util.keystr(path): np.shape(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
