"""PTB-XL: a fifth of each 12-lead window is hidden in each of four ways.

Each model is trained once, through `Imputer`, on the first 1,600 records with all four masks mixed. The next 180
records are for design work and the rest for the test. Errors are in mV, and those of the median of 16 paths.
"""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import dataset, print_header, print_row
from tsdiff_jax import evaluation, models
from tsdiff_jax.models.registry import find_recipe

STEPS, LEADS, LEARNED_ROWS = 250, 12, 1_600_000
RECORDS = {"bm": 180, "rbm": 30, "rm": 30, "tf": 30}
# Updates and batch sizes that take about as long as each other. Longer windows come in smaller batches.
BUDGETS = {"sssd": (2800, 8), "diffwave": (4000, 8), "csdi": (1400, 4)}


def hide(mask: str, steps: int, rng: np.random.Generator) -> np.ndarray:
    hidden = steps // 5
    if mask == "rm":
        return rng.random((steps, LEADS)).argsort(axis=0) < hidden
    starts = rng.integers(0, steps - hidden + 1, LEADS)
    since = np.arange(steps)[:, None] - {"rbm": starts, "bm": starts[:1], "tf": steps - hidden}[mask]
    return np.broadcast_to((since >= 0) & (since < hidden), (steps, LEADS))


def unfitted(model: Any, budget: float = 1.0, alone: bool = False, steps: int = STEPS) -> td.Imputer:
    """A model `alone` is of the same size, but has no first stage."""
    updates, batch = BUDGETS[model]
    if alone:
        sized = find_recipe(model, models.DataStats("impute", LEADS, LEARNED_ROWS, 1000, context=steps)).model
        model = dataclasses.replace(sized, first_stage=None)
    sizes = {"context": steps, "train_steps": round(updates * budget), "batch_size": batch * STEPS // steps}
    return td.Imputer(model=model, mask=list(RECORDS), quiet=True, **sizes)


def tested_windows(table: pd.DataFrame, before_test: bool, steps: int = STEPS) -> np.ndarray:
    records = table.drop(columns="unique_id").to_numpy().reshape(-1, 1000, LEADS)
    return records[1600 if before_test else 1780 :, :steps]


def fill(imputer: td.Imputer, truth: np.ndarray, mask: str) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return the paths, the truth in the hidden cells, and the table with the gaps."""
    rng, ids = np.random.default_rng(0), [f"test {number}" for number in range(len(truth))]
    hidden = np.stack([hide(mask, len(one), rng) for one in truth])
    gappy = pd.DataFrame(np.where(hidden, np.nan, truth).reshape(-1, LEADS), columns=imputer.schema.targets)
    filled = imputer.impute(gappy := gappy.assign(unique_id=np.repeat(ids, truth.shape[1])), num_samples=16)
    return np.stack([filled[one].values for one in ids], axis=1), np.where(hidden, truth, np.nan), gappy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=list(BUDGETS), choices=BUDGETS)
    parser.add_argument("--masks", nargs="+", default=list(RECORDS), choices=RECORDS)
    parser.add_argument("--budget", type=float, default=1.0, help="multiplies the updates")
    parser.add_argument("--alone", action="store_true", help="with no first stage")
    parser.add_argument("--steps", type=int, default=STEPS, choices=[250, 500, 1000], help="of a window")
    parser.add_argument("--keep", type=Path, help="a folder in which trained models are saved, and looked for")
    parser.add_argument("--plot", type=Path, help="draw the first model's first blackout that hides a beat")
    parser.add_argument("--before-test", action="store_true", help="score the design records")
    options = parser.parse_args()
    td.setup()
    table = dataset("ptbxl")
    windows = tested_windows(table, options.before_test, options.steps)
    print_header("Model", "Training, s", "Mask", "MAE", "MAE of straight lines", "CRPS", "80 %", "90 %")
    for model in options.models:
        began, kept = (
            time.perf_counter(),
            options.keep and options.keep / f"{model}-{options.steps}{'-alone' * options.alone}",
        )
        imputer = (
            td.load(kept)
            if kept and kept.exists()
            else unfitted(model, options.budget, options.alone, options.steps).fit(table[:LEARNED_ROWS])
        )
        seconds = time.perf_counter() - began
        if kept:
            imputer.save(kept)
        for mask in options.masks:
            truth = windows[: RECORDS[mask]]
            paths, scored, gappy = fill(imputer, truth, mask)
            lines = [evaluation.linear_interpolation(one) for one in np.where(np.isnan(scored), truth, np.nan)]
            errors = [evaluation.mae(paths, scored), evaluation.mae(np.stack(lines)[None], scored)]
            covered = [evaluation.coverage(paths, scored, level) for level in (80, 90)]
            print_row(model, seconds, mask, *errors, evaluation.quantile_crps(paths, scored), *covered)
            if options.plot and (model, mask) == (options.models[0], "bm"):
                beat = np.argmax(np.nanmax(scored[..., 1], axis=1) > 0.5)
                whole = pd.DataFrame(truth[beat], columns=imputer.schema.targets).assign(unique_id=f"test {beat}")
                drawn = imputer.impute(gappy[gappy["unique_id"] == f"test {beat}"])
                figure = drawn.plot(whole, columns=["II", "V2", "V5"], paths=1)
                figure.savefig(options.plot, dpi=80)


if __name__ == "__main__":
    main()
