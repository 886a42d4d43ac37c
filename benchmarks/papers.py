"""The papers' tables for which there is data, with the published recipes, beside the papers' own figures.

A run that is stopped resumes from `--folder`, and a finished case is read from there. `--train-steps` and `--samples`
make a short run, and the last column then says how long the published budget would train for at the same pace.
PhysioNet has one of the five folds, and its scores are in standardised units.
"""

import argparse
import functools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import SHARED, dataset, print_table
from benchmarks.physionet import stays_of
from tsdiff_jax import evaluation, series
from tsdiff_jax.models.registry import find_recipe
from tsdiff_jax.preprocessing.data_stats import measure

PAPER = {
    "physionet-10": {"CRPS": 0.238, "MAE": 0.217},
    "physionet-50": {"CRPS": 0.330, "MAE": 0.301},
    "physionet-90": {"CRPS": 0.522, "MAE": 0.481},
    "pm25": {"CRPS": 0.108, "MAE": 9.60},
    "exchange": {"CRPS-sum": 0.006},
}


def fitted(name: str, make: Any, table: pd.DataFrame, options: argparse.Namespace) -> tuple[Any, dict[str, float]]:
    """Return a trained task, and the hours that its whole budget takes."""
    folder, reports = options.folder / name, []
    if not folder.exists():
        chosen = {"train_steps": options.train_steps, "checkpoint_dir": options.folder / "checkpoints"}
        task = make(**chosen, on_progress=lambda metrics: reports.append((metrics.update, time.perf_counter())))
        task.fit(table).save(folder)
        budget = find_recipe(task._choice, measure(task.job, *task.read(table), task.horizon, task._context)).settings
        pace = np.median(np.divide(*np.diff(reports, axis=0).T[::-1]))
        (folder / "cost.json").write_text(
            json.dumps({"Updates": len(task.loss_history), "Hours for all": pace * budget.train_steps / 3600})
        )
    return td.load(folder), json.loads((folder / "cost.json").read_text())


def as_table(stays: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(stays.reshape(-1, stays.shape[2])).assign(
        unique_id=np.arange(len(stays)).repeat(stays.shape[1])
    )


def imputation_scores(paths: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {"CRPS": evaluation.quantile_crps(paths, truth), "MAE": evaluation.mae(paths, truth, method="lower")}


def physionet(percent: int, options: argparse.Namespace) -> dict[str, float]:
    stays = stays_of("a", list(np.load(SHARED / "reference/csdi_physionet_fold0.npz")["features"]), 4000)
    rng = np.random.default_rng(0)
    tested, learned = np.split(rng.permutation(stays), [800])
    tested, learned = ((part - np.nanmean(learned, (0, 1))) / np.nanstd(learned, (0, 1)) for part in (tested, learned))
    plain = {"mask": series.RandomMask(), "supports": dict.fromkeys(range(stays.shape[2]), "any")}
    imputer, cost = fitted(
        "physionet", functools.partial(td.Imputer, model="csdi-paper", **plain), as_table(learned), options
    )
    tested = tested[: options.cases]
    ranks = np.where(np.isnan(tested), 2, rng.random(tested.shape)).reshape(len(tested), -1).argsort().argsort()
    hidden = ranks.reshape(tested.shape) < (~np.isnan(tested)).sum(axis=(1, 2), keepdims=True) * percent // 100
    filled = imputer.impute(as_table(np.where(hidden, np.nan, tested)), num_samples=options.samples)
    paths = np.hstack([one.in_cells(np.flatnonzero(own)) for one, own in zip(filled.paths, hidden, strict=True)])
    return imputation_scores(paths, tested[hidden]) | cost


def pm25(options: argparse.Namespace) -> dict[str, float]:
    """The test gaps are copies of the next month's, so training copies none, where the paper copies other months'."""
    gappy, ground = dataset("pm25"), dataset("pm25-truth")
    tested = ground.index.month % 3 == 0
    make = functools.partial(td.Imputer, model="csdi-paper", mask=[series.RandomMask(), "rbm"])
    imputer, cost = fitted("pm25", make, ground[~tested], options)
    rows = slice(options.cases and 36 * options.cases)
    months = [month[rows] for _, month in gappy[tested].groupby(gappy.index.month[tested], sort=False)]
    paths = np.hstack([imputer.impute(month, num_samples=options.samples).values for month in months])
    return imputation_scores(paths, ground.where(gappy.isna()).loc[pd.concat(months).index].to_numpy()) | cost


def exchange(options: argparse.Namespace) -> dict[str, float]:
    table, origins = dataset("exchange"), 6071 + 30 * np.arange(5)
    forecaster, cost = fitted(
        "exchange", functools.partial(td.Forecaster, 30, model="timegrad-paper"), table[:6071], options
    )
    paths = np.stack([forecaster.predict(table[:stop], num_samples=options.samples).values for stop in origins], axis=1)
    truth = table.to_numpy()[origins[:, None] + np.arange(30)]
    return {"CRPS-sum": evaluation.quantile_crps_sum(paths, truth, method="nearest")} | cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", default=list(PAPER), choices=PAPER)
    parser.add_argument("--folder", type=Path, default=Path("build/papers"))
    parser.add_argument("--train-steps", type=int)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--cases", type=int, help="score only so many stays, or windows of each month")
    options = parser.parse_args()
    options.folder /= f"{options.train_steps or 'all'}-updates"
    td.setup()
    rows = []
    for name in options.tables:
        if not (kept := options.folder / f"{name}-{options.samples}-{options.cases}.json").exists():
            data, *percent = name.split("-")
            kept.write_text(json.dumps(globals()[data](*map(int, percent), options)))
        rows.append(
            {"Table": name}
            | json.loads(kept.read_text())
            | {f"The paper's {key}": one for key, one in PAPER[name].items()}
        )
    print_table(rows)


if __name__ == "__main__":
    main()
