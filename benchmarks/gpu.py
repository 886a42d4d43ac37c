"""Sampling and training on one GPU, at paper sizes, beside each peer as shipped and at its best.

Each side has the device to itself in a process of its own, and raises its batch until the device is full or its share
of the time is spent. Its fastest batch counts. Ours is in the default precision. The peer at its best has bfloat16,
`torch.compile` and CUDA graphs, and is never counted as slower than as shipped. `benchmarks.speed` says how to install
the peers; a side that fails is reported and passed over. It needs no network, and runs on a CPU too.
"""

import argparse
import functools
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.common import machine, print_table
from benchmarks.sweep import CASES, batch_sweep, sweep

JOBS, SECONDS, LARGEST = ("sampling", "training"), 450, 2**18
SHARES = {"ours": 3, "eager": 1.5, "graphs-bfloat16": 4}  # of the time. What a side leaves goes to the later ones.
UPDATES = 4  # in one dispatch


def our_sweep(name: str, job: str, largest: str) -> None:
    import jax

    from tsdiff_jax import diffusion, models, parallel, series, training
    from tsdiff_jax.tasks.presets import find_preset
    from tsdiff_jax.training.updates import Updater, compiled

    parallel.setup()
    case, key = CASES[name], jax.random.key(0)
    model, window, steps, _ = find_preset(name, case.time, case.channels)
    params = parallel.place(parallel.compile_for_one_use(model.init)(key, window), parallel.mesh(), jax.P())

    def sampling(paths: int) -> float:
        options = {"sampler": diffusion.DDPM(case.steps), "keep": slice(-steps, None), "on_device": True}
        draw = functools.partial(models.sample_paths, model, params, series.stack([window]), num_samples=paths)
        return timeit.timeit(lambda: draw(**options), number=1)  # it waits for the device

    @functools.lru_cache(maxsize=1)
    def learner(batch: int) -> Callable[[], object]:
        whole = window.replace(values=jax.random.normal(key, window.values.shape))
        chunk = models.footprint_of(model, window).training_chunk()
        updater = Updater(model.loss, ("network",), training.Settings(batch_size=batch), UPDATES, chunk)
        pool, weights = training.Pool(series.stack([whole])), jax.device_get(updater.start(params))
        pool, weights = parallel.place((pool, weights), updater.mesh(), jax.P())

        def learn() -> None:
            nonlocal weights
            with models.precision_for(model):
                weights = jax.block_until_ready(compiled(updater)[0](weights, params, pool, key, 0, UPDATES))

        return learn

    timer = sampling if job == "sampling" else lambda batch: timeit.timeit(learner(batch), number=1) / UPDATES
    print(json.dumps(machine()), flush=True)
    sweep(batch_sweep(job == "training", int(largest)), timer)


def run_side(command: list[str], seconds: float) -> dict[str, Any]:
    """Return what the side had printed when it ended, or when its time did."""
    settings = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": settings}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], start_new_session=True, **pipes) as process:
        try:
            printed, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # with the workers of torch.compile
            printed, errors = process.communicate()[0], "time spent"
    result: dict[str, Any] = {"sizes": [], "ended": errors.strip().rpartition("\n")[-1][:80]}
    for line in (json.loads(line) for line in printed.splitlines() if line.startswith('{"')):
        result |= {"sizes": [*result["sizes"], line]} if "batch" in line else line
    return result


def summary(sides: dict[str, dict[str, Any]]) -> dict[str, Any]:
    row, rates = {}, {}
    for side, result in sides.items():
        best = max(result["sizes"], key=lambda size: size["per_second"], default=None)
        row[side] = result["ended"]
        if best:
            row[side] = f"{best['per_second']:.4g} a second at {best['batch']} ({result['ended']})"
            rates[side] = best["per_second"]
    if {"ours", "eager"} <= set(rates):
        row["Over as shipped"] = rates["ours"] / rates["eager"]
    if set(rates) == set(SHARES):
        row["Over its best"] = rates["ours"] / max(rates["eager"], rates["graphs-bfloat16"])
    return row


def report(
    python: str, path: Path, names: Sequence[str] = tuple(CASES), seconds: float = SECONDS, largest: int = LARGEST
) -> None:
    deadline, results = time.monotonic() + seconds, {}
    shares = len(names) * len(JOBS) * sum(SHARES.values())
    for job, name, (side, share) in itertools.product(JOBS, names, SHARES.items()):
        start = [sys.executable, "-m", "benchmarks.gpu", "--ours"]
        start = start if side == "ours" else [python, "-m", "benchmarks.peers", side, "sweep"]
        result = run_side([*start, name, job, str(largest)], (deadline - time.monotonic()) * share / shares)
        results.setdefault(f"{name}, {job}", {})[side], shares = result, shares - share
        path.write_text(json.dumps(results, indent=1))
    print_table([{"Case": case} | summary(sides) for case, sides in results.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--models", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for the whole run")
    parser.add_argument("--largest", type=int, default=LARGEST, help="the most paths or windows in a batch")
    parser.add_argument("--json", type=Path, default=Path("gpu.json"))
    parser.add_argument("--ours", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        our_sweep(*options.ours)
    else:
        report(options.peer_python, options.json, options.models, options.seconds, options.largest)


if __name__ == "__main__":
    main()
