"""How one path's time and memory grow with the window's length, and SSSD's compile time with its depth.

Memory is the working space of the compiled program, as XLA reports it.
"""

import math
import time
from typing import Any

import jax
import numpy as np

from benchmarks.common import print_header, print_row
from tsdiff_jax import models, parallel, series

CHANNELS = 12
CASES = {
    "sssd": (models.SSSD(first_stage=models.Echo()), (1000, 2000, 5000, 10_000)),
    "csdi": (models.CSDI(first_stage=models.Echo()), (500, 1000, 2000)),
}
KEY = jax.random.key(0)


def gappy_window(steps: int, channels: int) -> series.Window:
    rng = np.random.default_rng(0)
    return series.Window.from_values(np.where(rng.random((steps, channels)) < 0.2, np.nan, rng.normal(size=channels)))


def compiled(model: Any, window: series.Window) -> tuple[Any, float]:
    shapes, began = jax.eval_shape(model.init, KEY, window), time.perf_counter()
    return jax.jit(model.sample).lower(shapes, KEY, window).compile(), time.perf_counter() - began


def main() -> None:
    print_header("Model", "Length", "Seconds", "MB", "Seconds / (L log L), relative", "MB / (L log L), relative")
    for name, (model, lengths) in CASES.items():
        params, rates = parallel.compile_for_one_use(model.init)(KEY, gappy_window(250, CHANNELS)), []
        for length in lengths:
            window = gappy_window(length, CHANNELS)
            draw, marks = compiled(model, window)[0], [time.perf_counter()]
            while len(marks) < 3 or marks[-1] - marks[0] < 2:
                draw(params, KEY, window).block_until_ready()
                marks.append(time.perf_counter())
            cost = np.array([np.diff(marks).min(), draw.memory_analysis().temp_size_in_bytes / 1e6])
            rates.append(cost / (length * math.log(length)))
            print_row(name, length, *cost.tolist(), *(rates[-1] / rates[0]).tolist())
    print_header("Blocks of SSSD.paper", "Compile, s")
    for blocks in (4, 36):
        print_row(blocks, compiled(models.SSSD.paper(blocks=blocks), gappy_window(100, 14))[1])


if __name__ == "__main__":
    main()
