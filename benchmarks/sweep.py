"""What both sides of `benchmarks.gpu` share. It imports neither JAX nor PyTorch."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

LONGEST_RUN = 0.5  # seconds, beyond which a batch grows only while its rate does
_STILL_RISING = 1.25
READY = "ready to be timed"


class Case(NamedTuple):
    time: int
    channels: int
    steps: int  # of DDPM, on both sides
    sampling: tuple[int, ...]  # paths in a batch. Each size is compiled afresh, so they are far apart.
    training: tuple[int, ...]  # windows in a batch


CASES = {
    "csdi": Case(48, 35, 10, (64, 512, 4096), (16, 64)),
    "timegrad": Case(24, 370, 20, (100, 1024, 8192), (64, 512)),
    "sssd": Case(100, 14, 5, (64, 512, 4096), (16, 64)),
}


def batch_sweep(name: str, job: str, largest: int) -> list[int]:
    """Return the batch sizes at which a model is timed."""
    return [size for size in getattr(CASES[name], job) if size <= largest] or [largest]


def sweep(sizes: Sequence[int], seconds: Callable[[int], float]) -> None:
    """Print a line of JSON for each size, until memory is full or the device is kept busy.

    After compiling a size, it prints `READY` and waits for a line on standard input, which says that nothing else runs.
    """
    fastest = 0.0
    for size in sizes:
        try:
            seconds(size), seconds(size)  # PyTorch records its CUDA graphs in the second run
            input(READY + "\n")
            best = seconds(size)
            best = min([best, *(seconds(size) for _ in range(1 if best > LONGEST_RUN else 5))])
        except RuntimeError as error:  # the base of both libraries' errors
            if not any(text in str(error).lower() for text in ("out of memory", "resource_exhausted")):
                raise
            return print(json.dumps({"ended": "memory full"}), flush=True)
        print(json.dumps({"batch": size, "per_second": size / best}), flush=True)
        if best > LONGEST_RUN and size / best < _STILL_RISING * fastest:
            return print(json.dumps({"ended": "device busy"}), flush=True)
        fastest = max(fastest, size / best)
    return print(json.dumps({"ended": "largest size"}), flush=True)
