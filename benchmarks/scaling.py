"""Wall time and peak memory of whole commands, each in a process of its own.

growth:   ten times the rows, channels, items and samples, each in turn. Training has a fixed number of updates.
stream:   a million paths of 24 × 7 to Parquet.
start:    help, and a saved model's second run.
refusals: input beyond the limits.
cores:    the published CSDI on one core and on all.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import print_table

Rows = Iterator[dict[str, Any]]
TSDIFF = [sys.executable, "-m", "tsdiff_jax"]
# A child inherits its parent's peak memory, so tables are made in another process too.
MAKE_TABLE = """
import sys, numpy as np, pandas as pd
from tsdiff_jax import series
rows, channels, items = map(int, sys.argv[2:])
values = series.hourly_load(rows * items, channels=channels)
table = pd.DataFrame(np.where(np.random.default_rng(0).random(values.shape) < 0.02, np.nan, values)).add_prefix("site ")
times = np.tile(pd.date_range("2000", periods=rows, freq="h"), items)
table.round(3).assign(ds=times, unique_id=np.arange(items).repeat(rows)).to_csv(sys.argv[1], index=False)
"""


def table(folder: Path, rows: int = 3000, channels: int = 4, items: int = 1) -> str:
    subprocess.run(
        [sys.executable, "-c", MAKE_TABLE, folder / "in.csv", *map(str, (rows, channels, items))], check=True
    )
    return str(folder / "in.csv")


def measure(folder: Path, title: str, words: str, status: int = 0, cache: str = "") -> dict[str, Any]:
    began, settings = time.perf_counter(), os.environ | {"TSDIFF_CACHE": str(folder / (cache or title))}
    process = subprocess.Popen([*TSDIFF, *words.split()], env=settings, stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise RuntimeError(f"tsdiff {words} ended with {ended}.")
    return {"Case": title, "Seconds": time.perf_counter() - began, "Peak, MB": usage.ru_maxrss * 1024 // 10**6}


def growth(folder: Path) -> Rows:
    sizes = {"usual": {}, "rows": {"rows": 30_000}, "channels": {"channels": 40}, "items": {"items": 10}, "samples": {}}
    for command in ("forecast --horizon 24", "impute"):
        for name, size in sizes.items():
            more = f"--train-steps 200 --samples {1000 if name == 'samples' else 100} -q"
            yield measure(folder, f"{command.split()[0]}, {name}", f"{command} {table(folder, **size)} {more}")


def first(folder: Path) -> Rows:
    sizes = {"144 rows": (144, 1, 1), "17,420 × 7": (17_420, 7, 1), "2,000 channels": (400, 2000, 1)}
    for name, size in (sizes | {"20,000 items": (100, 1, 20_000)}).items():
        yield measure(folder, name, f"forecast {table(folder, *size)} --horizon 12 -q")


def stream(folder: Path) -> Rows:
    data, many = table(folder, channels=7), f"--samples 1000000 -q --load {folder}/model"
    for command, output in (("generate --length 24", "-o"), ("forecast --horizon 24", "--paths")):
        measure(folder, "fit", f"{command} {data} --train-steps 0 -q --save {folder}/model")
        yield measure(folder, f"{command}, a million paths", f"{command} {data} {many} {output} {folder}/out.parquet")


def start(folder: Path) -> Rows:
    yield min((measure(folder, "--help", "--help") for _ in range(5)), key=lambda row: row["Seconds"])
    data = table(folder, channels=7)
    yield measure(folder, "forecast, 3,000 × 7", f"forecast {data} --horizon 24 -q --save {folder}/model", cache="kept")
    yield measure(folder, "The same, 30 more rows", f"forecast {table(folder, 3030, 7)} --horizon 24 -q", cache="kept")
    yield measure(folder, "forecast --load", f"forecast {data} -q --load {folder}/model", cache="kept")


def refusals(folder: Path) -> Rows:
    with gzip.open(folder / "large.csv.gz", "wb", compresslevel=1) as file:
        file.writelines([b"1.5,2.5\n" * 10**6] * 200)
    yield measure(folder, "1.6 GB of text, packed", f"impute {folder}/large.csv.gz", 2)
    yield measure(folder, "A billion samples", f"forecast {table(folder)} --horizon 24 --samples 1000000000", 2)
    yield measure(folder, "2,500 channels", f"impute {table(folder, 200, 2500)}", 2)
    yield measure(folder, "2,000 steps of 100 channels", f"forecast {table(folder, 5000, 100)} --horizon 2000", 2)


def cores(folder: Path) -> Rows:
    for count in (1, len(available := sorted(os.sched_getaffinity(0)))):
        pinned = ["taskset", "-c", ",".join(map(str, available[:count])), *TSDIFF, "bench", "csdi", "--json"]
        yield {"Cores": count, "Paths a second": json.loads(subprocess.check_output(pinned))["trajectories_per_second"]}


def main() -> None:
    parts = {part.__name__: part for part in (growth, first, stream, start, refusals, cores)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            print_table(list(parts[name](Path(folder))))


if __name__ == "__main__":
    main()
