"""Guidance: each function maps a denoiser to a denoiser, so samplers and models need not know of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax.diffusion.schedules import Denoiser, Level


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


def favour(denoiser: Denoiser, log_weight: Callable[[Array], Array], *, iterations: int = 8) -> Denoiser:
    """Tilt the distribution by `exp(log_weight(clean))`, for any twice differentiable scalar function.

    Each estimate takes a Newton step on the weight, under the Gaussian that the denoiser's Jacobian implies, and the
    step is shortened until it helps. That is exact for Gaussian data and a quadratic `log_weight`, given one of the
    `iterations` for each direction that the weight bends. Each costs about one network call. For a weight with several
    peaks or a hard edge, use `sample_smc`.
    """

    def denoise(noisy: Array, level: Level) -> Array:
        clean, jacobian = jax.linearize(lambda noisy: denoiser(noisy, level), noisy)
        gradient, hessian = jax.linearize(jax.grad(log_weight), clean)
        move, pull = _newton(lambda part: level.noise**2 / level.signal * jacobian(part), hessian, gradient, iterations)
        shares = jnp.append(0.5 ** jnp.arange(12.0), 0)
        gains = jax.vmap(lambda share: log_weight(clean + share * move))(shares) - shares**2 * jnp.vdot(move, pull) / 2
        # Near the answer the gains differ by rounding alone, and the whole step is right.
        gains = jnp.nan_to_num(gains, nan=-jnp.inf)
        return clean + shares[jnp.argmax(gains >= gains.max() - 1e-5 * jnp.abs(gains.max()))] * move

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


def _newton(
    covariance: Callable[[Array], Array], hessian: Callable[[Array], Array], gradient: Array, iterations: int
) -> tuple[Array, Array]:
    """Solve `(1 / covariance - hessian) move = gradient`, and return `move` and `move / covariance`.

    These are conjugate gradients preconditioned by the covariance, which is never inverted: each direction is kept with
    its preimage. A direction in which the weight curves upwards is taken as flat.
    """

    def step(carry: Any, _: None) -> tuple[Any, None]:
        move, pull, residual, direction, preimage, before = carry
        spread = covariance(residual)
        size = jnp.vdot(residual, spread)
        kept = size / jnp.where(before > 1e-20, before, jnp.inf)
        direction, preimage = spread + kept * direction, residual + kept * preimage
        bent = -hessian(direction)
        moved = preimage + jnp.where(jnp.vdot(direction, bent) > 0, bent, 0)
        curvature = jnp.vdot(direction, moved)
        length = size.clip(0) / jnp.where(curvature > 1e-20, curvature, jnp.inf)
        return (
            move + length * direction,
            pull + length * preimage,
            residual - length * moved,
            direction,
            preimage,
            size,
        ), None

    zeros = jnp.zeros_like(gradient)
    return jax.lax.scan(step, (zeros, zeros, gradient, zeros, zeros, zeros.sum()), length=iterations)[0][:2]
