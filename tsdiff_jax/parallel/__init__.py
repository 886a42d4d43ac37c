"""Meshes, chunk sizes and batching rules."""

from tsdiff_jax.parallel.batching import folding, one_at_a_time, varying_like, vmap_or_call
from tsdiff_jax.parallel.devices import (
    AXIS,
    chunk_size,
    compile_for_device,
    compile_for_one_use,
    mesh,
    on_cpu,
    split_evenly,
    use_all_cores,
)
from tsdiff_jax.parallel.paths import map_paths

__all__ = [
    "AXIS",
    "chunk_size",
    "compile_for_device",
    "compile_for_one_use",
    "folding",
    "map_paths",
    "mesh",
    "on_cpu",
    "one_at_a_time",
    "split_evenly",
    "use_all_cores",
    "varying_like",
    "vmap_or_call",
]
