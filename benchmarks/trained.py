"""TimeGrad and CSDI trained here, under the default sampler and under DDPM.

timegrad: the exchange-rate split of the TimeGrad paper: 6,071 steps to learn from, then five windows of 30, with
          100 paths and that paper's quantiles. The last value, with its own past errors, stands beside it.
csdi:     ETTh1's first 6,000 hours to learn from, then the next 480 with a fifth of the cells hidden, 16 paths.
"""

import argparse

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import SHARED, print_header, print_row
from tsdiff_jax import diffusion, evaluation

SAMPLERS = {"default": diffusion.DPMSolver(), "DDPM": diffusion.DDPM()}


def scores(paths: np.ndarray, truth: np.ndarray) -> list[float]:
    return [
        evaluation.quantile_crps(paths, truth, method="nearest"),
        evaluation.quantile_crps_sum(paths, truth, method="nearest"),
        evaluation.coverage(paths, truth, 90),
    ]


def timegrad(seeds: int) -> None:
    table = td.read_table(SHARED / "data/exchange_rate/exchange_rate.txt.gz")[:6221]
    table.index = pd.bdate_range("1990-01-01", periods=len(table))
    origins = range(6071, 6221, 30)
    truth = np.stack([table[origin : origin + 30] for origin in origins])
    rows = {name: [] for name in SAMPLERS}
    for seed in range(seeds):
        forecaster = td.Forecaster(30, model="timegrad", seed=seed, quiet=True).fit(table[: origins[0]])
        for name, forecaster.sampler in SAMPLERS.items():
            paths = [forecaster.predict(table[:origin], seed=seed).values for origin in origins]
            rows[name].append(scores(np.stack(paths, axis=1), truth))
    for name, its_rows in rows.items():
        print_row(f"TimeGrad, {name}", *np.mean(its_rows, axis=0).tolist())
    naive = np.stack([evaluation.naive_forecast(table[:origin].to_numpy(), 30) for origin in origins], axis=1)
    print_row("Last value, with past errors", *scores(naive, truth))
    flat = np.stack([table.iloc[[origin - 1] * 30] for origin in origins])
    print_row("Last value alone", *scores(flat[None], truth)[:2], "")


def csdi() -> None:
    table = td.read_table(SHARED / "data/ett/ETTh1.csv").set_index("date")
    imputer, later = td.Imputer(model="csdi", train_steps=600, quiet=True).fit(table[:6000]), table[6000:6480]
    hidden = np.random.default_rng(0).random(later.shape) < 0.2
    truth = np.where(hidden, later, np.nan)
    for name, imputer.sampler in SAMPLERS.items():
        print_row(f"CSDI, {name}", *scores(imputer.impute(later.mask(hidden), num_samples=16).values, truth))
    print_row(
        "Straight lines", *scores(evaluation.linear_interpolation(later.mask(hidden).to_numpy())[None], truth)[:2], ""
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=["timegrad", "csdi"])
    parser.add_argument("--seeds", type=int, default=3, help="for timegrad")
    options = parser.parse_args()
    td.setup()
    print_header("Model", "CRPS", "CRPS-sum", "90 %")
    timegrad(options.seeds) if options.model == "timegrad" else csdi()


if __name__ == "__main__":
    main()
