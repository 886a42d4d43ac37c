"""JAX's folder of compiled programs, kept private, bounded and whole."""

import contextlib
import os
import re
import stat
import warnings
from pathlib import Path
from typing import Any

import jax

from tsdiff_jax.folders import as_folder

MOST_BYTES = 2**30


def keep_compiled_programs(place: str | Path) -> None:
    """Make JAX keep its programs in this folder, unless other users could put their own there, which it would run."""
    folder = as_folder(place)
    if isinstance(folder, Path):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if others_can_write(folder):
            warnings.warn(f"Other users can write to {folder}, so no compiled program is kept there.", stacklevel=3)
            return
        drop_oldest(folder)
        _drop_when_damaged(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def others_can_write(folder: Path) -> bool:
    """Tell whether another user could write in the folder or replace it. Windows has no such modes."""
    if os.name == "nt":
        return False
    folder, closed = folder.resolve(), False
    for place in (*folder.parents[::-1], folder):
        status = place.stat()
        sticky = status.st_mode & stat.S_ISVTX and place != folder
        # Where each user has a group of their own, its right to write is no risk.
        writable = status.st_mode & (0o002 if status.st_gid == os.getuid() else 0o022) and not sticky
        if not closed and (writable or status.st_uid not in (0, os.getuid())):
            return True
        closed |= not status.st_mode & 0o011
    return False


def drop_oldest(folder: Path) -> None:
    total = 0
    with contextlib.suppress(FileNotFoundError):  # another run is doing the same
        entries = {entry: entry.stat() for entry in folder.glob("jit_*-cache")}
        for entry in sorted(entries, key=lambda entry: -max(entries[entry].st_atime, entries[entry].st_mtime)):
            total += entries[entry].st_size
            if total > MOST_BYTES:
                entry.unlink()


def _drop_when_damaged(folder: Path) -> None:
    """JAX warns of an entry that a kill cut short, and never replaces it. The warning names only its function."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        damaged = re.match(r"Error reading persistent compilation cache entry for '([\w<>.-]+)'", str(message))
        if not damaged:
            show(message, *details, **more)
        for entry in folder.glob(f"{damaged[1]}-*-cache") if damaged else ():
            entry.unlink(missing_ok=True)

    warnings.showwarning = drop_or_show
