"""Forecast accuracy with default settings on six public data sets, beside the naive forecast.

Each model is fitted once on the rows before the test span, and then forecasts consecutive windows at the end of
the file. CRPS is the pinball loss at the nine deciles, doubled, and divided by the summed absolute truth.
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import SHARED, print_header, print_row
from tsdiff_jax import evaluation


class Protocol(NamedTuple):
    read: Callable[[], pd.DataFrame]
    horizon: int
    windows: int


def _read(name: str) -> pd.DataFrame:
    return td.read_table(SHARED / "data" / name)


def _hourly(values: np.ndarray, start: str) -> pd.DataFrame:
    return pd.DataFrame(values, pd.date_range(start, periods=len(values), freq="h"))


def _solar() -> pd.DataFrame:
    return _hourly(_read("solar/solar_AL_12plants.csv.gz").to_numpy().reshape(-1, 6, 12).mean(axis=1), "2006")


SETS = {
    "exchange": Protocol(lambda: _read("exchange_rate/exchange_rate.txt.gz")[:6221], 30, 5),
    "ETTh1": Protocol(lambda: _read("ett/ETTh1.csv"), 24, 28),
    "ETTh2": Protocol(lambda: _read("ett/ETTh2.csv"), 24, 28),
    "electricity-6": Protocol(lambda: _read("electricity/electricity_first6.csv.gz"), 24, 28),
    "solar": Protocol(_solar, 24, 28),
    "electricity-321": Protocol(
        lambda: _hourly(_read("electricity/electricity35.npy").to_numpy().T, "2014-11-27"), 24, 7
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["residual"])
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--before-test", action="store_true", help="use the span before the test span, for design work")
    options = parser.parse_args()
    td.setup()
    print_header(
        "Data", "Model", "CRPS", "Naive", "80 %", "90 %", "90 %, sum over time", "90 %, sum over channels", "Seconds"
    )
    for name in options.sets:
        read, horizon, windows = SETS[name]
        table = read()[: -horizon * windows if options.before_test else None]
        for model in options.models:
            rows = []
            for seed in range(options.seeds):
                began = time.perf_counter()
                forecaster = td.Forecaster(horizon, model=model, seed=seed, quiet=True)
                report = td.backtest(forecaster, table, windows=windows, num_samples=options.samples, seed=seed)
                totals = [
                    evaluation.coverage(report.samples.sum(axis), report.truth.sum(axis), 90) for axis in (-2, -1)
                ]
                crps, own = report.scores["weighted_crps"], report.scores.loc["model"]
                rows.append(
                    [*crps.iloc[:2], own["coverage_80"], own["coverage_90"], *totals, time.perf_counter() - began]
                )
            print_row(name, model, *np.mean(rows, axis=0).tolist())


if __name__ == "__main__":
    main()
