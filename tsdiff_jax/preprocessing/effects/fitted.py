"""Fitting the effects of a table, and applying them to an item's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tsdiff_jax.preprocessing.effects.calendar import LEAST_DAYS, TERMS, calendar_effect, fit_calendar, usual_value
from tsdiff_jax.preprocessing.effects.covariates import fit_covariates

_MOST_DAYS, _MOST_DAILY_VALUES = 12 * 365, 10_000_000  # the latest ones are learned from
_LEAST_POOLED = 4  # items
_LEAST_GAIN = 0.01  # of the error, for covariates to count and for the less likely form to be chosen
_LARGEST_LOG_GAIN = 4.0


class Steps(NamedTuple):
    """An item's times, its `(time, feature)` known covariates, and its values divided by their scale."""

    index: pd.Index
    known: np.ndarray
    values: np.ndarray


class Coefficients(NamedTuple):
    """The `(term, channel)` coefficients of all items, and each one's sparse `(item, term × channel)` departure.

    They are logarithms of gains in a `proportional` channel, and otherwise offsets in the item's scale.
    """

    shared: np.ndarray
    own: Any
    proportional: np.ndarray

    @classmethod
    def of(cls, shared: np.ndarray, own: np.ndarray, proportional: np.ndarray) -> "Coefficients | None":
        """Return None if all are zero."""
        departures = sparse.csr_array(own.reshape(len(own), -1).astype(np.float32))
        return cls(shared.astype(np.float32), departures, proportional) if shared.any() or own.any() else None

    def of_item(self, number: int | None) -> np.ndarray:
        return self.shared + (0 if number is None else self.own[[number]].toarray().reshape(self.shared.shape))

    def split(self, effect: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gain and the offset."""
        log_gain = (effect * self.proportional).clip(-_LARGEST_LOG_GAIN, _LARGEST_LOG_GAIN)
        return np.exp(log_gain), effect * ~self.proportional


@dataclass(frozen=True)
class Effects:
    """`numbers` gives the row of each fitted item's id. A new item gets what all items share."""

    numbers: dict[str, int]
    covariates: Coefficients | None
    calendar: Coefficients | None = None

    @classmethod
    def fit(cls, items: dict[str, Steps], seasons: tuple[int, ...], *, daily: bool) -> "Effects | None":
        """Return the effects that the data shows, or None. `daily` says that steps are days or finer."""
        numbers = {key: number for number, key in enumerate(items)}
        covariates = _fit_covariates(list(items.values()), seasons)
        without = cls(numbers, covariates)
        calendar = _fit_calendar([without.removed(*pair) for pair in items.items()]) if daily else None
        return cls(numbers, covariates, calendar) if covariates or calendar else None

    def at(self, key: str, index: pd.Index, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(time, channel)` gain and offset, by which `values = gain · adjusted + offset`."""
        number, gain, offset = self.numbers.get(key), np.ones(1), np.zeros(1)
        if self.calendar:
            days, positions = np.unique(_days(index), return_inverse=True)
            gain, offset = self.calendar.split(calendar_effect(days, self.calendar.of_item(number))[positions])
        if self.covariates:
            outer, shift = self.covariates.split(np.nan_to_num(known) @ self.covariates.of_item(number))
            gain, offset = outer * gain, outer * offset + shift
        return gain, offset

    def removed(self, key: str, steps: Steps) -> Steps:
        gain, offset = self.at(key, steps.index, steps.known)
        return steps._replace(values=(steps.values - offset) / gain)

    def to_saved(self) -> dict[str, Any]:
        parts = {"covariates": self.covariates, "calendar": self.calendar}
        return {
            name: part._asdict()
            | {"own": {"data": part.own.data, "indices": part.own.indices, "rows": part.own.indptr}}
            for name, part in parts.items()
            if part
        }

    @classmethod
    def from_saved(cls, keys: Sequence[str], arrays: dict[str, Any]) -> "Effects":
        def coefficients(shared: np.ndarray, own: dict[str, np.ndarray], proportional: np.ndarray) -> Coefficients:
            rows = sparse.csr_array((own["data"], own["indices"], own["rows"]), (len(keys), shared.size))
            return Coefficients(shared, rows, proportional)

        parts = (coefficients(**arrays[name]) if name in arrays else None for name in ("covariates", "calendar"))
        return cls({key: number for number, key in enumerate(keys)}, *parts)


def _fit_covariates(items: Sequence[Steps], seasons: tuple[int, ...]) -> Coefficients | None:
    if not items[0].known.shape[1]:
        return None
    longest, known = max(len(item.index) for item in items), [item.known for item in items]
    season, fits = max((1, *(one for one in seasons if 8 * one <= longest))), []
    for channel in range(items[0].values.shape[1]):
        values = [item.values[:, channel] for item in items]
        forms = (False,) if any((own < 0).any() for own in values) else (False, True)
        added, *others = (fit_covariates(values, known, season, proportional=form) for form in forms)
        best = others[0] if others and others[0].error < (1 - _LEAST_GAIN) * added.error else added
        counts = best.error < (1 - _LEAST_GAIN) * best.null_error
        fits.append((best.shared * counts, best.own * counts, best is not added))
    return Coefficients.of(*(np.stack(part, axis=-1) for part in zip(*fits, strict=True)))


def _fit_calendar(items: Sequence[Steps]) -> Coefficients | None:
    days, means = _daily_means(items)
    if len(days) < LEAST_DAYS:
        return None
    # Logarithms start at the size of the noise, so that a day without sales is no outlier.
    floor = np.ma.masked_invalid(np.abs(means[7:] - means[:-7])).mean(axis=0).filled(1) / 2 + 1e-6
    positive = ~(means < 0).any(axis=(0, 1))
    fits, errors = [], []
    for proportional in (False, True):
        values = np.log(np.abs(means) + floor) if proportional else means
        values = values.reshape(len(days), -1)
        shared = np.zeros((TERMS, means.shape[2]), np.float32)
        if len(items) >= _LEAST_POOLED:
            centred = (values - pd.DataFrame(values).mean().to_numpy()).reshape(means.shape)
            shared = fit_calendar(days, np.ma.median(np.ma.masked_invalid(centred), axis=1).filled(np.nan))
        rest = values - np.tile(calendar_effect(days, shared), len(items))
        own = fit_calendar(days, rest)
        rest = rest - calendar_effect(days, own)
        expected = (values - rest + usual_value(rest)).reshape(means.shape)
        errors.append(np.nansum(np.abs(means - (np.exp(expected) - floor if proportional else expected)), axis=(0, 1)))
        fits.append((shared, own.reshape(TERMS, *means.shape[1:]).swapaxes(0, 1)))
    by_gain = positive & (errors[0] > (1 - _LEAST_GAIN) * errors[1])
    shared, own = (np.where(by_gain, gains, offsets) for offsets, gains in zip(*fits, strict=True))
    return Coefficients.of(shared, own, by_gain)


def _daily_means(items: Sequence[Steps]) -> tuple[np.ndarray, np.ndarray]:
    """Return consecutive days and `(day, item, channel)` means. A day that is only partly there is NaN."""
    own_days, channels = [_days(item.index) for item in items], items[0].values.shape[1]
    days = np.arange(min(own[0] for own in own_days), max(own[-1] for own in own_days) + np.timedelta64(1, "D"))
    days = days[-min(_MOST_DAYS, _MOST_DAILY_VALUES // (len(items) * channels) + 1) :]
    means = np.full((len(days), len(items), channels), np.nan, np.float32)
    for number, (item, own) in enumerate(zip(items, own_days, strict=True)):
        distinct, starts = np.unique(own, return_index=True)
        total, count = (
            np.add.reduceat(part, starts) for part in (np.nan_to_num(item.values), ~np.isnan(item.values) * 1)
        )
        mean = np.where(count > 0.75 * np.median(count, axis=0), total / np.maximum(count, 1), np.nan)
        means[(distinct - days[0]).astype(int)[distinct >= days[0]], number] = mean[distinct >= days[0]]
    return days, means


def _days(index: pd.Index) -> np.ndarray:
    return index.tz_localize(None).to_numpy().astype("M8[D]")
