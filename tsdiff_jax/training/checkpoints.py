"""Orbax checkpoints of a run that has not finished."""

import hashlib
import shutil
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
    with _checkpointer(folder) as checkpointer:
        if checkpointer.latest is None or checkpointer.latest.step < update:
            checkpointer.save(update, _flatten(state), force=True)


def restore(folder: Path, state: Any) -> Any:
    """Return the latest state in `folder` as host arrays, or `state` itself if there is none."""
    if not folder.is_dir():
        return state
    with _checkpointer(folder) as checkpointer:
        if checkpointer.latest is None:
            return state
        try:
            return jax.tree.unflatten(jax.tree.structure(state), checkpointer.load(None, _flatten(state))["leaves"])
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"The checkpoint in {folder} is damaged. Delete that folder to start afresh.") from error


def remove(run: Path) -> None:
    """Drop a finished run. It is renamed first, so that a kill meanwhile leaves no half of a checkpoint in use."""
    parallel.wait_for_all_hosts()
    if parallel.is_first_host():
        finished = run.with_suffix(".finished")
        shutil.rmtree(finished, ignore_errors=True)
        if run.exists():
            shutil.rmtree(run.rename(finished))


def _flatten(state: Any) -> dict[str, list[np.ndarray]]:
    # Host arrays tie a checkpoint to no device.
    return {"leaves": [np.asarray(leaf) for leaf in jax.tree.leaves(state)]}


def _checkpointer(folder: Path) -> Any:
    from orbax.checkpoint import v1 as ocp  # slow to import, and short runs never get here

    keep_one = ocp.training.preservation_policies.LatestN(1)
    return ocp.training.Checkpointer(folder.resolve(), preservation_policy=keep_one, cleanup_tmp_directories=True)
