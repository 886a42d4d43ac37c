"""The stated limits. A request beyond them is refused at once, with its size."""

import numbers
from typing import Any

import psutil

from tsdiff_jax.errors import InputError

MAX_CHANNELS = 2000
MAX_HORIZON = 2000
MAX_FORECAST_CELLS = 100_000  # horizon × channels
MAX_WINDOW_CELLS = 25_000_000  # all steps that a model sees at once × channels
MAX_DRAWN_VALUES = 2_000_000_000


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) < 2**32:
        raise InputError(f"{name} must be a whole number of at least {least} and below 2^32, got {value!r}.")


def check_steps(steps: int, channels: int = 1) -> None:
    if steps > MAX_HORIZON:
        raise InputError(f"The horizon is {steps:,}, and the limit is {MAX_HORIZON:,}. Resample the table.")
    if steps * channels > MAX_FORECAST_CELLS:
        raise InputError(
            f"A forecast of {steps:,} steps of {channels:,} channels has {steps * channels:,} cells, and the limit is "
            f"{MAX_FORECAST_CELLS:,}. Shorten the horizon, or give the channels as items with an id column."
        )


def check_window(shape: tuple[int, ...], activation_bytes: int) -> None:
    """Refuse a window that training could not hold, by a model's `Footprint`."""
    (steps, channels), needed = shape, 64 * activation_bytes
    if steps * channels > MAX_WINDOW_CELLS or needed > psutil.virtual_memory().total:
        raise InputError(
            f"A window of {steps:,} steps of {channels:,} channels would take about {needed / 1e9:,.1f} GB to learn "
            f"from. The limits are this machine's memory and {MAX_WINDOW_CELLS:,} cells. Lower context."
        )


def check_request(num_samples: int, seed: int, cells: int) -> None:
    """Refuse a draw that cannot be made or held."""
    check_count("The number of samples", num_samples, 1)
    check_count("seed", seed, 0)
    most = min(MAX_DRAWN_VALUES, psutil.virtual_memory().total // 8)
    if num_samples * cells > most:
        raise InputError(
            f"{num_samples:,} samples of {cells:,} cells would take {4e-9 * num_samples * cells:,.0f} GB, and the "
            f"limit here is {4e-9 * most:,.0f} GB. Ask for fewer, split the table, or stream them with write_paths."
        )
