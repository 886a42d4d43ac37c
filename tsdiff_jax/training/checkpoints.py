"""Orbax checkpoints of a run that has not finished. The first host alone keeps them, so hosts need share no folder."""

import contextlib
import hashlib
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError


def fingerprint(description: object, arrays: Any) -> str:
    """Name a run by its configuration and data, so that a changed run never resumes another's work."""
    leaves, structure = jax.tree.flatten(arrays)
    digest = hashlib.sha256(f"{description!r} {structure} {[np.shape(leaf) for leaf in leaves]}".encode())
    for leaf in leaves:
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:20]


def save(folder: Path, update: int, state: Any) -> None:
    """Write the state after `update`, whole or not at all, and drop the older one."""
    if parallel.is_first_host():
        with _checkpointer(folder) as checkpointer:
            if checkpointer.latest is None or checkpointer.latest.step < update:
                checkpointer.save(update, _flatten(state), force=True)


def restore(folder: Path, state: Any) -> Any:
    """Return the latest state in the first host's `folder` as host arrays, or that of `state` if there is none."""
    saved, failure = _flatten(state), None
    if parallel.is_first_host() and folder.is_dir():
        with _checkpointer(folder) as checkpointer:
            try:
                saved = saved if checkpointer.latest is None else checkpointer.load(None, saved)
            except (OSError, ValueError, KeyError) as error:
                failure = error
    if parallel.from_every_host(failure is not None).any():
        raise InputError(f"The checkpoint in {folder} is damaged. Delete that folder to start afresh.") from failure
    return jax.tree.unflatten(jax.tree.structure(state), parallel.from_first_host(saved)["leaves"])


def remove(run: Any) -> None:
    """Drop a finished run. It is renamed first, so that a kill meanwhile leaves no half of a checkpoint in use."""
    if parallel.is_first_host() and run.exists():
        from etils import epath  # slow to import, and short runs never get here

        finished = epath.Path(run).with_suffix(".finished")
        finished.rmtree(missing_ok=True)
        epath.Path(run).rename(finished)
        finished.rmtree()


@contextlib.contextmanager
def deferring_sigterm(active: bool) -> Iterator[threading.Event]:
    """Yield an event that SIGTERM sets, in place of ending the process until the block ends.

    A handler of the user's own is left alone.
    """
    received, is_main = threading.Event(), threading.current_thread() is threading.main_thread()
    if not (active and is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL):
        yield received
        return
    signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if received.is_set():
        signal.raise_signal(signal.SIGTERM)


def _flatten(state: Any) -> dict[str, list[np.ndarray]]:
    # Host arrays tie a checkpoint to no device.
    return {"leaves": [np.asarray(leaf) for leaf in jax.tree.leaves(state)]}


def _checkpointer(folder: Path) -> Any:
    from orbax.checkpoint import v1 as ocp  # slow to import, and short runs never get here

    keep_one, context = ocp.training.preservation_policies.LatestN(1), ocp.Context()
    context.multiprocessing.active_processes = {0}
    return ocp.training.Checkpointer(
        folder.resolve() if isinstance(folder, Path) else folder,
        context=context,
        preservation_policy=keep_one,
        cleanup_tmp_directories=True,
    )
