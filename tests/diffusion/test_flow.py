import jax
import numpy as np
import pytest
from scipy import stats

from tsdiff_jax import diffusion, models, series, training

KEY, DEVIATIONS = jax.random.key(0), np.array([0.3, 1.0, 2.0])


def denoiser(noisy, level):
    return level.signal * DEVIATIONS**2 / (level.signal**2 * DEVIATIONS**2 + level.noise**2) * noisy


@pytest.mark.long
@pytest.mark.parametrize("schedule", [diffusion.QuadraticSchedule(), diffusion.VarianceExplodingSchedule()])
def test_the_flow_draws_a_gaussian_and_gives_its_density(schedule):
    draw = jax.vmap(
        lambda key: diffusion.sample(key, denoiser, (3,), schedule=schedule, sampler=diffusion.ProbabilityFlow(20))
    )
    np.testing.assert_allclose(draw(jax.random.split(KEY, 10_000)).std(axis=0), DEVIATIONS, rtol=0.04)
    point = np.array([0.5, -1.0, 3.0], "f")
    for probes in (None, 1):
        density = diffusion.log_density(KEY, denoiser, point, schedule=schedule, probes=probes)
        assert density == pytest.approx(stats.norm.logpdf(point, 0, DEVIATIONS).sum(), abs=0.05)


@pytest.mark.long
def test_a_windows_likelihood_is_that_of_the_process():
    values = np.random.default_rng(0).normal(size=20_000) * 0.6
    for step in range(1, len(values)):
        values[step] += 0.8 * values[step - 1]
    model = models.Residual(models.GaussianConditional(1, 20_000, 1), cells=20_000)
    windows, _ = training.split_windows([series.Series.from_values(values)], length=16, mask=series.RandomMask())
    params = training.train(model, windows, None, training.Settings(0)).params
    window = series.Window.from_values(values[:16]).hide(np.arange(16)[:, None] >= 8)
    exact = stats.norm.logpdf(values[8:16], 0.8 * values[7:15], 0.6).sum()
    assert jax.jit(lambda: models.log_likelihood(model, params, KEY, window))() == pytest.approx(exact, abs=0.25)
