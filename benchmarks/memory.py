"""Peak memory against the number of paths: a saved forecaster draws 100 and 10,000, each in a fresh process."""

import argparse
import subprocess
import sys
import tempfile

import pandas as pd

import tsdiff_jax as td
from benchmarks.common import print_header, print_row
from tsdiff_jax.series import hourly_load
from tsdiff_jax.tasks.bench import peak_bytes

HORIZON, CHANNELS = 48, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["residual", "timegrad"])
    parser.add_argument("--draw", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    td.setup()
    if options.draw:
        td.load(options.draw[0]).predict(num_samples=int(options.draw[1])).to_frame()
        print(peak_bytes())
        return
    print_header("Model", "100 paths, MB", "10,000 paths, MB", "The 10,000 in float32, MB")
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(hourly_load(1000, channels=CHANNELS))
            td.Forecaster(HORIZON, model=model, train_steps=0).fit(table).save(folder)
            command = [sys.executable, "-m", "benchmarks.memory", "--draw", folder]
            peaks = [int(subprocess.check_output([*command, paths])) // 10**6 for paths in ("100", "10000")]
        print_row(model, *peaks, 10_000 * HORIZON * CHANNELS * 4 // 10**6)


if __name__ == "__main__":
    main()
