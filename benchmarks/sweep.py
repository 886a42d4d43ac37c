"""What both sides of `benchmarks.gpu` share. It imports neither JAX nor PyTorch."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

LONGEST_RUN = 1.0  # seconds; a device that is busy for so long has work enough


class Case(NamedTuple):
    time: int
    channels: int
    steps: int  # of DDPM, on both sides


CASES = {"csdi": Case(48, 35, 10), "timegrad": Case(24, 370, 20), "sssd": Case(100, 14, 5)}


def batch_sweep(training: bool, largest: int) -> list[int]:
    """Each size is compiled afresh, so they are far apart."""
    sizes = (16, 128, 1024, 8192) if training else (64, 512, 4096, 32_768, 262_144)
    return [size for size in sizes if size <= largest] or [largest]


def sweep(sizes: Sequence[int], seconds: Callable[[int], float]) -> None:
    """Print a line of JSON for each size as soon as it is timed, until memory is full or one run takes a second."""
    for size in sizes:
        try:
            first, best = seconds(size), seconds(size)
            # PyTorch records its CUDA graphs in the second run.
            best = min([best, *(seconds(size) for _ in range(1 if best > LONGEST_RUN / 4 else 4))])
        except RuntimeError as error:  # the base of both libraries' errors
            if not any(text in str(error).lower() for text in ("out of memory", "resource_exhausted")):
                raise
            return print(json.dumps({"ended": "memory full"}), flush=True)
        print(json.dumps({"batch": size, "per_second": size / best, "compile_seconds": first - best}), flush=True)
        if best > LONGEST_RUN:
            return print(json.dumps({"ended": "device busy"}), flush=True)
    return print(json.dumps({"ended": "largest size"}), flush=True)
