"""The values that draws of each column may take."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Support(NamedTuple):
    """The last axis of every field is the channel.

    Attributes:
        limits: the low and the high.
        unit: what draws are multiples of, or 0.
        levels: the few values that draws are among, ascending and padded with NaN.
        circle: for an angle, where its range starts and its period. Otherwise zeros.
        rising: whether it is a running total, which never falls.
    """

    limits: np.ndarray
    unit: np.ndarray
    levels: np.ndarray
    circle: np.ndarray
    rising: np.ndarray

    @classmethod
    def unlimited(cls, channels: int) -> "Support":
        """Return the support of channels that may take any value."""
        none = np.zeros(channels)
        ends = np.tile([[-np.inf], [np.inf]], channels)
        return cls(ends, none, np.zeros((0, channels)), np.zeros((2, channels)), none > 0)

    @property
    def is_interval(self) -> bool:
        """Whether `snap` only clips."""
        return not (self.unit.any() or self.circle.any() or np.isfinite(self.levels).any())

    def of(self, channels: Any) -> "Support":
        """Return the support of some channels, which may repeat."""
        return Support(*(part[..., channels] for part in self))

    def continuous(self) -> "Support":
        """Return it with every value between its units and its levels."""
        return self._replace(unit=0 * self.unit, levels=self.levels[:0])

    def snap(self, values: np.ndarray) -> np.ndarray:
        """Move each of some `(..., channel)` values, in place, to the nearest that its channel can take."""
        if (angles := self.circle[1] > 0).any():
            start, period = self.circle[:, angles]
            values[..., angles] = (values[..., angles] - start) % period + start
        if (whole := self.unit > 0).any():
            values[..., whole] = np.round(values[..., whole] / self.unit[whole]) * self.unit[whole] + 0.0  # never -0
        if (stepped := np.isfinite(self.levels).any(axis=0)).any():
            own, levels = values[..., stepped], self.levels[:, stepped]
            place = np.sum([own > middle for middle in (levels[1:] + levels[:-1]) / 2], axis=0, dtype=int)
            values[..., stepped] = np.where(np.isnan(own), own, levels[place, np.arange(stepped.sum())])
        return np.clip(values, *self.limits, out=values) if np.isfinite(self.limits).any() else values

    def difference(self, values: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Return `values - origin`, and for an angle the shorter way round."""
        change, period = values - origin, self.circle[1]
        return change - period * np.round(change / np.where(period, period, np.inf)) if period.any() else change

    def centred(self, draws: np.ndarray) -> np.ndarray:
        """Return `(sample, channel)` draws with each angle within half a turn of its circular mean."""
        if not (angles := self.circle[1] > 0).any():
            return draws
        draws, radian = draws.copy(), self.circle[1, angles] / (2 * np.pi)
        mean = radian * np.angle(np.exp(1j * draws[:, angles] / radian).sum(axis=0))
        draws[:, angles] = mean + self.of(angles).difference(draws[:, angles], mean)
        return draws

    def unwrapped(self, values: np.ndarray) -> np.ndarray:
        """Return a `(time, channel)` series in which angles go on past the end of their range, and never jump."""
        values = values.copy()
        for channel in np.flatnonzero(self.circle[1]):
            seen = ~np.isnan(values[:, channel])
            values[seen, channel] = np.unwrap(values[seen, channel], period=self.circle[1, channel])
        return values

    def keep_rising(self, given: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Sort, in place, each running total's `(sample, cell)` draws between the readings around their gap."""
        steps, channels = np.nonzero(np.isnan(given))
        for channel in np.flatnonzero(self.rising):
            readings, own = pd.Series(given[:, channel]), channels == channel
            ends = readings.ffill().fillna(-np.inf), readings.bfill().fillna(np.inf)
            drawn[:, own] = np.sort(drawn[:, own].clip(*(end.to_numpy()[steps[own]] for end in ends)), axis=1)
        return drawn
