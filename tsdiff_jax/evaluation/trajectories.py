"""Measures of movement in the plane. Paths are `(sequence, time, channel)`, with an x and a y for each agent.

Except for `l2`, the best value is that of the real paths.
"""

import itertools

import numpy as np


def l2(filled: np.ndarray, truth: np.ndarray, hidden: np.ndarray) -> float:
    """Return the squared error, summed over channels, at the `(sequence, time)` steps that were hidden."""
    return float(((filled - truth) ** 2).sum(axis=2).mean(axis=1, where=hidden).mean())


def step_change(paths: np.ndarray) -> float:
    return float(np.abs(np.diff(_step_lengths(paths), axis=1)).mean())


def path_length(paths: np.ndarray) -> float:
    return float(_step_lengths(paths).sum(axis=1).mean())


def path_difference(paths: np.ndarray) -> float:
    """Return how much further the busiest agent goes than the stillest."""
    return float(np.ptp(_step_lengths(paths).sum(axis=1), axis=1).mean())


def player_distance(paths: np.ndarray) -> float:
    first, second = np.triu_indices(paths.shape[2] // 2, 1)
    return float(np.linalg.norm(_agents(paths)[:, :, first] - _agents(paths)[:, :, second], axis=-1).mean())


def out_of_bounds(paths: np.ndarray, low: tuple[float, float], high: tuple[float, float]) -> float:
    """Return the share of coordinates outside a rectangle."""
    return float(((_agents(paths) < low) | (_agents(paths) > high)).mean())


def wall_distance(paths: np.ndarray, wall: float) -> float:
    """Return how far from the walls at ±`wall` the paths turn. Those that never turn are left out."""
    turns = _turns(paths)
    turning = turns.any(axis=(1, 2))
    return float(np.abs(wall - np.abs(paths[turning, 1:-1])).mean(axis=(1, 2), where=turns[turning]).mean())


def sinuosity(filled: np.ndarray, truth: np.ndarray) -> float:
    """Return one agent's arc over its chord, on the runs of three or more steps between the true path's turns."""
    means = []
    for path, turns in zip(filled, _turns(truth).max(axis=2), strict=True):
        cuts = np.concatenate([[-1], 1 + np.flatnonzero(turns), [len(path)]])
        runs = [path[start + 1 : stop] for start, stop in itertools.pairwise(cuts) if stop - start > 3]
        ratios = [_step_lengths(run[None]).sum() / max(np.linalg.norm(run[-1] - run[0]), 1e-6) for run in runs]
        means += [np.mean(ratios)] if ratios else []
    return float(np.mean(means))


def _agents(paths: np.ndarray) -> np.ndarray:
    return paths.reshape(*paths.shape[:2], -1, 2)


def _step_lengths(paths: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(_agents(paths), axis=1), axis=-1)


def _turns(paths: np.ndarray) -> np.ndarray:
    steps = np.diff(paths, axis=1)
    return steps[:, :-1] * steps[:, 1:] < 0
