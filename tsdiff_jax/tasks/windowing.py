"""Where to put windows along a series so that each gap is drawn once, with values in view on both sides."""

from typing import NamedTuple

import numpy as np


class Placement(NamedTuple):
    """A window that begins at `start`. Its draws from `first` up to `stop` are kept.

    It reads earlier draws from before `first`, so it runs in a later `wave` than the window that made them.
    """

    start: int
    first: int
    stop: int
    wave: int


def longest_gap(missing: np.ndarray) -> int:
    """Return the longest run of true cells down any column."""
    edges = np.diff(missing.T.astype(np.int8), prepend=0, append=0).ravel()
    return int((np.flatnonzero(edges < 0) - np.flatnonzero(edges > 0)).max(initial=0))


def place_windows(has_gap: np.ndarray, length: int, behind: int, ahead: int) -> list[Placement]:
    """Cover the steps that have a gap. Each window sees `behind` steps before what it keeps, and `ahead` after."""
    steps, placements = np.flatnonzero(has_gap), list[Placement]()
    position = 0
    while position < len(steps):
        first = int(steps[position])
        start = 0 if len(has_gap) <= length else max(first - behind, 0)
        stop = len(has_gap) if start + length >= len(has_gap) else start + length - ahead
        follows = position > 0 and steps[position - 1] >= start
        placements.append(Placement(start, first, stop, placements[-1].wave + 1 if follows else 0))
        position = int(np.searchsorted(steps, stop))
    return placements
