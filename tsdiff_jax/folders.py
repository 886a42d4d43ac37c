"""Where the library keeps what it can make or download again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return `TSDIFF_CACHE` or the user's cache folder, made private if it is new."""
    import platformdirs  # the benchmarks run without it

    folder = Path(os.environ.get("TSDIFF_CACHE") or platformdirs.user_cache_dir("tsdiff_jax"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
