"""Sampling and training on one GPU, at paper sizes, beside each peer as shipped and at its best.

Each side runs in a process of its own and raises its batch until the device is busy or full. Its fastest batch counts.
The sides compile at the same time, and while one is timed all the others are stopped. Ours is in the default precision.
The peer at its best has bfloat16, `torch.compile` and CUDA graphs, and is never counted as slower than as shipped.
`benchmarks.speed` says how to install the peers; a side that fails is reported and passed over. It needs no network,
and runs on a CPU too.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from benchmarks.common import machine, print_table
from benchmarks.sweep import CASES, READY, batch_sweep, sweep

JOBS, SECONDS, LARGEST = ("sampling", "training"), 450, 2**18
SIDES = ("ours", "eager", "graphs-bfloat16")
UPDATES = 4  # in one dispatch


def our_sweep(name: str, job: str, largest: str) -> None:
    import jax

    from tsdiff_jax import diffusion, models, parallel, series, training
    from tsdiff_jax.throughput.presets import find_preset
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
        pool, weights, fixed = parallel.place((pool, weights, jax.device_get(params)), updater.mesh(), jax.P())

        def learn() -> None:
            nonlocal weights
            with models.precision_for(model):
                weights = jax.block_until_ready(compiled(updater)[0](weights, fixed, pool, key, 0, UPDATES))

        return learn

    timer = sampling if job == "sampling" else lambda batch: timeit.timeit(learner(batch), number=1) / UPDATES
    print(json.dumps(machine()), flush=True)
    sweep(batch_sweep(name, job, int(largest)), timer)


def run_sides(commands: Sequence[list[str]], seconds: float) -> list[dict[str, Any]]:
    """Run sweeps side by side, and return what each had printed when it ended, or when the time did."""
    settings = os.environ | {
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    options = {"cwd": Path(__file__).parents[1], "start_new_session": True, "text": True, "env": settings}
    turn = threading.Lock()

    def tell(chosen: Sequence[subprocess.Popen], message: signal.Signals) -> None:
        for process in chosen:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, message)  # with the workers of torch.compile

    def follow(process: subprocess.Popen, errors: Any) -> dict[str, Any]:
        others, printed = [other for other in processes if other is not process], []
        while line := process.stdout.readline():
            if line.startswith(READY):
                with turn, contextlib.suppress(BrokenPipeError):
                    tell(others, signal.SIGSTOP)
                    time.sleep(0.3)  # for what they have queued on the device
                    try:
                        os.write(process.stdin.fileno(), b"\n")
                        while (line := process.stdout.readline()) and not line.startswith('{"'):
                            pass
                    finally:
                        tell(others, signal.SIGCONT)
            printed += [json.loads(line)] if line.startswith('{"') else []
        late = process.wait() == -signal.SIGKILL
        errors.seek(0)
        log = errors.read().strip()
        result = {"sizes": [], "ended": "time spent" if late else log.rpartition("\n")[-1][:80], "log": log[-2000:]}
        for line in printed:
            result |= {"sizes": [*result["sizes"], line]} if "batch" in line else line
        return result

    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in commands]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes = [
            stack.enter_context(subprocess.Popen(command, stderr=log, **pipes, **options))
            for command, log in zip(commands, logs, strict=True)
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(commands)))
        stack.callback(tell, processes, signal.SIGKILL)
        results = [pool.submit(follow, *side) for side in zip(processes, logs, strict=True)]
        wait(results, timeout=seconds)
    return [result.result() for result in results]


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
    if set(rates) == set(SIDES):
        row["Over its best"] = rates["ours"] / max(rates["eager"], rates["graphs-bfloat16"])
    return row


def report(
    python: str,
    path: Path,
    names: Sequence[str] = tuple(CASES),
    seconds: float = SECONDS,
    largest: int = LARGEST,
    sides: Sequence[str] = SIDES,
) -> None:
    deadline, results = time.monotonic() + seconds, {}
    starts = {side: [python, "-m", "benchmarks.peers", side, "sweep"] for side in SIDES}
    starts["ours"] = [sys.executable, "-m", "benchmarks.gpu", "--ours"]
    cases = list(itertools.product(names, sides))
    for done, job in enumerate(JOBS):
        commands = [[*starts[side], name, job, str(largest)] for name, side in cases]
        ran = run_sides(commands, (deadline - time.monotonic()) / (len(JOBS) - done))
        for (name, side), result in zip(cases, ran, strict=True):
            results.setdefault(f"{name}, {job}", {})[side] = result
        path.write_text(json.dumps(results, indent=1))
    print_table([{"Case": case} | summary(timed) for case, timed in results.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--models", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--sides", nargs="+", default=SIDES, choices=SIDES)
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for the whole run")
    parser.add_argument("--largest", type=int, default=LARGEST, help="the most paths or windows in a batch")
    parser.add_argument("--json", type=Path, default=Path("gpu.json"))
    parser.add_argument("--ours", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        our_sweep(*options.ours)
    else:
        report(options.peer_python, options.json, options.models, options.seconds, options.largest, options.sides)


if __name__ == "__main__":
    main()
