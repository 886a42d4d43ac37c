"""The `tsdiff` command."""

import atexit
import gc
import sys

from tsdiff_jax.cli.commands import app
from tsdiff_jax.errors import TsdiffError


def main() -> None:
    # Importing and tracing make millions of objects that stay. Walking them takes a quarter of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="tsdiff")
    except TsdiffError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
