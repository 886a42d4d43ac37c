"""`python -m tsdiff_jax` is the `tsdiff` command."""

from tsdiff_jax.cli import main

main()
