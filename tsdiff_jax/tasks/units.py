"""Between an item in its own units and the standardised series that a model sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsdiff_jax.series import Scaler, Series
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tasks.limits import Limits

_COVARIATES = ("known", "past", "static")


@dataclass(frozen=True)
class Units:
    """Each item's values have a scaler of their own. Covariates share one, so that items can be compared.

    Attributes:
        by_item: the scalers of the fitted items, by id.
        shared: those of the covariates, and under "values" the one for items with too few values of their own.
        least_count: how many values that is.
    """

    by_item: dict[str, Scaler]
    shared: dict[str, Scaler]
    least_count: int

    @classmethod
    def fit(cls, items: Sequence[Item], least_count: int) -> "Units":
        shared = {
            name: Scaler.fit(np.vstack([getattr(item, name) for item in items])) for name in ("values", *_COVARIATES)
        }
        unfitted = cls({}, shared, least_count)
        return cls({as_key(item.id): unfitted.scaler(item) for item in items}, shared, least_count)

    def scaler(self, item: Item) -> Scaler:
        """Return a fitted item's scaler, or make one for a new item from its own values."""
        return self.by_item.get(as_key(item.id)) or Scaler.fit(
            item.values, fallback=self.shared["values"], min_count=self.least_count
        )

    def series(self, item: Item, part: Item, calendar: np.ndarray, limits: Limits) -> Series:
        """Standardise a part of an item, or its continuation, with `calendar` features after the known covariates."""
        known, past, static = (self.shared[name].standardise(getattr(part, name)) for name in _COVARIATES)
        scaler = self.scaler(item)
        values = scaler.standardise(limits.overshoot(part.values, limits.given(item.values), scaler.scale))
        return Series(values, np.hstack([known, calendar]), past, static)

    def to_saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {name: np.stack([scaler.location, scaler.scale]) for name, scaler in self.shared.items()}
        arrays["by_item"] = np.array([[scaler.location, scaler.scale] for scaler in self.by_item.values()])
        return {"ids": list(self.by_item), "least_count": self.least_count}, arrays

    @classmethod
    def from_saved(cls, described: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Units":
        by_item = {key: Scaler(*pair) for key, pair in zip(described["ids"], arrays["by_item"], strict=True)}
        return cls(
            by_item, {name: Scaler(*arrays[name]) for name in ("values", *_COVARIATES)}, described["least_count"]
        )
