"""Simulated series, for demonstrations and tests."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WALL = 0.8828  # of the billiard table, for the ball's centre


class Labelled(NamedTuple):
    """`values` are `(series, time, channel)`, with NaN at the times that were dropped."""

    times: np.ndarray
    values: np.ndarray
    labels: np.ndarray


def hourly_load(length: int, *, channels: int = 3, seed: int = 0) -> np.ndarray:
    """Return `(length, channels)` loads with daily and weekly cycles and partly shared, persistent noise."""
    rng = np.random.default_rng(seed)
    hours = np.arange(length)[:, None]
    angle = 2 * np.pi * hours / 24 + rng.uniform(0, 1.5, channels)
    cycles = np.sin(angle) + 0.4 * np.sin(2 * angle) - 0.6 * (hours // 24 % 7 >= 5)
    noise = 0.08 * (rng.normal(size=(length, channels)) + rng.normal(size=(length, 1)))
    for step in range(1, length):
        noise[step] += 0.9 * noise[step - 1]
    return rng.uniform(10, 30, channels) * (4 + cycles + noise)


def city(regions: int, days: int, *, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return hourly `(time, region)` flows, `(region, 2)` places, and each region's kind.

    The four kinds recur in every city, each with its own peaks of the day and its own memory.
    """
    rng, hours = np.random.default_rng(seed), np.arange(24 * days)[:, None]
    kinds = rng.integers(4, size=regions)
    peaks, memory = np.array([[8, 18], [13, 13], [21, 2], [5, 16]])[kinds].T, np.array([0.8, -0.5, 0.3, 0.0])[kinds]
    profile = np.exp(4 * (np.cos(2 * np.pi * (hours - peaks[:, None]) / 24) - 1)).sum(axis=0)
    noise = rng.normal(0, 0.15, profile.shape)
    for step in range(1, len(noise)):
        noise[step] += memory * noise[step - 1]
    return rng.uniform(20, 100, regions) * (2 + profile + noise), rng.random((regions, 2)), kinds


def billiards(count: int, length: int = 200, *, seed: int = 0) -> np.ndarray:
    """Return `(count, length, 2)` positions of a ball that keeps its speed and is mirrored at ±`WALL`."""
    rng = np.random.default_rng(seed)
    start, angle = rng.uniform(-WALL, WALL, (count, 1, 2)), rng.uniform(0, 2 * np.pi, (count, 1, 1))
    velocity = rng.uniform(0.0018, 0.1075, (count, 1, 1)) * np.concatenate([np.cos(angle), np.sin(angle)], axis=2)
    return np.abs((start + np.arange(length)[:, None] * velocity - WALL) % (4 * WALL) - 2 * WALL) - WALL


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
