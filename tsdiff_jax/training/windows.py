"""Training windows, cut from whole series and masked on the device."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.series import Mask, Series, Window
from tsdiff_jax.training.updates import Examples

_HELD_OUT_SHARE = 0.1
_DRAWN_AT_ONCE = 16
_MOST_DRAWN = 32_768
_CELLS_AT_ONCE = 12_000_000
_MOST_DONORS, _ENOUGH_GAPS = 4, 0.1  # sparse gaps of several windows are overlaid, up to this share of the cells

Sources = list[tuple[Examples, float]]  # each with its share of the windows


class _Rows(NamedTuple):
    """All series end to end."""

    values: Array
    known: Array
    past: Array
    owner: Array  # the series of each row
    static: Array  # one row for each series
    time_deltas: Array | None
    effects: Array | None


class WindowSource(struct.PyTreeNode):
    """Draws masked windows of `length` steps. A window that starts before its series is padded in front."""

    rows: _Rows
    last_rows: Array  # where a window may end
    choices: tuple[int, int]  # the range of them that this source uses, so that its siblings share its shapes
    donor_rows: Array  # the last rows of windows that have gaps
    length: int = struct.field(pytree_node=False)
    mask: Mask = struct.field(pytree_node=False)

    def draw(self, key: Array) -> Window:
        """Return a window from a random place, with a random mask applied."""
        position_key, donor_key, mask_key = jax.random.split(key, 3)
        window = self._cut(self.last_rows[jax.random.randint(position_key, (), *self.choices)])
        gaps = jnp.zeros_like(window.target)
        for donor in jax.vmap(self._cut)(jax.random.choice(donor_key, self.donor_rows, (_MOST_DONORS,))).target:
            gaps |= donor & (gaps.mean() < _ENOUGH_GAPS)
        return window.hide(self.mask(mask_key, window.observed, ~gaps))

    def _cut(self, last_row: Array) -> Window:
        rows, owner = last_row + jnp.arange(1 - self.length, 1), self.rows.owner[last_row]
        inside = (rows >= 0) & (self.rows.owner[rows] == owner)
        values, known, past = (jnp.where(inside[:, None], table[rows], jnp.nan) for table in self.rows[:3])
        optional = (None if table is None else jnp.where(inside, table[rows].T, 0).T for table in self.rows[5:])
        whole = Series(values, known, past, self.rows.static[owner], *optional)
        return whole.window(inside[:, None] & jnp.isnan(values))


class Pool(struct.PyTreeNode):
    """Draws one of a stack of finished examples, such as windows."""

    examples: Any

    def draw(self, key: Array) -> Any:
        """Return one of the examples at random."""
        number = jax.random.randint(key, (), 0, len(jax.tree.leaves(self.examples)[0]))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[number], self.examples)


def draw_windows(sources: Sources, key: Array, cells: int, then: Callable[[Window], Any] | None = None) -> Any:
    """Return a stack of windows on the host that holds about `cells` values.

    `then` is applied to each part of the stack as it is drawn, so that only its results need fit in memory.
    """
    batch_cells = jax.eval_shape(sources[0][0].draw, key).values.size * _DRAWN_AT_ONCE
    count = np.clip(cells // batch_cells, 1, _MOST_DRAWN // _DRAWN_AT_ONCE)
    batches = [source for source, share in sources for _ in range(max(round(share * count), 1))]
    parts = np.array_split(np.arange(len(batches)), min(-(-cells // _CELLS_AT_ONCE), len(batches)))
    stacks = (_join([_draw_batch(batches[number], key, number) for number in part.tolist()]) for part in parts)
    return _join(list(map(then, stacks) if then else stacks))


def _join(stacks: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *stacks)


@jax.jit
def _draw_batch(examples: Examples, key: Array, number: int) -> Window:
    return jax.vmap(examples.draw)(jax.random.split(jax.random.fold_in(key, number), _DRAWN_AT_ONCE))


def split_windows(
    series: Sequence[Series], *, length: int, mask: Mask, scored_steps: int | None = None, hold_out: bool = True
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
        hold_out: false trains on everything.
    """
    span = scored_steps or length
    training, validation, donors, first = [], [], [], 0
    for number, one in enumerate(series):
        size = len(one.values)
        ends = np.arange(_first_end(size, length, scored_steps), size + 1)
        ends = _ends_after(~np.isnan(one.values).all(axis=1), ends, span)  # something must be there to score
        donors.append(first + _ends_after(np.isnan(one.values).any(axis=1), ends, span))
        split = first_held_out(size, span, number) if hold_out else size
        if split and not (ends <= split).any():
            split = size
        training.append(first + ends[ends <= split])
        validation.append(first + ends[np.maximum(ends - span, 0) >= split])
        first += size
    training_ends, validation_ends = (np.concatenate([np.zeros(0, int), *ends]) for ends in (training, validation))
    if not training_ends.size:
        raise InputError(f"No series has values enough for one training window of {span} steps and its history.")

    owner = np.repeat(np.arange(len(series)), [len(one.values) for one in series])
    values, known, past, static, *optional = zip(*series, strict=True)
    last_rows, gappy = np.concatenate([training_ends, validation_ends]) - 1, np.concatenate(donors) - 1

    def padded(*parts: np.ndarray) -> Array:
        """Tables of about one size then share their compiled code, whatever their gaps."""
        joined = np.concatenate(parts)
        return jax.device_put(joined[np.arange(parallel.bucket(len(owner))) % len(joined)])

    timed = padded(*values), padded(*known), padded(*past), padded(owner)
    rows = _Rows(
        *timed, jax.device_put(np.stack(static)), *(None if part[0] is None else padded(*part) for part in optional)
    )
    donor_rows = padded(np.random.default_rng(0).permutation(gappy if gappy.size else last_rows))
    source = WindowSource(rows, padded(last_rows), (0, len(training_ends)), donor_rows, length, mask)
    held_out = source.replace(choices=(len(training_ends), len(last_rows)))
    return source, held_out if validation_ends.size else None


def first_held_out(size: int, span: int, number: int) -> int:
    """Return the step from which the `number`-th series is held out, when windows score `span` steps."""
    if size >= 6 * span:
        return size - max(round(_HELD_OUT_SHARE * size), span)
    return 0 if number % 10 == 9 else size


def _ends_after(flags: np.ndarray, ends: np.ndarray, span: int) -> np.ndarray:
    """Keep the ends that have a flagged step among the `span` before them."""
    so_far = np.concatenate([[0], np.cumsum(flags)])
    return ends[so_far[ends] > so_far[np.maximum(ends - span, 0)]]


def _first_end(size: int, length: int, scored_steps: int | None) -> int:
    if scored_steps is None:
        return min(size, length)
    # Full histories where the series is long; where it is short, up to half of its windows have less.
    return max(min(length, scored_steps + (size - scored_steps) // 2), scored_steps + 1)
