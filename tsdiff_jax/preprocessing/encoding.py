"""Running totals as their increments and angles as points on a circle, which a model can learn, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.preprocessing.evidence import falls
from tsdiff_jax.preprocessing.supports import Support
from tsdiff_jax.tables import Item


class Encoding(NamedTuple):
    """An angle's cosine takes its place, and its sine is a channel after all the others."""

    totals: np.ndarray = np.zeros(0, int)
    angles: np.ndarray = np.zeros(0, int)
    periods: np.ndarray = np.zeros(0)

    @classmethod
    def of(cls, support: Support, items: Sequence[Item], *, increments: bool, but: np.ndarray) -> "Encoding":
        """Encode all channels `but` some. A total stays as it is if few of its readings are in a row."""
        free = ~np.isin(np.arange(len(support.rising)), but)
        totals, angles = np.flatnonzero(support.rising & free & increments), np.flatnonzero(support.circle[1] * free)
        seen = ~np.isnan(np.vstack([item.values[:, totals] for item in items]))
        return cls(totals[3 * (seen[1:] & seen[:-1]).sum(axis=0) > seen.sum(axis=0)], angles, support.circle[1, angles])

    @property
    def is_identity(self) -> bool:
        return not (self.totals.size or self.angles.size)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return `(time, channel)` values as a model sees them."""
        if self.is_identity:
            return values
        radians = 2 * np.pi * values[:, self.angles] / self.periods
        encoded = np.hstack([values, np.sin(radians)])
        encoded[:, self.angles] = np.cos(radians)
        encoded[:, self.totals] = np.diff(values[:, self.totals], axis=0, prepend=np.nan)
        return encoded

    def items(self, items: Sequence[Item]) -> list[Item]:
        """Return the items with encoded values."""
        return [replace(item, values=self.encode(item.values)) for item in items]

    def limits(self, support: Support) -> np.ndarray:
        """Return the lows and the highs of the encoded channels, with NaN for none."""
        limits = np.pad(support.limits, ((0, 0), (0, len(self.angles))), constant_values=np.nan)
        limits[:, np.append(self.totals, self.angles)] = np.nan
        limits[0, self.totals[support.rising[self.totals]]] = 0
        return limits

    def decode(self, paths: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return encoded `(sample, time, channel)` paths as the values that follow those `before`."""
        paths, sines = np.split(paths, [before.shape[1]], axis=2)
        paths[..., self.angles] = np.arctan2(sines, paths[..., self.angles]) * self.periods / (2 * np.pi)
        for channel in self.totals:
            last, increments = pd.Series(before[:, channel]).last_valid_index(), paths[..., channel]
            increments = increments if falls(before[:, channel]).any() else increments.clip(0)
            unread = (len(before) - 1 - (last or 0)) * increments.mean(axis=1, keepdims=True)
            paths[..., channel] = np.nan_to_num(before[last or 0, channel]) + unread + increments.cumsum(axis=1)
        return paths

    def fill(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Turn `(sample, cell)` draws for the gaps of the encoded values into draws for the gaps of the values."""
        missing = np.isnan(self.encode(values))
        number, (steps, channels) = np.cumsum(missing).reshape(missing.shape) - 1, np.nonzero(np.isnan(values))
        filled = draws[:, number[steps, channels]]
        for sine, (channel, period) in enumerate(zip(self.angles, self.periods, strict=True), values.shape[1]):
            own = channels == channel
            filled[:, own] = np.arctan2(draws[:, number[steps[own], sine]], filled[:, own]) * period / (2 * np.pi)
        for channel in self.totals:
            filled[:, channels == channel] = _bridge(values[:, channel], draws[:, number[missing[:, channel], channel]])
        return filled


def _bridge(readings: np.ndarray, increments: np.ndarray) -> np.ndarray:
    """Share out each gap's known rise in proportion to the drawn increments, as is exact for a gamma process."""
    gap = np.isnan(readings)
    places = pd.Series(np.arange(len(gap))).mask(gap)
    before, after = (side.to_numpy()[gap] for side in (places.ffill(), places.bfill()))
    has_before, has_after = ~np.isnan(before), ~np.isnan(after)
    before, after = (np.nan_to_num(side).astype(int) for side in (before, after))
    least = 1e-6 * np.abs(increments).mean(axis=1, keepdims=True) + 1e-300
    drawn = np.pad(increments.clip(least).cumsum(axis=1), ((0, 0), (1, 0)))
    upto = np.cumsum(np.isnan(np.diff(readings, prepend=np.nan)))
    since, until = drawn[:, upto[gap]] - drawn[:, upto[before]], drawn[:, upto[after]] - drawn[:, upto[gap]]
    first, last = np.nan_to_num(readings[before]), np.nan_to_num(readings[after])
    inside = first + (last - first) * since / np.where(has_before & has_after, since + until, 1)
    return np.where(has_after, np.where(has_before, inside, last - until), first + since)
