"""Meshes, chunk sizes and batching rules."""

from tsdiff_jax.parallel.batching import (
    fold_vmap,
    folding,
    one_at_a_time,
    varying_like,
    vmap_or_call,
    with_derivative_of,
)
from tsdiff_jax.parallel.devices import (
    AXIS,
    bucket,
    chunk_size,
    compile_for_device,
    compile_for_one_use,
    fills_cache,
    gpus_have_bfloat16,
    has_bfloat16,
    has_room,
    mesh,
    on_cpu,
    setup,
    split_evenly,
)
from tsdiff_jax.parallel.hosts import from_every_host, from_first_host, gather, is_first_host, place, wait_for_all_hosts
from tsdiff_jax.parallel.paths import map_paths, map_windows

__all__ = [
    "AXIS",
    "bucket",
    "chunk_size",
    "compile_for_device",
    "compile_for_one_use",
    "fills_cache",
    "fold_vmap",
    "folding",
    "from_every_host",
    "from_first_host",
    "gather",
    "gpus_have_bfloat16",
    "has_bfloat16",
    "has_room",
    "is_first_host",
    "map_paths",
    "map_windows",
    "mesh",
    "on_cpu",
    "one_at_a_time",
    "place",
    "setup",
    "split_evenly",
    "varying_like",
    "vmap_or_call",
    "wait_for_all_hosts",
    "with_derivative_of",
]
