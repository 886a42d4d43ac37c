"""Folders on this machine or in Google Cloud Storage, and where the library keeps what it can make again."""

import os
import re
import socket
import uuid
import zlib
from pathlib import Path
from typing import Any

from tsdiff_jax.errors import InputError

TAG = r"[0-9a-f]{8}-\d+-[0-9a-f]{8}"


def as_folder(place: str | os.PathLike[str]) -> Any:
    """Return a local `Path`, or for `gs://...` the path that Orbax takes, which has the same methods."""
    # A URL that has been through `Path` has lost one of its slashes.
    url = re.fullmatch(r"([a-zA-Z][a-zA-Z0-9+]+):/+(.*)", os.fspath(place))
    if not url:
        return Path(place)
    if url[1].lower() != "gs":
        raise InputError(f"A folder is local or starts with gs://, and cannot start with {url[1]}://.")
    from etils import epath  # slow to import

    return epath.Path(f"gs://{url[2]}")


def new_tag() -> str:
    """Return a unique part for a file's name, from which later runs can tell whether its writer has ended."""
    return f"{_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def writer_is_running(name: str) -> bool | None:
    """Tell that of a name with a tag. Of another machine's, or one with none, nothing is known."""
    import psutil

    tagged = re.search(rf"{_host()}-(\d{{1,9}})-[0-9a-f]{{8}}", name)
    return psutil.pid_exists(int(tagged[1])) if tagged else None


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def cache_folder(*, local: bool = False) -> Any:
    """Return `TSDIFF_CACHE` or the user's cache folder, made private if it is new. `local` passes over a bucket."""
    import platformdirs  # the benchmarks run without it

    usual = Path(platformdirs.user_cache_dir("tsdiff_jax"))
    folder = as_folder(os.environ.get("TSDIFF_CACHE") or usual)
    if not isinstance(folder, Path):
        if not local:
            return folder
        folder = usual
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
