"""Compile for an H100 on a machine that has none, and count the work in the result. It needs `jax[cuda13]`."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from tsdiff_jax import parallel

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84942979072
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0" dnn_version: "9.10.0"
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info { major: 9 minor: 10 }
"""
# These need a device. A real run has them, and fuses somewhat more.
OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_cub_radix_sort": False, "xla_gpu_enable_triton_gemm": False}
OPTIONS |= {"xla_gpu_disable_gpuasm_optimizations": True, "xla_backend_optimization_level": 0}  # these change no count
NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "copy-done", "async-done"}


class Work(NamedTuple):
    kernels: int
    written: int  # bytes


@functools.cache
def h100_mesh() -> jax.sharding.Mesh:
    jax.devices()  # loads the plug-in
    devices = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1").devices
    return jax.sharding.Mesh(devices, (parallel.AXIS,))


def compile_for_h100(function: Callable[..., Any], *arguments: Any) -> jax.stages.Compiled:
    """Only the shapes and types of the arguments matter."""
    sharding = jax.NamedSharding(h100_mesh(), jax.P())
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), arguments)
    return jax.jit(function).lower(*shapes).compile(OPTIONS)


def count_work(hlo: str) -> Work:
    """Count the kernels of an optimised program and the bytes that they write, each loop as often as it runs."""
    bodies = dict(re.findall(r"^((?:ENTRY )?%[\w.-]+) \(.*?\{\n(.*?)^\}", hlo, re.M | re.S))

    def count(body: str) -> Work:
        kernels = written = 0
        for shapes, operation, rest in re.findall(r"^ +(?:ROOT )?%\S+ = (.*?) ([a-z][\w-]*)\((.*)$", body, re.M):
            if operation == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                trips, inner = int(known[1]) if known else 1, count(bodies[re.search(r"body=(%[\w.-]+)", rest)[1]])
                kernels, written = kernels + trips * inner.kernels, written + trips * inner.written
            elif operation not in NO_KERNEL:
                fused = re.search(r"calls=(%[\w.-]+)", rest)
                kernels, written = kernels + 1, written + _bytes(shapes) - (_kept(bodies[fused[1]]) if fused else 0)
        return Work(kernels, written)

    return count(next(body for name, body in bodies.items() if name.startswith("ENTRY")))


def _bytes(shapes: str) -> int:
    """8-bit buffers are libraries' scratch space, and count for nothing."""
    arrays = re.findall(r"\b(?:bf|[fcsu])(16|32|64)\[([\d,]*)\]", shapes)
    return sum(int(bits) // 8 * math.prod(map(int, filter(None, sizes.split(",")))) for bits, sizes in arrays)


def _kept(fusion: str) -> int:
    """Return the bytes that a fusion leaves as they are, where it updates a slice of one of its inputs in place."""
    shapes = dict(re.findall(r"(%\S+) = (\S+)", fusion))
    updates = re.findall(r"dynamic-update-slice\((%(?:param|bitcast)[^,]*), (%[^,]+),", fusion)
    return sum(_bytes(shapes[whole]) - _bytes(shapes[part]) for whole, part in updates)
