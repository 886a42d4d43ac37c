"""Each model, trained for real, against a process whose answer is known."""

import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from tsdiff_jax import evaluation

HORIZON = 4
SYSTEM, NOISE = np.array([[0.8, 0.0], [0.5, 0.3]]), np.array([[1.0, 0.0], [0.6, 0.8]])


def run(start, shocks):
    """Continue a system in which the first channel leads the second."""
    states = [start]
    for shock in np.moveaxis(shocks, -2, 0):
        states.append(states[-1] @ SYSTEM.T + shock @ NOISE.T)
    return np.stack(states[1:], axis=-2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "updates", "allowed"),
    [
        ("residual", None, 1.05),
        ("timegrad", 300, 1.15),
        pytest.param("timegrad-horizon", 300, 1.2, marks=pytest.mark.slow),
        pytest.param("csdi", 300, 1.2, marks=pytest.mark.slow),
        pytest.param("sssd", 300, 1.2, marks=pytest.mark.slow),
    ],
)
def test_forecasts_of_a_linear_gaussian_system_are_nearly_exact(model, updates, allowed):
    rng = np.random.default_rng(0)
    values = run(np.zeros(2), rng.normal(size=(5000, 2)))
    options = {"context": 8, "batch_size": 16} if model != "residual" else {"batch_size": 32}
    forecaster = td.Forecaster(HORIZON, model=model, train_steps=updates, **options)
    report = td.backtest(forecaster, values, windows=128, num_samples=400 if model == "residual" else 32)
    exact = run(values[report.cases["cutoff"]], rng.normal(size=(1000, 128, HORIZON, 2)))
    assert report.scores.loc["model", "crps"] < allowed * evaluation.crps(exact, report.truth, fair=True)
    assert report.scores.loc["model", "coverage_90"] == pytest.approx(0.9, abs=0.06)
    if model == "residual":
        assert report.samples.sum(axis=(2, 3)).var(axis=0).mean() == pytest.approx(
            exact.sum(axis=(2, 3)).var(axis=0).mean(), rel=0.25
        )
        # Cells that are too wide and too independent would give the right total too.
        drawn, wanted = (
            paths.sum(axis=(2, 3)).var(axis=0).sum() / paths.var(axis=0).sum() for paths in (report.samples, exact)
        )
        assert drawn == pytest.approx(wanted, rel=0.08)


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_a_future_with_two_modes_shows_both(seed):
    """Every eighth step the series leaves zero, upwards or downwards, and comes back."""
    rng = np.random.default_rng(seed)
    values = np.array([0, 0, 0, 0, 1, 2, 2, 1.0]) * rng.choice([-1, 1], (600, 1)) + rng.normal(0, 0.1, (600, 8))
    table = pd.DataFrame({"y": values.ravel(), "phase": list("abcdefgh") * 600})
    forecaster = td.Forecaster(4, known="phase", batch_size=32, seed=seed, quiet=True).fit(table[:-4])
    peaks = forecaster.predict(future=table[-4:], num_samples=1000).values[:, 1, 0]
    down, between, up = ((np.abs(peaks - centre) < 0.5).mean() for centre in (-2, 0, 2))
    assert min(down, up) > 0.3
    assert between < 0.03
