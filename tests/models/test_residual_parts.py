"""The first stages' algebra against dense and closed-form answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tsdiff_jax import models, series
from tsdiff_jax.models.first_stages.forecast import augmentation, bijector
from tsdiff_jax.models.first_stages.gaussian import autoregression, warp
from tsdiff_jax.stats import regression
from tsdiff_jax.stats.marginals import Marginals

BY_LAG = np.array([[[0.9, 0.2], [-0.1, 0.5]], [[-0.2, 0.0], [0.1, 0.3]]])
NOISE = np.array([[1.0, 0.0], [0.6, 0.5]])


def simulate(steps, count=1):
    values = np.random.default_rng(0).normal(size=(count, steps + 50, 2)) @ NOISE.T
    for step in range(2, steps + 50):
        values[:, step] += values[:, step - 1] @ BY_LAG[0].T + values[:, step - 2] @ BY_LAG[1].T
    return values[:, 50:]


def test_the_gaussian_stage_is_the_dense_conditional():
    steps, stage = 10, models.GaussianConditional(lags=2)
    # The dense map from a series to its white noise, with a standard normal first two steps.
    to_noise = np.eye(2 * steps)
    for step in range(2, steps):
        taps = np.hstack([-BY_LAG[1], -BY_LAG[0], np.eye(2)])
        to_noise[2 * step : 2 * step + 2] = 0
        to_noise[2 * step : 2 * step + 2, 2 * step - 4 : 2 * step + 2] = np.linalg.solve(NOISE, taps)
    precision, values = to_noise.T @ to_noise, simulate(steps)[0]
    hidden = np.random.default_rng(1).random(values.shape) < 0.5
    hidden[0] = hidden[-1] = True  # the stage is given nine steps, and must pad them to whole blocks itself
    flat = hidden.ravel()
    covariance = np.linalg.inv(precision[flat][:, flat])
    mean = -covariance @ precision[flat][:, ~flat] @ values[~hidden]

    values, hidden, flat, mean, covariance = values[1:], hidden[1:], flat[2:], mean[2:], covariance[2:, 2:]
    fitted = autoregression.in_blocks(BY_LAG, np.zeros((1, 2)), np.linalg.inv(NOISE), np.eye(4))
    params = {"first_stage": fitted | {"warp": warp.no_warp(2)}}
    guess = jax.jit(stage.guess)(params, series.Window.from_values(np.where(hidden, np.nan, values)))
    np.testing.assert_allclose(guess.mean[hidden], mean, atol=1e-3)
    root = np.asarray(jax.jit(jax.jacfwd(guess.decode))(jnp.zeros(values.shape))).reshape(flat.size, -1)[flat]
    np.testing.assert_allclose(root @ root.T, covariance, atol=1e-3)
    again = jax.jit(lambda guess: guess.decode(guess.encode(values)))(guess)
    np.testing.assert_allclose(again, values, atol=1e-3)


def test_the_autoregression_is_recovered():
    values = simulate(100, count=200)
    fitted = autoregression.fit_autoregression(values, np.ones((200, 100, 1)), np.ones((200, 100), bool), 2, 20_000)
    exact = autoregression.in_blocks(BY_LAG, np.zeros((1, 2)), np.linalg.inv(NOISE), np.eye(4))
    ours, theirs = (np.hstack([model["earlier"], model["own"]]) for model in (fitted, exact))
    np.testing.assert_allclose(ours.T @ ours, theirs.T @ theirs, atol=0.15)


def test_the_warp_bends_only_a_channel_whose_noise_grows_with_its_level():
    plain = simulate(100, count=50)[..., 0] / 2
    values = np.stack([plain, np.exp(plain)], axis=-1).astype(np.float32)
    shape = warp.fit_warp(values)
    assert shape["knee"][0] > 100 > 1 >= shape["knee"][1]
    np.testing.assert_allclose(warp.unwarp(shape, warp.warp(shape, values)), values, atol=1e-4)


def test_the_marginals_are_monotone_and_invertible():
    marginals, normal = Marginals(2.0, 0.5, 3.0, 0.7), jnp.linspace(-8, 8, 33)
    values = marginals.decode(normal)
    assert (np.diff(values) > 0).all()
    assert values[16] == 2
    np.testing.assert_allclose(marginals.encode(values), normal, atol=1e-4)
    bent = marginals.replace(slopes=np.geomspace(0.1, 5, 10))
    np.testing.assert_allclose(bent.encode(bent.decode(normal)), normal, atol=1e-3)


def test_the_fitted_correlation_reproduces_totals_despite_gaps():
    rng = np.random.default_rng(0)
    errors = (rng.normal(size=(4000, 6, 3)) + rng.normal(size=(4000, 6, 1))).cumsum(axis=1)
    errors /= errors.std(axis=0)
    guess = bijector.ForecastBijector(
        Marginals(0, 1, 1, 1e-3),
        bijector.fit_correlation(errors, rng.random(errors.shape) < 0.7, 4000),
        None,
        np.ones((6, 3)),
        np.ones((2, 2)),
    )
    drawn = jax.vmap(guess.decode)(rng.normal(size=errors.shape))
    for axis in (1, 2):
        assert drawn.sum(axis).var() == pytest.approx(errors.sum(axis).var(), rel=0.05)
    assert jax.vmap(guess.encode)(errors).var() == pytest.approx(1, rel=0.05)


def test_the_fitted_correlation_lets_channels_share_slow_errors_more_than_quick_ones():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(8000, 6, 3)) + rng.normal(size=(8000, 1, 1))
    correlation = bijector.fit_correlation(errors, np.ones_like(errors), 8000)
    factor = bijector.colour(correlation, np.eye(18).reshape(-1, 6, 3)).reshape(18, 18)
    np.testing.assert_allclose(factor.T @ factor, (1 + np.eye(18)) / 2, atol=0.04)
    guess = bijector.ForecastBijector(None, correlation, None, None, None)
    np.testing.assert_allclose(guess.from_scores(guess.to_scores(errors[0])), errors[0], atol=1e-4)


@pytest.mark.long
def test_a_denoiser_that_narrows_its_draws_leaves_a_forecasts_quantiles_as_they_were():
    model = models.ResidualForecaster(models.LearnedForecast(2, 8, width=4), width=4)
    window = series.Window.from_values(np.vstack([simulate(8)[0], np.full((2, 2), np.nan)]))
    params, stage = jax.jit(model.init)(jax.random.key(0), window), model.stages()[-1]
    params["network"]["denoiser"] = jax.tree.map(
        lambda leaf: leaf + 0.2 * (leaf.ndim == 1), params["network"]["denoiser"]
    )
    examples = jax.tree.map(lambda leaf: np.asarray(leaf)[None], jax.jit(stage.prepare)(params, window, 0))
    matched, levels = stage.fit(params, examples), np.array([0.05, 0.25, 0.75, 0.95])

    @jax.jit
    def scores(params):
        paths = jax.vmap(lambda key: model.sample(params, key, window))(jax.random.split(jax.random.key(1), 20_000))
        guess = model.guess(params, window)
        return jax.vmap(guess.inner.marginals.encode)(paths[:, -2:]), guess.decode(guess.encode(paths[0])) - paths[
            0, -2:
        ]

    assert np.quantile(scores(params)[0], 0.95) < 1.3
    normal, round_trip = scores(matched)
    np.testing.assert_allclose(np.quantile(normal, levels), stats.norm.ppf(levels), atol=0.07)
    np.testing.assert_allclose(round_trip, 0, atol=1e-4)


def test_the_nested_regression_finds_each_lead_and_channel_despite_outliers():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 3, 2, 2)).astype(np.float32)
    truth = np.array([1.0, -0.5]) + np.array([0.3, 0, -0.3])[:, None, None] + np.array([0.2, -0.2])[:, None]
    target = (features * truth).sum(-1) + 0.2 * rng.standard_t(1.5, (3000, 3, 2))
    fitted = regression.fit_nested(features, target, np.ones_like(target), effective_sample_size=3000, robust=True)
    np.testing.assert_allclose(fitted, truth, atol=0.06)


def test_a_regime_shift_begins_in_the_history_and_lasts_or_passes():
    values = simulate(100)[0]
    values[[3, 95], 0] = np.nan
    window, keys = series.Window.from_values(values), jax.random.split(jax.random.key(0), 400)
    changed = np.array(jax.vmap(lambda key: augmentation.regime_shift(key, window, horizon=10, cycle=5))(keys))
    assert (np.isnan(changed) == np.isnan(values)).all()
    moved = np.abs(changed - values)[..., 1] > 1e-5
    hit, lasts = moved[:, :90].any(axis=1), moved[:, -1]
    assert not moved[:, :45].any() and hit.mean() == pytest.approx(0.7, abs=0.1)
    assert lasts[hit].mean() == pytest.approx(0.5, abs=0.1)
    assert not lasts[~hit].any(), "a lasting change that the history does not show could not be forecast"
    assert np.median([np.corrcoef(one[-10:, 1], values[-10:, 1])[0, 1] for one in changed[lasts]]) > 0.99
