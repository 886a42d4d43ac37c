"""Our throughput beside PyPOTS, pytorchts and the authors' code: random weights, and paper sizes unless small.

Each measurement runs in a fresh process, so that compile time and peak memory are its own. The peers need
`pip install torch pypots` and `pip install --no-deps pytorchts`. SSSD's needs SSSD_SOURCE, a checkout of
github.com/AI4HealthUOL/SSSD, and `pip install opt_einsum pytorch_lightning wandb`. Likewise NAOMI_SOURCE
(github.com/felixykliu/NAOMI) and DIFFUSION_TS_SOURCE (github.com/Y-debug-sys/Diffusion-TS, with einops and PyYAML).
"""

import argparse
import functools
import itertools
import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchmarks.common import dataset, print_table

MODES = ("eager", "compiled", "bfloat16", "compiled-bfloat16")  # of the peer. Ours is in bfloat16 when it is.
CSDI, TIMEGRAD, SSSD = "csdi_sampling 16", "timegrad 100 8 24", "sssd 16 50 250 12 48 3 32"
# Title: our measurement and the peer's, each a function's name and its arguments.
CASES = {
    "CSDI 48 × 35, DDPM": ("sampling csdi 48 35 4 ddpm", CSDI),
    "CSDI 48 × 35, 5 calls": ("sampling csdi 48 35 16 dpm", CSDI),
    "CSDI 48 × 35, 1 call": ("sampling csdi 48 35 16 dpm 1", CSDI),
    "TimeGrad, 8 series, DDPM": ("sampling timegrad 24 8 100 ddpm", TIMEGRAD),
    "TimeGrad, 8 series, 5 calls": ("sampling timegrad 24 8 100 dpm", TIMEGRAD),
    "TimeGrad, 370 series, DDPM": ("sampling timegrad 3 370 100 ddpm", "timegrad 100 370 3"),
    "SSSD 100 × 14, 5 steps of DDPM, 50 paths": ("sampling sssd 100 14 50 ddpm 5", "sssd 50 5"),
    "SSSD 100 × 14, 5 steps of DDPM, 1 path": ("sampling sssd 100 14 1 ddpm 5", "sssd 1 5"),
    "Small TimeGrad, 8 series, 5 calls": ("small timegrad 100 5", "timegrad 100 8 30 16 4 50"),
    "Small SSSD 250 × 12, 5 calls": ("small sssd 16 5", SSSD),
    "Small SSSD 250 × 12, 1 call": ("small sssd 16 1", SSSD),
    "Generator, 10,000 windows of 24 × 7": ("generation 10000", "diffusion_ts 512"),
    "NAOMI, 64 × 200 steps, a mask each": ("naomi 64 200 0", "naomi 64 200 0"),
    "NAOMI, 64 × 200 steps, one mask": ("naomi 64 200 1", "naomi 64 200 1"),
    "NAOMI, 64 × 2,000 steps, one mask": ("naomi 64 2000 1", "naomi 64 2000 1"),
    "CSDI update, batch 16": ("csdi_update 16", "csdi_update 16"),
    "GPD's stage 1, an update of 96 regions": ("region_updates 96", "region_updates 96"),
}


def sampling(model: str, steps: str, channels: str, samples: str, sampler: str, calls: str = "") -> dict[str, Any]:
    from tsdiff_jax import nn, tasks

    sizes = {"time": int(steps), "channels": int(channels), "samples": int(samples)}
    sampling = {"sampler": sampler, "sampling_steps": int(calls) if calls else None}
    result = tasks.bench(model, **sizes, **sampling, precision=nn.current_precision())
    return result | {"per_second": result["trajectories_per_second"], "share": result["share_of_peak"]}


def small(model: str, samples: str, calls: str) -> dict[str, Any]:
    """Through the task, at the sizes of `benchmarks.calls`."""
    import pandas as pd

    import tsdiff_jax as td
    from tsdiff_jax import series

    options = {"model": model, "train_steps": 0, "sampling_steps": int(calls), "quiet": True}
    if model == "timegrad":
        table = pd.DataFrame(series.hourly_load(2000, channels=8), pd.bdate_range("1990", periods=2000))
        forecaster = td.Forecaster(30, **options).fit(table)
        return throughput(lambda: forecaster.predict(num_samples=int(samples)), int(samples))
    table = pd.DataFrame(series.hourly_load(2000, channels=12)).assign(unique_id=pd.RangeIndex(2000) // 250)
    imputer = td.Imputer(context=250, **options).fit(table)
    table.loc[(table.index % 250).isin(range(100, 150)), range(12)] = None
    return throughput(lambda: imputer.impute(table, num_samples=int(samples)), 8 * int(samples))


def region_updates(regions: str) -> dict[str, Any]:
    """A whole second run of 200 updates at a batch of 16, with the default STGCN."""
    import pandas as pd

    import tsdiff_jax as td
    from tsdiff_jax import series
    from tsdiff_jax.transfer import cities, pretraining

    flows, places, _ = series.city(int(regions), 28)
    table = pd.DataFrame(flows, pd.date_range("2024", periods=len(flows), freq="h"))
    city, plan = cities.CityGraph.of(td.City(table, coordinates=places)), td.Transfer(6, train_steps=200).plan
    return throughput(
        lambda: pretraining.tune(plan, pretraining.as_regions(plan, [city], [city.scaler()]), None, 1, 1e-3), 200
    )


def throughput(draw: Callable[[], object], count: int) -> dict[str, Any]:
    from tsdiff_jax.throughput.timing import peak_bytes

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
    from tsdiff_jax.throughput.timing import peak_bytes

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


def compare(python: str, only: Sequence[str], modes: Sequence[str]) -> Iterator[dict[str, Any]]:
    for mode, (title, (our_words, peer_words)) in itertools.product(modes, CASES.items()):
        if not any(text in title for text in only):
            continue
        precision, row = "bfloat16" if "bfloat16" in mode else "float32", {"Case": title, "Peer's mode": mode}
        ours = measure(sys.executable, "benchmarks.speed", f"--ours {precision} {our_words}")
        row |= {"Ours, a second": ours["per_second"], "Share of peak": ours.get("share", "")}
        row |= {"Compile, s": ours["compile_seconds"], "Our peak, MB": ours["peak_bytes"] // 10**6}
        peer = measure(python, "benchmarks.peers", f"{mode} {peer_words}")
        row |= {"Peer, a second": peer["per_second"], "Ratio": ours["per_second"] / peer["per_second"]}
        row |= {"Peer's batch": peer["batch"], "Peer's peak, MB": peer["peak_bytes"] // 10**6, "torch": peer["torch"]}
        print(*row.values(), file=sys.stderr, flush=True)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--only", nargs="+", default=[""], help="run the cases whose title holds one of these texts")
    parser.add_argument("--modes", nargs="+", default=MODES[:1], choices=MODES)
    parser.add_argument("--ours", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        from tsdiff_jax import nn, parallel

        parallel.setup()
        precision, name, *words = options.ours
        with nn.precision(precision):
            print(json.dumps(globals()[name](*words)))
    else:
        print_table(list(compare(options.peer_python, options.only, options.modes)))


if __name__ == "__main__":
    main()
