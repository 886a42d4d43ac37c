"""Progress bars on standard error, shown only to a person at a terminal or in a notebook."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(title: str, total: int, *, quiet: bool) -> Iterator[Callable[..., None]]:
    """Yield a function that takes Rich's `advance`, `completed` and `description`."""
    console = Console(stderr=True)
    if quiet or not (console.is_terminal or console.is_jupyter):
        yield lambda **changes: None
        return
    with Progress(console=console, transient=True) as bar:
        yield functools.partial(bar.update, bar.add_task(title, total=total or None))
