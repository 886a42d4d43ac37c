"""The saved form of a model: a folder with a JSON description and one file of arrays. Nothing is pickled."""

import contextlib
import dataclasses
import json
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tsdiff_jax import diffusion, models, parallel, series, training
from tsdiff_jax.errors import InputError
from tsdiff_jax.folders import TAG, as_folder, new_tag, writer_is_running
from tsdiff_jax.models.registry import REGISTRY
from tsdiff_jax.tables import atomic_path
from tsdiff_jax.tasks.migration import from_version_1

FORMAT_VERSION = 2
_DESCRIPTION = "model.json"
_VERSION_KEY = "tsdiff_jax_format"
# All that a killed save can leave.
_OURS = re.compile(rf"arrays-({TAG}|[0-9a-f]{{8}})\.npz|\.(tsdiff-{TAG}|[0-9a-f]{{12}})\.(npz|json)")


def check_folder(place: str | Path) -> None:
    """Refuse a place to save that holds something other than a saved model."""
    folder = as_folder(place)
    foreign = any(not _OURS.fullmatch(file.name) for file in _files(folder))
    if folder.exists() and (not folder.is_dir() or (foreign and not _description(folder))):
        raise InputError(f"{folder} exists and is not a saved model. Save to a new or an empty folder.")
    if isinstance(folder, Path) and not next(above for above in folder.absolute().parents if above.exists()).is_dir():
        raise InputError(f"{folder} cannot be made, because part of its path is a file.")


def write(place: str | Path, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Save a model. An older one stays whole until the description is replaced, which is a single step."""
    if not parallel.is_first_host():
        return
    check_folder(folder := as_folder(place))
    name = f"arrays-{new_tag()}.npz"
    text = json.dumps({_VERSION_KEY: FORMAT_VERSION, "arrays": name, **description}, indent=1, default=_to_json)
    # With no lock, only files that no other save can yet put to use may go: dead writers', and the one replaced.
    stale = {file.name for file in _files(folder) if _is_abandoned(file.name)}
    with _whole_file(folder / name, like=folder / _arrays_name(folder)) as file:
        np.savez(file, allow_pickle=False, **flatten_dict(arrays, sep="/"))
    stale.add(_arrays_name(folder))
    with _whole_file(folder / _DESCRIPTION, like=folder / _DESCRIPTION) as file:
        file.write(text.encode())
    for unused in filter(_OURS.fullmatch, stale):
        (folder / unused).unlink(missing_ok=True)


def read(place: str | Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the description and the nested arrays."""
    folder = as_folder(place)
    description = _description(folder)
    if description is None:
        raise InputError(f"{folder} is not a saved model: it has no readable {_DESCRIPTION}.")
    if description[_VERSION_KEY] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder} has format version {description[_VERSION_KEY]}, but this release reads versions up "
            f"to {FORMAT_VERSION}. Upgrade tsdiff_jax."
        )
    name = Path(str(description.get("arrays"))).name
    try:
        with (folder / name).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            saved = description, unflatten_dict(dict(arrays), sep="/")
        return from_version_1(*saved) if description[_VERSION_KEY] == 1 else saved
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        if _arrays_name(folder) != name:  # it was saved again meanwhile
            return read(place)
        raise InputError(f"The arrays of the model in {folder} are damaged ({error}). Save it again.") from error


def configuration(saved: Any, custom: Sequence[type]) -> Any:
    """Rebuild what `write` made of a configuration. Only this library's classes and `custom` are ever called."""
    if isinstance(saved, list):
        return tuple(configuration(part, custom) for part in saved)
    if not isinstance(saved, Mapping):
        return saved
    fields = {name: configuration(value, custom) for name, value in saved.items() if name != "class"}
    exported = (getattr(module, name) for module in (diffusion, models, series, training) for name in module.__all__)
    known = (*exported, *(kind for classes in REGISTRY.values() for kind in classes), *custom)
    return find_class(saved["class"], {kind.__name__: kind for kind in known if dataclasses.is_dataclass(kind)})(
        **fields
    )


def find_class(name: str, classes: Mapping[str, Any]) -> Any:
    """Return the class that a saved model names, or say how to supply it."""
    if name not in classes:
        raise InputError(f"The model uses your own class {name}. Pass it: load(path, custom=[...]).")
    return classes[name]


@contextlib.contextmanager
def _whole_file(path: Any, like: Any) -> Iterator[IO[bytes]]:
    """Yield a file that appears whole or not at all, as an object in a bucket does by itself, with `like`'s mode."""
    if not isinstance(path, Path):
        with path.open("wb") as file:
            yield file
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {path.parent} ({error.strerror}). Save somewhere else.") from error
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(like, temporary)
        yield file


def _is_abandoned(name: str) -> bool:
    return writer_is_running(name) is False or not re.search(TAG, name)  # version 1 gave its files no tag


def _files(folder: Any) -> list[Any]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _arrays_name(folder: Any) -> str:
    return Path(str((_description(folder) or {}).get("arrays"))).name


def _to_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if not dataclasses.is_dataclass(value):
        raise InputError(f"{value!r} cannot be saved. A configuration holds only dataclasses and plain values.")
    return {"class": type(value).__name__} | {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if not (isinstance(value, nn.Module) and field.name in ("parent", "name"))
    }


def _description(folder: Path) -> dict[str, Any] | None:
    try:
        description = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    return description if isinstance(description, dict) and _VERSION_KEY in description else None
