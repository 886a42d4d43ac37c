"""Several processes as one machine. Each runs the same program on the same data, and ends with the same results."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from tsdiff_jax.errors import InputError


def join(hosts: str) -> None:
    """Join the others, as "auto" finds them on Slurm or a TPU slice, or as "ADDRESS:PORT,COUNT,NUMBER" says."""
    options = {} if hosts == "auto" else _parse(hosts)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(**options)
    except ValueError as error:
        raise InputError(f"The hosts {hosts!r} could not be joined: {error}") from error


def _parse(hosts: str) -> dict[str, Any]:
    address, *numbers = hosts.split(",")
    if ":" not in address or len(numbers) != 2 or not all(number.strip().isdigit() for number in numbers):
        raise InputError(f"hosts is 'auto', or ADDRESS:PORT,COUNT,NUMBER as in 10.0.0.1:4000,2,0; got {hosts!r}.")
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address,
        "num_processes": int(numbers[0]),
        "process_id": int(numbers[1]),
        "cluster_detection_method": "deactivate",
    }


def is_first_host() -> bool:
    """Tell whether this process is the one that writes results."""
    return jax.process_index() == 0


def from_first_host(tree: PyTree) -> PyTree:
    """Return the first host's arrays, which the others' must match in shape. It waits for all hosts."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def from_every_host(*values: int) -> np.ndarray:
    """Return `(value, host)`, for choices that depend on a clock, a signal or a disk. It waits for all hosts."""
    own = np.array(values, np.int32)
    return own[:, None] if jax.process_count() == 1 else multihost_utils.process_allgather(own).T


def wait_for_all_hosts() -> None:
    """Return when every host has got here."""
    from_every_host(0)


def place(tree: PyTree, mesh: jax.sharding.Mesh, spec: Any) -> PyTree:
    """Put arrays that every host holds whole onto the devices."""
    sharding = jax.NamedSharding(mesh, spec)
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)

    def put(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and leaf.sharding == sharding:
            return leaf
        return jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__)

    return jax.tree.map(put, tree)


def gather(array: jax.Array) -> np.ndarray:
    """Return all of an array, whichever hosts hold its parts."""
    return np.asarray(array) if array.is_fully_addressable else multihost_utils.process_allgather(array, tiled=True)
