"""From a window's observations to a hidden state at any time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import ode, parallel
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.dhs.attention import Keys
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.models.recipes import DataStats
from tsdiff_jax.nn import GRU, MLP, Dense, apply, precision
from tsdiff_jax.nn.hippo import legs
from tsdiff_jax.series import Window

FIRST, LAST = 1.0, 10.0  # the model's own time, which avoids 0, where HiPPO is singular


class Rows(NamedTuple):
    """A window as an encoder reads it."""

    inputs: Array
    valid: Array
    times: Array  # from FIRST to LAST


def time_features(time: Array) -> Array:
    angles = time[..., None] * (np.pi / (LAST - FIRST) * 2.0 ** np.arange(4)).astype(np.float32)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Encoder(nn.Module):
    """Returns `(head, feature, row)`, with each head of each row scaled to unit size."""

    size: int
    heads: int

    @nn.compact
    def __call__(self, rows: Rows) -> Array:
        output = Dense(self.size, "he", zero_bias=True, exact=True)
        encoded = output(GRU(self.size)(rows.inputs, rows.valid)).reshape(len(rows.valid), self.heads, -1)
        return jnp.moveaxis(encoded * jax.lax.rsqrt((encoded**2).mean(axis=-1, keepdims=True) + 1e-6), 0, -1)


@dataclass(frozen=True)
class HiddenState:
    """Attention over the encoded observations, whose output follows an ODE, and a HiPPO memory of it.

    Args:
        span: the duration of a window, in the units of its times. A longer window is squeezed into it.
        start: the time at which every window starts; by default that of its first observation.
        size: of the state. Each head's part should be well below the usual number of observed rows.
        heads: of the attention.
        width: of the networks in the field.
        dynamics: "hoyer" integrates the state and recovers the query from it. "exact" integrates the query.
        memory: Legendre coefficients in the HiPPO memory; 0 leaves it out.
        steps: of the solver. With a memory they are even in log time, and should number about memory².
        solver: the method.
    """

    span: float = 1.0
    start: float | None = None
    size: int = 8
    heads: int = 1
    width: int = 32
    dynamics: Literal["hoyer", "exact"] = "hoyer"
    memory: int = 16
    steps: int = 256
    solver: Literal["heun", "rk4"] = "rk4"

    def __post_init__(self) -> None:
        if self.dynamics not in ("hoyer", "exact") or self.solver not in ("heun", "rk4"):
            raise InputError(f"dynamics is hoyer or exact, and solver heun or rk4; got {self.dynamics}, {self.solver}.")
        if self.size % self.heads or not self.span > 0:
            raise InputError(f"size ({self.size}) must be a multiple of heads, and span ({self.span}) positive.")

    @classmethod
    def sized_for(cls, data: DataStats, length: int) -> "HiddenState":
        """Return a small state whose span covers nearly all windows of `length` rows."""
        assert data.timing
        whole = length >= data.longest
        span = data.timing.span(length, 1.0 if whole else 0.95)
        if data.timing.horizon > span:
            raise InputError("The horizon is longer than the series, or than their context. Shorten it.")
        start = 0.0 if whole and data.timing.from_origin and not data.timing.horizon else None
        return cls(span, start, size=32 if data.channels > 8 else 16, heads=4, width=48, memory=6, steps=32)

    def rows(self, window: Window) -> Rows:
        """Return the encoder's inputs, and the window's times on the model's own clock."""
        valid = window.observed.any(axis=1)
        start = jnp.where(valid, window.times, jnp.inf).min() if self.start is None else self.start
        elapsed = jnp.where(window.live & (window.times > start), window.times - start, 0)
        times = FIRST + (LAST - FIRST) * elapsed / jnp.maximum(elapsed.max(), self.span)
        parts = [squash(window.shown), window.observed, time_features(times), squash(covariate_features(window))]
        return Rows(jnp.hstack(parts), valid, times)

    def init(self, key: Array, rows: Rows) -> Params:
        """Return new weights of the encoder and of the vector field."""
        keys, (velocity, drive) = jax.random.split(key, 4), self._networks()
        weights = {
            "encoder": Encoder(self.size, self.heads).init(keys[0], rows),
            "velocity": velocity.init(keys[1], jnp.zeros(2 * self.size + 8)),
        }
        if self.memory:
            weights["drive"] = drive.init(keys[2], jnp.zeros(2 * self.memory + self.size))
            weights["signal"] = Dense(1).init(keys[3], jnp.zeros(self.memory))
        return {name: part["params"] for name, part in weights.items()}

    def at(self, weights: Params, rows: Rows, times: Array) -> Array:
        """Return `(time, feature)`: the state, the memory and its driver, at any of the model's own times."""
        encoded = apply(Encoder(self.size, self.heads), weights["encoder"], rows)
        keys, exact, (velocity, drive) = Keys.of(encoded, rows.valid), self.dynamics == "exact", self._networks()
        transition, inlet = (part.astype(np.float32) for part in legs(self.memory))

        @precision("float32")  # it is part of a solve, and too narrow for tensor cores
        def field(time: Array, y: tuple[Array, ...], _: None) -> tuple[Array, ...]:
            if exact:
                query, state = y[0], keys.state(keys.attend(y[0]))
            else:
                state, (shares, query) = y[0], keys.recover(y[0])
            inputs = jnp.concatenate([query.ravel(), state.ravel(), time_features(time)])
            rate = apply(velocity, weights["velocity"], inputs)
            rate = rate.reshape(self.heads, -1)
            if not exact:
                shares = jax.nn.relu(shares)  # negative weights could make the covariance indefinite
                rate = keys.rate(shares / jnp.maximum(shares.sum(axis=-1, keepdims=True), 1), rate)
            if not self.memory:
                return (rate,)
            signal = apply(Dense(1), weights["signal"], y[2])
            driven = apply(drive, weights["drive"], jnp.concatenate([y[2], y[1], state.ravel()]))
            return rate, (transition @ y[1] + inlet * signal) / time, driven

        first = encoded[..., rows.valid.argmax()] * rows.valid.any()
        y0 = first if exact else keys.state(keys.attend(first)), *[jnp.zeros(self.memory)] * (2 if self.memory else 0)
        span = FIRST, LAST, self.steps + 1
        grid = np.geomspace(*span) if self.memory else np.linspace(*span)
        solution = ode.solve(
            ode.ODETerm(field),
            ode.RK4() if self.solver == "rk4" else ode.Heun(),
            FIRST,
            LAST,
            parallel.varying_like(encoded, y0),
            controller=ode.StepTo(grid),
            saveat=ode.SaveAt(dense=True),
        )
        moving, *others = jax.vmap(solution.evaluate)(times.clip(FIRST, LAST))
        states = jax.vmap(lambda query: keys.state(keys.attend(query)))(moving) if exact else moving
        return jnp.hstack([states.reshape(len(times), -1), *others])

    def _networks(self) -> tuple[MLP, MLP]:
        return MLP((self.width, self.width, self.size), jnp.tanh), MLP((self.width, self.memory), jnp.tanh)


def squash(values: Array) -> Array:
    """Leave standardised values nearly as they are, and keep a wild one within a network's reach."""
    return 2 * jnp.arcsinh(values / 2)
