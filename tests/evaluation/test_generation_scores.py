import numpy as np
import pytest
from scipy import stats

from benchmarks.measures import kupiec_test
from tsdiff_jax import InputError, evaluation


def walks(seed, count=600, memory=0.9):
    shocks = np.random.default_rng(seed).normal(size=(count, 12, 2)) @ [[1, 0.8], [0, 0.6]]
    for step in range(1, 12):
        shocks[:, step] = memory * shocks[:, step - 1] + (1 - memory**2) ** 0.5 * shocks[:, step]
    return shocks


REAL, SAME, HELD_OUT, ROUGH = walks(0), walks(1), walks(2), walks(3, memory=0.0)


def test_a_generator_that_copies_its_input_fails_the_check_for_novelty():
    nearly_copied = REAL + 0.02 * ROUGH
    assert evaluation.marginal_distance(REAL, nearly_copied) < 0.01
    assert evaluation.novelty(REAL, nearly_copied, HELD_OUT) < 0.1
    assert evaluation.novelty(REAL, SAME, HELD_OUT) == pytest.approx(1, abs=0.05)


def test_each_distance_sees_its_own_fault():
    shifted = [stats.wasserstein_distance(REAL[..., c].ravel(), 2 * SAME[..., c].ravel()) for c in (0, 1)]
    assert evaluation.marginal_distance(REAL, 2 * SAME) == pytest.approx(np.mean(shifted / REAL.std((0, 1))), rel=0.02)
    assert (
        evaluation.autocorrelation_distance(REAL, 2 * SAME)
        < 0.02
        < 0.1
        < evaluation.autocorrelation_distance(REAL, ROUGH)
    )
    assert evaluation.cross_correlation_distance(REAL, SAME * [1, -1]) == pytest.approx(1.6, abs=0.05)
    assert evaluation.boosted_discrimination(REAL, SAME, HELD_OUT) < 0.06
    assert evaluation.boosted_discrimination(REAL, ROUGH, HELD_OUT) > 0.45


@pytest.mark.long
def test_the_published_scores_tell_a_wrong_law_from_the_right_one():
    options = {"repeats": 2, "updates": 1500}
    assert evaluation.discriminative_score(REAL, SAME, **options) < 0.08
    assert evaluation.discriminative_score(REAL, SAME + 2, **options) > 0.2
    right, wrong = (evaluation.predictive_score(REAL, made, **options) for made in (SAME, SAME + np.array([0, 2])))
    assert right < 0.7 * wrong


def test_measures_of_risk_and_their_errors_match_a_normal_law():
    outcomes = [evaluation.Outcome(values) for values in np.random.default_rng(0).normal(size=(300, 2000))]
    for ask, exact in (
        (lambda outcome: outcome.value_at_risk(95), stats.norm.ppf(0.95)),
        (lambda outcome: outcome.expected_shortfall(95), stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05),
        (lambda outcome: outcome.chance(above=1), stats.norm.sf(1)),
        (evaluation.Outcome.mean, 0),
    ):
        values, errors = np.transpose([ask(outcome) for outcome in outcomes])
        assert values.mean() == pytest.approx(exact, abs=0.01)
        assert errors.mean() == pytest.approx(values.std(), rel=0.15)
    np.testing.assert_allclose(outcomes[0].density([0, 1]), stats.norm.pdf([0, 1]), atol=0.03)
    with pytest.raises(InputError, match="at least 5,000"):
        outcomes[0].value_at_risk(99.9)


def test_kupiec_accepts_the_published_range():
    """Kupiec's table for 95 % over 510 days accepts 17 to 35 exceptions."""
    accepted = [hits for hits in range(60) if kupiec_test(np.arange(510) < hits) > 0.05]
    assert (accepted[0], accepted[-1]) == (17, 35)
