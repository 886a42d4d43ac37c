"""The default forecaster on 24 real tasks, from 5-minute to yearly, beside Chronos-2 and AutoETS.

It is fitted once on the rows before the first origin, and forecasts consecutive windows at the end of the table. The
loss is the pinball loss at the nine deciles, with each series in units of its own mean seasonal change. Chronos-2 is
zero-shot, and AutoETS is fitted at each origin. Both read 2,048 steps, and their answers are kept in `--cache`.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks import forecast_peers
from benchmarks.common import print_table
from benchmarks.scoreboard_tasks import CASES, DESIGN, TEST, Case
from tsdiff_jax import evaluation

PEER_CONTEXT, PATHS = 2048, 400


def splits(case: Case, table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the history and the future at each origin."""
    to_end = table.groupby("unique_id").cumcount(ascending=False).to_numpy()
    for back in case.horizon * np.arange(case.windows, 0, -1):
        yield table[to_end >= back], table[(to_end < back) & (to_end >= back - case.horizon)]


def by_item(table: pd.DataFrame, columns: list[str]) -> list[np.ndarray]:
    return [rows[columns].to_numpy(float) for _, rows in table.groupby("unique_id", sort=False)]


class Contest:
    """One task, with its truth and the peers' losses."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        case = CASES[name]
        self.case, self.options = case, options
        table, known = case.table(), list(case.known)
        targets = [column for column in table if column not in ("unique_id", "ds", *known)]
        self.splits = list(splits(case, table))
        self.truth = np.array([by_item(future, targets) for _, future in self.splits])
        units = np.array([evaluation.naive_error(values, case.season) for values in by_item(table, targets)])
        self.units, self.peers = np.where(units > 0, units, np.nan)[:, None], {}
        earliest = by_item(self.splits[0][0], targets)
        self.memory = np.array([[pd.Series(column).autocorr() for column in values.T] for values in earliest])
        questions = [
            (values[-PEER_CONTEXT:], np.vstack([before[-PEER_CONTEXT:], after]))
            for history, future in self.splits
            for values, before, after in zip(
                by_item(history, targets), by_item(history, known), by_item(future, known), strict=True
            )
        ]
        for peer in options.peers:
            if not (kept := options.cache / f"{name}-{peer}.npy").exists():
                np.save(kept, forecast_peers.ask(options.peer_python, peer, questions, case.horizon, case.season))
            self.peers[peer] = self.loss(np.load(kept)[1:-1])

    def loss(self, deciles: np.ndarray) -> float:
        excess = (deciles.reshape(9, *self.truth.shape) - self.truth) / self.units
        return float(np.nanmean(2 * excess * ((excess > 0) - np.reshape(evaluation.DECILES, (9, 1, 1, 1, 1)))))

    def fit(self, make: Callable[..., td.Forecaster]) -> td.Forecaster:
        began, chosen = time.perf_counter(), {"train_steps": self.options.train_steps, "seed": self.options.seed}
        chosen |= {"base": self.options.base} if self.options.base else {}
        fitted = make(self.case.horizon, known=self.case.known, quiet=True, **chosen).fit(self.splits[0][0])
        self.seconds = time.perf_counter() - began
        return fitted

    def score(self, forecaster: td.Forecaster) -> dict[str, float]:
        drawn = (
            forecaster.predict(history, future if self.case.known else None, num_samples=PATHS, seed=self.options.seed)
            for history, future in self.splits
        )
        # (sample, origin, item, lead, channel)
        paths = np.moveaxis(np.array([[samples[item].values for item in samples] for samples in drawn]), 2, 0)
        row = {"Loss": self.loss(np.quantile(paths, evaluation.DECILES, axis=0)), "Seconds to fit": self.seconds}
        row |= {f"Over {peer}": row["Loss"] / theirs for peer, theirs in self.peers.items()}
        for title, axes in {"": (), ", over time": -2, ", over items": -3, ", over channels": -1}.items():
            if axes in ((), -2) or paths.shape[axes] > 1:
                sums = paths.sum(axes), self.truth.sum(axes)
                row |= {f"{level} %{title}": evaluation.coverage(*sums, level) for level in (80, 90)}
        return row | (self.joined(paths) if self.options.base else {})

    def joined(self, paths: np.ndarray) -> dict[str, float]:
        """Return scores of whole paths over those of the same values, joined independently or by an AR(1) copula.

        The copula has each series' own correlation from one step to the next, as neuralforecast's `simulate` has.
        """
        rng, memory = np.random.default_rng(0), np.nan_to_num(self.memory).clip(-0.99, 0.99)
        noise = rng.normal(size=paths.shape)
        chained = noise.copy()
        for lead in range(1, self.case.horizon):
            chained[..., lead, :] = memory * chained[..., lead - 1, :] + np.sqrt(1 - memory**2) * noise[..., lead, :]

        def scores(drawn: np.ndarray) -> dict[str, float]:
            drawn, truth = (np.nan_to_num(part / self.units) * ~np.isnan(self.truth) for part in (drawn, self.truth))
            cases = list(
                zip(
                    drawn.swapaxes(0, 1).reshape(len(truth), len(drawn), -1), truth.reshape(len(truth), -1), strict=True
                )
            )
            return {
                "Energy": np.mean([evaluation.energy_score(*case) for case in cases]),
                "Variogram": np.mean([evaluation.variogram_score(*case, most_pairs=5000) for case in cases]),
                "Totals": evaluation.crps(drawn.sum(axis=-2), truth.sum(axis=-2), fair=True),
            }

        ours, ordered = scores(paths), np.sort(paths, axis=0)
        return {
            f"{name} over {peer}": ours[name] / theirs
            for peer, normal in {"independent": noise, "AR(1)": chained}.items()
            for name, theirs in scores(np.take_along_axis(ordered, normal.argsort(axis=0).argsort(axis=0), 0)).items()
        }


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--tasks", nargs="+", default=DESIGN, choices=CASES)
    made.add_argument("--test", dest="tasks", action="store_const", const=TEST, help="the test third")
    made.add_argument("--peers", nargs="*", default=["chronos-2", "ets"], choices=["chronos-2", "ets"])
    made.add_argument("--peers-only", action="store_true", help="fill the cache, and print the peers' losses")
    made.add_argument("--peer-python", default=sys.executable)
    made.add_argument("--cache", type=Path, default=Path("build/scoreboard"))
    made.add_argument("--base", help="a Chronos model to build on, such as amazon/chronos-2")
    made.add_argument("--train-steps", type=int)
    made.add_argument("--seed", type=int, default=0)
    return made


def main() -> None:
    options = parser().parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    td.setup(options.cache / "compiled")
    rows = {}
    for name in options.tasks:
        contest = Contest(name, options)
        rows[name] = contest.peers if options.peers_only else contest.score(contest.fit(td.Forecaster))
        print(name, *(f"{value:.4g}" for value in rows[name].values()), file=sys.stderr, flush=True)
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean().where(table.columns.str.contains("%|Seconds"), np.exp(np.log(table).mean()))
    print_table(table.rename_axis("Task").reset_index().astype(object).fillna("").to_dict("records"))


if __name__ == "__main__":
    main()
