"""Tests for spikes, short shifts, drifts and stuck values, each calibrated on the tail of the fitted table's own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, special

from tsdiff_jax.preprocessing.faults import stuck
from tsdiff_jax.preprocessing.faults.residuals import Panel, Regression, Residuals

# What a fault adds to the readings: a spike, a shift that ends, and a drift that ends.
_SHAPES = (*map(np.ones, (*range(1, 13), 16, 24)), *(np.arange(1, length + 1) / length for length in (6, 12, 24)))
_LENGTHS = np.array([len(shape) for shape in _SHAPES])
# The tests that can flag one cell. For a spike it is under 1, since its neighbours are not flagged with it.
_MULTIPLICITY = np.where(_LENGTHS > 1, 20 * _LENGTHS, 0.8)
_STUCK_MULTIPLICITY = 10
_HANDICAP = np.where(_LENGTHS > 1, 6, 0)  # in squared deviations, so that a lone spike is not taken for a longer fault
# The quantiles that fix the tail of a spike's test, and of a longer shape's. Faults would distort higher ones.
_SPIKE_LEVELS, _RUN_LEVELS = (0.8, 0.97), (0.9, 0.995)
_FREEDOMS = np.geomspace(100, 2, 40)
_ROUNDS = 8
_MOST_CELLS, _LEAST_ROWS = 300_000, 2000  # that a fit looks at
_RECURRENCE_STEPS, _USUAL_EXCESS = 601, 0.1
_LEAST_STEPS, _LEAST_TESTS = 5, 25
_USUAL_RATE, _SUSPECT, _CERTAIN = 1e-2, 1e-3, 1e-8
_WILD_RANGES = 2  # of a channel, without its extreme hundredths
_LEAST_RANGE, _LEAST_WILD_JUMP = 10, 3  # in typical steps


class Faults(NamedTuple):
    """For each cell of an item: the share of clean cells that are as surprising, or 1, and whether it is wild."""

    p: np.ndarray
    wild: np.ndarray


class Detector(NamedTuple):
    """Each test is the likelihood ratio of one shape in one channel. Of overlapping ones only the strongest counts.

    Attributes:
        regression: gives the errors that are tested.
        log_step: the mean and the variance, over the fitted items, of each channel's log typical step.
        tails: `(3, shape, channel)`: each test's deviation, and the scale and the freedom of its Student's t.
        ranges: each channel's usual range, in typical steps.
        runs: what `stuck.fit_runs` returns.
    """

    regression: Regression
    log_step: np.ndarray
    tails: np.ndarray
    ranges: np.ndarray
    runs: np.ndarray

    @classmethod
    def fit(cls, items: Sequence[np.ndarray], season: int) -> "Detector":
        """Learn from `(time, channel)` series that may hold faults, and then again without the plain ones."""
        rows = max(_MOST_CELLS // items[0].shape[1], _LEAST_ROWS)
        if (excess := -(-sum(map(len, items)) // rows)) > 1:  # stretches from all over a large table
            items = [
                values[first : first + rows // 4] for values in items for first in range(0, len(values), rows // 4)
            ][::excess]
        own = np.ma.masked_invalid([_log_step(values)[0] for values in items])
        log_step = np.stack([own.mean(axis=0).filled(0), own.var(axis=0).filled(1)])
        panel, runs = _panel(items, log_step), stuck.fit_runs(items)
        detector = cls._fit(panel, season, log_step, runs)
        if (wild := detector._search(panel, _SUSPECT, only_wild=True)[0].wild).any():
            panel = panel._replace(values=np.where(wild, np.nan, panel.values))
            detector = cls._fit(panel, season, log_step, runs)
        found, mended = detector._search(panel, _USUAL_RATE)
        # Faults, and the errors that they cause around them, would be taken for a heavier tail.
        residuals = detector.regression.residuals(mended)
        volatility = detector.regression.residuals(panel).volatility
        unflagged = residuals._replace(active=residuals.active & (found.p == 1), volatility=volatility)
        trimmed = min(_USUAL_RATE, (found.p < 1).sum() / max(residuals.active.sum(), 1))
        detector.tails[:, 0] = _fit_test(unflagged, _SHAPES[0], trimmed)
        return detector

    @classmethod
    def _fit(cls, panel: Panel, season: int, log_step: np.ndarray, runs: np.ndarray) -> "Detector":
        regression = Regression.fit(panel, season)
        residuals = regression.residuals(panel)
        tails = np.stack([_fit_test(residuals, shape) for shape in _SHAPES], axis=1)
        from_start = (lines := panel.lines()) - lines[panel.first]
        ranges = np.ptp(np.quantile(from_start, [0.01, 0.99], axis=0, method="nearest"), axis=0)
        return cls(regression, log_step, tails, np.maximum(ranges, _LEAST_RANGE), runs)

    def find(self, items: Sequence[np.ndarray], rate: float) -> list[Faults]:
        """Flag about this share of clean cells, and the faults."""
        found = self._search(_panel(items, self.log_step), rate)[0]
        cuts = np.cumsum([len(values) for values in items])[:-1]
        repeats = (_STUCK_MULTIPLICITY * stuck.p_values(values, self.runs) for values in items)
        return [
            Faults(np.minimum(p, np.where(repeated <= rate, repeated, 1)), wild)
            for p, wild, repeated in zip(np.split(found.p, cuts), np.split(found.wild, cuts), repeats, strict=True)
        ]

    def wild(self, items: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the cells that no model should believe."""
        panel, (deviation, scale, freedom) = _panel(items, self.log_step), self.tails
        certain = -(deviation * scale * special.stdtrit(freedom, _CERTAIN / _MULTIPLICITY[:, None] / 2)).max(axis=0)
        least = np.minimum(np.maximum(certain / 2, _LEAST_WILD_JUMP), _WILD_RANGES * self.ranges)
        jumps = (np.abs(panel.values - panel.neighbours()[0][0]) > least).any(axis=1)
        wild, near = np.zeros(panel.values.shape, bool), ndimage.maximum_filter1d(jumps, _RECURRENCE_STEPS)
        if near.any():  # most tables have no such jump, and the search is the costly part
            wild[near] = self._search(panel.only(near), _SUSPECT, only_wild=True)[0].wild
        return np.split(wild, np.cumsum([len(values) for values in items])[:-1])

    def _search(self, panel: Panel, rate: float, *, only_wild: bool = False) -> tuple[Faults, Panel]:
        """Matching pursuit. A fault makes the cells around it look wrong too, so those are tested again without it."""
        missing = np.isnan(panel.values)
        p, wild = np.ones(missing.shape), np.zeros_like(missing)
        panel, volatilities = panel._replace(values=panel.values.copy()), list[np.ndarray]()
        for _ in range(_ROUNDS):
            residuals, disturbed = self.regression.residuals(panel), np.zeros_like(wild)
            rejections = []
            for number, (shape, deviation) in enumerate(zip(_SHAPES, self.tails[0], strict=True)):
                statistics = _standardise(residuals, shape, deviation)
                # Kept, or each fault that is taken out would lower the bar for the next.
                if number == len(volatilities):
                    volatilities.append(_volatility(residuals, statistics, len(shape)).astype(np.float16))
                rejections.append(self._rejections(panel, residuals, number, statistics, volatilities[number], rate))
            found = np.hstack(rejections)
            found = found[:, found[-1] > 0] if only_wild or found[-1].any() else found  # wild ones spoil all others
            for _, *place, chance, is_wild in found[:, np.argsort(-found[0], kind="stable")].T.tolist():
                number, first, stop, channel = map(int, place)
                if not disturbed[cells := np.s_[first:stop, channel]].any():
                    p[cells], wild[cells] = np.minimum(p[cells], chance), wild[cells] | bool(is_wild)
                    shape = _SHAPES[number][first - stop :]
                    size = shape @ residuals.errors[cells] / self.regression.response(shape, channel)
                    panel.values[cells] -= np.nan if is_wild else size * shape
                    self.regression.mark_reach(disturbed, first, stop, channel)
            if not disturbed.any():
                break
        return Faults(np.where(missing, 1, p), wild & ~missing), panel

    def _rejections(
        self,
        panel: Panel,
        residuals: Residuals,
        number: int,
        statistics: np.ndarray,
        volatility: np.ndarray,
        rate: float,
    ) -> np.ndarray:
        """Return a column for each test of a shape that rejects: its strength, place and p, and if it is wild."""
        (_, scale, freedom), length, many = self.tails[:, number], _LENGTHS[number], _MULTIPLICITY[number]
        sizes = np.abs(statistics) / volatility / scale
        last, channel = np.nonzero(sizes > -special.stdtrit(freedom, rate / many / 2))
        first = np.maximum(last + 1 - length, panel.first[last])
        chance = 2 * many * special.stdtr(freedom[channel], -sizes[last, channel])
        entry, leaving = residuals.jumps[0, first, channel], residuals.jumps[1, last, channel]
        # Of channels that move together, the one that jumps is to blame.
        jump = np.nan_to_num(np.fmin(np.abs(entry), np.abs(leaving)))
        strength = statistics[last, channel] ** 2 + jump**2 / 4 - _HANDICAP[number]
        # A new level is real, so a wild run must jump back, or at an end of its item lie far beyond the usual range.
        returns = (entry * leaving > 0) & (2 * jump > np.abs(entry - leaving)) & (jump > _LEAST_WILD_JUMP)
        at_end = (np.isnan(entry) | np.isnan(leaving)) & ~np.isnan(panel.values[first, channel])
        is_far = jump > _WILD_RANGES * self.ranges[channel]
        is_wild = ((returns & (is_far | (chance < _CERTAIN))) | (at_end & is_far)) & (_SHAPES[number][0] == 1)
        return np.stack([strength, np.full(len(last), number), first, last + 1, channel, chance, is_wild])

    def to_saved(self) -> dict[str, Any]:
        return self._asdict() | {"regression": self.regression._asdict()}

    @classmethod
    def from_saved(cls, arrays: dict[str, Any]) -> "Detector":
        return cls(**arrays)._replace(regression=Regression(**arrays["regression"]))


def _along(cells: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return the product of the cells with a shape that ends at each row."""
    return ndimage.correlate1d(cells, shape, axis=0, mode="constant", origin=(len(shape) - 1) // 2)


def _standardise(residuals: Residuals, shape: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return a shape's test statistic, and 0 where its last cell is not active."""
    variance = deviation**2 + _along(residuals.doubt, shape**2)
    return residuals.active * _along(residuals.errors, shape) / np.sqrt(variance)


def _volatility(residuals: Residuals, statistics: np.ndarray, length: int) -> np.ndarray:
    """A pattern that keeps recurring, such as a new daily dip, is no fault."""
    if length == 1:
        return residuals.volatility
    excess = ndimage.uniform_filter1d(np.abs(statistics).clip(2, 6) - 2, _RECURRENCE_STEPS, axis=0, mode="constant")
    return residuals.volatility * np.maximum(excess / _USUAL_EXCESS, 1)


def _fit_test(residuals: Residuals, shape: np.ndarray, trimmed: float = 0.0) -> np.ndarray:
    """Return a shape's deviation and its tail, from the cells that gaps disturb least."""
    sums, doubt = _along(residuals.errors, shape), _along(residuals.doubt, shape**2)
    sure, deviation = residuals.active & (doubt <= np.quantile(doubt, 0.3, axis=0) + 0.01), np.ones(sums.shape[1])
    for channel in np.flatnonzero(sure.sum(axis=0) >= _LEAST_TESTS // 2):
        deviation[channel] = np.quantile(np.abs(sums[sure[:, channel], channel]), 0.95) / 2 + 1e-2
    local = sure * sums / deviation / _volatility(residuals, _standardise(residuals, shape, deviation), len(shape))
    return np.vstack([deviation, _fit_tails(local, _RUN_LEVELS if len(shape) > 1 else _SPIKE_LEVELS, trimmed)])


def _fit_tails(statistics: np.ndarray, matched: tuple[float, float], trimmed: float) -> np.ndarray:
    """Return the scale and the freedom of Student's t. A channel with few values gets a heavy tail, and few alarms.

    `trimmed` is the share of clean statistics that were left out as the largest.
    """
    levels = (1 + np.array(matched)) / 2
    reach = special.stdtrit(_FREEDOMS[:, None], levels)
    tails = np.ones(statistics.shape[1]) * [[2], [3]]
    for channel in np.flatnonzero((statistics != 0).sum(axis=0) >= _LEAST_TESTS):
        sizes = np.abs(statistics[statistics[:, channel] != 0, channel])
        near, far = np.quantile(sizes, np.array(matched) / (1 - trimmed))
        freedom = np.interp(far / near * (1 + 1 / len(sizes) ** 0.5), reach[:, 1] / reach[:, 0], _FREEDOMS)
        tails[:, channel] = far / special.stdtrit(freedom, levels[1]), freedom
    return tails


def _log_step(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the logarithm of the upper quartile of each channel's changes that are not zero, and their count."""
    changes = np.abs(np.diff(values, axis=0, prepend=np.nan))
    ordered, count = np.sort(np.where(changes > 0, changes, np.nan), axis=0), (changes > 0).sum(axis=0)
    return np.log(np.take_along_axis(ordered, (3 * (count - 1) // 4)[None], axis=0)[0]), count


def _panel(items: Sequence[np.ndarray], log_step: np.ndarray) -> Panel:
    """An item's typical step is shrunk towards the fitted items', unless it is far larger, as in another unit."""

    def scaled(values: np.ndarray) -> np.ndarray:
        own, count = _log_step(values)
        distance = np.where(count >= _LEAST_STEPS, own - log_step[0], 0)
        trust = np.where(distance > np.log(4), 1, count * log_step[1] / (count * log_step[1] + 1))
        return values / np.exp(log_step[0] + trust * distance)

    lengths = np.array([len(values) for values in items])
    ends = np.cumsum(lengths)
    return Panel(
        np.vstack([scaled(values) for values in items]), (ends - lengths).repeat(lengths), (ends - 1).repeat(lengths)
    )
