"""NAOMI on billiards, basketball and traffic, beside straight lines, KNN, SingleRes and the default model.

The first step is always shown. KNN copies the mean of the nearest training sequences, with k chosen on held-out ones.
The -paper models are the authors' in network and losses, at the width of the others.
A stochastic model's L2 is that of its mean, and its other measures are those of single paths.
"""

import argparse
import dataclasses
import io
import tarfile
import time
from typing import Any

import jax
import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks.common import SHARED, print_table
from tsdiff_jax import evaluation, models, series
from tsdiff_jax.evaluation import trajectories as measures

STRIDES = {"naomi": 16, "singleres": 1}
PUBLISHED_BALL = {"width": 48, "head_width": 48, "stochastic": False, "adversary": None}
DAY_STEPS, PLAY_STEPS, COURT = 144, 20, (94.0, 50.0)


@dataclasses.dataclass(frozen=True)
class Steps:
    """Hides from `fewest` to `most` whole steps, but never the first."""

    fewest: int
    most: int

    def __call__(self, key: Any, observed: Any, pattern: Any) -> Any:
        later = observed[:, :1].at[0].set(False)
        shares = (count / (len(observed) - 1) for count in (self.fewest - 0.49, self.most + 0.49))
        return observed & series.RandomMask(*shares)(key, later, pattern)

    def hidden(self, sequences: np.ndarray) -> np.ndarray:
        ones, keys = jax.numpy.ones((sequences.shape[1], 1), bool), jax.random.split(jax.random.key(0), len(sequences))
        return np.asarray(jax.vmap(lambda key: self(key, ones, ones))(keys))[..., 0]


def plays(part: str) -> np.ndarray:
    """The first frames of each play, for the five players who are nearest the ball at its start, in court widths."""
    found = []
    with tarfile.open(SHARED / "data/nba/rebound.tar.gz") as archive:
        for member in archive:
            if member.isfile() and f"/{part}/" in member.name:
                rows = np.loadtxt(
                    io.BytesIO(archive.extractfile(member).read()), usecols=(2, 3), max_rows=11 * PLAY_STEPS
                )
                frames = rows.reshape(PLAY_STEPS, 11, 2)
                found.append(frames[:, np.linalg.norm(frames[0] - frames[0, 0], axis=1).argsort()[1:6]])
    return np.reshape(found, (-1, PLAY_STEPS, 10)) / COURT[1]


def traffic() -> tuple[np.ndarray, np.ndarray]:
    speeds = pd.read_csv(SHARED / "data/los_loop/los_speed.csv.gz").to_numpy()
    days = speeds.reshape(7, 144, 2, -1).mean(axis=2).transpose(0, 2, 1)[..., None]
    return days[:5].reshape(-1, 144, 1), days[5:].reshape(-1, 144, 1)


def problem(name: str) -> tuple[np.ndarray, np.ndarray, Steps, dict[str, Any]]:
    if name == "billiards":
        single = models.NAOMI(48, head_width=48, stochastic=False, partial=False)
        return (
            series.billiards(4000),
            series.billiards(1000, seed=1),
            Steps(180, 195),
            {
                name + suffix: dataclasses.replace(single, stride=stride, memory=memory)
                for suffix, memory in (("", 0), ("-memory", 4000 * 200 * 2))
                for name, stride in STRIDES.items()
            }
            | {
                f"{name}-paper": models.NAOMI.paper(**PUBLISHED_BALL, stride=stride) for name, stride in STRIDES.items()
            },
        )
    if name == "nba":
        likely = models.NAOMI(48, stride=8, partial=False)
        return (
            plays("train"),
            plays("test"),
            Steps(16, 19),
            {"naomi": likely, "adversarial": dataclasses.replace(likely, adversary="step")},
        )
    learned, tested = traffic()
    model = models.NAOMI(32, head_width=32, stochastic=False, partial=False)
    return (
        learned,
        tested,
        Steps(122, 140),
        {"naomi": model, "naomi-memory": dataclasses.replace(model, memory=learned.size)},
    )


def as_table(sequences: np.ndarray, name: str) -> pd.DataFrame:
    ids = np.repeat([f"{name} {number}" for number in range(len(sequences))], sequences.shape[1])
    table = pd.DataFrame(sequences.reshape(len(ids), -1)).assign(unique_id=ids)
    if sequences.shape[1] == DAY_STEPS:  # the time of day, which KNN has from a step's place
        table["ds"] = np.tile(pd.date_range("2012", periods=DAY_STEPS, freq="10min"), len(sequences))
    return table


def nearest(learned: np.ndarray, gappy: np.ndarray, count: int) -> np.ndarray:
    flat, shown = learned.reshape(len(learned), -1), gappy.reshape(len(gappy), -1)
    distances = ~np.isnan(shown) @ (flat**2).T - 2 * np.nan_to_num(shown) @ flat.T
    return np.where(np.isnan(gappy), learned[distances.argsort(axis=1)[:, :count]].mean(axis=1), gappy)


def scores(name: str, paths: np.ndarray, truth: np.ndarray, hidden: np.ndarray) -> dict[str, float]:
    found, one = {"L2": measures.l2(paths.mean(axis=0), truth, hidden)}, paths[0]
    if name == "billiards":
        found |= {
            "Sinuosity": measures.sinuosity(one, truth),
            "From the wall": measures.wall_distance(one, series.WALL),
        }
    if name == "nba":
        found |= {
            "Path length": measures.path_length(one),
            "Out of bounds": measures.out_of_bounds(one, (0, 0), (COURT[0] / COURT[1], 1)),
            "Path difference": measures.path_difference(one),
            "Player distance": measures.player_distance(one),
        }
    return found if name == "traffic" else found | {"Step change": measures.step_change(one)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", choices=["billiards", "nba", "traffic"])
    parser.add_argument(
        "--models", nargs="+", help="naomi, singleres (either with -memory or -paper), adversarial, residual"
    )
    parser.add_argument("--train-steps", type=int, default=3000)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--no-slopes", action="store_true", help="the GRUs do not read the slopes of the gaps")
    parser.add_argument("--before-test", action="store_true", help="score the last fifth of the training sequences")
    options = parser.parse_args()
    td.setup()
    learned, truth, mask, chosen = problem(options.data)
    if options.before_test:
        learned, truth = np.split(learned, [4 * len(learned) // 5])
    if options.no_slopes:
        chosen = {name: dataclasses.replace(model, slopes=False) for name, model in chosen.items()}
    masks = {"": mask} | (
        {f"L2, {count} hidden": Steps(count, count) for count in (180, 190, 195)} if options.data == "billiards" else {}
    )

    def knn(gappy: np.ndarray) -> np.ndarray:
        known, held = np.split(learned, [-200])
        trial = np.where(mask.hidden(held)[..., None], np.nan, held)
        return nearest(
            learned, gappy, min((1, 2, 5, 10, 20, 50), key=lambda k: np.mean((nearest(known, trial, k) - held) ** 2))
        )[None]

    def row(name: str, fill: Any, seconds: float = 0.0) -> dict[str, Any]:
        found: dict[str, Any] = {"Method": name}
        for title, one in masks.items():
            hidden = one.hidden(truth)
            measured = scores(options.data, fill(np.where(hidden[..., None], np.nan, truth)), truth, hidden)
            found |= {title: measured["L2"]} if title else measured
        return found | {"Training, s": seconds}

    rows = [
        row("truth", lambda _: truth[None]),
        row("straight lines", lambda gappy: np.stack([evaluation.linear_interpolation(one) for one in gappy])[None]),
        row("knn", knn),
    ]
    for name in options.models or chosen:
        began, model = time.perf_counter(), chosen.get(name, name)
        updates = None if name == "residual" else round(options.train_steps * (1.6 if name == "adversarial" else 1))
        imputer = td.Imputer(
            model=model,
            mask=mask,
            context=truth.shape[1],
            train_steps=updates,
            batch_size=options.batch_size,
            quiet=True,
        ).fit(as_table(learned, "learned"))
        seconds, count = time.perf_counter() - began, 1 if getattr(model, "deterministic", False) else 16

        def fill(gappy: np.ndarray, imputer: Any = imputer, count: int = count) -> np.ndarray:
            filled = imputer.impute(as_table(gappy, "tested"), num_samples=count)
            return np.stack([paths.values() for paths in filled.paths], axis=1)

        rows.append(row(name, fill, seconds))
    print_table(rows)


if __name__ == "__main__":
    main()
