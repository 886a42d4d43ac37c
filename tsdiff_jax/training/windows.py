"""Training windows, cut from whole series and masked on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from tsdiff_jax.errors import InputError
from tsdiff_jax.series import Mask, Series, Window

_HELD_OUT_SHARE = 0.1


class _Rows(NamedTuple):
    """All series end to end."""

    values: Array
    known: Array
    past: Array
    owner: Array  # the series of each row
    static: Array  # one row for each series


class WindowSource(struct.PyTreeNode):
    """Draws masked windows of `length` steps. A window that starts before its series is padded in front."""

    rows: _Rows
    last_rows: Array  # where a window may end
    length: int = struct.field(pytree_node=False)
    mask: Mask = struct.field(pytree_node=False)

    def draw(self, key: Array) -> Window:
        position_key, pattern_key, mask_key = jax.random.split(key, 3)
        window, other = (
            self._cut(jax.random.choice(part, self.last_rows)) for part in (position_key, pattern_key)
        )
        return window.hide(self.mask(mask_key, window.observed, ~other.target))

    def _cut(self, last_row: Array) -> Window:
        rows, owner = last_row + jnp.arange(1 - self.length, 1), self.rows.owner[last_row]
        inside = (rows >= 0) & (self.rows.owner[rows] == owner)
        values, known, past = (jnp.where(inside[:, None], table[rows], jnp.nan) for table in self.rows[:3])
        return Series(values, known, past, self.rows.static[owner]).window(
            inside[:, None] & jnp.isnan(values)
        )


def split_windows(
    series: Sequence[Series], *, length: int, mask: Mask, scored_steps: int | None = None
) -> tuple[WindowSource, WindowSource | None]:
    """Return training windows and, if the data can spare them, validation windows.

    The last tenth of each series is held out: no training window reaches into it. Among many short series, every
    tenth is held out whole.

    Args:
        series: standardised series of any lengths.
        length: steps in a window.
        mask: picks the cells to hide in each.
        scored_steps: how many of a window's last steps `mask` can hide; all by default. A window needs at least one
            step before them, and is otherwise padded.
    """
    span = scored_steps or length
    training, validation, first = [], [], 0
    for number, one in enumerate(series):
        size = len(one.values)
        ends = np.arange(_first_end(size, length, scored_steps), size + 1)
        seen = np.concatenate([[0], np.cumsum(~np.isnan(one.values).all(axis=1))])
        ends = ends[seen[ends] > seen[np.maximum(ends - span, 0)]]  # something must be there to score
        split = size - max(round(_HELD_OUT_SHARE * size), span)
        if size >= 6 * span and (ends <= split).any():
            training.append(first + ends[ends <= split])
            validation.append(first + ends[ends - span >= split])
        else:
            (validation if number % 10 == 9 else training).append(first + ends)
        first += size
    training_ends, validation_ends = (
        np.concatenate([np.zeros(0, int), *ends]) for ends in (training, validation)
    )
    if not training_ends.size:
        raise InputError(
            f"No series has values enough for one training window of {span} steps and its history."
        )

    owner = np.repeat(np.arange(len(series)), [len(one.values) for one in series])
    values, known, past, static = zip(*series, strict=True)
    tables = np.concatenate(values), np.concatenate(known), np.concatenate(past), owner, np.stack(static)
    source = WindowSource(_Rows(*map(jnp.asarray, tables)), jnp.asarray(training_ends - 1), length, mask)
    return source, source.replace(
        last_rows=jnp.asarray(validation_ends - 1)
    ) if validation_ends.size else None


def _first_end(size: int, length: int, scored_steps: int | None) -> int:
    if scored_steps is None:
        return min(size, length)
    # Full histories where the series is long; where it is short, up to half of its windows have less.
    return max(min(length, scored_steps + (size - scored_steps) // 2), scored_steps + 1)
