"""Orbax checkpoints of a run that has not finished. The first host alone keeps them, so hosts need share no folder."""

import contextlib
import functools
import hashlib
import logging
import os
import shutil
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.folders import as_folder, new_tag, writer_is_running

DAYS_KEPT = 30


def fingerprint(description: object, arrays: PyTree) -> str:
    """Name a run by its configuration and data, so that a changed run never resumes another's work."""
    leaves, structure = jax.tree.flatten(arrays)
    digest = hashlib.sha256(f"{description!r} {structure} {[np.shape(leaf) for leaf in leaves]}".encode())
    for leaf in leaves:
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:20]


def claim(checkpoint_dir: str | Path, name: str) -> Any:
    """Return a folder that no other run writes to, holding the work of a stopped run of this name if there is one."""
    root = as_folder(checkpoint_dir)
    own = root / f"{name}_{new_tag()}"
    for run in root.glob(f"{name}_*") if parallel.is_first_host() else ():
        stopped = f"-{os.getpid()}-" in run.name or not writer_is_running(run.name)
        with contextlib.suppress(OSError):  # another run was quicker
            if stopped and not run.suffix:
                run.rename(own)
                break
    return own


def save(folder: Path, update: int, state: PyTree) -> None:
    """Write the state after `update`, whole or not at all, and drop the older one. Training outlives a failure."""
    if not parallel.is_first_host():
        return
    orbax_log = logging.getLogger("absl")
    was_disabled, orbax_log.disabled = orbax_log.disabled, True  # it would log a traceback for each array
    try:
        with _checkpointer(folder) as checkpointer:
            if checkpointer.latest is None or checkpointer.latest.step < update:
                checkpointer.save(update, _flatten(state), force=True)
    except (OSError, ValueError):
        _warn_once(f"Checkpoints cannot be written to {folder.parents[1]}. Training goes on, but could not resume.")
    finally:
        orbax_log.disabled = was_disabled


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def restore(folder: Path, state: PyTree) -> PyTree:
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
        epath.Path(run).rename(finished)
        finished.rmtree()


def remove_abandoned(root: Path) -> None:
    """Drop the runs that have saved nothing for a month, from a folder that holds only runs."""
    for run in root.glob("*"):
        with contextlib.suppress(OSError):
            if max(part.stat().st_mtime for part in (run, *run.iterdir())) < time.time() - DAYS_KEPT * 86_400:
                shutil.rmtree(run)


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


def _flatten(state: PyTree) -> dict[str, list[np.ndarray]]:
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
