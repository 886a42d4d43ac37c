"""Each cell's error when it is predicted from the cells around it, at a cost that is linear in the channels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

REACH = 5  # steps on each side
_PARTNERS = 8
_MOST_ROWS = 20_000  # that a regression looks at
_LARGEST = 8.0  # steps, at which the inputs of a regression are clipped
_VOLATILITY_STEPS = 49


class Panel(NamedTuple):
    """Items end to end, in units of each one's typical step, with the first and the last row of each row's item."""

    values: np.ndarray
    first: np.ndarray
    last: np.ndarray

    def only(self, chosen: np.ndarray) -> "Panel":
        """Return the chosen rows, with each run of them as an item."""
        rows = np.flatnonzero(chosen)
        starts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | (rows == self.first[rows]))
        lengths = np.diff(starts, append=len(rows))
        return Panel(self.values[rows], starts.repeat(lengths), (starts + lengths - 1).repeat(lengths))

    def shifted(self, offset: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows `offset` steps after some, mirrored where those lie beyond their item, and which do."""
        beyond = (rows + offset < self.first[rows]) | (rows + offset > self.last[rows])
        return np.clip(np.where(beyond, rows - offset, rows + offset), self.first[rows], self.last[rows]), beyond

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the distances of each cell's nearest other readings, before and after it, or NaN."""
        rows, seen = np.arange(len(self.values))[:, None], ~np.isnan(self.values)
        before = np.maximum.accumulate(np.where(np.roll(seen, 1, axis=0), rows - 1, -1))
        after = np.minimum.accumulate(np.where(np.roll(seen, -1, axis=0), rows + 1, len(rows))[::-1])[::-1]
        sides = np.stack([before, after])
        found = (sides >= self.first[:, None]) & (sides <= self.last[:, None])
        values = np.take_along_axis(self.values[None], sides.clip(0, len(rows) - 1), axis=1)
        return np.where(found, values, np.nan), np.abs(sides - rows)

    def lines(self) -> np.ndarray:
        """Return the values with straight lines in each item's gaps."""
        values, distances = self.neighbours()
        pull = ~np.isnan(values) / np.maximum(distances, 1)
        lines = (pull * np.nan_to_num(values)).sum(axis=0) / np.maximum(pull.sum(axis=0), 1e-300)
        return np.where(np.isnan(self.values), lines, self.values)


class Residuals(NamedTuple):
    """Each field is `(row, channel)`.

    Attributes:
        errors: of the series with straight lines in its gaps.
        doubt: the variance that those lines add to them.
        volatility: of the errors around a cell, shrunk towards the usual one, which is 1.
        active: whether a cell is observed, and differs from a neighbour or is the latest.
        jumps: `(2, row, channel)`: how far it lies above the reading before it and the one after it, or NaN.
    """

    errors: np.ndarray
    doubt: np.ndarray
    volatility: np.ndarray
    active: np.ndarray
    jumps: np.ndarray


class Regression(NamedTuple):
    """For each channel, a filter over its own and its partners' values at some offsets. Its own tap at 0 is 1.

    Attributes:
        offsets: in steps.
        partners: `(channel, partner)`, of which the first is the channel itself.
        taps: `(channel, partner, offset)`. Each partner's sum to zero, so that levels do not matter.
        deviation: of each channel's errors, where all inputs are observed.
    """

    offsets: np.ndarray
    partners: np.ndarray
    taps: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, panel: Panel, season: int) -> "Regression":
        """Fit each channel's filter under the absolute error, on the channels whose changes are most like its own."""
        seasonal = np.add.outer([-season, season], [-1, 0, 1]).ravel() if season > REACH + 1 else np.zeros(0, int)
        offsets, lines = np.append(np.arange(-REACH, REACH + 1), seasonal), panel.lines()
        rows = np.unique(np.linspace(0, len(lines) - 1, _MOST_ROWS).astype(int))
        around = np.stack([panel.shifted(offset, rows)[0] for offset in offsets.tolist()], axis=1)
        own, shared = _contrasts(offsets)
        kinks = lines[rows] - (lines[around[:, REACH - 1]] + lines[around[:, REACH + 1]]) / 2
        partners = _most_alike(np.tanh(kinks / 2))
        taps, deviation = np.zeros((*partners.shape, len(offsets))), np.ones(len(partners))
        for channel, chosen in enumerate(partners):
            usable = ~np.isnan(panel.values[around[:, REACH - 1 : REACH + 2], channel]).any(axis=1)
            usable &= kinks[:, channel] != 0
            near = lines[:, chosen][around[usable]].mT
            inputs = np.hstack(
                [near[:, 0] @ own.T, (near[:, 1:] @ shared.T).reshape(len(near), len(shared) * len(chosen[1:]))]
            )
            weights, deviation[channel] = _robust_ridge(inputs, kinks[usable, channel])
            taps[channel, 0] = shared[0] - weights[: len(own)] @ own
            taps[channel, 1:] = -weights[len(own) :].reshape(-1, len(shared)) @ shared
        return cls(offsets, partners, taps, deviation)

    def response(self, shape: np.ndarray, channel: int) -> float:
        """Return the product of a shape with the errors that it would cause in its own channel."""
        overlaps = np.append(np.correlate(shape, shape, "full")[len(shape) - 1 :], 0)
        return max(float(self.taps[channel, 0] @ overlaps[np.minimum(np.abs(self.offsets), len(shape))]), 0.3)

    def mark_reach(self, cells: np.ndarray, first: int, stop: int, channel: int) -> None:
        """Set, in place, the cells whose errors read some rows of a channel, or are read by theirs."""
        linked = np.append(self.partners[channel], np.flatnonzero((self.partners == channel).any(axis=1)))
        cells[max(first - REACH, 0) : stop + REACH, linked] = True
        for offset in self.offsets[2 * REACH + 1 :].tolist():
            cells[max(first + offset, 0) : max(stop + offset, 0), channel] = True

    def residuals(self, panel: Panel) -> Residuals:
        """A straight line stands in for a missing input, and adds about a step's variance."""
        lines, rows, missing = panel.lines(), np.arange(len(panel.values)), np.isnan(panel.values)
        errors, doubt = np.zeros((2, *lines.shape))
        for offset, taps in zip(self.offsets.tolist(), np.moveaxis(self.taps, -1, 0), strict=True):
            held, beyond = panel.shifted(offset, rows)
            near, unknown = lines[held], missing[held] | beyond[:, None]
            for chosen, tap in zip(self.partners.T, taps.T, strict=True):
                if tap.any():
                    errors += tap * near[:, chosen]
                    doubt += tap**2 * unknown[:, chosen]
        before, after = (lines[panel.shifted(offset, rows)[0]] for offset in (-1, 1))
        active = ~missing & ((before != lines) | (after != lines) | (rows == panel.last)[:, None])
        standardised = active * errors / np.sqrt(self.deviation**2 + doubt)
        nearby = np.ones(_VOLATILITY_STEPS)
        nearby[_VOLATILITY_STEPS // 2 - 2 : _VOLATILITY_STEPS // 2 + 3] = 0  # a fault spreads to these
        size, count = (ndimage.convolve1d(part, nearby, 0) for part in (np.abs(standardised).clip(0, 3), active * 1.0))
        volatility = np.sqrt(0.5 + 0.5 * ((size + 4) / (0.8 * count + 4)) ** 2)
        return Residuals(errors, doubt, volatility, active, panel.values - panel.neighbours()[0])


def _contrasts(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of taps that a channel reads of itself, which leave out its cell, and of each partner."""

    def kink(reach: int, at: int = 0) -> np.ndarray:
        return (offsets == at) - (np.abs(offsets - at) == reach) / 2

    slope = (offsets == 1) / 2 - (offsets == -1) / 2
    seasonal = [kink(1, offsets[-2]) + kink(1, -offsets[-2])] * (len(offsets) > 2 * REACH + 1)
    own = [*(kink(reach) - kink(1) for reach in range(2, REACH + 1)), slope, *seasonal]
    return np.array(own), np.array([kink(1), kink(2), kink(4), slope])


def _most_alike(kinks: np.ndarray) -> np.ndarray:
    unit = kinks / (np.linalg.norm(kinks, axis=0) + 1e-9)
    likeness = np.abs(unit.T @ unit) + 2 * np.eye(kinks.shape[1])
    return np.argsort(-likeness, axis=1, kind="stable")[:, : 1 + min(_PARTNERS, len(kinks) // 100)]


def _robust_ridge(inputs: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights, and a deviation of the errors that outliers hardly move."""
    if len(target) < 3 * inputs.shape[1]:
        return np.zeros(inputs.shape[1]), 1.0
    leverage = np.minimum(1, _LARGEST / (np.abs(inputs).max(axis=1) + 1e-9)) ** 2
    errors, weights = target, np.zeros(inputs.shape[1])
    for _ in range(4):
        typical = np.quantile(np.abs(errors), 0.8) + 1e-3
        weighted = inputs.T * leverage * np.minimum(1, 2 * typical / (np.abs(errors) + 1e-9))
        weights = np.linalg.solve(weighted @ inputs + 30 * typical**2 * np.eye(len(weights)), weighted @ target)
        errors = target - inputs @ weights
    sizes = pd.Series(np.abs(errors))
    return weights, float(np.sqrt((sizes.clip(upper=sizes.quantile(0.98)) ** 2).mean())) + 1e-2
