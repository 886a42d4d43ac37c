"""Faults planted in three real tables, found by `Imputer.anomalies`, a Hampel filter and an isolation forest.

A conditional deviation is that of a column's error when least squares predicts it from the rest of its row and the
two rows on each side. Spikes have 4 of those, in 1 % of the cells. The second kind of table has drifts that grow to 8
over 12 steps, and runs of 12 stuck values. The imputer is fitted on the faulty table. False alarms are counted on the
rows that follow it, but for those that repeat whole, which are real outages. Each peer gets the
threshold that is best for it.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import precision_recall_curve

import tsdiff_jax as td
from benchmarks.common import dataset, print_table

ROWS, RUN, RATE = 6000, 12, 0.01
SETS = ("etth1", "energy", "electricity-6")


def conditional_errors(values: np.ndarray) -> np.ndarray:
    spans = np.lib.stride_tricks.sliding_window_view(values, 5, axis=0).reshape(len(values) - 4, -1)
    precision = np.linalg.pinv(np.cov(spans.T), 1e-10)
    return ((spans - spans.mean(axis=0)) @ precision)[:, 2::5] / precision.diagonal()[2::5]


def ideal_recall(values: np.ndarray) -> float:
    """Return the share of spikes that a threshold on those errors finds, if it is set on the clean table."""
    errors = conditional_errors(values)
    return float((np.abs(errors + 4 * errors.std(axis=0)) > np.quantile(np.abs(errors), 1 - RATE, axis=0)).mean())


def plant(values: np.ndarray, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the faulty values, and the number of each cell's fault or 0."""
    faulty, faults, size = values.copy(), np.zeros(values.shape, int), conditional_errors(values).std(axis=0)
    length = 1 if kind == "spikes" else RUN
    starts = np.argwhere(rng.random(values[:-RUN].shape) < 0.01 / length)
    for number, (row, channel) in enumerate(starts, 1):
        cells, step = np.s_[row : row + length, channel], rng.choice([-4, 4]) * size[channel]
        changed = {"spikes": step, "drifts": 2 * step * np.arange(1, length + 1) / length}
        faulty[cells] = values[row - 1, channel] if kind == "stuck" else values[cells] + changed[kind]
        faults[cells] = number
    return faulty, faults * (faulty != values)


def peers(values: np.ndarray) -> dict[str, np.ndarray]:
    """The forest judges each cell by its value, its distance from the running median and its two changes."""
    table = pd.DataFrame(values)
    excess = table - table.rolling(7, 1, True).median()
    spread = excess.abs().rolling(49, 1, True).median() + 0.1 * excess.abs().mean()
    features = np.stack([table, excess, table.diff().fillna(0), table.diff(-1).fillna(0)], axis=-1).swapaxes(0, 1)
    forest = [-IsolationForest(random_state=0).fit(own).score_samples(own) for own in features]
    return {"Hampel": (excess.abs() / spread).to_numpy(), "Forest": np.transpose(forest)}


def best_f1(faulty: np.ndarray, scores: np.ndarray) -> float:
    precision, recall, _ = precision_recall_curve(faulty.ravel(), scores.ravel())
    return float(np.max(2 * precision * recall / (precision + recall + 1e-12)))


def as_mask(rows: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    mask = np.zeros(table.shape, bool)
    mask[table.index.get_indexer(rows["ds"]), table.columns.get_indexer(rows["unique_id"])] = True
    return mask


def tables(name: str, before_test: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = dataset(name).drop(columns=["rv1", "rv2"], errors="ignore").astype(float)
    table = table[: 3 * ROWS // 2] if before_test else table[-3 * ROWS // 2 :]
    return table[:ROWS], table[ROWS:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--train-steps", type=int, default=0, help="which cells are flagged does not depend on it")
    parser.add_argument("--before-test", action="store_true", help="use the first rows, for design work")
    options = parser.parse_args()
    td.setup()
    rows = []
    for name in options.sets:
        clean, later = tables(name, options.before_test)
        for kind in ("spikes", "drifts", "stuck"):
            values, faults = plant(clean.to_numpy(), kind, np.random.default_rng(0))
            table = pd.DataFrame(values, clean.index, clean.columns)
            imputer = td.Imputer(train_steps=options.train_steps, fallback=False, quiet=True).fit(table)
            flagged, alarms = (as_mask(imputer.anomalies(one, rate=RATE), one) for one in (table, later))
            seconds, gappy = [], table.mask(faults > 0)
            for call in [lambda: imputer.anomalies(table), lambda: imputer.impute(gappy).to_table(90)] * 2:  # noqa: B023
                began = time.perf_counter()
                call()
                seconds.append(time.perf_counter() - began)
            row = {"Data": name, "Faults": kind, "Found": np.isin(np.unique(faults)[1:], faults[flagged]).mean()}
            row |= {
                "False alarms": alarms[later.diff().any(axis=1).to_numpy()].mean(),
                "F1": 2 * (flagged & (faults > 0)).sum() / (flagged.sum() + (faults > 0).sum()),
            }
            row |= {peer: best_f1(faults > 0, scores) for peer, scores in peers(values).items()}
            row |= {"Ideal": ideal_recall(clean.to_numpy())} if kind == "spikes" else {}
            rows.append(row | {"Over impute's time": seconds[2] / seconds[3]})
    print_table(rows)


if __name__ == "__main__":
    main()
