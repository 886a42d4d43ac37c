"""The `tsdiff` command."""

import sys

from tsdiff_jax.cli.commands import app
from tsdiff_jax.errors import TsdiffError


def main() -> None:
    try:
        app(prog_name="tsdiff")
    except TsdiffError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
