"""Throughput of every model × sampler × size, through the core, the tasks and the command line, and beside the peers.

Models have the size that their name gives for the table, and no training, which changes no timing. A case draws 1,024
paths, or fewer if they are costly. It writes JSON, and a chart of throughput against paths.

`--gpu` runs `benchmarks.gpu` in its place.
"""

import argparse
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

import tsdiff_jax as td
from benchmarks import gpu, speed
from benchmarks.common import machine, print_table
from tsdiff_jax import diffusion, models, parallel, series
from tsdiff_jax.models.registry import classes_for
from tsdiff_jax.throughput.flops import path_flops, peak_flops

SIZES = {"small": (24, 4), "large": (48, 32)}  # horizon, channels
SAMPLERS = {"dpm": None, "ddpm": diffusion.DDPM()}


def timed(run: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds of the first call, and of the fastest later one."""
    first, second = timeit.repeat(run, number=1, repeat=2)
    return first, min([second, *timeit.repeat(run, number=1, repeat=min(int(1 / second), 30))])


def command_seconds(forecaster: Any, table: pd.DataFrame, paths: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        forecaster.save(Path(folder, "model"))
        table.to_csv(Path(folder, "table.csv"))
        words = [
            f"{folder}/table.csv",
            "--load",
            f"{folder}/model",
            "--samples",
            str(paths),
            "-q",
            "-o",
            f"{folder}/out.csv",
        ]
        command, settings = (
            [sys.executable, "-m", "tsdiff_jax", "forecast", *words],
            os.environ | {"TSDIFF_CACHE": folder},
        )
        return timeit.repeat(lambda: subprocess.run(command, env=settings, check=True), number=1, repeat=2)


def cases(name: str, size: str, peak: float, commands: bool) -> Iterator[dict[str, Any]]:
    horizon, channels = SIZES[size]
    table = pd.DataFrame(series.hourly_load(1000, channels=channels), pd.date_range("2024", periods=1000, freq="h"))
    table = table.rename(columns="site {}".format)
    forecaster = td.Forecaster(horizon, model=name, train_steps=0, quiet=True).fit(table)
    model, params, window = forecaster.model, forecaster.params, forecaster.window()
    stack, keep = series.stack([window]), slice(-horizon, None)
    for label, sampler in SAMPLERS.items() if isinstance(model, models.DiffusionModel) else [("", None)]:
        forecaster.sampler, flops = sampler, path_flops(model, params, window, sampler)
        most = 1024 if parallel.on_cpu() else 65_536
        most = min(most, 1 << max(int(0.3 * peak / flops).bit_length() - 1, 1))
        for paths in sorted({1, min(32, most), most}) if size == "small" and not sampler else [most]:
            draw = functools.partial(models.sample_paths, model, params, stack, sampler=sampler, keep=keep)
            first, core = timed(functools.partial(draw, num_samples=paths))
            row = {"Model": name, "Size": size, "Sampler": label, "Paths": paths, "A second": paths / core}
            row |= {"Share of peak": paths * flops / core / peak, "Compile, s": first - core}
            if paths == most:
                row["Task over core"] = timed(functools.partial(forecaster.predict, num_samples=paths))[1] / core
                if commands and not sampler:
                    row["First command, s"], row["Second command, s"] = command_seconds(forecaster, table, paths)
            yield row


def draw_throughput(rows: list[dict[str, Any]], path: Path) -> None:
    figure, axis = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for name, own in pd.DataFrame(rows).query("Size == 'small' and Sampler != 'ddpm'").groupby("Model", sort=False):
        axis.loglog(own["Paths"], own["A second"], "o-", label=name)
    axis.set(xlabel="paths of 24 steps × 4 channels in a call", ylabel="paths a second")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--models", nargs="+", default=[name for name in classes_for("forecast") if "paper" not in name]
    )
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--peer-python", help="also run `benchmarks.speed`, with the peers in this Python")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--json", type=Path, default=Path("suite.json"))
    options = parser.parse_args()
    if options.gpu:
        return gpu.report(options.peer_python or sys.executable, options.json)
    peers, rows = list(speed.compare(options.peer_python, [""], speed.MODES[:1])) if options.peer_python else [], []
    td.setup()
    peak, commands = peak_flops(), bool(importlib.util.find_spec("typer"))
    for row in (row for size in options.sizes for name in options.models for row in cases(name, size, peak, commands)):
        rows.append(row)
        options.json.write_text(json.dumps(machine() | {"peak_flops": peak, "cases": rows, "peers": peers}, indent=1))
    print(f"A large float32 product reaches {peak / 1e9:.0f} GFLOP/s.")
    for table in filter(None, (rows, peers)):
        print_table(table)
    if "small" in options.sizes:
        draw_throughput(rows, options.json.with_suffix(".png"))


if __name__ == "__main__":
    main()
