"""Daily GOOG bars, 60 days in and 20 out, and a backtest of one-day 95 % value at risk over the last 500 days.

The model is fitted once, before those days. Historical simulation takes the quantile of the last 250 returns.
"""

import argparse

import numpy as np

import tsdiff_jax as td
from benchmarks.common import dataset, print_table
from benchmarks.measures import kupiec_test

DAYS, LOOK_BACK, PATHS = 500, 250, 1000
PRICES = ["Open", "High", "Low", "Close"]
BARS = [td.Order(["Low", "Open", "High"]), td.Order(["Low", "Close", "High"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--before-test", action="store_true", help="use the 500 days before, for design work")
    options = parser.parse_args()
    td.setup()
    table = dataset("goog")[[*PRICES, "Volume"]][: -DAYS if options.before_test else None]
    returns = table["Close"].pct_change().to_numpy()
    forecaster = td.Forecaster(
        20, context=60, log_returns=dict.fromkeys(PRICES, "Close"), bounds={"Volume": (0, None)}, quiet=True
    ).fit(table[:-DAYS])

    free, bars = (forecaster.predict(table, num_samples=PATHS, constraints=kept).values for kept in ((), BARS))
    rows = []
    for name, paths in {"none": free, "bars": bars}.items():
        ends, high, low = paths[..., [0, 3]], paths[..., 1:2], paths[..., 2:3]
        valid = ((low <= ends) & (ends <= high) & (low > 0) & (paths[..., 4:] >= 0)).all(axis=(1, 2))
        beyond = (high > table["High"].max()).any(axis=(1, 2)) | (low < table["Low"].min()).any(axis=(1, 2))
        rows.append(
            {"Constraints": name, "Paths with valid bars": valid.mean(), "Beyond history's range": beyond.mean()}
        )
    print_table(rows)

    days = range(len(table) - DAYS, len(table))
    tomorrow = (
        forecaster.predict(table[:day][-100:], num_samples=PATHS).change(0, "Close", relative=True) for day in days
    )
    risks = {
        "residual": np.array([outcome.value_at_risk(95).value for outcome in tomorrow]),
        "historical simulation": np.array([-np.quantile(returns[day - LOOK_BACK : day], 0.05) for day in days]),
    }
    rows = []
    for name, risk in risks.items():
        excess = -returns[-DAYS:] - risk
        figures = {"Mean value at risk": risk.mean(), "Days exceeded": int((excess > 0).sum())}
        tests = {
            "Kupiec's p": kupiec_test(excess > 0),
            "Pinball loss": np.mean(excess * ((excess > 0) - 0.05)),
        }
        rows.append({"Method": name} | figures | tests)
    print_table(rows)


if __name__ == "__main__":
    main()
