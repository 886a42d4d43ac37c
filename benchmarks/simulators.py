"""The simulated sets on which irregular series are classified."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Labelled(NamedTuple):
    """`values` are `(series, time, channel)`, with NaN at the times that were dropped."""

    times: np.ndarray
    values: np.ndarray
    labels: np.ndarray


def periodic(count: int, *, seed: int = 0) -> Labelled:
    """sin(t + a) · cos 3(t + a) at ten times, 70 % of them kept. The label: is it above 0.5 at the sixth?"""
    rng, times = np.random.default_rng(seed), np.linspace(1, 10, 200)[1::20]
    angles = times + 2 * np.pi * rng.normal(size=(count, 1))
    values = np.sin(angles) * np.cos(3 * angles)
    return Labelled(times, _thinned(values[..., None], 0.7, rng), values[:, 5] > 0.5)


def lorenz63(count: int, *, seed: int = 0) -> Labelled:
    """Windows of a trajectory of its own for each seed. x and y are seen, and the label is whether z is high."""

    def field(state: np.ndarray) -> np.ndarray:
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 2.667 * z])

    rng = np.random.default_rng(seed)
    path = _trajectory(lambda state: state + 0.01 * field(state), rng.normal([0, 1, 1.05], 0.1))
    return _windows((path - path.mean(axis=0)) / path.std(axis=0), count, rng)


def lorenz96(count: int, *, seed: int = 0) -> Labelled:
    """Five cyclic coordinates at a forcing of 8. Four are seen, and the label is whether the fifth is high."""

    def field(state: np.ndarray) -> np.ndarray:
        return (state[[1, 2, 3, 4, 0]] - state[[3, 4, 0, 1, 2]]) * state[[4, 0, 1, 2, 3]] - state + 8

    def advance(state: np.ndarray) -> np.ndarray:
        slopes = [field(state)]
        for step in (0.005, 0.005, 0.01):
            slopes.append(field(state + step * slopes[-1]))
        return state + 0.01 * np.average(slopes, axis=0, weights=[1, 2, 2, 1])

    rng = np.random.default_rng(seed)
    path = _trajectory(advance, rng.normal(8, 0.01, 5))
    return _windows((path - path.mean()) / path.std(), count, rng)


def _trajectory(advance: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> np.ndarray:
    return np.array(list(itertools.accumulate(range(10_000), lambda state, _: advance(state), initial=start)))


def _windows(path: np.ndarray, count: int, rng: np.random.Generator) -> Labelled:
    """Every fifth of 500 steps, 30 % of them kept, labelled by the last coordinate at the sixtieth."""
    windows = path[rng.integers(len(path) - 500, size=(count, 1)) + np.arange(0, 500, 5)]
    return Labelled(np.linspace(1, 10, 100), _thinned(windows[..., :-1], 0.3, rng), windows[:, 60, -1] > 0)


def _thinned(values: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    kept = rng.random(values.shape[:2]) < share
    kept[:, -1] = True
    return np.where(kept[..., None], values, np.nan)
