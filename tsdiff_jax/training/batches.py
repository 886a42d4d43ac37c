"""Training on batches from a user's own loader, which need not fit in memory."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.series import Window
from tsdiff_jax.training.windows import Pool

_BLOCK_BYTES, _MOST_IN_BLOCK = 8_000_000, 64
RAN_OUT = "The batches ran out before training ended. Pass a list or a loader that repeats, or lower train_steps."


class Block(NamedTuple):
    """Windows with leading axes `(batch, window)`, shared out along the second. The first `filled` batches are real."""

    windows: Window
    filled: int


class BatchStream:
    """Hands out a loader's batches in blocks, and reads and places the next block while one is learned from.

    Blocks have one size and are numbered, so a resumed run that skips to its own meets the same batches.
    """

    def __init__(self, batches: Iterable[Window]) -> None:
        repeated = _repeated(batches)
        first = next(repeated, None)
        if not isinstance(first, Window) or np.ndim(first.values) != 3:
            raise InputError(
                "Each batch must be a Window whose values are (window, time, channel), as from series.stack."
            )
        self.batch_size, self.first = len(first.values), Pool(jax.device_get(first))
        self.length = int(
            np.clip(_BLOCK_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(first)), 1, _MOST_IN_BLOCK)
        )
        self.taken = 0  # blocks
        self._batches, self._worker = itertools.chain([first], repeated), ThreadPoolExecutor(1)
        self._coming = self._worker.submit(self._read)

    def block(self, number: int) -> Block:
        """Return the latest block or any later one."""
        while self.taken <= number:
            self._latest = self._coming.result()
            self._coming, self.taken = self._worker.submit(self._read), self.taken + 1
        return self._latest

    def pool(self, cells: int) -> Pool:
        """Return the next windows, with about so many values, for a stage that needs them all at once."""
        wanted = -(-cells // (self.length * self.first.examples.values.size))
        blocks = [self.block(self.taken) for _ in range(wanted)]
        if not (count := sum(block.filled for block in blocks)):
            raise InputError(RAN_OUT)

        def join(*parts: jax.Array) -> np.ndarray:
            whole = np.concatenate(list(map(parallel.gather, parts)))
            return whole[:count, : self.batch_size].reshape(-1, *whole.shape[2:])

        return Pool(jax.device_put(jax.tree.map(join, *(block.windows for block in blocks))))

    def _read(self) -> Block:
        batches, mesh = list(itertools.islice(self._batches, self.length)), parallel.mesh(most=self.batch_size)
        count, batches = len(batches), [*batches, *[self.first.examples] * self.length][: self.length]
        if others := {np.shape(one.values) for one in batches} - {self.first.examples.values.shape}:
            raise InputError(
                f"The first batch has shape {self.first.examples.values.shape}, but a later one {others.pop()}. Drop "
                "or pad those that are short."
            )
        spare = -self.batch_size % mesh.size  # repeats, which are not counted

        def stack(*parts: Any) -> np.ndarray:
            stacked = np.stack(parts, dtype=jax.dtypes.canonicalize_dtype(parts[0].dtype))
            return np.concatenate([stacked, stacked[:, :spare]], axis=1) if spare else stacked

        return Block(parallel.place(jax.tree.map(stack, *batches), mesh, jax.P(None, parallel.AXIS)), count)


def first_windows(batches: Iterable[Window], count: int) -> Pool:
    """Return up to `count` windows of a loader, such as the validation ones."""
    taken: list[Window] = []
    for batch in batches:
        taken.append(batch)
        if sum(len(one.values) for one in taken) >= count:
            break
    if not taken:
        raise InputError("The validation batches are empty. Pass None for no validation.")
    return Pool(jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *taken)))


def _repeated(batches: Iterable[Window]) -> Iterator[Window]:
    """Go through a loader again and again, if it allows that as a list does."""
    while (first := next(again := iter(batches), None)) is not None:
        yield first
        yield from again
