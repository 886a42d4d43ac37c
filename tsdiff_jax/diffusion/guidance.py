"""Guidance: each function maps a denoiser to a denoiser, so samplers and models need not know of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.diffusion.reverse import Denoiser
from tsdiff_jax.diffusion.schedules import Level


def condition_on(
    denoiser: Denoiser, measure: Callable[[Array], Array], measured: Array, *, noise: float = 1e-2, iterations: int = 16
) -> Denoiser:
    """Condition on `measure(clean) = measured`, give or take `noise` (Rozet et al. 2024, arXiv:2405.13712).

    The denoiser's Jacobian is the covariance of its estimate, so this is a Kalman update at each level. It is exact
    for Gaussian data and a linear `measure`, given enough `iterations` of conjugate gradients. Each of those costs
    about one network call.

    Example:
        >>> from tsdiff_jax import diffusion
        >>> summing_to_8 = condition_on(lambda noisy, level: level.signal * noisy, jnp.sum, 8.0)
        >>> path = diffusion.sample(jax.random.key(0), summing_to_8, (4,), schedule=diffusion.CosineSchedule())
        >>> round(float(path.sum()))
        8
    """

    def denoise(noisy: Array, level: Level) -> Array:
        clean, jacobian = jax.linearize(lambda noisy: denoiser(noisy, level), noisy)
        expected, forward = jax.linearize(measure, clean)
        backward = jax.linear_transpose(forward, clean)

        def gain(weights: Array) -> Array:
            return level.noise**2 / level.signal * jacobian(*backward(weights))

        def covariance(weights: Array) -> Array:
            return forward(gain(weights)) + noise**2 * weights

        return clean + gain(_solve(covariance, measured - expected, iterations))

    return denoise


def keep_observed(
    denoiser: Denoiser,
    values: Array,
    observed: Array,
    *,
    decode: Callable[[Array], Array] = lambda clean: clean,
    noise: float = 1e-2,
    iterations: int = 16,
) -> Denoiser:
    """Condition on `values` where `observed`, so that a model of whole windows can fill gaps and forecast.

    `decode` maps the denoiser's space to that of the values. The other options are those of `condition_on`.
    """
    shown = jnp.where(observed, values, 0)
    return condition_on(
        denoiser, lambda clean: jnp.where(observed, decode(clean), 0), shown, noise=noise, iterations=iterations
    )


def favour(denoiser: Denoiser, log_weight: Callable[[Array], Array]) -> Denoiser:
    """Tilt the distribution by `exp(log_weight(clean))`, for any differentiable scalar function (Chung et al. 2023).

    It is exact for Gaussian data and a linear `log_weight`. For a sharp penalty use `condition_on`, which is stable.
    """

    def denoise(noisy: Array, level: Level) -> Array:
        clean, pull_back = jax.vjp(lambda noisy: denoiser(noisy, level), noisy)
        return clean + level.noise**2 / level.signal * pull_back(jax.grad(log_weight)(clean))[0]

    return denoise


def classifier_free(conditional: Denoiser, unconditional: Denoiser, weight: float) -> Denoiser:
    """Move `weight` of the way from one to the other (Ho and Salimans 2022). Above 1 it narrows the distribution."""
    return lambda noisy, level: weight * conditional(noisy, level) + (1 - weight) * unconditional(noisy, level)


def _solve(matrix: Callable[[Array], Array], right: Array, iterations: int) -> Array:
    """Conjugate gradients that keep their best iterate, since a network's Jacobian is not quite a covariance."""

    def step(carry: Any, _: None) -> tuple[Any, None]:
        solution, residual, direction, best, least = carry
        moved, before = matrix(direction), jnp.vdot(residual, residual)
        curvature = jnp.vdot(direction, moved)
        length = jnp.where(curvature > 1e-20, before / jnp.maximum(curvature, 1e-20), 0)
        solution, residual = solution + length * direction, residual - length * moved
        after = jnp.vdot(residual, residual)
        direction = residual + after / jnp.maximum(before, 1e-20) * direction
        return (
            solution,
            residual,
            direction,
            jnp.where(after < least, solution, best),
            jnp.minimum(after, least),
        ), None

    zeros = jnp.zeros_like(right)
    return jax.lax.scan(step, (zeros, right, right, zeros, jnp.vdot(right, right)), length=iterations)[0][3]
