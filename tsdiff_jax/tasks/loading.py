"""Opening a saved task of any kind."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tsdiff_jax.bases.calling import Base
from tsdiff_jax.errors import InputError, TsdiffError
from tsdiff_jax.tasks import saving
from tsdiff_jax.tasks.blending import as_base
from tsdiff_jax.tasks.task import Task
from tsdiff_jax.tasks.transfer import Transfer


def load(folder: str | Path, *, custom: Sequence[type] = (), base: Base | str | Path | None = None) -> Any:
    """Return the task that `save` wrote to a folder.

    Args:
        folder: local, or `gs://...`.
        custom: any classes of your own that it uses: its model, sampler, mask or task. Registered models need none.
        base: for a forecaster that was fitted on a function, that function. It may also be a Chronos model's new place.
    """
    described, arrays = saving.read(folder)
    ours = [kind for kind in Task.__subclasses__() if kind.__module__.startswith(f"{__package__}.")]
    kinds: dict[str, Any] = {
        kind.__name__: kind for kind in (*ours, Transfer, *custom) if issubclass(kind, Task | Transfer)
    }
    try:
        task = saving.find_class(described["task"], kinds).from_saved(described, arrays, custom)
    except TsdiffError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The model in {folder} is damaged ({error!r}). Save it again.") from error
    has_base = "base" in described.get("notes", {})
    if base is not None:
        if not has_base:
            raise InputError(f"The model in {folder} was fitted without a base. Leave base out, or fit a new one.")
        task.base = as_base(base)
    if has_base and task.base is None:
        raise InputError(f"The model in {folder} was fitted on a function of yours. Pass it: load(path, base=...).")
    return task
