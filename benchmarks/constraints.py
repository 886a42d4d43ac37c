"""Moving paths onto a constraint, against rejection, which conditions exactly.

The generator is fitted on a Gaussian autoregression with a memory of 0.9 and unit variance. Differences are the
largest over 12 steps. For an equality, rejection keeps a narrow band around it.
"""

import numpy as np

import tsdiff_jax as td
from benchmarks.common import print_header, print_row

CASES = {
    "A pin at 1": (td.Pin(1.0, times=5), td.Bound(0.95, 1.05, times=5)),
    "A total of 10": (td.Total(10.0), td.Total((9.5, 10.5))),
    "A total of at least 10": (td.Total((10.0, None)),) * 2,
    "Every step at least -1.5": (td.Bound(-1.5),) * 2,
    "Every step at least 0": (td.Bound(0.0),) * 2,
}


def main() -> None:
    td.setup()
    values = np.random.default_rng(0).normal(0, 0.19**0.5, 20_000)
    for step in range(1, len(values)):
        values[step] += 0.9 * values[step - 1]
    generator = td.Generator(12, train_steps=0, quiet=True).fit(values)
    print_header("Constraint", "Mean differs by, deviations", "Spread differs by")
    for name, (moved, rejected) in CASES.items():
        found = generator.sample(5000, constraints=moved).values
        exact = generator.sample(5000, constraints=rejected, reject=True).values
        free = found.std(axis=0) > 1e-6
        means, spreads = (
            (found.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0),
            found.std(axis=0) / exact.std(axis=0),
        )
        print_row(name, float(np.abs(means[free]).max()), float(np.abs(spreads[free] - 1).max()))


if __name__ == "__main__":
    main()
