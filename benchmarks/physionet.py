"""Few-step samplers against DDPM, with the published CSDI weights on PhysioNet 2012.

choose: the rule that picks the default sampler, on stays of set b, which neither training nor the test fold holds.
        Of the candidates that keep the spread of Gaussians of deviation 0.2 to 3 within 7 % on every schedule, take
        the one with the fewest calls whose CRPS is within 2 % of DDPM's and whose coverage is within 0.02.
fold:   the default on the whole test fold, with 50 samples.
"""

import argparse
import io
import itertools
import tarfile
import time
from typing import Any

import jax
import numpy as np
import pandas as pd

from benchmarks.common import SHARED, print_header, print_row
from benchmarks.measures import range_coverage
from tsdiff_jax import diffusion, evaluation, models, parallel, series

CHOOSING_STAYS = 32
SCHEDULES = (
    diffusion.QuadraticSchedule(),
    diffusion.LinearSchedule(),
    diffusion.CosineSchedule(),
    diffusion.VarianceExplodingSchedule(),
)
CANDIDATES = [
    sampler
    for steps in (4, 5, 6, 8)
    for sampler in (diffusion.DPMSolver(steps), diffusion.DDIM(steps), diffusion.DPMSolver(steps, stochastic=True))
]


def stays_of(part: str, features: list[str], stays: int) -> np.ndarray:
    """Return the first stays of set a or b in hourly bins, with the last reading of each."""
    values = np.full((stays, 48, len(features)), np.nan)
    with tarfile.open(SHARED / f"data/physionet2012/set-{part}.tar.gz") as archive:
        files = {one.name: archive.extractfile(one).read() for one in archive if one.name.endswith(".txt")}
        for stay, name in zip(values, sorted(files), strict=False):
            for stamp, feature, value in pd.read_csv(io.BytesIO(files[name])).itertuples(index=False):
                if feature in features and int(stamp[:2]) < 48:
                    stay[int(stamp[:2]), features.index(feature)] = value
    return values


def set_b(features: list[str], stays: int = CHOOSING_STAYS) -> tuple[np.ndarray, np.ndarray]:
    """Return the first stays of set b, and a tenth of their cells to hold out."""
    values = stays_of("b", features, stays)
    rng, held_out = np.random.default_rng(0), np.zeros(values.shape, bool)
    for stay, hidden in zip(values, held_out, strict=True):
        cells = np.flatnonzero(~np.isnan(stay))
        hidden.flat[rng.choice(cells, len(cells) // 10, replace=False)] = True
    return values, held_out


def gaussian_spread_error(sampler: diffusion.Sampler) -> float:
    deviations = np.geomspace(0.2, 3, 12)

    def exact(noisy: jax.Array, level: diffusion.Level) -> jax.Array:
        return level.signal * deviations**2 * noisy / (level.signal**2 * deviations**2 + level.noise**2)

    draws = [diffusion.sample(jax.random.key(0), exact, (200_000, 12), schedule=s, sampler=sampler) for s in SCHEDULES]
    return float(np.abs(np.std(draws, axis=1, dtype=float) / deviations - 1).max())


def score(
    model: Any, params: Any, sampler: diffusion.Sampler, values: np.ndarray, held_out: np.ndarray, samples: int
) -> tuple[float, float]:
    """Print a sampler's row, and return its CRPS and coverage."""
    windows = series.stack([series.Window.from_values(stay) for stay in np.where(held_out, np.nan, values)])
    began = time.perf_counter()
    paths = models.sample_paths(model, params, windows, num_samples=samples, sampler=sampler).swapaxes(0, 1)
    seconds, truth = time.perf_counter() - began, np.where(held_out, values, np.nan)
    crps, coverage = evaluation.quantile_crps(paths, truth), range_coverage(paths, truth)
    calls = len(sampler.levels(model.process.schedule))
    print_row(type(sampler).__name__, calls, crps, evaluation.mae(paths, truth, method="lower"), coverage, seconds)
    return crps, coverage


def choose(model: Any, params: Any, values: np.ndarray, held_out: np.ndarray) -> diffusion.Sampler | None:
    crps, coverage = score(model, params, diffusion.DDPM(), values, held_out, 16)
    for sampler in itertools.filterfalse(lambda sampler: gaussian_spread_error(sampler) > 0.07, CANDIDATES):
        its_crps, its_coverage = score(model, params, sampler, values, held_out, 16)
        if its_crps <= 1.02 * crps and abs(its_coverage - coverage) <= 0.02:
            return sampler
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["choose", "fold"])
    parser.add_argument("--stays", type=int, help="score only the first stays of the fold")
    options = parser.parse_args()
    part = options.part
    parallel.setup()
    fold = np.load(SHARED / "reference/csdi_physionet_fold0.npz")
    values, held_out = set_b(list(fold["features"])) if part == "choose" else (fold["values"], fold["held_out"])
    values = (values - fold["mean"]) / fold["std"]
    published = models.import_csdi(np.load(SHARED / "reference/csdi_physionet_weights.npz"))
    print_header("Sampler", "Calls", "CRPS", "MAE", "Coverage", "Seconds")
    if part == "choose":
        print("Chosen:", choose(*published, values, held_out))
    else:
        score(*published, diffusion.DPMSolver(), values[: options.stays], held_out[: options.stays], 50)


if __name__ == "__main__":
    main()
