"""Where the benchmarks find their data, and how they print."""

import importlib.metadata
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

SHARED = Path(os.environ.get("TSDIFF_SHARED", Path(__file__).parents[2] / "shared"))


def dataset(name: str) -> Any:
    """Read a set from the shared folder, or download it if there is none."""
    import tsdiff_jax as td

    return td.load_dataset(name, SHARED / "data" if SHARED.is_dir() else None)


def machine() -> dict[str, Any]:
    """Describe the hardware and the versions, for a file of results."""
    import jax

    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor = next(iter(re.findall(r"model name\s*: (.*)", described)), platform.processor())
    hardware = {"processor": processor, "devices": [device.device_kind for device in jax.devices()]}
    versions = {name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")}
    return {"hardware": hardware, "versions": versions | {"python": platform.python_version()}}


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_table(rows: list[dict[str, Any]]) -> None:
    """Print rows whose columns may differ."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    print_header(*names)
    for row in rows:
        print_row(*(row.get(name, "") for name in names))
