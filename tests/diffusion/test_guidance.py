"""Guidance of the exact denoiser of a Gaussian process, against the exact conditional law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tsdiff_jax import diffusion

STEPS = np.arange(16)
COVARIANCE = np.exp(-0.5 * ((STEPS[:, None] - STEPS) / 3) ** 2) + 0.05 * np.eye(16)


def gaussian_denoiser(mean=0.0):
    variances, modes = np.linalg.eigh(COVARIANCE)

    def denoise(noisy, level):
        gain = level.signal * variances / (level.signal**2 * variances + level.noise**2)
        return mean + modes @ (gain * (modes.T @ (noisy - level.signal * mean)))

    return denoise


def draw(denoiser):
    options = {"schedule": diffusion.QuadraticSchedule(), "sampler": diffusion.DPMSolver(12)}
    one = jax.jit(jax.vmap(lambda key: diffusion.sample(key, denoiser, (16,), **options)))
    return np.asarray(one(jax.random.split(jax.random.key(0), 3000)))


def assert_law(paths, mean, covariance):
    deviation = np.sqrt(covariance.diagonal().clip(0))
    free = deviation > 1e-4
    assert (np.abs(paths.mean(axis=0) - mean)[free] < 0.1 * deviation[free]).all()
    np.testing.assert_allclose(paths.std(axis=0)[free], deviation[free], rtol=0.1)


def conditional(matrix, measured):
    gain = COVARIANCE @ matrix.T @ np.linalg.inv(matrix @ COVARIANCE @ matrix.T)
    return gain @ measured, COVARIANCE - gain @ matrix @ COVARIANCE


@pytest.mark.parametrize("observed", [STEPS < 6, STEPS % 5 == 0], ids=["forecast", "gaps"])
def test_keeping_observed_values_gives_the_conditional_law(observed):
    values = np.where(observed, 1.5 * np.cos(STEPS / 3), np.nan)
    paths = draw(diffusion.keep_observed(gaussian_denoiser(), values, observed))
    assert_law(paths, *conditional(np.eye(16)[observed], values[observed]))
    assert np.abs(paths - values)[:, observed].max() < 0.05


def test_conditioning_on_a_total_gives_the_conditional_law():
    paths = draw(diffusion.condition_on(gaussian_denoiser(), jnp.sum, 12.0, iterations=2))
    assert_law(paths, *conditional(np.ones((1, 16)), np.array([12.0])))


def test_a_linear_log_weight_shifts_the_mean_by_the_covariance():
    paths = draw(diffusion.favour(gaussian_denoiser(), lambda path: 0.8 * path[-1]))
    assert_law(paths, 0.8 * COVARIANCE[-1], COVARIANCE)


def test_classifier_free_guidance_extrapolates_between_two_means():
    assert_law(draw(diffusion.classifier_free(gaussian_denoiser(0.5), gaussian_denoiser(), 2.0)), 1.0, COVARIANCE)
