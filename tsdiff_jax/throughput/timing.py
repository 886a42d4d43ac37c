"""Sampling throughput of every model on this machine."""

import sys
from time import perf_counter
from typing import Any

import jax
import psutil

from tsdiff_jax import diffusion, models, nn, parallel, series
from tsdiff_jax.checks import MAX_CHANNELS, check_count, check_request
from tsdiff_jax.diffusion.names import find_sampler
from tsdiff_jax.errors import InputError
from tsdiff_jax.throughput.flops import path_flops, peak_flops
from tsdiff_jax.throughput.presets import find_preset

MAX_CELLS = 1_000_000
_LEAST_SECONDS, _MOST_RUNS = 2.0, 20


def bench(
    model: str,
    *,
    time: int = 48,
    channels: int = 35,
    samples: int = 16,
    sampler: str | diffusion.Sampler | None = None,
    sampling_steps: int | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Time a model with random weights: CSDI, SSSD and TimeGrad at their `paper` size, and others as for a forecast.

    `time` is the window of CSDI and SSSD, and otherwise the horizon. `share_of_peak` is the rate of the model's matrix
    products over that of one large product. `compile_seconds` is how much longer the first call takes than the fastest
    later one. `peak_bytes` is the accelerator's peak, or on a CPU that of the whole process.
    """
    for name, count in (("time", time), ("channels", channels)):
        check_count(name, count, 1)
    if channels > MAX_CHANNELS or time > 2000 or time * channels > MAX_CELLS:
        raise InputError(f"The limits are 2,000 steps, {MAX_CHANNELS:,} channels and {MAX_CELLS:,} cells.")
    check_request(samples, 0, time * channels)
    preset, chosen = find_preset(model, time, channels), find_sampler(sampler, sampling_steps)
    result: dict[str, Any] = {"model": model.lower(), "precision": nn.resolve_precision(precision)}
    result |= {"time": preset.steps, "channels": preset.window.values.shape[1], "samples": samples}
    if preset.processes:
        chosen = chosen or diffusion.DPMSolver()
        calls = preset.processes * len(chosen.levels(preset.model.process.schedule))
        result |= {"sampler": type(chosen).__name__, "network_calls": calls}
    elif chosen:
        raise InputError(f"{model} is not a diffusion model, so it takes no sampler.")
    params = parallel.compile_for_one_use(preset.model.init)(jax.random.key(0), preset.window)
    params = jax.block_until_ready(parallel.place(params, parallel.mesh(most=samples), jax.P()))
    windows, keep = series.stack([preset.window]), slice(-preset.steps, None)

    seconds: list[float] = []
    with nn.precision(precision):
        while len(seconds) < 2 or (sum(seconds[1:]) < _LEAST_SECONDS and len(seconds) < _MOST_RUNS):
            began = perf_counter()
            models.sample_paths(preset.model, params, windows, num_samples=samples, sampler=chosen, keep=keep)
            seconds.append(perf_counter() - began)
    steady, memory = min(seconds[1:]), peak_bytes()
    flops = samples * path_flops(preset.model, params, preset.window, chosen)
    return result | {
        "trajectories_per_second": samples / steady,
        "share_of_peak": flops / steady / peak_flops(precision),
        "compile_seconds": max(seconds[0] - steady, 0),
        "peak_bytes": memory,
        "device": f"{jax.device_count()} x {jax.local_devices()[0].device_kind}",
    }


def peak_bytes() -> int:
    """Return the most memory that the accelerator has held, or on a CPU this process."""
    if not parallel.on_cpu():
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource  # absent on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
