"""Each column's support, as the user declared it and the data showed it, and as it stands after a later history."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tsdiff_jax.errors import InputError
from tsdiff_jax.preprocessing import evidence
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.tables import Item
from tsdiff_jax.tables.columns import Label, listing, positions
from tsdiff_jax.tables.items import of_item

Pair = tuple[float | None, float | None]
Bounds = Pair | Mapping[Label, Pair] | None
Kinds = Mapping[Label, str | Sequence[float]] | None

_KINDS = ("any", "whole", "running total", "degrees", "radians")
_LEAST_RISES = 20
_LEAST_RISING_ROWS = 100  # a shorter run of growth, such as 50 years of a population, is no sign that it cannot fall


class Limits(NamedTuple):
    """What the user declared and the data showed about each channel.

    Attributes:
        declared: `(2, channel)` lows and highs.
        inferred: the support that the data showed, with the kinds that the user stated.
        stated: which channels have a stated kind, which no later value overturns.
        first_step: how far each channel's second smallest value lies above its smallest: 1 for counts.
    """

    declared: np.ndarray
    inferred: Support
    stated: np.ndarray
    first_step: np.ndarray

    @classmethod
    def fit(cls, items: Sequence[Item], columns: Sequence[Label], bounds: Bounds, kinds: Kinds = None) -> "Limits":
        """Infer the support of every column whose kind is not stated."""
        values = np.vstack([item.values for item in items])
        named = positions(columns, list(bounds), "bounded") if isinstance(bounds, Mapping) else None
        is_free = (
            ~np.isin(np.arange(len(columns)), named) if named is not None else np.full(len(columns), bounds is None)
        )
        support, stated, lows = (
            _infer(items, values, is_free),
            np.zeros(len(columns), bool),
            evidence.extremes(values)[0],
        )
        if not isinstance(kinds or {}, Mapping):
            raise InputError(
                f"supports maps each column's name to its kind, as in {{'wind': 'degrees'}}; got {kinds!r}."
            )
        for name, kind in (kinds or {}).items():
            channel = positions(columns, [name], "declared")[0]
            stated[channel] = True
            _state(support, channel, kind, lows[channel])
            for item in items if support.rising[channel] else ():
                if (fallen := evidence.falls(item.values[:, channel])).any():
                    when = f"{item.index[fallen.argmax()]}{of_item(item.id)}"
                    raise InputError(f"{name!r} is declared a running total, but it falls at {when}. Correct that row.")
        first_step = np.min(values - lows, axis=0, where=values > lows, initial=np.inf)
        return cls(_declare(bounds, columns), support, stated, first_step)

    def bounded(self, bounds: Bounds, columns: Sequence[Label]) -> "Limits":
        """Return these limits with other declared bounds."""
        return self._replace(declared=_declare(bounds, columns))

    def given(self, values: np.ndarray) -> Support:
        """Return the support in force after one item's `values`, which drop anything inferred that they break."""
        (limits, unit, levels, circle, rising), (low, high) = self.inferred, evidence.extremes(values)
        holds = np.stack([low >= limits[0], high <= limits[1]])
        holds &= holds.all(axis=0) | (limits[0] < limits[1])  # a constant that has moved may go either way
        limits = np.clip(np.where(holds, limits, [[-np.inf], [np.inf]]), *self.declared)
        if unit.any():
            unit = unit * (self.stated | ~(values % np.where(unit, unit, 1) > 0).any(axis=0))
        if (levels := levels[np.isfinite(levels).any(axis=1)]).size:
            is_among = (np.isnan(values) | (values[:, None] == levels).any(axis=1)).all(axis=0)
            levels = np.where(self.stated | is_among, levels, np.nan)
        slack = 1e-3 * circle[1]
        circle = circle * (self.stated | ((low >= circle[0] - slack) & (high <= circle.sum(axis=0) + slack)))
        return Support(
            limits, unit, levels, circle, rising & ~evidence.falls(values).any(axis=0) if rising.any() else rising
        )

    def overshoot(self, values: np.ndarray, in_force: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the values as a model should see them: those on a limit lie a little beyond it.

        Draws near them are then clipped to exactly the limit, so that a night's solar power or a day without sales
        comes out as 0 and not as 0.003.
        """
        beyond = (values == in_force[1]).astype(float) - (values == in_force[0])
        return values + beyond * np.clip(np.resize(self.first_step, len(scale)) / 2, 0.1 * scale, scale)

    def describe(self, columns: Sequence[Label]) -> list[str]:
        """Say what was inferred, as a part of a line for each kind."""
        (low, high), unit, levels, circle, rising = self.inferred
        kinds = {
            "floor of zero": (low == 0) & (high > 0),
            "floor": np.isfinite(low) & (low != 0) & (low < high),
            "ceiling": np.isfinite(high) & (low < high),
            "constant": low == high,
            "whole numbers": (unit > 0) & (unit % 1 == 0),
            "fixed steps": unit % 1 > 0,
            "fixed levels": np.isfinite(levels).any(axis=0),
            "angle": circle[1] > 0,
            "running total": rising,
        }
        return [
            f"{kind}: {listing(itertools.compress(columns, which))}" for kind, which in kinds.items() if which.any()
        ]

    def to_saved(self) -> dict[str, Any]:
        return self._asdict() | {"inferred": self.inferred._asdict()}

    @classmethod
    def from_saved(cls, arrays: dict[str, Any]) -> "Limits":
        return cls(**arrays)._replace(inferred=Support(**arrays["inferred"]))


def _infer(items: Sequence[Item], values: np.ndarray, is_free: np.ndarray) -> Support:
    """`is_free` tells which channels have no declared bounds."""
    ends, support = evidence.extremes(values), Support.unlimited(values.shape[1])
    enough = (~np.isnan(values)).sum(axis=0) >= evidence.LEAST_COUNT
    is_falling = evidence.is_falling(values) if len(items) == 1 and enough.any() else np.False_
    support.limits[0, (ends[0] >= 0) & enough & is_free & ~is_falling] = 0
    piles = evidence.piles_up(values) & (enough | (ends == 0) & [[True], [False]]) | (ends[0] == ends[1]) & enough
    levels = np.full((evidence.MOST_LEVELS, len(enough)), np.nan)
    for channel in np.flatnonzero(enough):
        support.unit[channel] = unit = evidence.counting_unit(values[:, channel])
        if (few := evidence.fixed_levels(values[:, channel], unit)).size:
            levels[: len(few), channel] = few
        elif is_free[channel]:
            support.circle[:, channel] = evidence.circle(values[:, channel])
    rising = np.sum([evidence.rises(item.values) for item in items], axis=0) >= _LEAST_RISES
    rising &= (len(values) >= _LEAST_RISING_ROWS) & ~np.any(
        [evidence.falls(one.values).any(axis=0) for one in items], 0
    )
    limits = np.where(piles & ~rising & (support.circle[1] == 0), ends, support.limits)
    return support._replace(limits=limits, levels=levels, rising=rising)


def _state(support: Support, channel: int, kind: str | Sequence[float], least: float) -> None:
    """Put a stated kind in place of what was inferred. A count and a running total keep their floor."""
    name = " ".join(kind.lower().replace("_", " ").replace("-", " ").split()) if isinstance(kind, str) else "levels"
    support.levels[:, channel], support.circle[:, channel] = np.nan, 0
    support.rising[channel] = name == "running total"
    if name not in ("whole", "running total"):
        support.limits[:, channel] = -np.inf, np.inf
    if name in ("any", "whole", "levels"):
        support.unit[channel] = name == "whole"
    if name in ("degrees", "radians"):
        period = 360 if name == "degrees" else 2 * np.pi
        support.circle[:, channel] = -period / 2 * (least < 0), period
    if name not in _KINDS:
        try:
            levels = np.unique(np.asarray(kind, float))
        except (TypeError, ValueError):
            levels = np.zeros(0)
        if not 2 <= len(levels) <= evidence.MOST_LEVELS or not np.isfinite(levels).all():
            raise InputError(f"A support is {listing(_KINDS)}, or 2 to {evidence.MOST_LEVELS} levels; got {kind!r}.")
        support.levels[: len(levels), channel] = levels


def _declare(bounds: Bounds, columns: Sequence[Label]) -> np.ndarray:
    declared = Support.unlimited(len(columns)).limits
    pairs: Any = [(slice(None), bounds or (None, None))]
    if isinstance(bounds, Mapping):
        pairs = zip(positions(columns, list(bounds), "bounded"), bounds.values(), strict=True)
    for channels, pair in pairs:
        try:
            low, high = (
                endless if end is None else float(end) for end, endless in zip(pair, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            low = high = np.nan
        if not low <= high:
            raise InputError(f"bounds must be (low, high) with low <= high, and None for no limit; got {pair!r}.")
        declared[0, channels], declared[1, channels] = low, high
    return declared
