"""The devices at hand, and how much work each should take at once."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tsdiff_jax.parallel.cache import keep_compiled_programs
from tsdiff_jax.parallel.hosts import join

AXIS = "data"

_CACHE_BYTES = 400_000  # one activation; a layer's few live ones then stay near a core's own cache
# A generous count of those alive at once, without and with gradients.
_LIVE_ACTIVATIONS = {False: 32, True: 512}
_ASSUMED_MEMORY = 16 * 2**30  # of an accelerator that does not tell


def setup(cache_dir: str | Path | None = None, *, hosts: str | None = None) -> None:
    """Set JAX up as the command line does. Call it before the first JAX operation.

    It gives JAX one CPU device for each core, so that paths and batches are shared out among them. It leaves
    accelerators, and a device count set earlier, alone.

    Args:
        cache_dir: where to keep up to 1 GB of compiled programs between runs, unless JAX already has such a folder.
            No other user may be able to write to it.
        hosts: join other processes: "auto" on Slurm or a TPU slice, or "ADDRESS:PORT,COUNT,NUMBER".
    """
    if cache_dir and not jax.config.values["jax_compilation_cache_dir"]:
        keep_compiled_programs(cache_dir)
    if jax.config.values["jax_num_cpu_devices"] <= 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", cores or 1)
    if hosts:
        join(hosts)


def on_cpu() -> bool:
    """Tell whether work goes to a CPU by default. Kernels never ask: they follow the target of the compilation."""
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def has_bfloat16() -> bool:
    """Tell whether the default device is an accelerator that multiplies bfloat16 in hardware."""
    return not on_cpu() and gpus_have_bfloat16()


def gpus_have_bfloat16() -> bool:
    """Tell whether no NVIDIA GPU at hand is older than Ampere, whose compute capability is 8.0."""
    cards = [device for device in jax.local_devices() if "cuda" in device.client.platform_version]
    return all(int(card.compute_capability.split(".")[0]) >= 8 for card in cards)


def mesh(most: int | None = None) -> jax.sharding.Mesh:
    """Return a one-axis mesh over all devices or, on a single host, over at `most` that many."""
    return jax.sharding.Mesh(np.array(jax.devices()[: most if jax.process_count() == 1 else None]), (AXIS,))


def chunk_size(activation_bytes: int, *, gradients: bool = False) -> int:
    """Return how many paths or windows a device should take at once: a CPU's cache or an accelerator's memory."""
    budget = _CACHE_BYTES if on_cpu() else _device_memory() // (2 * _LIVE_ACTIVATIONS[gradients])
    return max(budget // activation_bytes, 1)


def has_room(size: int) -> bool:
    """Tell whether an accelerator can keep results of so many bytes while it draws more, and then sort them."""
    return not on_cpu() and 8 * size <= _device_memory()


def _device_memory() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)


def fills_cache(activation_bytes: int) -> bool:
    """Tell whether a CPU's cache has no room for two activations of this size."""
    return 2 * activation_bytes > _CACHE_BYTES


def split_evenly(total: int, largest: int) -> tuple[int, int]:
    """Return the fewest equal parts of at most `largest` that hold `total`, as (count, size)."""
    count = -(-total // largest)
    return count, -(-total // count)


def compile_for_device(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for an outermost function. On a CPU it uses 512-bit vectors if there are any."""
    return jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512} if on_cpu() else None, **options)


def compile_for_one_use(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for an outermost function that takes longer to optimise than to run."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)


def bucket(rows: int, least: int = 0) -> int:
    """Round up to `least` times a power of two or, without it, to one of four lengths in each octave."""
    if least:
        return least << ((rows - 1) // least).bit_length()
    unit = max(1 << max(rows.bit_length() - 3, 0), 4)
    return -(-rows // unit) * unit
