"""The default imputer on wide tables with blocks of 6 to 24 missing steps, from reading to the filled table.

Errors are mean absolute ones, in standard deviations of each column. Each table runs in a process of its own, with
nothing compiled before. The simulated ones have 1,000 rows, and show how time and memory grow with the channels.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import SHARED, dataset, print_table
from benchmarks.gaps import cut_gaps
from tsdiff_jax import evaluation

SETS = ("los-loop", "electricity-321", "60", "600")


def table_of(name: str) -> pd.DataFrame:
    if name == "los-loop":
        speeds = pd.read_csv(SHARED / "data/los_loop/los_speed.csv.gz")
        return speeds.set_axis(pd.date_range("2012-03", periods=len(speeds), freq="5min"))
    if name == "electricity-321":
        return dataset(name)
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=(1000, 5)) @ rng.normal(size=(5, int(name))) + rng.normal(size=(1000, int(name)))
    return pd.DataFrame(shocks).ewm(alpha=0.2).mean()


def fill(name: str, train_steps: int | None) -> dict[str, Any]:
    td.setup()
    table = table_of(name)
    table = (table - table.mean()) / table.std().replace(0, 1)
    hidden, began = cut_gaps("blocks", table.shape, np.random.default_rng(0)), time.perf_counter()
    filled = td.Imputer(train_steps=train_steps, quiet=True).fit(gappy := table.mask(hidden)).impute(gappy)
    medians = filled.to_table().to_numpy()
    cost = {"Seconds": time.perf_counter() - began, "MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
    drawn, truth = filled.paths[0].drawn(), table.to_numpy()[hidden]
    errors = [
        np.abs(one[hidden] - truth).mean() for one in (medians, evaluation.linear_interpolation(gappy.to_numpy()))
    ]
    row = {"Data": name, "Channels": table.shape[1], "Over straight lines": errors[0] / errors[1]}
    return row | {"90 %": evaluation.coverage(drawn, truth, 90)} | cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS, help="los-loop, electricity-321, or a number of channels")
    parser.add_argument("--train-steps", type=int)
    options = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print_table(list(pool.map(fill, options.sets, [options.train_steps] * len(options.sets))))


if __name__ == "__main__":
    main()
