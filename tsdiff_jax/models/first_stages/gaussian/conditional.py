"""The first stage for gaps: the exact conditional of a Gaussian vector autoregression."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import FirstStage, with_fitted
from tsdiff_jax.models.first_stages.gaussian.autoregression import first_guess, first_order, fit_autoregression
from tsdiff_jax.models.first_stages.gaussian.banded import Factor
from tsdiff_jax.models.first_stages.gaussian.warp import fit_warp, no_warp, unwarp, warp
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.stages import ClosedFormStage, Stage
from tsdiff_jax.series import Window, interpolate

_exactly = functools.partial(jax.default_matmul_precision, "highest")  # accelerators would round the factor


class GaussianBijector(NamedTuple):
    """Maps the hidden cells to and from white noise."""

    fitted: Params
    factor: Factor
    hidden: Array
    mean: Array  # warped
    features: Array
    standardised_residual: Array  # how far each observation lies below what all else implies, in deviations

    def encode(self, values: Array) -> Array:
        deviations = jnp.where(self.hidden, warp(self.fitted["warp"], values) - self.mean, 0)
        with _exactly():
            return self._as_steps(self.factor.whiten(_as_blocks(deviations, self.factor.inverse)))

    def decode(self, residual: Array) -> Array:
        white = _as_blocks(jnp.where(self.hidden, residual, 0), self.factor.inverse)
        with _exactly():
            return unwarp(self.fitted["warp"], self.mean + self._as_steps(self.factor.colour(white)))

    def respond(self, change: Array) -> Array:
        """Return the change of the mean if the observations rose by so many deviations."""
        return self._follow(_as_blocks(change * ~self.hidden, self.factor.inverse) / _inverse_std(self.fitted))

    def given(self, values: Array) -> "GaussianBijector":
        """Return the guess for other `values` in the observed cells. Only its mean changes."""
        change = jnp.where(self.hidden, 0, warp(self.fitted["warp"], jnp.where(self.hidden, 0, values)) - self.mean)
        return self._replace(mean=self.mean + change + self._follow(_as_blocks(change, self.factor.inverse)))

    def moved(self, shift: Array) -> "GaussianBijector":
        """Return the guess with `shift` added to the mean of the hidden cells."""
        return self._replace(mean=self.mean + self.hidden * shift)

    def _follow(self, moved: Array) -> Array:
        seen = _as_blocks(~self.hidden, self.factor.inverse)
        with _exactly():
            pulled = _grad_log_prob(self.fitted, 0 * moved, moved)
            return self._as_steps(self.factor.colour(self.factor.solve(jnp.where(seen, 0, pulled))))

    def _as_steps(self, blocks: Array) -> Array:
        return blocks.reshape(-1, self.mean.shape[1])[-len(self.mean) :]


@dataclass(frozen=True)
class GaussianConditional(FirstStage):
    """Conditions all hidden cells of a window on all observed ones, across time and channels.

    Args:
        lags: the order of the autoregression. Time for each step grows as lags² × channels³.
        rows: how many steps it learns from, which sets how far the regression is shrunk.
        rounds: of drawing the training data's own gaps and fitting. Data with no gaps needs one.
        cells: about how many values each round looks at.
    """

    lags: int = 2
    rows: int = 10_000
    rounds: int = 4
    cells: int = 400_000

    def __post_init__(self) -> None:
        if self.lags < 1:
            raise InputError(f"lags must be positive, got {self.lags}.")

    def init(self, key: Array, window: Window) -> Params:
        channels, drivers = window.values.shape[1], jax.eval_shape(_drivers, window).shape[1]
        white = first_order(np.zeros(channels), np.eye(channels), self.lags, drivers)
        return jax.tree.map(jnp.asarray, white | {"warp": no_warp(channels), "apart": np.eye(channels)})

    def stages(self) -> tuple[Stage, ...]:
        em_round = ClosedFormStage(self._refit, self.cells, prepare=self._completed)
        return ClosedFormStage(self._start, self.cells), *[em_round] * self.rounds

    def guess(self, params: Params, window: Window) -> GaussianBijector:
        return self.conditional(params, window)

    def conditional(self, params: Params, window: Window) -> GaussianBijector:
        """Return the exact Gaussian conditional of the hidden cells, which a subclass may refine in `guess`."""
        fitted = params["first_stage"]
        own, earlier, opening = fitted["own"], fitted["earlier"], fitted["opening"]
        steps, channels = window.values.shape
        # Solving for the departure from straight lines keeps rounding errors small.
        lines, bridge = interpolate(warp(fitted["warp"], window.shown), window.observed)
        hidden = ~_as_blocks(window.observed, own)
        with _exactly():
            drive = _as_blocks(_drivers(window) @ fitted["drive"], own)
            pull = functools.partial(_grad_log_prob, fitted, drive)
            from_own, from_later = own.T @ own, earlier.T @ earlier
            first = opening.T @ opening + from_later * (len(hidden) > 1)
            # Batched LAPACK calls hang in jaxlib 0.10 when two CPU devices make them at once.
            factor = parallel.one_at_a_time(Factor.of)(first, from_own + from_later, from_own, own.T @ earlier, hidden)
            start = _as_blocks(lines, own)
            mean = start + factor.colour(factor.solve(jnp.where(hidden, pull(start), 0)))
            sharpness = _inverse_std(fitted)
            blocks = mean, pull(mean) / sharpness, jnp.diagonal(factor.inverse, axis1=1, axis2=2) * sharpness
        mean, standardised_residual, posterior_std = (part.reshape(-1, channels)[-steps:] for part in blocks)
        departure = (lines - mean) * sharpness[:channels] / posterior_std
        features = _features(mean, departure, standardised_residual, posterior_std, bridge, window)
        return GaussianBijector(fitted, factor, ~window.observed, mean, features, standardised_residual)

    def truth(self, params: Params, key: Array, window: Window) -> Array:
        known = window.replace(observed=window.observed | window.scored)
        drawn = self.conditional(params, known).decode(jax.random.normal(key, window.values.shape))
        return jnp.where(known.observed, window.truth, drawn)

    def _start(self, params: Params, windows: Window) -> Params:
        """Begin with the right variances and correlations, which rounds of EM would be slow to reach."""
        values = np.asarray(windows.values)
        shape = fit_warp(values)
        start = first_guess(warp(shape, values), self.lags, len(params["first_stage"]["drive"]), self.rows)
        return with_fitted(params, **start, warp=shape)

    def _completed(self, params: Params, window: Window, number: Array) -> tuple[Array, ...]:
        completed = warp(params["first_stage"]["warp"], self.truth(params, jax.random.key(number), window))
        return completed, _drivers(window), window.live

    def _refit(self, params: Params, completed: tuple[np.ndarray, ...]) -> Params:
        """The M step of stochastic EM, on windows whose own gaps were drawn from the last fit."""
        values, drivers, live = completed
        if not (live[:, self.lags :] & live[:, : -self.lags]).any():
            raise InputError(f"No training window has more than {self.lags} steps, which is the number of lags.")
        return with_fitted(params, **self._autoregression(params, values, drivers, live))

    def _autoregression(self, params: Params, values: np.ndarray, *others: np.ndarray) -> Params:
        drivers, live = others
        return fit_autoregression(values, drivers, live, self.lags, min(self.rows, int(live.sum())))


def _grad_log_prob(fitted: Params, drive: Array, blocks: Array) -> Array:
    """Return the gradient of the log density."""
    own, earlier, opening = fitted["own"], fitted["earlier"], fitted["opening"]
    noise = blocks[1:] @ own.T + blocks[:-1] @ earlier.T - drive[1:]
    return -jnp.concatenate([blocks[:1] @ opening.T @ opening, noise @ own]).at[:-1].add(noise @ earlier)


def _inverse_std(fitted: Params) -> Array:
    """Return one over each cell's deviation, given all others."""
    return jnp.sqrt((fitted["own"] ** 2 + fitted["earlier"] ** 2).sum(axis=0))


def _as_blocks(steps: Array, square: Array) -> Array:
    """Regroup `(time, channel)` into rows as long as `square`'s.

    The padding goes in front: a cell's draw depends on the noise of later cells, so earlier ones need none.
    """
    return jnp.pad(steps.ravel(), (-steps.size % square.shape[-1], 0)).reshape(-1, square.shape[-1])


def _drivers(window: Window) -> Array:
    """A constant, the covariates, and those of the step before, so that an effect need not persist."""
    covariates = covariate_features(window)
    earlier = jnp.concatenate([covariates[:1], covariates[:-1]])
    return jnp.column_stack([jnp.ones(len(covariates)), covariates, covariates - earlier])


def rolling_sum(cells: Array, reach: int) -> Array:
    """Sum each channel over the steps within `reach`."""
    return jax.lax.reduce_window(cells, 0.0, jax.lax.add, (2 * reach + 1, 1), (1, 1), "SAME")


def _features(
    mean: Array, departure: Array, standardised_residual: Array, posterior_std: Array, bridge: Array, window: Window
) -> Array:
    """Describe each cell, above all by how surprising the observations near it were."""
    seen = window.observed.astype(mean.dtype)
    standardised_residual = seen * jnp.clip(standardised_residual, -8, 8)

    size, size_across, seen_across = (
        jnp.abs(standardised_residual),
        jnp.abs(standardised_residual).sum(1, keepdims=True),
        seen.sum(1, keepdims=True),
    )
    nearby = [(size, seen, 2), (size, seen, 10), (size_across, seen_across, 0), (size_across, seen_across, 4)]
    volatility = [
        jnp.log((rolling_sum(total, reach) + 0.5) / (rolling_sum(count, reach) + 1)) for total, count, reach in nearby
    ]
    around = jnp.pad(standardised_residual, ((1, 1), (0, 0)))
    parts = [
        jnp.tanh(mean / 3) * 3,
        jnp.tanh(departure / 4) * 2,
        jnp.log(posterior_std),
        jnp.log1p(jnp.minimum(bridge, 20)),
        seen_across / seen.shape[1],
        around[:-2] / 2,
        around[2:] / 2,
        *volatility,
    ]
    return jnp.stack(jnp.broadcast_arrays(*parts), axis=-1)
