"""Samplers against distributions whose exact denoiser is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tsdiff_jax import InputError, diffusion
from tsdiff_jax.diffusion import DDIM, DDPM, DPMSolver

KEY = jax.random.key(0)
FINE = diffusion.CosineSchedule(1000)
SAMPLERS = [DDPM(100), DDIM(100), DDIM(100, eta=0.5), DPMSolver(100), DPMSolver(100, stochastic=True)]
SAMPLERS += [diffusion.Heun(50), diffusion.PredictorCorrector(100)]
CONTINUOUS = [diffusion.VPSchedule(), diffusion.VESchedule(), diffusion.EDMSchedule(), diffusion.FlowSchedule()]
CASES = [(sampler, FINE) for sampler in SAMPLERS] + [(DPMSolver(120), schedule) for schedule in CONTINUOUS]
CASES += [
    (diffusion.ProbabilityFlow(100, diffusion.LogSNRGrid(highest=400)), CONTINUOUS[3]),
    (DDPM(300), CONTINUOUS[0]),
]
SCHEDULES = [
    diffusion.LinearSchedule(),
    diffusion.QuadraticSchedule(),
    diffusion.CosineSchedule(),
    diffusion.VarianceExplodingSchedule(),
    *CONTINUOUS,
]


def gaussian(mean, deviation):
    def denoise(noisy, level):
        gain = level.signal * deviation**2 / (level.signal**2 * deviation**2 + level.noise**2)
        return mean + gain * (noisy - level.signal * mean)

    return denoise


@pytest.mark.parametrize(("sampler", "schedule"), CASES, ids=repr)
def test_a_correlated_gaussian_is_recovered(sampler, schedule):
    mean, covariance = np.array([4.0, -1.0]), np.array([[9.0, 2.4], [2.4, 1.0]])
    variances, axes = np.linalg.eigh(covariance)
    along_axes = gaussian(mean @ axes, np.sqrt(variances))
    draws = diffusion.sample(
        KEY,
        lambda noisy, level: along_axes(noisy @ axes, level) @ axes.T,
        (40_000, 2),
        schedule=schedule,
        sampler=sampler,
    )
    draws, deviation = np.asarray(draws, float), np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(0) - mean) / deviation).max() < 0.05
    np.testing.assert_allclose(draws.std(0), deviation, rtol=0.05)
    np.testing.assert_allclose(np.quantile(draws, 0.01, axis=0) - mean, stats.norm.ppf(0.01) * deviation, rtol=0.05)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.8, abs=0.02)


@pytest.mark.long
@pytest.mark.parametrize(("sampler", "schedule"), CASES, ids=repr)
def test_a_mixture_of_two_modes_is_recovered(sampler, schedule):
    shares, modes, width = np.array([0.3, 0.7]), np.array([-2.0, 1.5]), 0.5

    def denoise(noisy, level):
        variance = level.signal**2 * width**2 + level.noise**2
        chances = jax.nn.softmax(np.log(shares) - (noisy - level.signal * modes) ** 2 / (2 * variance))
        return (chances * gaussian(modes, width)(noisy, level)).sum(axis=1, keepdims=True)

    draws = np.asarray(diffusion.sample(KEY, denoise, (40_000, 1), schedule=schedule, sampler=sampler), float)
    mean = shares @ modes
    deviation = np.sqrt(shares @ (modes - mean) ** 2 + width**2)
    assert abs(draws.mean() - mean) < 0.05 * deviation
    assert draws.std() == pytest.approx(deviation, rel=0.05)
    assert np.quantile(draws, 0.01) == pytest.approx(stats.norm.ppf(0.01 / 0.3, -2, width), rel=0.05)
    assert (draws < -0.25).mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
def test_the_default_sampler_keeps_the_spread_of_centred_gaussians(schedule):
    deviations = np.geomspace(0.2, 3, 9)
    path = diffusion.sample(KEY, gaussian(0, deviations), (4, 9), schedule=schedule, return_path=True)
    # The solver is linear here, so one draw's ratio to its own standardised start is the exact spread.
    first = schedule.level(DPMSolver().levels(schedule)[0])
    spread = path[-1] / path[0] * np.hypot(first.signal, first.noise)
    np.testing.assert_allclose(spread, np.tile(deviations, (4, 1)), rtol=0.07)


@pytest.mark.parametrize(("rule", "order"), [(DDIM, 1), (DPMSolver, 2), (diffusion.Heun, 2)])
def test_deterministic_samplers_converge_at_their_order(rule, order):
    schedule, deviation = diffusion.VarianceExplodingSchedule(257, 1e-3, 20.0), 0.7
    exact = deviation / np.hypot(deviation, 20.0)
    errors = []
    for stride in (8, 4, 2):
        sampler = rule(grid=tuple(range(256, -1, -stride)))
        end = diffusion.sample(KEY, gaussian(0, deviation), (1,), schedule=schedule, sampler=sampler, start=jnp.ones(1))
        errors.append(abs(float(end[0]) - exact))
    assert np.polyfit(np.log([8, 4, 2]), np.log(errors), 1)[0] == pytest.approx(order, abs=0.15)


def test_ddpm_is_the_published_recursion():
    schedule, betas = diffusion.LinearSchedule(10, 0.01, 0.3), np.linspace(0.01, 0.3, 10)
    kept = np.cumprod(1 - betas)
    earlier = np.append(1, kept[:-1])
    signal, noise = (np.append(scale[::-1], end) for scale, end in zip(schedule.scales(), (1, 0), strict=True))
    weights = DDPM().weights(signal, noise)
    np.testing.assert_allclose(weights.estimate[::-1], np.sqrt(earlier) * betas / (1 - kept))
    np.testing.assert_allclose(weights.state[::-1], np.sqrt(1 - betas) * (1 - earlier) / (1 - kept), atol=1e-12)
    np.testing.assert_allclose(weights.fresh_noise[::-1] ** 2, betas * (1 - earlier) / (1 - kept), atol=1e-12)


def test_a_learned_variance_makes_few_ddpm_steps_exact():
    def with_variance(noisy, level):
        variance = 0.25 * level.noise**2 / (0.25 * level.signal**2 + level.noise**2)
        return diffusion.Estimate(gaussian(0, 0.5)(noisy, level), variance * jnp.ones_like(noisy))

    plain, learned = (
        diffusion.sample(KEY, denoiser, (40_000,), schedule=FINE, sampler=DDPM(4)).std()
        for denoiser in (gaussian(0, 0.5), with_variance)
    )
    assert plain < 0.4
    assert learned == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
@pytest.mark.parametrize("kind", ["Noise", "Clean", "Velocity", "Score", "Flow", "EDM"])
def test_every_parameterisation_inverts_its_target(schedule, kind):
    parameterisation, level = getattr(diffusion, f"Predict{kind}")(), schedule.level(20)
    clean, epsilon = np.random.default_rng(0).normal(size=(2, 6))
    output = parameterisation.target(clean, epsilon, level)
    noisy = level.signal * clean + level.noise * epsilon
    np.testing.assert_allclose(parameterisation.to_clean(output, noisy, level), clean, atol=1e-5)


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [(diffusion.MSE(), [0.25, 9]), (diffusion.L1(), [0.5, 3]), (diffusion.Huber(), [0.125, 2.5])],
)
def test_a_loss_averages_its_penalty_over_the_scored_cells(penalty, expected):
    process = diffusion.Process(parameterisation=diffusion.PredictClean(), penalty=penalty, weighting=lambda level: 2.0)
    clean, scored = jnp.array([0.5, -3, 100]), jnp.array([True, True, False])
    assert process.loss(KEY, lambda noisy, level: 0 * noisy, clean, scored) == pytest.approx(sum(expected))


@pytest.mark.parametrize("sampler", [DDIM(51), DDIM(grid=(3, 7)), DDIM(grid=(50, 1)), DDIM(3, grid=(9, 1))], ids=repr)
def test_a_grid_that_does_not_fit_the_schedule_is_refused(sampler):
    with pytest.raises(InputError):
        sampler.levels(diffusion.QuadraticSchedule())


@pytest.mark.parametrize(
    "sampler",
    [
        diffusion.DDPM(100),
        diffusion.DDIM(100),
        diffusion.DPMSolver(100),
        diffusion.DPMSolver(100, stochastic=True),
        diffusion.ProbabilityFlow(100),
        *(diffusion.Leap(calls, deviation=3.0) for calls in (1, 2, 3)),
    ],
)
def test_no_sampler_bends_a_wide_gaussian_far_from_zero(sampler):
    def exact(noisy, level):
        return 4 + 9 * level.signal * (noisy - 4 * level.signal) / (9 * level.signal**2 + level.noise**2)

    drawn = diffusion.sample(jax.random.key(0), exact, (20_000,), schedule=diffusion.CosineSchedule(), sampler=sampler)
    assert drawn.mean() == pytest.approx(4, abs=0.15)
    assert drawn.std() == pytest.approx(3, rel=0.05)


@pytest.mark.long
@pytest.mark.parametrize("rule", [DDPM, DDIM, DPMSolver, diffusion.Leap, diffusion.Heun])
def test_sampling_is_differentiable_by_the_grid_and_the_schedule(rule):
    @jax.jit
    def spread(middle, last_beta):
        sampler, schedule = rule(grid=jnp.array([70, middle, 12, 3])), diffusion.VPSchedule(last_beta=last_beta)
        return diffusion.sample(KEY, gaussian(0, 0.5), (50,), schedule=schedule, sampler=sampler).std()

    differences = spread(35.5, 20.0) - spread(34.5, 20.0), spread(35.0, 20.5) - spread(35.0, 19.5)
    np.testing.assert_allclose(jax.grad(spread, (0, 1))(35.0, 20.0), differences, rtol=0.02, atol=2e-6)


def test_a_long_samplers_gradient_is_right_and_keeps_a_tenth_of_the_memory(monkeypatch):
    def gradient():
        def total(weights):
            def denoise(noisy, level):
                return jnp.tanh(noisy[:, None] * weights).mean(axis=1)

            return diffusion.sample(KEY, denoise, (20,), schedule=FINE, sampler=DDPM()).sum()

        compiled = jax.jit(jax.grad(total)).lower(weights := jnp.linspace(0, 1, 64)).compile()
        return compiled(weights), compiled.memory_analysis().temp_size_in_bytes

    found, memory = gradient()
    monkeypatch.setattr(diffusion.reverse, "_MOST_STORED_STEPS", 1000)
    wanted, stored = gradient()
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-5)
    assert memory < stored / 10


def test_a_level_between_two_interpolates_a_table_and_a_sampler_must_have_a_step():
    level = diffusion.FlowSchedule(3).level(np.array([0.0, 1.25, 2.0]))
    np.testing.assert_allclose(level.look_up(jnp.array([[1.0], [2.0], [6.0]])), [[1], [3], [6]])
    with pytest.raises(InputError, match="must define step"):
        diffusion.sample(KEY, gaussian(0, 1), (1,), schedule=FINE, sampler=diffusion.Sampler(3))
