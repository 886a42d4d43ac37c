"""All that fitting leaves behind, and its saved form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from tsdiff_jax import models, parallel, training
from tsdiff_jax.models.recipes import Recipe
from tsdiff_jax.preprocessing.faults.detector import Detector
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.ties import Ties
from tsdiff_jax.preprocessing.units import Units
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tasks import saving, weights


@dataclass(frozen=True)
class Fitted:
    """`history` holds the end of each item that paths go on from, and `notes` a task's own plain values.

    `loadings`, `(item, factor)`, correlate the errors of the items in `history`. `example` has the shapes of a window.
    An imputer's `detector` finds faulty readings, and a generator's `ties` are imposed on its draws.
    """

    schema: Schema
    units: Units
    limits: Limits
    recipe: Recipe
    trained: training.Trained
    history: tuple[Item, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    loadings: np.ndarray | None = None
    example: Any = None
    detector: Detector | None = None
    ties: Ties | None = None
    _placed: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def placed_params(self) -> models.Params:
        """Return the parameters on every device, where they stay for later draws unless one is replaced."""
        leaves = jax.tree.leaves(self.trained.params)
        if list(map(id, leaves)) != list(map(id, self._placed.get("leaves", [None]))):
            for leaf in leaves:
                if isinstance(leaf, np.ndarray):
                    leaf.flags.writeable = False  # the devices would miss a change in place
            self._placed.update(leaves=leaves, params=parallel.place(self.trained.params, parallel.mesh(), jax.P()))
        return self._placed["params"]

    def to_saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a description and nested arrays."""
        units, unit_arrays = self.units.to_saved()
        described = {
            "recipe": self.recipe._asdict(),
            "schema": self.schema.to_json(),
            "units": units,
            "notes": self.notes,
        }
        arrays: dict[str, Any] = {
            "trained": self.trained._asdict(),
            "limits": self.limits.to_saved(),
            "units": unit_arrays,
        }
        if not weights.is_plain(self.trained.params):
            arrays["trained"]["params"], arrays["pytree"] = (
                {},
                weights.to_leaves(self.recipe.model, self.trained.params, self.example),
            )
        ids, history = Item.to_saved(self.history) if self.history else ([], {})
        arrays |= {} if self.loadings is None else {"loadings": self.loadings}
        arrays |= {} if self.detector is None else {"detector": self.detector.to_saved()}
        arrays |= {} if self.ties is None else {"ties": self.ties._asdict()}
        return described | {"history_ids": ids}, arrays | {"history": history}

    @classmethod
    def from_saved(cls, described: dict[str, Any], arrays: dict[str, Any], custom: Sequence[type]) -> "Fitted":
        recipe = Recipe(**{name: saving.configuration(value, custom) for name, value in described["recipe"].items()})
        params, example = weights.from_leaves(recipe.model, arrays["pytree"]) if "pytree" in arrays else (None, None)
        return cls(
            Schema.from_json(described["schema"]),
            Units.from_saved(described["units"], arrays["units"]),
            Limits.from_saved(arrays["limits"]),
            recipe,
            training.Trained(**{"params": params} | arrays["trained"]),
            Item.from_saved(described["history_ids"], arrays["history"]) if "history" in arrays else (),
            described["notes"],
            arrays.get("loadings"),
            example,
            Detector.from_saved(arrays["detector"]) if "detector" in arrays else None,
            Ties(**arrays["ties"]) if "ties" in arrays else None,
        )
