"""Several processes as one machine. Each runs the same program on the same data, and ends with the same results."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from tsdiff_jax.errors import InputError


def join(hosts: str) -> None:
    """Join the others, as "auto" finds them on Slurm or a TPU slice, or as "ADDRESS:PORT,COUNT,NUMBER" says."""
    if hosts != "auto":
        address, *numbers = hosts.split(",")
        if ":" not in address or len(numbers) != 2 or not all(number.strip().isdigit() for number in numbers):
            raise InputError(f"hosts is 'auto', or ADDRESS:PORT,COUNT,NUMBER as in 10.0.0.1:4000,2,0; got {hosts!r}.")
    try:
        if hosts == "auto":
            jax.distributed.initialize()
        else:
            count, number = map(int, numbers)
            jax.distributed.initialize(
                address, count, number, coordinator_bind_address=address, cluster_detection_method="deactivate"
            )
    except ValueError as error:
        raise InputError(f"The hosts {hosts!r} could not be joined: {error}") from error


def is_first_host() -> bool:
    """Tell whether this process is the one that writes results."""
    return jax.process_index() == 0


def agreed(*values: int) -> list[int]:
    """Return the first host's values, for choices that depend on a clock. It waits for all hosts."""
    return list(values) if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(np.array(values)).tolist()


def place(tree: Any, mesh: jax.sharding.Mesh, spec: Any) -> Any:
    """Put arrays that every host holds whole onto the devices."""
    sharding = jax.NamedSharding(mesh, spec)
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    whole = jax.tree.map(np.asarray, tree)
    return jax.tree.map(lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__), whole)


def gather(array: jax.Array) -> np.ndarray:
    """Return all of an array, whichever hosts hold its parts."""
    return np.asarray(array) if array.is_fully_addressable else multihost_utils.process_allgather(array, tiled=True)
