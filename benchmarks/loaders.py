"""Training from a Grain loader, against windows that are cut on the device. It needs `pip install grain`.

The loader cuts windows from a file on disk. Each size runs in a process of its own, so that its memory is its own.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grain
import numpy as np
import psutil

from benchmarks.common import print_header, print_row
from tsdiff_jax import models, parallel, series, training

LENGTH, CHANNELS, UPDATES = 48, 8, 500


def measure(source: str, path: str) -> None:
    parallel.setup()
    rows, mask = Path(path).stat().st_size // (4 * CHANNELS), series.HorizonMask(8)

    def read(start: int) -> series.Window:
        values = np.fromfile(path, "f", LENGTH * CHANNELS, offset=4 * CHANNELS * start).reshape(LENGTH, CHANNELS)
        return series.Series.from_values(values).window(np.broadcast_to(np.arange(LENGTH)[:, None] >= 40, values.shape))

    if source == "Grain":
        examples = grain.MapDataset.range(rows - LENGTH).shuffle(0).map(read).repeat().batch(16, batch_fn=series.stack)
    else:
        whole = series.Series.from_values(np.fromfile(path, "f").reshape(rows, CHANNELS))
        examples = training.split_windows([whole], length=LENGTH, mask=mask, hold_out=False)[0]
    seen = []

    def note(done: int, loss: float) -> None:
        seen.append((done, time.perf_counter(), psutil.Process().memory_info().rss))

    training.train(models.CSDI(), examples, None, training.Settings(UPDATES, 16), on_progress=note)
    updates, seconds, _ = np.subtract(seen[-1], next(one for one in seen if one[0] >= UPDATES // 4))
    print_row(source, rows, updates / seconds, max(one[2] for one in seen) // 10**6)


def main() -> None:
    print_header("Windows from", "Rows", "Updates a second", "MB")
    for source, rows in (("Memory", 2_000_000), ("Grain", 2_000_000), ("Grain", 20_000_000)):
        with tempfile.NamedTemporaryFile() as file:
            np.random.default_rng(0).standard_normal((rows, CHANNELS), np.float32).tofile(file.name)
            subprocess.run([sys.executable, "-m", "benchmarks.loaders", source, file.name], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
