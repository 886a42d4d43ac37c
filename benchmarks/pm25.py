"""Beijing PM2.5: the error on cells that are empty in `pm25_missing.txt` and present in `pm25_ground.txt`.

The imputer is fitted on the whole of the file with gaps, as `tsdiff impute` does, and never sees the truth. Scores
are given for the four test months of CSDI's protocol, and for the other eight, on which designs are chosen.
"""

import argparse
import time

import numpy as np

import tsdiff_jax as td
from benchmarks.common import SHARED, print_header, print_row
from tsdiff_jax import evaluation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="residual")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--train-steps", type=int)
    parser.add_argument("--before-test", action="store_true", help="leave out the scores of the test months")
    options = parser.parse_args()
    td.setup()
    table, ground = (td.read_table(SHARED / f"data/pm25/pm25_{name}.txt") for name in ("missing", "ground"))
    began = time.perf_counter()
    imputer = td.Imputer(model=options.model, train_steps=options.train_steps, quiet=True).fit(table)
    filled = imputer.impute(table, num_samples=options.samples)
    seconds = time.perf_counter() - began
    given, truth = (frame.iloc[:, 1:].to_numpy(float) for frame in (table, ground))
    paths, lines = filled.values, evaluation.linear_interpolation(given)[None]
    tested = (filled.index.month % 3 == 0)[:, None]
    print_header("Months", "MAE", "MAE of straight lines", "CRPS", "90 %", "Seconds")
    for name, months in (
        {"other": ~tested}.items() if options.before_test else {"test": tested, "other": ~tested}.items()
    ):
        scored = np.where(months & np.isnan(given), truth, np.nan)
        errors = evaluation.mae(paths, scored), evaluation.mae(lines, scored)
        print_row(
            name, *errors, evaluation.quantile_crps(paths, scored), evaluation.coverage(paths, scored, 90), seconds
        )


if __name__ == "__main__":
    main()
