"""The default imputer on three data sets with four kinds of gap, beside linear interpolation and KNN.

Gaps are cut into a data set's last 6,000 rows. The imputer is fitted on that table and fills it, as `tsdiff impute`
does. Errors are mean absolute ones, in standard deviations of each column.
"""

import argparse
import time

import numpy as np

import tsdiff_jax as td
from benchmarks.common import dataset, print_header, print_row
from benchmarks.measures import nearest_neighbours
from tsdiff_jax import evaluation

ROWS = 6000
SETS = ("etth1", "energy", "electricity-6")
KINDS = ("points-10", "points-50", "blocks", "blackouts")


def cut_gaps(kind: str, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Blocks and blackouts are 6 to 24 steps long, and hide about a tenth of the cells."""
    if kind.startswith("points"):
        return rng.random(shape) < int(kind[-2:]) / 100
    hidden = np.zeros(shape, bool)
    for step, channel in np.argwhere(rng.random((shape[0], shape[1] if kind == "blocks" else 1)) < 0.1 / 15):
        hidden[step : step + rng.integers(6, 25), channel if kind == "blocks" else slice(None)] = True
    return hidden


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--train-steps", type=int)
    parser.add_argument("--before-test", action="store_true", help="use the 6,000 rows before, for design work")
    options = parser.parse_args()
    td.setup()
    print_header("Data", "Gaps", "MAE", "Straight lines", "KNN", "Over straight lines", "90 %", "Seconds")
    ratios = []
    for name in options.sets:
        table = dataset(name).drop(columns=["rv1", "rv2"], errors="ignore")
        table = table[: -ROWS if options.before_test else None][-ROWS:]
        table = (table - table.mean()) / table.std()
        for kind in options.kinds:
            runs = []
            for seed in range(options.seeds):
                hidden = cut_gaps(kind, table.shape, np.random.default_rng(seed))
                gappy, truth, began = table.mask(hidden), table.where(hidden).to_numpy(), time.perf_counter()
                imputer = td.Imputer(train_steps=options.train_steps, seed=seed, quiet=True).fit(gappy)
                paths = imputer.impute(gappy, seed=seed).values
                seconds, fills = (
                    time.perf_counter() - began,
                    (evaluation.linear_interpolation, nearest_neighbours),
                )
                errors = [
                    evaluation.mae(one, truth) for one in (paths, *(fill(gappy.to_numpy())[None] for fill in fills))
                ]
                runs.append([*errors, errors[0] / errors[1], evaluation.coverage(paths, truth, 90), seconds])
            print_row(name, kind, *np.mean(runs, axis=0).tolist())
            ratios.append(np.mean(runs, axis=0)[3])
    print(f"\nGeometric mean over straight lines: {np.exp(np.mean(np.log(ratios))):.3f}")


if __name__ == "__main__":
    main()
