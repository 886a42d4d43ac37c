"""What a base costs: 1,000 paths against its own call, and a whole fit against the default's. It needs Chronos."""

import timeit

import tsdiff_jax as td
from benchmarks.common import dataset, print_table

HORIZON, NAME = 24, "amazon/chronos-2"


def main() -> None:
    td.setup()
    rows = []
    for title, table in {"ETTh1": dataset("etth1"), "One channel of 500 rows": dataset("etth1")[["OT"]][:500]}.items():
        forecaster = td.Forecaster(HORIZON, base=NAME, train_steps=0, quiet=True).fit(table)
        values = table.to_numpy()[-2048:]
        history = td.History(None, table.index, values, table.index[:0], values[:, :0], values[:, :0], values[0, :0])
        calls = (
            (lambda f=forecaster: f.predict(num_samples=1000).values),
            (lambda f=forecaster, h=history: f.base([h], HORIZON)),
        )
        paths, base = (min(timeit.repeat(call, number=1, repeat=4)) for call in calls)
        rows.append({"Table": title, "1,000 paths, s": paths, "The base's call, s": base, "Ratio": paths / base})
    print_table(rows)
    # Later fits reuse what the first compiled, so the last is compared with a second default one.
    fits = [
        td.Forecaster(HORIZON, quiet=True),
        td.Forecaster(HORIZON, quiet=True),
        td.Forecaster(HORIZON, base=NAME, quiet=True),
    ]
    first, again, based = (timeit.timeit(lambda one=one: one.fit(dataset("etth2")), number=1) for one in fits)
    print_table(
        [{"A first default fit, s": first, "The base adds, s": based - again, "Ratio": 1 + (based - again) / first}]
    )


if __name__ == "__main__":
    main()
