"""Between an item in its own units and the standardised series that a model sees."""

import functools
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from tsdiff_jax.preprocessing.effects.fitted import Effects, Steps
from tsdiff_jax.preprocessing.encoding import Encoding
from tsdiff_jax.preprocessing.limits import Limits
from tsdiff_jax.preprocessing.returns import Returns
from tsdiff_jax.series import Scaler, Series, clip_outliers
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.cells import as_key

_OTHER_SIZE, _LEAST_TO_RESCALE = 4, 20
_COVARIATES = ("known", "past", "static")


@dataclass(frozen=True)
class Units:
    """Each item's values have a scaler of their own. Covariates share one, so that items can be compared.

    Attributes:
        by_item: the scalers of the fitted items, by id.
        shared: those of the covariates, and under "values" the one for items with too few values of their own.
            Where most items have enough, such an item gets its own, shrunk towards theirs.
        least_count: how many values that is. With None all items share it.
        returns: the prices that a model sees as log returns.
        encoding: the running totals and the angles, which it sees in another form.
        effects: those of the calendar and the known covariates, for a model that takes them.
    """

    by_item: dict[str, Scaler]
    shared: dict[str, Scaler]
    least_count: int | None
    returns: Returns
    encoding: Encoding
    effects: Effects | None = None

    @classmethod
    def fit(cls, items: Sequence[Item], least_count: int | None, returns: Returns, encoding: Encoding) -> "Units":
        shared = {name: Scaler.fit(np.vstack([getattr(item, name) for item in items])) for name in _COVARIATES}
        shared["values"] = Scaler.fit(np.vstack([encoding.encode(returns.encode(item)) for item in items]))
        units = cls({}, shared, least_count, returns, encoding)
        for _ in range(2):  # the second time, items with few values can borrow from the rest
            units = replace(units, by_item={as_key(item.id): units._new_scaler(item) for item in items if least_count})
        return units

    def with_effects(self, schema: Schema, items: Sequence[Item], seasons: tuple[int, ...]) -> "Units":
        """Return these units with the effects that the items show."""
        if not (schema.known or schema.holidays or schema.grid.shows_days):
            return self
        steps = {
            as_key(item.id): Steps(
                item.index,
                self._regressors(schema, item),
                clip_outliers(self.encode(item)) / self.scaler(item).scale,
            )
            for item in items
        }
        return replace(self, effects=Effects.fit(steps, seasons, daily=schema.grid.shows_days))

    def encode(self, item: Item) -> np.ndarray:
        """Return an item's values in the form that a model sees, before they are standardised."""
        return self.encoding.encode(self.returns.encode(item))

    def _regressors(self, schema: Schema, item: Item) -> np.ndarray:
        return np.hstack([self.shared["known"].standardise(item.known), schema.holiday_flags(item.index)])

    def scaler(self, item: Item) -> Scaler:
        """Return a fitted item's scaler, or make one for a new item from its own values."""
        if self.least_count is None:
            return self.shared["values"]
        if (fitted := self.by_item.get(as_key(item.id))) is None:
            return self._new_scaler(item)
        # A history of quite another size, as in another unit, takes the fitted scaler along with it.
        own = Scaler.fit(values := self.encode(item), fallback=fitted, min_count=_LEAST_TO_RESCALE)
        ratio = np.hypot(own.location, own.scale) / np.hypot(fitted.location, fitted.scale)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        ratio = np.where(varies & (np.abs(np.log(ratio)) > np.log(_OTHER_SIZE)), ratio, 1)
        return Scaler(fitted.location * ratio, fitted.scale * ratio)

    def _new_scaler(self, item: Item) -> Scaler:
        """A model that learned from items in their own units would misread a short one in the shared units."""
        values, shared, least = self.encode(item), self.shared["values"], self.least_count or 0
        scaler, count = Scaler.fit(values, fallback=shared, min_count=least), (~np.isnan(values)).sum(axis=0)
        if not (self.by_item and (borrows := self._mostly_own & (count > 1) & (count < least)).any()):
            return scaler
        shrunk = Scaler.fit(values, fallback=shared).shrunk(count, self._all)
        return Scaler(*np.where(borrows, astuple(shrunk), astuple(scaler)))

    @functools.cached_property
    def _all(self) -> Scaler:
        return Scaler(*np.stack([(one.location, one.scale) for one in self.by_item.values()], axis=1))

    @functools.cached_property
    def _mostly_own(self) -> np.ndarray:
        return (self._all.scale != self.shared["values"].scale).mean(axis=0) > 0.5

    def decode(self, item: Item, draws: np.ndarray, before: Item) -> tuple[np.ndarray, Scaler | None]:
        """Return a model's draws for the steps after `before` with their scaler, or in the data's units with none."""
        if self.encoding.is_identity and not self.returns.priced.size:
            return draws, self.scaler(item)
        paths = self.encoding.decode(self.scaler(item).restore(draws), before.values)
        return self.returns.decode(paths, before) if self.returns.priced.size else paths, None

    def fill(self, item: Item, draws: np.ndarray) -> tuple[np.ndarray, Scaler | None]:
        """Return a model's `(sample, cell)` draws for an item's gaps, in the same way."""
        if self.encoding.is_identity:
            return draws, self.scaler(item)
        scaler, channels = self.scaler(item), np.nonzero(np.isnan(self.encode(item)))[1]
        return self.encoding.fill(
            item.values, Scaler(scaler.location[channels], scaler.scale[channels]).restore(draws)
        ), None

    def series(self, schema: Schema, item: Item, part: Item, calendar: np.ndarray, limits: Limits) -> Series:
        """Standardise a part of an item, or its continuation, with `calendar` features after the known covariates."""
        known, past, static = (self.shared[name].standardise(getattr(part, name)) for name in _COVARIATES)
        scaler, in_force = self.scaler(item), self.encoding.limits(limits.given(item.values))
        in_force[:, self.returns.priced] = np.nan  # a price's limits say nothing of its returns
        values = scaler.standardise(limits.overshoot(self.encode(part), in_force, scaler.scale))
        time_deltas = schema.time_deltas(part.index) if schema.irregular else None
        whole = Series(
            values, np.hstack([known, schema.holiday_flags(part.index), calendar]), past, static, time_deltas
        )
        if self.effects is None:
            return whole
        gain, offset = self.effects.at(as_key(item.id), part.index, self._regressors(schema, part))
        offset = offset + (gain - 1) * scaler.location / scaler.scale  # a gain acts about the data's own zero
        return whole._replace(effects=np.stack([np.log(gain), offset], axis=-1, dtype=np.float32))

    def to_saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays: dict[str, Any] = {
            name: np.stack([scaler.location, scaler.scale]) for name, scaler in self.shared.items()
        }
        arrays["by_item"] = np.array([[scaler.location, scaler.scale] for scaler in self.by_item.values()])
        arrays |= {"returns": np.array(self.returns), "encoding": self.encoding._asdict()}
        effects = {"effects": self.effects.to_saved()} if self.effects else {}
        return {"ids": list(self.by_item), "least_count": self.least_count}, arrays | effects

    @classmethod
    def from_saved(cls, described: dict[str, Any], arrays: dict[str, Any]) -> "Units":
        by_item = {key: Scaler(*pair) for key, pair in zip(described["ids"], arrays["by_item"], strict=True)}
        shared = {name: Scaler(*arrays[name]) for name in ("values", *_COVARIATES)}
        effects = Effects.from_saved(described["ids"], arrays["effects"]) if "effects" in arrays else None
        forms = Returns(*arrays["returns"]), Encoding(**arrays.get("encoding", {}))
        return cls(by_item, shared, described["least_count"], *forms, effects)
