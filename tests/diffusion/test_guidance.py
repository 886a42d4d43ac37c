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


@pytest.mark.parametrize("deviation", [0.1, 0.3, 1.0, 3.0])
def test_a_gaussian_weight_gives_the_exact_product_with_the_default_steps(deviation):
    def guidance(denoiser):
        return diffusion.favour(denoiser, lambda clean: -((clean - 2) ** 2).sum() / (2 * deviation**2))

    options = {"schedule": diffusion.QuadraticSchedule(), "sampler": diffusion.DPMSolver(guidance=guidance)}
    draws = np.asarray(
        diffusion.sample(jax.random.key(0), lambda noisy, level: level.signal * noisy, (20_000,), **options)
    )
    assert draws.mean() == pytest.approx(2 / (1 + deviation**2), abs=0.05)
    assert draws.std() == pytest.approx(deviation / np.hypot(1, deviation), rel=0.1)


def test_sharp_weights_on_correlated_cells_give_the_conditional_law():
    chosen, wanted = np.eye(16)[[2, 8, 13]], np.array([2.0, -1.0, 1.0])
    paths = draw(diffusion.favour(gaussian_denoiser(), lambda path: -((chosen @ path - wanted) ** 2).sum() / 0.08))
    gain = COVARIANCE @ chosen.T @ np.linalg.inv(chosen @ COVARIANCE @ chosen.T + 0.04 * np.eye(3))
    assert_law(paths, gain @ wanted, COVARIANCE - gain @ chosen @ COVARIANCE)


def test_a_weight_with_a_kink_does_not_diverge():
    paths = draw(diffusion.favour(gaussian_denoiser(), lambda path: -30 * jnp.abs(path[0] - 2)))
    assert np.abs(paths).max() < 6
    assert paths[:, 0].mean() == pytest.approx(2, abs=0.1)


@pytest.mark.long
@pytest.mark.parametrize("guided", [False, True])
def test_sequential_monte_carlo_agrees_with_rejection(guided):
    denoiser, options = gaussian_denoiser(), {"schedule": diffusion.QuadraticSchedule()}
    proposal = diffusion.favour(denoiser, lambda path: 0.05 * path.sum(), iterations=1) if guided else None
    one = jax.jit(jax.vmap(lambda key: diffusion.sample(key, denoiser, (16,), sampler=diffusion.DDPM(), **options)))
    plain = np.asarray(one(jax.random.split(jax.random.key(0), 40_000)))
    kept = plain[(plain > 0).all(axis=1)]

    def positive(path):
        return jnp.where((path > 0).all(), 0.0, -jnp.inf)

    options |= {"num_particles": 10_000, "proposal": proposal}
    particles = diffusion.sample_smc(jax.random.key(1), denoiser, (16,), positive, **options)
    assert particles.samples.min() > 0
    assert np.abs((particles.samples.mean(axis=0) - kept.mean(axis=0)) / kept.std(axis=0)).max() < 0.15
    assert np.exp(particles.log_evidence) == pytest.approx(len(kept) / len(plain), rel=0.15)
