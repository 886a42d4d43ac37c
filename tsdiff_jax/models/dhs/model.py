"""DHS with a head that draws values at any times."""

from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.models.dhs.anchors import Anchors, find_anchors
from tsdiff_jax.models.dhs.noise import draw_noise, fit_noise, no_dependence
from tsdiff_jax.models.dhs.state import HiddenState, squash, time_features
from tsdiff_jax.models.inputs import check_inputs, covariate_features, record_inputs
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params, SamplingModel
from tsdiff_jax.models.recipes import DataStats, Job, Recipe
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage, StagedModel
from tsdiff_jax.nn import Dense, apply, init
from tsdiff_jax.series import Window, some_cells
from tsdiff_jax.stats.calibration import relative_spread
from tsdiff_jax.stats.marginals import Marginals

_CELLS_LEARNED = 192
_WHOLE_ROWS = 256  # many items up to this length are read whole


class ValueHead(nn.Module):
    """Gives some cells their distributions, from the state at their steps."""

    width: int
    channels: int

    @nn.compact
    def __call__(self, by_step: Array, anchors: Anchors | None, step: Array, channel: Array) -> Marginals:
        own = jax.nn.one_hot(channel, self.channels)
        hidden = Dense(self.width, "he")(by_step)[step] * (1 + Dense(self.width, "zero", False, exact=True)(own))
        hidden += Dense(self.width, use_bias=False, fan_in=4)(own)
        if anchors is not None:
            hidden += Dense(self.width, use_bias=False)(anchors.features)
        hidden = nn.relu(Dense(self.width, "he")(nn.relu(hidden)))
        shape = Dense(3, "zero", zero_bias=True, exact=True)(hidden)
        below, above = 0.005 + 0.5 * jnp.exp(6 * jnp.tanh(shape[:, :2] / 4)).T
        median = Dense(1, "zero" if anchors else "default", zero_bias=True, exact=True)(hidden)[:, 0]
        if anchors is not None:
            gates = Dense(anchors.moves.shape[-1], "zero", zero_bias=True, exact=True)(hidden)
            median = anchors.line + (gates * anchors.moves).sum(axis=-1) + median * (below + above) / 2
        return Marginals(median, below, above, jax.nn.sigmoid(shape[:, 2]) + 0.01)


@dataclass(frozen=True)
class DHS(MixedPrecision, SamplingModel, StagedModel, HasFootprint):
    """Draws a window's target cells, whose `times` may be any rising numbers.

    Args:
        state: the encoder and the ODE.
        width: of the head.
        anchored: the head corrects simple fills. Without them it reads the state alone, as published.
        cells: about how many values calibration looks at.
    """

    state: HiddenState = HiddenState()
    width: int = 32
    anchored: bool = True
    cells: int = 4_000_000

    jobs: ClassVar[tuple[Job, ...]] = ("forecast", "impute")
    reads_real_times: ClassVar[bool] = True

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a small model. It reads many short items whole, and others in windows of at least three horizons."""
        assert data.timing
        whole, wanted = data.longest <= _WHOLE_ROWS and len(data.timing.clocks) >= 10, 64
        while wanted < 512 and data.timing.span(wanted, 0.5) < 3 * data.timing.horizon:
            wanted *= 2
        length = data.context or (parallel.bucket(data.longest) if whole else min(wanted, max(data.longest // 2, 8)))
        model = cls(HiddenState.sized_for(data, length), 64, cells=min(4 * data.rows * data.channels, 4_000_000))
        settings = Settings(data.updates(1500), 16, learning_rate=4e-3, validation_windows=128, validations=10)
        return Recipe(model, length, settings, shared_scale=whole)

    def init(self, key: Array, window: Window) -> Params:
        channels, (state_key, head_key) = window.values.shape[1], jax.random.split(key)
        network = {"state": self.state.init(state_key, self.state.rows(window))}
        inputs = jax.eval_shape(self._head_inputs, network, window, jnp.zeros(1, int))
        network["head"] = init(ValueHead(self.width, channels), head_key, *jax.tree.map(jnp.zeros_like, inputs))
        fitted = {"widening": jnp.ones(()), "noise": no_dependence(channels)}
        return fitted | {"inputs": record_inputs(window), "network": network}

    def stages(self) -> tuple[Stage, ...]:
        return (
            GradientStage(self.loss, ("network",)),
            ClosedFormStage(self._calibrate, self.cells, "validation", self._errors),
            ClosedFormStage(self._fit_noise, self.cells, "train", self._errors),
        )

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Scalar:
        cells, scored = some_cells(key, window.scored, _CELLS_LEARNED)
        return masked_mean(self._marginals(params, window, cells).pinball(window.truth.ravel()[cells]), scored)

    @in_own_precision
    def marginals(self, params: Params, window: Window) -> Marginals:
        """Return the distribution of each `(time, channel)` cell."""
        flat = self._marginals(params, window, jnp.arange(window.values.size))
        return jax.tree.map(lambda part: part.reshape(window.values.shape), flat)

    @in_own_precision
    def sample(self, params: Params, key: Array, window: Window) -> Float[Array, "time channel"]:
        noise = draw_noise(params["noise"], key, self.state.rows(window).times, window.observed)
        return window.complete(self.marginals(params, window).decode(params["widening"] * noise))

    def footprint(self, window: Window) -> Footprint:
        return Footprint(4 * window.values.size, 4 * len(window.values) * self.state.size, 100, training_sharing=8)

    def _marginals(self, params: Params, window: Window, cells: Array) -> Any:
        check_inputs(params["inputs"], window)
        head, network = ValueHead(self.width, window.values.shape[1]), params["network"]
        return apply(head, network["head"], *self._head_inputs(network, window, cells))

    def _head_inputs(self, network: Params, window: Window, cells: Array) -> tuple[Any, ...]:
        rows, place = self.state.rows(window), jnp.divmod(cells, window.values.shape[1])
        by_step, anchors = self.state.at(network["state"], rows, rows.times), None
        if self.anchored:
            anchors = find_anchors(window, rows.times)
            context = [squash(anchors.line), time_features(rows.times), squash(covariate_features(window))]
            by_step, anchors = jnp.hstack([by_step, *context]), jax.tree.map(lambda part: part[place], anchors)
        return by_step, anchors, *place

    def _errors(self, params: Params, window: Window, number: Array) -> tuple[Array, ...]:
        normal = self.marginals(params, window).encode(window.truth) / params["widening"]
        return normal, window.scored, window.observed, self.state.rows(window).times

    def _calibrate(self, params: Params, errors: tuple[np.ndarray, ...]) -> Params:
        return params | {"widening": np.float32(max(relative_spread(errors[0], 1.0 * errors[1], (0.9,)) or 1, 1))}

    def _fit_noise(self, params: Params, errors: tuple[np.ndarray, ...]) -> Params:
        return params | {"noise": fit_noise(*errors)}
