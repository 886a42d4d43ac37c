"""Our throughput beside PyPOTS, pytorchts and the authors' code: paper sizes, float32, random weights.

Each measurement runs in a fresh process, so that compile time and peak memory are its own. The peers need
`pip install torch pypots` and `pip install --no-deps pytorchts`. SSSD's needs SSSD_SOURCE, a checkout of
github.com/AI4HealthUOL/SSSD, and `pip install opt_einsum pytorch_lightning wandb`. Likewise NAOMI_SOURCE
(github.com/felixykliu/NAOMI) and DIFFUSION_TS_SOURCE (github.com/Y-debug-sys/Diffusion-TS, with einops and PyYAML).
"""

import argparse
import functools
import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

from benchmarks.common import dataset, print_header, print_row

HORIZON = 24
# Title: our measurement and the peer's, each a function's name and its arguments.
CASES = {
    "CSDI 48 × 35, DDPM": ("sampling csdi 48 35 4 ddpm", "csdi_sampling 16"),
    "CSDI 48 × 35, default sampler": ("sampling csdi 48 35 16 dpm", "csdi_sampling 16"),
    "TimeGrad, 8 series, DDPM": (f"sampling timegrad {HORIZON} 8 100 ddpm", f"timegrad 100 8 {HORIZON}"),
    "TimeGrad, 8 series, default sampler": (f"sampling timegrad {HORIZON} 8 100 dpm", f"timegrad 100 8 {HORIZON}"),
    "TimeGrad, 370 series, DDPM": ("sampling timegrad 3 370 100 ddpm", "timegrad 100 370 3"),
    "SSSD 100 × 14, 5 steps of DDPM, 50 paths": ("sampling sssd 100 14 50 ddpm 5", "sssd 50 5"),
    "SSSD 100 × 14, 5 steps of DDPM, 1 path": ("sampling sssd 100 14 1 ddpm 5", "sssd 1 5"),
    "Generator, 10,000 windows of 24 × 7": ("generation 10000", "diffusion_ts 512"),
    "NAOMI, 64 × 200 steps, a mask each": ("naomi 64 200 0", "naomi 64 200 0"),
    "NAOMI, 64 × 200 steps, one mask": ("naomi 64 200 1", "naomi 64 200 1"),
    "NAOMI, 64 × 2,000 steps, one mask": ("naomi 64 2000 1", "naomi 64 2000 1"),
    "CSDI update, batch 16": ("csdi_update 16", "csdi_update 16"),
}


def sampling(model: str, steps: str, channels: str, samples: str, sampler: str, calls: str = "") -> dict[str, Any]:
    from tsdiff_jax import tasks

    sizes = {"time": int(steps), "channels": int(channels), "samples": int(samples)}
    result = tasks.bench(model, **sizes, sampler=sampler, sampling_steps=int(calls) if calls else None)
    return result | {"per_second": result["trajectories_per_second"]}


def throughput(draw: Callable[[], object], count: int) -> dict[str, Any]:
    from tsdiff_jax.tasks.bench import peak_bytes

    first, *others = timeit.repeat(draw, number=1, repeat=4)
    return {"per_second": count / min(others), "compile_seconds": first - min(others), "peak_bytes": peak_bytes()}


def generation(samples: str) -> dict[str, Any]:
    """Through the task, at the default size for ETTh1. The time does not depend on the weights."""
    import tsdiff_jax as td

    generator = td.Generator(24, train_steps=0, quiet=True).fit(dataset("etth1"))
    return throughput(lambda: generator.sample(int(samples)).values, int(samples))


def naomi(samples: str, length: str, shared: str) -> dict[str, Any]:
    import jax
    import numpy as np

    from tsdiff_jax import models, series

    rng, shape = np.random.default_rng(0), (int(samples), int(length), 2)
    seen = np.broadcast_to(rng.random((1 if int(shared) else shape[0], shape[1], 1)) < 0.06, shape)
    windows = series.Window(rng.normal(size=shape).astype("f"), seen, ~seen, np.zeros(shape[:2], "f"))
    model = models.NAOMI(64, 2, 128, stochastic=False, partial=False, anchored=False)
    params = model.init(jax.random.key(0), jax.tree.map(lambda leaf: leaf[0], windows))
    return throughput(lambda: models.sample_paths(model, params, windows, num_samples=1, chunk=32), shape[0])


def csdi_update(batch: str) -> dict[str, Any]:
    import numpy as np

    from tsdiff_jax import models, series, training
    from tsdiff_jax.tasks.bench import peak_bytes

    values = series.Series.from_values(np.random.default_rng(0).normal(size=(2000, 35)))
    windows, _ = training.split_windows([values], length=48, mask=series.RandomMask())
    marks = [(0, time.perf_counter())]
    settings = training.Settings(train_steps=4, batch_size=int(batch), learning_rate=1e-3)
    training.train(
        models.CSDI.paper(35),
        windows,
        None,
        settings,
        on_progress=lambda done, _: marks.append((done, time.perf_counter())),
    )
    updates, seconds = np.diff(marks, axis=0).T
    steady = (seconds / updates)[1:].min()
    return {"per_second": 1 / steady, "compile_seconds": seconds[0] - steady, "peak_bytes": peak_bytes()}


@functools.cache
def measure(python: str, module: str, words: str) -> dict[str, Any]:
    output = subprocess.run([python, "-m", module, *words.split()], stdout=subprocess.PIPE, check=True, text=True)
    return json.loads(output.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--only", default="", help="run the cases whose title holds this text")
    parser.add_argument("--ours", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        import tsdiff_jax

        tsdiff_jax.setup()
        print(json.dumps(globals()[options.ours[0]](*options.ours[1:])))
        return
    print_header(
        "Case",
        "Ours, a second",
        "Peer, a second",
        "Ratio",
        "Peer's batch",
        "Compile, s",
        "Our peak, MB",
        "Peer's peak, MB",
    )
    for title, (our_words, peer_words) in CASES.items():
        if options.only in title:
            ours = measure(sys.executable, "benchmarks.speed", f"--ours {our_words}")
            peer = measure(options.peer_python, "benchmarks.peers", peer_words)
            rates, peaks = ([side[name] for side in (ours, peer)] for name in ("per_second", "peak_bytes"))
            print_row(
                title,
                *rates,
                rates[0] / rates[1],
                peer["batch"],
                ours["compile_seconds"],
                *(peak // 10**6 for peak in peaks),
            )


if __name__ == "__main__":
    main()
