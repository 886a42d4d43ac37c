"""Simulated series, for demonstrations and tests."""

import numpy as np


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
