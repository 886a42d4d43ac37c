"""DHS's heads: values at any times, and a class."""

from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.models.contract import ClosedForm, Descent, Footprint, Params, Stage
from tsdiff_jax.models.dhs.anchors import Anchors, find_anchors, lines_at, summarise_channels
from tsdiff_jax.models.dhs.noise import draw_noise, fit_noise, no_dependence
from tsdiff_jax.models.dhs.state import FIRST, LAST, HiddenState, squash, time_features
from tsdiff_jax.models.inputs import check_inputs, covariate_features, record_inputs
from tsdiff_jax.models.marginals import Marginals
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.nn import Dense, Dropout
from tsdiff_jax.series import Window, some_cells

_CELLS_LEARNED = 192
_READ_OUT_TIMES, _LOOKS = 64, 4
_NORMAL_DECILE = 1.6449  # the size that a tenth of standard normal values exceed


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
class DHS(MixedPrecision):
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

    reads_real_times: ClassVar[bool] = True

    def init(self, key: Array, window: Window) -> Params:
        channels, (state_key, head_key) = window.values.shape[1], jax.random.split(key)
        network = {"state": self.state.init(state_key, self.state.rows(window))}
        inputs = jax.eval_shape(self._head_inputs, network, window, jnp.zeros(1, int))
        network["head"] = ValueHead(self.width, channels).init(head_key, *jax.tree.map(jnp.zeros_like, inputs))[
            "params"
        ]
        fitted = {"widening": jnp.ones(()), "noise": no_dependence(channels)}
        return fitted | {"inputs": record_inputs(window), "network": network}

    def stages(self) -> tuple[Stage, ...]:
        return (
            Descent(self.loss, ("network",)),
            ClosedForm(self._calibrate, self.cells, rows="held out"),
            ClosedForm(self._fit_noise, self.cells),
        )

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        cells, scored = some_cells(key, window.scored, _CELLS_LEARNED)
        return masked_mean(self._marginals(params, window, cells).pinball(window.truth.ravel()[cells]), scored)

    @in_own_precision
    def marginals(self, params: Params, window: Window) -> Marginals:
        """Return the distribution of each `(time, channel)` cell."""
        flat = self._marginals(params, window, jnp.arange(window.values.size))
        return jax.tree.map(lambda part: part.reshape(window.values.shape), flat)

    @in_own_precision
    def sample(self, params: Params, key: Array, window: Window) -> Array:
        noise = draw_noise(params["noise"], key, self.state.rows(window).times, window.observed)
        return window.complete(self.marginals(params, window).decode(params["widening"] * noise))

    def footprint(self, window: Window) -> Footprint:
        return Footprint(4 * window.values.size, 4 * len(window.values) * self.state.size, 100, training_sharing=8)

    def _marginals(self, params: Params, window: Window, cells: Array) -> Any:
        check_inputs(params["inputs"], window)
        head, network = ValueHead(self.width, window.values.shape[1]), params["network"]
        return head.apply({"params": network["head"]}, *self._head_inputs(network, window, cells))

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

    def _calibrate(self, params: Params, windows: Window) -> Params:
        normal, scored, *_ = parallel.map_windows(self._errors, params, windows)
        wanted = np.quantile(np.abs(normal[scored]), 0.9) / _NORMAL_DECILE if scored.any() else 1
        return params | {"widening": np.float32(max(wanted, 1))}

    def _fit_noise(self, params: Params, windows: Window) -> Params:
        return params | {"noise": fit_noise(*parallel.map_windows(self._errors, params, windows))}


class ClassHead(nn.Module):
    width: int
    classes: int
    dropout: float

    @nn.compact
    def __call__(self, states: Array, lines: Array, summary: Array) -> Array:
        drop = Dropout(self.dropout)
        # One network reads every time, and a few sharp attentions learn where to look.
        looks = nn.softmax(10 * self.param("looks", nn.initializers.normal(0.05), (_LOOKS, len(states))))
        each = nn.relu(Dense(self.width)(nn.relu(Dense(self.width)(jnp.hstack([states, lines])))))
        logits = Dense(self.classes, exact=True)(drop((looks @ each).ravel()))
        if summary.size:
            hidden = drop(nn.relu(Dense(4 * self.width)(drop(summary))))
            logits += Dense(self.classes, "zero", use_bias=False, exact=True)(jnp.concatenate([hidden, drop(summary)]))
        return logits


@dataclass(frozen=True)
class DHSClassifier(MixedPrecision):
    """Gives a whole window the logits of its class. It learns from `series.LabelledWindow`s.

    Args:
        state: the encoder and the ODE.
        classes: how many there are.
        width: of the head.
        anchored: the head also reads straight lines, summaries of each channel, and the static covariates.
        dropout: in the head, while training. Half that share of the rows is hidden too.
    """

    state: HiddenState = HiddenState()
    classes: int = 2
    width: int = 32
    anchored: bool = True
    dropout: float = 0.2

    reads_real_times: ClassVar[bool] = True

    def init(self, key: Array, window: Window) -> Params:
        state_key, head_key = jax.random.split(key)
        network = {"state": self.state.init(state_key, self.state.rows(window))}
        inputs = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._head_inputs, network, window))
        network["head"] = self._head().init(head_key, *inputs)["params"]
        return {"inputs": record_inputs(window), "network": network, "temperature": jnp.ones(())}

    def stages(self) -> tuple[Stage, ...]:
        return Descent(self.loss, ("network",)), ClosedForm(self._calibrate, 8_000_000, rows="held out")

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Any, *, training: bool = True) -> Array:
        thinning_key, dropout_key = jax.random.split(key)
        lost = jax.random.bernoulli(thinning_key, self.dropout / 2 * training, (len(window.values), 1))
        logits = self.logits(params, window.hide(lost), dropout_key if training else None)
        return optax.softmax_cross_entropy_with_integer_labels(logits, window.label)

    @in_own_precision
    def logits(self, params: Params, window: Window, dropout_key: Array | None = None) -> Array:
        check_inputs(params["inputs"], window)
        network, rngs = params["network"], None if dropout_key is None else {"dropout": dropout_key}
        logits: Any = self._head().apply({"params": network["head"]}, *self._head_inputs(network, window), rngs=rngs)
        return logits / params["temperature"]

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * len(window.values) * self.state.size
        return Footprint(activation, activation, training_sharing=8)

    def _head(self) -> ClassHead:
        return ClassHead(self.width, self.classes, self.dropout)

    def _head_inputs(self, network: Params, window: Window) -> tuple[Array, Array, Array]:
        rows, times = self.state.rows(window), jnp.linspace(FIRST, LAST, _READ_OUT_TIMES)
        states = self.state.at(network["state"], rows, times)
        if not self.anchored:
            return states, states[:, :0], jnp.zeros(0)
        static = jnp.zeros(0) if window.static is None else squash(jnp.nan_to_num(window.static))
        return states, lines_at(window, rows.times, times), jnp.append(summarise_channels(window, rows.times), static)

    def _numbered_logits(self, params: Params, window: Window, number: Array) -> Array:
        return self.logits(params, window)

    def _calibrate(self, params: Params, windows: Any) -> Params:
        """Soften the logits as far as held-out windows ask, and never sharpen them."""
        logits, temperatures = parallel.map_windows(self._numbered_logits, params, windows), np.geomspace(1, 8, 25)
        margins = (logits - np.take_along_axis(logits, windows.label[:, None], axis=1)) / temperatures[:, None, None]
        return params | {"temperature": np.float32(temperatures[np.logaddexp.reduce(margins, axis=2).mean(1).argmin()])}
