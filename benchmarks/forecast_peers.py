"""Chronos-2 and AutoETS, for a Python that has `chronos-forecasting` or `statsforecast`. It imports no JAX.

A question is a `(time, channel)` history and its `(time + horizon, feature)` known covariates. Each peer returns
`(level, question, lead, channel)` quantiles.
"""

import pickle
import subprocess
import sys

import numpy as np

LEVELS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
LONGEST_SEASON = 52  # of AutoETS, which fits a state for each phase

Question = tuple[np.ndarray, np.ndarray]


def chronos(questions: list[Question], horizon: int, season: int) -> np.ndarray:
    """Forecast zero-shot, with all channels and covariates of a history taken jointly."""
    import torch
    from chronos import Chronos2Pipeline

    inputs = [
        {
            "target": history.T,
            "past_covariates": {str(number): column[:-horizon] for number, column in enumerate(known.T)},
            "future_covariates": {str(number): column[-horizon:] for number, column in enumerate(known.T)},
        }
        for history, known in questions
    ]
    quantiles, _ = Chronos2Pipeline.from_pretrained("amazon/chronos-2").predict_quantiles(inputs, horizon, list(LEVELS))
    return torch.stack(quantiles).permute(3, 0, 2, 1).numpy()


def ets(questions: list[Question], horizon: int, season: int) -> np.ndarray:
    """Fit each channel of each history alone, with no covariates."""
    from statsforecast.models import AutoETS

    def forecast(values: np.ndarray) -> list[np.ndarray]:
        steps, model = np.arange(len(values)), AutoETS(season if season <= LONGEST_SEASON else 1)
        filled = np.interp(steps, steps[~np.isnan(values)], values[~np.isnan(values)])
        found = model.forecast(filled, horizon, level=[20, 40, 60, 80, 90])
        ends = (f"{'lo' if level < 0.5 else 'hi'}-{round(abs(200 * level - 100))}" for level in LEVELS)
        return [found.get(end, found["mean"]) for end in ends]

    return np.transpose([[forecast(values) for values in history.T] for history, _ in questions], (2, 0, 3, 1))


def ask(python: str, peer: str, questions: list[Question], horizon: int, season: int = 1) -> np.ndarray:
    """Run a peer in another Python."""
    command = [python, "-m", "benchmarks.forecast_peers", peer]
    asked = pickle.dumps((questions, horizon, season))
    return pickle.loads(subprocess.run(command, input=asked, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    pickle.dump({"chronos-2": chronos, "ets": ets}[sys.argv[1]](*pickle.load(sys.stdin.buffer)), answers)
