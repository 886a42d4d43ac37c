"""Peak memory against the number of paths: a saved forecaster draws 100 and 10,000, each in a fresh process.

A process inherits its parent's peak, so this one only starts the others.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import tsdiff_jax as td
from benchmarks.common import print_header, print_row

HORIZON, CHANNELS = 48, 32


def fit(model: str, folder: str) -> None:
    from tsdiff_jax.series import hourly_load

    td.Forecaster(HORIZON, model=model, train_steps=0).fit(hourly_load(1000, channels=CHANNELS)).save(folder)


def draw(folder: str, paths: int) -> int:
    from tsdiff_jax.tasks.bench import peak_bytes

    td.setup()
    td.load(folder).predict(num_samples=paths).to_frame()
    return peak_bytes()


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["residual", "timegrad"])
    options = parser.parse_args()
    print_header("Model", "100 paths, MB", "10,000 paths, MB", "The 10,000 in float32, MB")
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            in_fresh_process(fit, model, folder)
            peaks = [in_fresh_process(draw, folder, paths) // 10**6 for paths in (100, 10_000)]
        print_row(model, *peaks, 10_000 * HORIZON * CHANNELS * 4 // 10**6)


if __name__ == "__main__":
    main()
