"""Beijing PM2.5: the error on cells that are empty in `pm25_missing.txt` and present in `pm25_ground.txt`.

Under CSDI's protocol the model learns from the ground file without the four test months, copies no gaps, and fills
each test month alone. With `--as-command` it learns from the file with gaps and fills it, as `tsdiff impute` does.
"""

import argparse
import time

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import dataset, print_table
from tsdiff_jax import evaluation, series


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="residual")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--train-steps", type=int)
    parser.add_argument("--as-command", action="store_true")
    parser.add_argument("--before-test", action="store_true", help="score months 2 and 8 instead, for design work")
    options = parser.parse_args()
    td.setup()
    gappy, ground = dataset("pm25"), dataset("pm25-truth")
    tested = gappy.index.month.isin([2, 8] if options.before_test else [3, 6, 9, 12])
    truth, runs = ground.where(gappy.isna())[tested].to_numpy(), []
    for seed in range(options.seeds):
        settings = {"model": options.model, "train_steps": options.train_steps, "seed": seed, "quiet": True}
        began = time.perf_counter()
        if options.as_command:
            paths = td.Imputer(**settings).fit(gappy).impute(gappy, seed=seed).values[:, tested]
        else:
            learned = ground[~tested & (ground.index.month % 3 > 0)]
            masks = ["rm", "bm", series.BlockMask(channel_share=0.3)]
            imputer = td.Imputer(mask=masks, **settings).fit(learned)
            months = gappy[tested].groupby(gappy.index.month[tested], sort=False)
            paths = np.hstack([imputer.impute(month, seed=seed).values for _, month in months])
        scores = {"MAE": evaluation.mae(paths, truth), "CRPS": evaluation.quantile_crps(paths, truth)}
        runs.append(scores | {"90 %": evaluation.coverage(paths, truth, 90), "Seconds": time.perf_counter() - began})
    lines = evaluation.linear_interpolation(gappy.to_numpy())[None, tested]
    print_table([{**pd.DataFrame(runs).mean(), "MAE of straight lines": evaluation.mae(lines, truth)}])


if __name__ == "__main__":
    main()
