import numpy as np
import pytest
from scipy import signal

from tsdiff_jax.preprocessing.faults.detector import Detector

MEMORY, SHARED = 0.9, 0.8
NOISE = SHARED + (1 - SHARED) * np.eye(4)
DEVIATION = (np.linalg.inv(NOISE)[0, 0] * (1 + MEMORY**2)) ** -0.5  # of a cell, given all others


def sensors(seed, steps=4000):
    return signal.lfilter(
        [1], [1, -MEMORY], np.random.default_rng(seed).multivariate_normal([0] * 4, NOISE, steps), axis=0
    )


@pytest.fixture(scope="module")
def detector():
    return Detector.fit([sensors(0)], 1)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("seed", [1, 2])
def test_false_alarms_come_at_about_the_stated_rate(detector, seed, missing):
    values = np.where(np.random.default_rng(0).random((4000, 4)) < missing, np.nan, sensors(seed))
    found = detector.find([values], 0.01)[0]
    assert 0.005 < (found.p < 1)[~np.isnan(values)].mean() < 0.02
    assert not found.wild.any()


@pytest.mark.parametrize("seed", [1, 2])
def test_spikes_of_four_deviations_are_found_in_the_right_column(detector, seed):
    values, rows = sensors(seed), np.arange(10, 3990, 15)
    values[rows, rows % 4] += 4 * DEVIATION * (-1) ** (rows // 60)
    flagged = detector.find([values], 0.01)[0].p[rows] < 1
    assert flagged[np.arange(len(rows)), rows % 4].mean() > 0.82
    assert flagged[np.arange(len(rows)), (rows + 1) % 4].mean() < 0.04


def test_a_drift_a_stuck_value_and_a_run_of_wild_ones_are_found(detector):
    values = sensors(3, 400)
    values[100:112, 0] += np.linspace(0.5, 6, 12)
    values[200:210, 1] = values[199, 1]
    values[300:305, 2] = values[-1, 3] = -998
    found = detector.find([values], 0.001)[0]
    assert (found.p[108:112, 0] < 1).all() and (found.p[200:210, 1] < 1).all()
    np.testing.assert_array_equal(found.wild[250:], values[250:] == -998)


def test_a_wild_value_in_the_fitted_table_hides_no_other_fault():
    values = sensors(4)
    values[500, 0], values[900, 0] = 1e9, values[900, 0] + 8 * DEVIATION
    found = Detector.fit([values], 1).find([values], 0.001)[0]
    assert found.wild[500, 0] and found.p[900, 0] < 1 and (found.p < 1).mean() < 0.004


def test_rain_a_constant_and_items_of_other_sizes_raise_few_alarms():
    rng = np.random.default_rng(0)
    rain = rng.exponential(2, 4000).round(1) * (sensors(5)[:, 0] > 3)
    items = np.split(np.column_stack([rain, np.ones(4000), sensors(6)[:, 0]]), 8)
    items = [10.0**number * (own + number) for number, own in enumerate(items)]
    found = Detector.fit(items, 1).find([*items, items[0][:1], items[0][:3] * np.nan], 0.01)
    assert (np.vstack([one.p for one in found]) < 1).mean(axis=0).max() < 0.02
