"""Windows of 24 steps from the default generator, under TimeGAN's protocol, and a check for copying.

The published scores use all overlapping windows of the file, and as many generated ones. The check trains again
without every fifth block of 120 rows, and compares with the windows inside those blocks.
"""

import argparse
import time

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import dataset, print_table
from tsdiff_jax import evaluation

LENGTH, BLOCK = 24, 120
SETS = ("stocks", "etth1", "energy")


def windows(table: pd.DataFrame) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(table.to_numpy(float), LENGTH, axis=0).mT


def published_scores(table: pd.DataFrame, options: dict) -> dict[str, float]:
    began, real = time.perf_counter(), windows(table)
    generator = td.Generator(LENGTH, **options).fit(table)
    seconds, made = time.perf_counter() - began, generator.sample(len(real)).values
    return {
        "Training, s": seconds,
        "Discriminative": evaluation.discriminative_score(real, made),
        "Predictive": evaluation.predictive_score(real, made),
        "Predictive, from real data": evaluation.predictive_score(real, real),
    }


def held_out_scores(table: pd.DataFrame, options: dict) -> dict[str, float]:
    block = np.arange(len(table)) // BLOCK
    held = block % 5 == 2
    # Each stretch is an item of its own, so that no window spans a block that was taken out.
    stretches = table.reset_index(drop=True).assign(unique_id=np.cumsum(np.diff(held, prepend=False)))
    made = td.Generator(LENGTH, **options).fit(stretches[~held]).sample(4000)
    learned, unseen = (
        np.vstack(
            [windows(own.drop(columns="unique_id")) for _, own in part.groupby("unique_id") if len(own) >= LENGTH]
        )
        for part in (stretches[~held], stretches[held])
    )
    rng = np.random.default_rng(0)
    blurred = rng.permutation(learned)[:4000]
    blurred += 0.01 * np.abs(np.diff(learned, axis=1)).mean(axis=(0, 1)) * rng.normal(size=blurred.shape)
    floor = {"discrimination of blurred copies": evaluation.boosted_discrimination(learned, blurred, unseen)}
    return made.scores(stretches[~held], stretches[held]).to_dict() | floor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--model", default="residual")
    parser.add_argument("--train-steps", type=int)
    given = parser.parse_args()
    td.setup()
    options = {"model": given.model, "train_steps": given.train_steps, "quiet": True}
    tables = {name: dataset(name) for name in given.sets}
    print_table(
        [{"Data": name} | published_scores(t, options) | held_out_scores(t, options) for name, t in tables.items()]
    )


if __name__ == "__main__":
    main()
