"""CRPS and coverage in bfloat16 beside float32, with the same seeds: drawn in it, and both trained and drawn in it.

csdi and sssd are those of `benchmarks.calls`. timegrad and residual have their default sizes, and forecast the last 56
days of ETTh1 with 100 paths.
"""

import argparse
import functools
from collections.abc import Callable

import numpy as np

import tsdiff_jax as td
from benchmarks import calls
from benchmarks.common import dataset, print_header, print_row
from tsdiff_jax import diffusion, nn

Score = Callable[[diffusion.Sampler], tuple[float, float]]


def forecasts(model: str, seed: int) -> Score:
    table = dataset("etth1")
    origins = range(len(table) - 56 * 24, len(table), 24)
    return calls.forecasting(td.Forecaster(24, model=model, seed=seed, quiet=True), table, origins).teacher


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["csdi", "timegrad", "sssd", "residual"])
    parser.add_argument("--seeds", type=int, default=1, help="scores are their mean; csdi and sssd have one")
    options = parser.parse_args()
    td.setup()
    rows = []
    for name in options.models:
        makers = [functools.partial(forecasts, name, seed) for seed in range(options.seeds)]
        if name in ("csdi", "sssd"):
            makers = [lambda name=name: getattr(calls, name)(argparse.Namespace(before_test=False)).teacher]
        for trained in ("float32", "bfloat16")[: 1 if name == "csdi" else 2]:
            with nn.precision(trained):
                scores = [make() for make in makers]
            for drawn in dict.fromkeys((trained, "bfloat16")):
                with nn.precision(drawn):
                    rows.append(
                        (name, trained, drawn, *np.mean([own(diffusion.DPMSolver()) for own in scores], axis=0))
                    )
    print_header("Model", "Trained in", "Drawn in", "CRPS", "Coverage")
    for row in rows:
        print_row(*row)


if __name__ == "__main__":
    main()
