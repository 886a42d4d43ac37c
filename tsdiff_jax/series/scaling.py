"""Standardising channels."""

from dataclasses import dataclass

import numpy as np

_WILD, _SPIKE = 30, 3  # times the range of all values but the extreme hundredths


def clip_outliers(values: np.ndarray) -> np.ndarray:
    """Clip `(rows, channel)` values that lie far beyond all others, so that one typo cannot flatten a channel."""
    low, high = _fences(values, _WILD)
    return np.where(high > low, values.clip(low, high), values)


def find_spikes(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Tell which `(rows, channel)` values lie far beyond the others for one step, with no rare `known` value to blame.

    The last row is never one, since it may begin a new level.
    """
    low, high = _fences(values, _SPIKE)
    far = np.pad(((values < low) | (values > high)) & (high > low), ((1, 1), (0, 0)), constant_values=((0, 1), (0, 0)))
    usual = _fences(known, 0)
    return far[1:-1] & ~far[:-2] & ~far[2:] & ~((known < usual[0]) | (known > usual[1])).any(axis=1, keepdims=True)


def _fences(values: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of all values but the extreme hundredths, extended by `reach` times itself, or NaN if few."""
    if len(values) < 20:
        return (np.full(values.shape[1], np.nan, np.result_type(values, np.float32)),) * 2
    ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    extreme = np.maximum(count // 100, 1)
    low, high = np.take_along_axis(ordered, np.stack([extreme, count - 1 - extreme]), axis=0)
    margin = np.where(count >= 20, reach * (high - low), np.nan)
    return low - margin, high + margin


@dataclass(frozen=True)
class Scaler:
    """A location and a scale for each channel. It works in float64, so 1e9 + 0.5 keeps its 0.5."""

    location: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, *, fallback: "Scaler | None" = None, min_count: int = 1) -> "Scaler":
        """Take the mean and deviation of `(rows, channel)` values, in which NaN is missing.

        A channel with fewer than `min_count` values takes both from `fallback`, and a constant one its scale.
        """
        values, present = clip_outliers(values), ~np.isnan(values)
        count = present.sum(axis=0)
        mean = np.sum(values, axis=0, where=present) / np.maximum(count, 1)
        deviation = np.sqrt(np.sum((values - mean) ** 2, axis=0, where=present) / np.maximum(count, 1))
        varies = np.max(values, 0, where=present, initial=-np.inf) > np.min(values, 0, where=present, initial=np.inf)
        fallback = fallback or cls(np.zeros_like(mean), np.where(mean == 0, 1, np.abs(mean)))
        enough = count >= min_count
        return cls(np.where(enough, mean, fallback.location), np.where(enough & varies, deviation, fallback.scale))

    def shrunk(self, count: np.ndarray, kin: "Scaler") -> "Scaler":
        """Move a scaler of `count` values towards `(item, channel)` others, by as much as chance explains."""

        def towards(own: np.ndarray, noise: np.ndarray, others: np.ndarray) -> np.ndarray:
            distance = others.mean(axis=0) - own
            return own + distance * noise / np.maximum(noise + others.var(axis=0), distance**2)

        freedom = np.maximum(count - 1, 1)
        scale = np.exp(towards(np.log(self.scale) + 1 / freedom, 1 / freedom, np.log(kin.scale)))
        return Scaler(towards(self.location, scale**2 / freedom, kin.location), scale)

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Return `(values - location) / scale` in float32."""
        return ((values - self.location) / self.scale).astype(np.float32)

    def restore(self, standardised: np.ndarray) -> np.ndarray:
        """Return standardised values in the data's units, in float64."""
        restored = np.asarray(standardised) * self.scale
        restored += self.location
        return restored
