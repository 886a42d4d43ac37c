import numpy as np
import pandas as pd
import pytest
import scoringrules
from scipy import stats
from scipy.spatial.distance import cdist

from benchmarks.measures import nearest_neighbours
from tsdiff_jax import InputError, evaluation

RNG = np.random.default_rng(0)
SAMPLES, TRUTH = RNG.normal(size=(27, 4, 3)), RNG.normal(size=(4, 3))
NORMAL = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None]


def test_crps_is_the_closed_form_of_a_normal():
    exact = 0.7 * (2 * stats.norm.cdf(0.7) - 1) + 2 * stats.norm.pdf(0.7) - np.pi**-0.5
    assert evaluation.crps(NORMAL, np.array([0.7])) == pytest.approx(exact, rel=1e-4)
    fine = np.arange(0.5, 500) / 500
    assert evaluation.quantile_crps(NORMAL, np.array([0.7]), levels=fine) == pytest.approx(exact / 0.7, rel=1e-3)


def test_crps_is_its_definition_by_pairs():
    pairs, to_truth = np.abs(SAMPLES[:, None] - SAMPLES).mean(), np.abs(SAMPLES - TRUTH).mean()
    assert evaluation.crps(SAMPLES, TRUTH) == pytest.approx(to_truth - pairs / 2)
    assert evaluation.crps(SAMPLES, TRUTH, fair=True) == pytest.approx(to_truth - pairs / 2 * 27 / 26)


def test_the_joint_scores_are_their_definitions():
    paths, truth = SAMPLES.reshape(27, -1), TRUTH.reshape(1, -1)
    assert evaluation.energy_score(SAMPLES, TRUTH) == pytest.approx(
        cdist(paths, truth).mean() - cdist(paths, paths).mean() / 2
    )
    ours, real = (np.sqrt(np.abs(cells[:, :, None] - cells[:, None])).mean(axis=0) for cells in (paths, truth))
    assert evaluation.variogram_score(SAMPLES, TRUTH) == pytest.approx(((ours - real) ** 2).mean())


def test_errors_that_cancel_vanish_from_crps_sum():
    samples = (TRUTH + np.array([1, -1, 0]))[None]
    assert evaluation.quantile_crps_sum(samples, TRUTH) == pytest.approx(0, abs=1e-12)
    assert evaluation.mae(samples, TRUTH) == pytest.approx(2 / 3)
    assert evaluation.rmse(samples, TRUTH) == pytest.approx((2 / 3) ** 0.5)
    assert evaluation.mase(samples, TRUTH, np.array([2, 4, 0])) == pytest.approx(3 / 8)


def test_a_calibrated_forecast_covers_its_level_even_with_ties_and_few_samples():
    draws = np.maximum(np.random.default_rng(1).normal(size=(6, 20_000)), 0)
    assert evaluation.coverage(draws[1:], draws[0], 90) == pytest.approx(0.9, abs=0.01)
    assert evaluation.interval_width(NORMAL, np.zeros(1), 90) == pytest.approx(2 * 1.645, abs=0.01)


def test_missing_truth_is_not_scored_and_a_wrong_shape_is_refused():
    truth = np.where(np.arange(3) == 0, np.nan, TRUTH)
    assert evaluation.crps(SAMPLES, truth) == pytest.approx(evaluation.crps(SAMPLES[..., 1:], TRUTH[:, 1:]))
    with pytest.raises(InputError, match="shape"):
        evaluation.crps(SAMPLES, TRUTH.T)


def test_the_naive_forecast_repeats_the_season_and_adds_its_past_errors():
    history = (np.arange(40) % 4 + np.arange(40) // 4 * 10.0)[:, None]
    np.testing.assert_allclose(
        evaluation.naive_forecast(history, 6, 4, num_samples=2)[..., 0], [[100, 101, 102, 103, 110, 111]] * 2
    )
    assert evaluation.naive_error(history, 4) == [10]


def test_the_scores_agree_with_scoringrules():
    paths, truth = SAMPLES.reshape(27, -1), TRUTH.ravel()
    for fair, estimator in ((False, "nrg"), (True, "fair")):
        theirs = scoringrules.crps_ensemble(truth, paths.T, estimator=estimator)
        assert evaluation.crps(SAMPLES, TRUTH, fair=fair) == pytest.approx(theirs.mean())
    assert evaluation.energy_score(SAMPLES, TRUTH) == pytest.approx(scoringrules.es_ensemble(truth, paths))
    assert evaluation.variogram_score(SAMPLES, TRUTH) * truth.size**2 == pytest.approx(
        scoringrules.vs_ensemble(truth, paths)
    )


@pytest.mark.filterwarnings("ignore")
def test_the_papers_scores_agree_with_gluonts():
    pytest.importorskip("gluonts")
    from gluonts.evaluation import MultivariateEvaluator
    from gluonts.model.forecast import SampleForecast

    history, times = np.random.default_rng(2).normal(size=(20, 3)), pd.period_range("2020", periods=24, freq="D")
    evaluator = MultivariateEvaluator(evaluation.PAPER_LEVELS, 1, target_agg_funcs={"sum": np.sum}, num_workers=0)
    theirs, _ = evaluator([pd.DataFrame(np.vstack([history, TRUTH]), times)], [SampleForecast(SAMPLES, times[20])])
    ours = {
        "mean_wQuantileLoss": evaluation.quantile_crps(SAMPLES, TRUTH, method="nearest"),
        "m_sum_mean_wQuantileLoss": evaluation.quantile_crps_sum(SAMPLES, TRUTH, method="nearest"),
        "RMSE": evaluation.rmse(SAMPLES, TRUTH),
        "abs_error": evaluation.mae(SAMPLES, TRUTH, method="nearest") * TRUTH.size,
        "MASE": evaluation.mase(SAMPLES, TRUTH, evaluation.naive_error(history)),
    }
    assert ours == pytest.approx({name: theirs[name] for name in ours}, rel=1e-5)


def test_nearest_neighbours_ignore_the_columns_units():
    values = np.array([[0, 0, 1], [1, 1000, 2], [0.1, 750, 3], [0.9, 700, np.nan]])
    assert nearest_neighbours(values, 1)[-1] == pytest.approx([0.9, 700, 2])
