"""Sampling throughput of the published models on this machine."""

import sys
from functools import partial
from time import perf_counter
from typing import Any

import jax
import numpy as np

from tsdiff_jax import diffusion, models, nn, parallel, series
from tsdiff_jax.errors import InputError
from tsdiff_jax.tasks.checks import MAX_CHANNELS, check_count, check_request
from tsdiff_jax.tasks.recipes import find_sampler

MAX_CELLS = 1_000_000
_LEAST_SECONDS, _MOST_RUNS = 2.0, 20


def _scattered(kind: Any, time: int, channels: int) -> tuple[Any, np.ndarray, int]:
    return kind.paper(channels), np.random.default_rng(0).random((time, channels)) < 0.5, 1


def _timegrad(time: int, channels: int) -> tuple[Any, np.ndarray, int]:
    model = models.TimeGrad.paper(channels, horizon=time)
    return model, np.repeat(np.arange(model.history + time)[:, None] >= model.history, channels, axis=1), time


# Each gives the model, the cells to draw, and the reverse processes in one trajectory.
_PRESETS: dict[str, Any] = {
    "csdi": partial(_scattered, models.CSDI),
    "sssd": partial(_scattered, models.SSSD),
    "timegrad": _timegrad,
}


def published(model: str, time: int, channels: int) -> tuple[Any, series.Window, int]:
    """Return the `paper` preset, a random window for it, and the reverse processes in one trajectory."""
    configuration, hidden, processes = _PRESETS[model.lower()](time, channels)
    values = np.where(hidden, np.nan, np.random.default_rng(1).normal(size=hidden.shape))
    return configuration, series.Window.from_values(values), processes


def bench(
    model: str,
    *,
    time: int = 48,
    channels: int = 35,
    samples: int = 16,
    sampler: str | diffusion.Sampler | None = None,
    sampling_steps: int | None = None,
    precision: str = "float32",
) -> dict[str, Any]:
    """Time the `paper` preset with random weights. `time` is the window, or TimeGrad's horizon.

    `compile_seconds` is how much longer the first call takes than the fastest later one. `peak_bytes` is the
    accelerator's peak, or on a CPU that of the whole process.
    """
    if model.lower() not in _PRESETS:
        raise InputError(f"The model {model!r} has no paper preset to time. Choose from {', '.join(_PRESETS)}.")
    for name, count in (("time", time), ("channels", channels)):
        check_count(name, count, 1)
    if channels > MAX_CHANNELS or time > 2000 or time * channels > MAX_CELLS:
        raise InputError(f"The limits are 2,000 steps, {MAX_CHANNELS:,} channels and {MAX_CELLS:,} cells.")
    check_request(samples, 0, time * channels)
    configuration, window, processes = published(model, time, channels)
    chosen = find_sampler(sampler, sampling_steps) or diffusion.DPMSolver()
    calls = processes * len(chosen.levels(configuration.process.schedule))
    params = parallel.compile_for_one_use(configuration.init)(jax.random.key(0), window)
    windows = jax.block_until_ready((series.stack([window]), params))[0]

    seconds: list[float] = []
    while len(seconds) < 2 or (sum(seconds[1:]) < _LEAST_SECONDS and len(seconds) < _MOST_RUNS):
        began = perf_counter()
        with nn.precision(precision):
            models.sample_paths(
                configuration, params, windows, num_samples=samples, sampler=chosen, keep=slice(-time, None)
            )
        seconds.append(perf_counter() - began)
    steady, device = min(seconds[1:]), jax.local_devices()[0]
    return {
        "model": model.lower(),
        "sampler": type(chosen).__name__,
        "precision": precision,
        "time": time,
        "channels": channels,
        "samples": samples,
        "trajectories_per_second": samples / steady,
        "network_calls": calls,
        "compile_seconds": max(seconds[0] - steady, 0),
        "peak_bytes": peak_bytes(),
        "device": f"{jax.device_count()} x {device.device_kind}",
    }


def peak_bytes() -> int:
    """Return the most memory that the accelerator has held, or on a CPU this process."""
    if not parallel.on_cpu():
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    import resource  # absent on Windows, where the rest of the library still works

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
