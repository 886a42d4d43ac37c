"""Progress bars on standard error, shown only to a person at a terminal or in a notebook."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(title: str, total: int, *, quiet: bool) -> Iterator[Callable[..., None]]:
    """Yield a function that takes Rich's `advance`, `completed` and `description`."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=quiet or not (console.is_terminal or console.is_jupyter)
    ) as bar:
        task = bar.add_task(title, total=total or None)

        def update(**changes: Any) -> None:
            bar.update(task, **changes)

        yield update
