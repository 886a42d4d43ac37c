"""Opening a saved task of any kind."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tsdiff_jax.errors import InputError, TsdiffError
from tsdiff_jax.tasks import saving
from tsdiff_jax.tasks.classifier import Classifier
from tsdiff_jax.tasks.forecaster import Forecaster
from tsdiff_jax.tasks.generator import Generator
from tsdiff_jax.tasks.imputer import Imputer
from tsdiff_jax.tasks.transfer import Transfer

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Forecaster, Imputer, Generator, Classifier, Transfer)}


def load(folder: str | Path, *, custom: Sequence[type] = ()) -> Any:
    """Return the task saved in a folder. `custom` lists any classes of your own that it uses."""
    described, arrays = saving.read(folder)
    try:
        return _KINDS[described["task"]].from_saved(described, arrays, custom)
    except TsdiffError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The model in {folder} is damaged ({error!r}). Save it again.") from error
