"""Drawing many paths for many windows, in bounded memory, on every device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from tsdiff_jax.parallel.batching import vmap_or_call
from tsdiff_jax.parallel.devices import AXIS, chunk_size, compile_for_device, compile_for_one_use, mesh
from tsdiff_jax.parallel.hosts import gather, place

_MOST_WINDOWS = 64
_FEW_VALUES = 200_000  # in all windows, for which an unoptimised program is done soonest
_CHUNKS_IN_FLIGHT = 4  # enough to keep the devices busy, and few enough that Ctrl-C is heard

Draw = Callable[[Any, Any, Any], Any]


def map_paths(
    draw: Draw,
    params: PyTree,
    windows: PyTree,
    paths: PyTree,
    *,
    chunk: int,
    one_use: bool = False,
    on_device: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> PyTree:
    """Return `draw(params, windows[w], paths[w, p])` for every window and path, stacked.

    Args:
        draw: a pure function. Equal (hashable) functions share their compiled code.
        params: shared by all draws. They are not moved if `place` has put them on every device.
        windows: a pytree of host arrays, with a leading axis over windows.
        paths: a pytree of host arrays with leading axes (window, path): what differs by path, such as its number.
        chunk: paths that a device draws at once; see `chunk_size`. It changes no result beyond rounding.
        one_use: there is so little work that optimising the program would take longer.
        on_device: stack the results on every device, and not on the host.
        on_progress: called with the number of paths just finished.
    """
    num_windows, num_paths = jax.tree.leaves(paths)[0].shape[:2]
    devices = mesh(most=num_windows * num_paths)  # an idle device would repeat a path, on a core that could help
    # A group is some paths of one window; they share whatever depends on the window alone.
    groups_per_window, group_size = _grouping(num_windows, num_paths, chunk, devices.size)
    num_groups = num_windows * groups_per_window
    groups_per_chunk = _power_of_two_below(min(chunk // group_size, -(-num_groups // devices.size)))
    kernel = sharded(draw, devices, one_use)
    params = place(params, devices, jax.P())
    layout = (devices.size, groups_per_chunk)
    per_dispatch = devices.size * groups_per_chunk

    empty: Any = functools.partial(jnp.empty, device=jax.NamedSharding(devices, jax.P())) if on_device else np.empty
    output = None
    pending: list[tuple[Any, np.ndarray, np.ndarray, int]] = []
    for first in range(0, num_groups, per_dispatch):
        # Past the end, the last group and the last path are drawn again, which keeps one compiled shape.
        groups = np.minimum(np.arange(first, first + per_dispatch), num_groups - 1).reshape(layout)
        window, part = np.divmod(groups, groups_per_window)
        path = np.minimum(part[..., None] * group_size + np.arange(group_size), num_paths - 1)
        drawn = kernel(params, _take(windows, window), _take(paths, (window[..., None], path)))
        pending.append((drawn, window[..., None], path, len(np.unique(window[..., None] * num_paths + path))))
        if output is None:
            output = jax.tree.map(lambda leaf: empty((num_windows, num_paths, *leaf.shape[3:]), leaf.dtype), drawn)
        while len(pending) > (_CHUNKS_IN_FLIGHT if first + per_dispatch < num_groups else 0):
            drawn, window, path, count = pending.pop(0)
            output = (_store_on_device if on_device else _store_on_host)(
                output, jax.block_until_ready(drawn), window, path
            )
            if on_progress:
                on_progress(count)
    return output


def map_windows(function: Draw, params: PyTree, windows: PyTree) -> PyTree:
    """Return `function(params, windows[w], w)` for every window, in the same manner."""
    values = jax.tree.leaves(windows)[0]
    numbers = np.arange(len(values), dtype=np.uint32)[:, None]
    chunk = min(chunk_size(values[0].nbytes), _MOST_WINDOWS)
    results = map_paths(function, params, windows, numbers, chunk=chunk, one_use=values.size < _FEW_VALUES)
    return jax.tree.map(lambda leaf: leaf[:, 0], results)


def _store_on_host(output: PyTree, drawn: PyTree, *where: np.ndarray) -> PyTree:
    for whole, part in zip(jax.tree.leaves(output), jax.tree.leaves(drawn), strict=True):
        whole[where] = gather(part)
    return output


@functools.partial(jax.jit, donate_argnums=0)
def _store_on_device(output: PyTree, drawn: PyTree, *where: np.ndarray) -> PyTree:
    return jax.tree.map(lambda whole, part: whole.at[where].set(part), output, drawn)


def _grouping(windows: int, paths: int, chunk: int, devices: int) -> tuple[int, int]:
    """Split a window's paths so that the devices finish soonest. A group's own work counts as one more path."""
    fewest = -(-paths // chunk)
    splits = [(count, -(-paths // count)) for count in range(fewest, min(2 * fewest + devices, paths + 1))]
    return min(splits, key=lambda split: -(-windows * split[0] // devices) * (split[1] + 1))


def _take(tree: PyTree, where: Any) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[where], tree)


def _power_of_two_below(count: int) -> int:
    """Round down, so that different numbers of windows mostly share a compiled shape."""
    return 1 << (count.bit_length() - 1)


@functools.lru_cache(maxsize=16)
def sharded(draw: Draw, devices: jax.sharding.Mesh, one_use: bool = False) -> Any:
    """Compile `draw` for windows `(device, group)` and paths `(device, group, path)`. Devices exchange nothing."""

    def on_device(params: PyTree, windows: PyTree, paths: PyTree) -> PyTree:
        def group(window: PyTree, its_paths: Any) -> PyTree:
            return vmap_or_call(lambda path: draw(params, window, path), its_paths)

        return vmap_or_call(functools.partial(vmap_or_call, group), windows, paths)

    split = jax.P(AXIS)
    return (compile_for_one_use if one_use else compile_for_device)(
        jax.shard_map(on_device, mesh=devices, in_specs=(jax.P(), split, split), out_specs=split, check_vma=False)
    )
