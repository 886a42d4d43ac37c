"""Simulated series, for demonstrations and tests."""

import numpy as np

WALL = 0.8828  # of the billiard table, for the ball's centre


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
