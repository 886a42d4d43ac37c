"""PTB-XL: a fifth of each 250-step, 12-lead window is hidden in each of four ways.

Each model is trained once, through `Imputer`, on the first 1,600 records with all four masks mixed. The next 180
records are for design work and the rest for the test. Errors are in mV, and those of the median of 16 paths.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import dataset, print_header, print_row
from tsdiff_jax import evaluation

STEPS, HIDDEN, LEADS = 250, 50, 12
RECORDS = {"bm": 180, "rbm": 30, "rm": 30, "tf": 30}
# Updates and batch sizes that take about as long as each other.
BUDGETS = {"sssd": (2800, 8), "diffwave": (4000, 8), "csdi": (1400, 4)}


def hide(mask: str, rng: np.random.Generator) -> np.ndarray:
    if mask == "rm":
        return rng.random((STEPS, LEADS)).argsort(axis=0) < HIDDEN
    starts = rng.integers(0, STEPS - HIDDEN + 1, LEADS)
    since = np.arange(STEPS)[:, None] - {"rbm": starts, "bm": starts[:1], "tf": STEPS - HIDDEN}[mask]
    return np.broadcast_to((since >= 0) & (since < HIDDEN), (STEPS, LEADS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=list(BUDGETS), choices=BUDGETS)
    parser.add_argument("--masks", nargs="+", default=list(RECORDS), choices=RECORDS)
    parser.add_argument("--budget", type=float, default=1.0, help="multiplies the updates")
    parser.add_argument("--keep", type=Path, help="a folder in which trained models are saved, and looked for")
    parser.add_argument("--plot", type=Path, help="draw the first model's first blackout that hides a beat")
    parser.add_argument("--before-test", action="store_true", help="score the design records")
    options = parser.parse_args()
    td.setup()
    table = dataset("ptbxl")
    leads = table.columns.drop("unique_id")
    windows = table[leads].to_numpy().reshape(-1, 1000, LEADS)[1600 if options.before_test else 1780 :, :STEPS]
    print_header("Model", "Training, s", "Mask", "MAE", "MAE of straight lines", "CRPS", "80 %", "90 %")
    for model in options.models:
        updates, batch = BUDGETS[model]
        began, kept = time.perf_counter(), options.keep and options.keep / model
        if kept and kept.exists():
            imputer = td.load(kept)
        else:
            budget = {"train_steps": round(updates * options.budget), "batch_size": batch}
            imputer = td.Imputer(model=model, mask=list(RECORDS), context=STEPS, quiet=True, **budget)
            imputer.fit(table[:1_600_000])
        seconds = time.perf_counter() - began
        if kept:
            imputer.save(kept)
        for mask in options.masks:
            rng, truth = np.random.default_rng(0), windows[: RECORDS[mask]]
            hidden = np.stack([hide(mask, rng) for _ in truth])
            given, ids = np.where(hidden, np.nan, truth), [f"test {number}" for number in range(len(truth))]
            gappy = pd.DataFrame(given.reshape(-1, LEADS), columns=leads).assign(unique_id=np.repeat(ids, STEPS))
            filled = imputer.impute(gappy, num_samples=16)
            paths, scored = np.stack([filled[one].values for one in ids], axis=1), np.where(hidden, truth, np.nan)
            lines = np.stack([evaluation.linear_interpolation(one) for one in given])[None]
            errors = [evaluation.mae(paths, scored), evaluation.mae(lines, scored)]
            covered = [evaluation.coverage(paths, scored, level) for level in (80, 90)]
            print_row(model, seconds, mask, *errors, evaluation.quantile_crps(paths, scored), *covered)
            if options.plot and (model, mask) == (options.models[0], "bm"):
                beat = np.argmax(np.nanmax(scored[..., 1], axis=1) > 0.5)
                whole = pd.DataFrame(truth[beat], columns=leads).assign(unique_id=ids[beat])
                drawn = imputer.impute(gappy[gappy["unique_id"] == ids[beat]])
                figure = drawn.plot(whole, columns=["II", "V2", "V5"], paths=1)
                figure.savefig(options.plot, dpi=80)


if __name__ == "__main__":
    main()
