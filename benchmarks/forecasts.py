"""Forecasts of six public data sets, beside ridge regression and Chronos-2.

Each model is fitted once on the rows before the test span, and then forecasts consecutive windows at the end of
the file. CRPS is the pinball loss at the nine deciles, doubled, and divided by the summed absolute truth.
"Shuffled" is the score of the paths over that of the same paths shuffled in each cell, so below 1 is good.
Chronos-2 needs `pip install chronos-forecasting`, and gives quantiles but no paths.
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

import tsdiff_jax as td
from benchmarks import forecast_peers
from benchmarks.common import dataset, print_table
from tsdiff_jax import evaluation


class Protocol(NamedTuple):
    name: str
    horizon: int
    windows: int
    rows: int | None = None


SETS = {
    "exchange": Protocol("exchange", 30, 5, 6221),
    "exchange-50": Protocol("exchange", 30, 50, 6221),  # five origins are too few to judge coverage
    "etth1": Protocol("etth1", 24, 28),
    "etth2": Protocol("etth2", 24, 28),
    "electricity-6": Protocol("electricity-6", 24, 28),
    "solar": Protocol("solar", 24, 28),
    "electricity-321": Protocol("electricity-321", 24, 7),
}
# Updates and paths that keep the published models near the default's time.
BUDGETS = {"timegrad": (600, 100), "csdi": (250, 20), "sssd": (400, 50), "diffwave": (400, 50)}
RIDGE_LAGS, CHRONOS_CONTEXT = 168, 1024


def ours(model: str, table: pd.DataFrame, protocol: Protocol, seed: int) -> dict[str, float]:
    updates, paths = BUDGETS.get(model, (None, 500))
    began = time.perf_counter()
    forecaster = td.Forecaster(protocol.horizon, model=model, train_steps=updates, seed=seed, quiet=True)
    report = td.backtest(forecaster, table, windows=protocol.windows, num_samples=paths, seed=seed)
    seconds = time.perf_counter() - began
    samples, truth, crps = report.samples, report.truth, report.scores["weighted_crps"]
    scores = {"CRPS": crps.iloc[0], "Naive": crps.iloc[1]}
    for name, axes in {"": (), ", sum over time": -2, ", sum over channels": -1}.items():
        for level in (80, 90):
            scores[f"{level} %{name}"] = evaluation.coverage(samples.sum(axes), truth.sum(axes), level)
    shuffled = evaluation.forecast_scores(np.random.default_rng(0).permuted(samples, axis=0), truth, np.ones(1))
    scores |= {f"{name}, shuffled": report.scores[name].iloc[0] / shuffled[name] for name in ("energy", "variogram")}
    return scores | {"Seconds": seconds}


def ridge(histories: list[np.ndarray], horizon: int, levels: np.ndarray) -> np.ndarray:
    """One map from the last week to the horizon for all channels, with each channel's own past errors."""
    scale = histories[0].std(axis=0) + 1e-9
    spans = np.lib.stride_tricks.sliding_window_view(histories[0] / scale, RIDGE_LAGS + horizon, axis=0)
    spans = spans - spans[..., RIDGE_LAGS - 1, None]
    inputs, targets = np.split(spans.reshape(-1, spans.shape[-1]), [RIDGE_LAGS], axis=1)
    fitted = RidgeCV(np.logspace(0, 5, 6)).fit(inputs, targets)
    errors = np.quantile((targets - fitted.predict(inputs)).reshape(len(spans), -1, horizon), levels, axis=0).mT
    moves = [past[-1] + scale * fitted.predict(((past[-RIDGE_LAGS:] - past[-1]) / scale).T).T for past in histories]
    return np.stack(moves) + scale * errors[:, None]


def peer(model: str, table: pd.DataFrame, protocol: Protocol, python: str) -> dict[str, float]:
    values, horizon, levels = table.to_numpy(float), protocol.horizon, np.array(forecast_peers.LEVELS)
    origins = len(values) - horizon * np.arange(protocol.windows, 0, -1)
    histories, truth = [values[:at] for at in origins], np.stack([values[at : at + horizon] for at in origins])
    began = time.perf_counter()
    questions = [(past[-CHRONOS_CONTEXT:], np.zeros((horizon, 0))) for past in histories]
    is_ridge = model == "ridge"
    quantiles = ridge(histories, horizon, levels) if is_ridge else forecast_peers.ask(python, model, questions, horizon)
    held = [np.mean((quantiles[end] <= truth) & (truth <= quantiles[-1 - end])) for end in (1, 0)]
    crps = evaluation.weighted_quantile_loss(quantiles[1:-1], truth, evaluation.DECILES)
    return {"CRPS": crps, "80 %": held[0], "90 %": held[1], "Seconds": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["residual", "ridge", "chronos-2"])
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--seeds", type=int, default=1, help="scores are their mean, and seconds their greatest")
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has Chronos-2")
    parser.add_argument("--before-test", action="store_true", help="use the span before the test span, for design work")
    options = parser.parse_args()
    td.setup()
    rows = []
    for name in options.sets:
        protocol = SETS[name]
        table = dataset(protocol.name)[: protocol.rows]
        table = table[: -protocol.horizon * protocol.windows if options.before_test else None]
        for model in options.models:
            if model in ("ridge", "chronos-2"):
                runs = pd.DataFrame([peer(model, table, protocol, options.peer_python)])
            else:
                runs = pd.DataFrame([ours(model, table, protocol, seed) for seed in range(options.seeds)])
            rows.append({"Data": name, "Model": model, **runs.mean(), "Seconds": runs["Seconds"].max()})
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
