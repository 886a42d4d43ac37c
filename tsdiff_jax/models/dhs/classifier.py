"""DHS with a head that classifies a whole window."""

from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Scalar

from tsdiff_jax import parallel
from tsdiff_jax.models.dhs.anchors import lines_at, summarise_channels
from tsdiff_jax.models.dhs.state import FIRST, LAST, HiddenState, squash
from tsdiff_jax.models.inputs import check_inputs, record_inputs
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params
from tsdiff_jax.models.recipes import DataStats, Job, Recipe
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage, StagedModel
from tsdiff_jax.nn import Dense, Dropout, apply, init
from tsdiff_jax.series import LabelledWindow, Window

_READ_OUT_TIMES, _POOLING_HEADS = 64, 4


class ClassHead(nn.Module):
    width: int
    classes: int
    dropout: float
    gated: bool

    @nn.compact
    def __call__(self, states: Array, lines: Array, summary: Array) -> Array:
        drop = Dropout(self.dropout)
        if self.gated:
            states *= self.param("gate", nn.initializers.zeros, states.shape[1:])
        # One network reads every time, and a few sharp attentions learn where to look.
        pooling = nn.softmax(10 * self.param("looks", nn.initializers.normal(0.05), (_POOLING_HEADS, len(states))))
        each = nn.relu(Dense(self.width)(nn.relu(Dense(self.width)(jnp.hstack([states, lines])))))
        logits = Dense(self.classes, exact=True)(drop((pooling @ each).ravel()))
        if summary.size:
            hidden = drop(nn.relu(Dense(4 * self.width)(drop(summary))))
            logits += Dense(self.classes, "zero", use_bias=False, exact=True)(jnp.concatenate([hidden, drop(summary)]))
        return logits


@dataclass(frozen=True)
class DHSClassifier(MixedPrecision, StagedModel, HasFootprint):
    """Gives a whole window the logits of its class. It learns from `series.LabelledWindow`s.

    Args:
        state: the encoder and the ODE.
        classes: how many there are.
        width: of the head.
        anchored: the head also reads straight lines, summaries of each channel, and the static covariates.
        dropout: in the head, while training. Half that share of the rows is hidden too.
        gated: with `anchored`, the state enters through gains that start at zero. At full size it tells the training
            series apart, and the head learns them by heart before it has found where to look.
    """

    state: HiddenState = HiddenState()
    classes: int = 2
    width: int = 32
    anchored: bool = True
    dropout: float = 0.2
    gated: bool = True

    jobs: ClassVar[tuple[Job, ...]] = ("classify",)
    reads_real_times: ClassVar[bool] = True

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a small model that reads every item whole."""
        assert data.timing
        length, items = parallel.bucket(data.longest), len(data.timing.clocks)
        updates, validated = int(np.clip(2 * items, 300, 1500)), int(np.clip(items // 4, 64, 1024))
        settings = Settings(updates, 32, weight_decay=0.1, validation_windows=validated, patience=6)
        return Recipe(cls(HiddenState.sized_for(data, length), data.classes, width=48), length, settings)

    def init(self, key: Array, window: Window) -> Params:
        """Return new parameters for windows like this one."""
        state_key, head_key = jax.random.split(key)
        network = {"state": self.state.init(state_key, self.state.rows(window))}
        inputs = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._head_inputs, network, window))
        network["head"] = init(self._head(), head_key, *inputs)
        return {"inputs": record_inputs(window), "network": network, "temperature": jnp.ones(())}

    def stages(self) -> tuple[Stage, ...]:
        calibration = ClosedFormStage(self._calibrate, 8_000_000, "validation", self._logits_and_label)
        return GradientStage(self.loss, ("network",)), calibration

    @in_own_precision
    def loss(self, params: Params, key: Array, window: LabelledWindow, *, training: bool = True) -> Scalar:
        """Return the cross-entropy of the window's label."""
        row_key, dropout_key = jax.random.split(key)
        lost = jax.random.bernoulli(row_key, self.dropout / 2 * training, (len(window.values), 1))
        logits = self.logits(params, window.hide(lost), dropout_key if training else None)
        return optax.softmax_cross_entropy_with_integer_labels(logits, window.label)

    @in_own_precision
    def logits(self, params: Params, window: Window, dropout_key: Array | None = None) -> Float[Array, " classes"]:
        """Return the unnormalised log probability of each class. Dropout is active if it is given a key."""
        check_inputs(params["inputs"], window)
        inputs = self._head_inputs(params["network"], window)
        return apply(self._head(), params["network"]["head"], *inputs, dropout_key=dropout_key) / params["temperature"]

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * len(window.values) * self.state.size
        return Footprint(activation, activation, training_sharing=8)

    def _head(self) -> ClassHead:
        return ClassHead(self.width, self.classes, self.dropout, self.gated and self.anchored)

    def _head_inputs(self, network: Params, window: Window) -> tuple[Array, Array, Array]:
        rows, times = self.state.rows(window), jnp.linspace(FIRST, LAST, _READ_OUT_TIMES)
        states = self.state.at(network["state"], rows, times)
        if not self.anchored:
            return states, states[:, :0], jnp.zeros(0)
        static = jnp.zeros(0) if window.static is None else squash(jnp.nan_to_num(window.static))
        return states, lines_at(window, rows.times, times), jnp.append(summarise_channels(window, rows.times), static)

    def _logits_and_label(self, params: Params, window: Any, number: Array) -> tuple[Array, Array]:
        return self.logits(params, window), window.label

    def _calibrate(self, params: Params, validated: tuple[np.ndarray, np.ndarray]) -> Params:
        """Temperature scaling, which may soften the logits and never sharpens them."""
        (logits, labels), temperatures = validated, np.geomspace(1, 8, 25)
        margins = (logits - np.take_along_axis(logits, labels[:, None], axis=1)) / temperatures[:, None, None]
        return params | {"temperature": np.float32(temperatures[np.logaddexp.reduce(margins, axis=2).mean(1).argmin()])}
