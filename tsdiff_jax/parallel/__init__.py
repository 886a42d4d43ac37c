"""Meshes, chunk sizes and batching rules."""

from tsdiff_jax.parallel.batching import folding, one_at_a_time, varying_like, vmap_or_call
from tsdiff_jax.parallel.devices import (
    AXIS,
    chunk_size,
    compile_for_device,
    compile_for_one_use,
    mesh,
    on_cpu,
    setup,
    split_evenly,
)
from tsdiff_jax.parallel.paths import map_paths, map_windows

__all__ = [
    "AXIS",
    "chunk_size",
    "compile_for_device",
    "compile_for_one_use",
    "folding",
    "map_paths",
    "map_windows",
    "mesh",
    "on_cpu",
    "one_at_a_time",
    "setup",
    "split_evenly",
    "varying_like",
    "vmap_or_call",
]
