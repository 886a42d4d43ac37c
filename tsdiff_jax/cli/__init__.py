"""The `tsdiff` command."""

import atexit
import gc
import io
import sys
import warnings

from tsdiff_jax.cli.commands import app
from tsdiff_jax.errors import TsdiffError


def main() -> None:
    # Importing and tracing make millions of objects that stay. Walking them takes a quarter of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in the files that it writes
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        try:
            app(prog_name="tsdiff")
        finally:
            sys.stdout.flush()
    except (TsdiffError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        if isinstance(error, OSError):
            sys.stdout = io.StringIO()  # Python would try to flush a full disk again on its way out
        sys.exit(2)
