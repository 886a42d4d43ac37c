"""The model, and its stages of training."""

import functools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from tsdiff_jax.diffusion import masked_mean
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import step_variance
from tsdiff_jax.models.inputs import check_inputs, covariate_features, record_inputs
from tsdiff_jax.models.naomi import memory, network
from tsdiff_jax.models.naomi.critic import Critic
from tsdiff_jax.models.naomi.decoding import Cells, decode
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params, SamplingModel
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, batch_for
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import ClosedFormStage, GradientStage, Stage, StagedModel
from tsdiff_jax.nn import apply, init
from tsdiff_jax.series import Window, last_observed, next_observed
from tsdiff_jax.series.neighbours import Neighbour, line_between

_FOOLED = np.log(0.8 / 0.2).item()  # the logit beyond which the generator waits for the critic


class Row(NamedTuple):
    """What the cells read at one step."""

    step: Array
    features: Array  # for the head
    covariates: Array
    noise: Array
    truth: Array  # NaN unless it is forced


@dataclass(frozen=True)
class NAOMI(MixedPrecision, SamplingModel, StagedModel, HasFootprint):
    """Draws a point near the middle of each gap, takes it as known, and goes on at a finer scale.

    Args:
        width: of the GRUs.
        layers: in each of them.
        head_width: of each stride's head.
        stride: the longest, a power of two. 1 gives SingleRes.
        stochastic: the heads give a spread. Otherwise the model gives one answer, and learns by free running.
        partial: a third GRU shows the heads a step's own observed channels. Without it steps must be whole or empty.
        looks_ahead: use the backward GRU and the next known value.
        anchored: the heads correct the line between the nearest known values, in units of a random walk's spread.
        slopes: with `anchored` and `looks_ahead`, all parts also read the slope and the length of each step's gap.
        memory: values of training windows to keep. The heads bend their line as those most like the window do. The
            windows should not overlap, and all later ones must be as long.
        adversary: end by training against a critic that scores each "step" or each "sequence".
        generator_lr_scale: the generator's learning rate in that stage, as a share of the critic's.
        dense: teacher forcing is the authors': every head at every step, under the squared error or the likelihood.
            It needs the published heads, which are neither `partial` nor `anchored`.
    """

    width: int = 64
    layers: int = 1
    head_width: int = 64
    stride: int = 16
    stochastic: bool = True
    partial: bool = True
    looks_ahead: bool = True
    anchored: bool = True
    adversary: Literal["step", "sequence"] | None = None
    generator_lr_scale: float = 0.02
    memory: int = 0
    dense: bool = False
    slopes: bool = True

    jobs: ClassVar[tuple[Job, ...]] = ("forecast", "impute")

    def __post_init__(self) -> None:
        if self.stride < 1 or self.stride & (self.stride - 1):
            raise InputError(f"stride must be a power of two, got {self.stride}.")
        if self.memory < 0 or (self.memory and not (self.anchored and self.looks_ahead)):
            raise InputError(f"memory is 0, or positive with anchored and looks_ahead; got {self.memory}.")
        if self.dense and (self.partial or self.anchored):
            raise InputError("Dense teacher forcing needs partial=False and anchored=False.")
        if self.adversary not in (None, "step", "sequence") or (self.adversary and not self.stochastic):
            raise InputError(
                f"adversary is None, or 'step' or 'sequence' with stochastic heads; got {self.adversary!r}."
            )

    @classmethod
    def paper(cls, **changes: Any) -> "NAOMI":
        """Return the published basketball model."""
        published: dict[str, Any] = {"width": 300, "layers": 2, "head_width": 200, "stride": 8, "adversary": "step"}
        published |= {"partial": False, "anchored": False, "generator_lr_scale": 0.006} | changes
        published.setdefault("dense", not (published["partial"] or published["anchored"]))
        return cls(**published)

    @classmethod
    def forward_only(cls, adversary: Literal["step", "sequence"] = "step", **changes: Any) -> "NAOMI":
        """Return a left-to-right GAN that is scored as MaskGAN is, for each step, or as GRUI is, for each sequence."""
        return replace(cls(stride=1, looks_ahead=False, partial=False, adversary=adversary), **changes)

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a small model. It reads many short items whole."""
        whole = data.has_short_items
        wanted = (
            np.clip(2 * max(data.cycle, data.horizon), 32, 512) if data.horizon else np.clip(4 * data.cycle, 64, 256)
        )
        length = data.window(data.longest if whole else int(wanted))
        stride = 1 << (int(np.clip((data.horizon or length // 2) // 2, 1, 16)).bit_length() - 1)
        model = cls(int(np.clip(2 * data.channels, 48, 128)), stride=stride)
        settings = Settings(data.updates(2000), batch_for(3200, length, most=32), 4e-3, validation_windows=128)
        return Recipe(model, length, settings, shared_scale=whole)

    @property
    def deterministic(self) -> bool:
        return not self.stochastic

    def init(self, key: Array, window: Window) -> Params:
        keys, channels = jax.random.split(key, 5), window.values.shape[1]
        covariates = jax.eval_shape(self._covariates, window, jnp.ones(channels)).shape[1]
        masked = channels + (channels if self.partial else 1) + covariates
        inputs = (2 + 2 * self.partial) * self.width + covariates + 4 * channels * self.anchored
        kinds = memory.KINDS * bool(self.memory)
        inputs, outputs = inputs + 3 * kinds * channels, (1 + self.stochastic + kinds) * channels
        weights = {
            "forward": network.init_stack(
                keys[0], (1 + self.anchored) * channels + covariates, self.width, self.layers
            ),
            "backward": network.init_stack(keys[1], masked, self.width, self.layers),
            "heads": network.init_heads(
                keys[2], self.stride.bit_length(), inputs, self.head_width, outputs, zero=self.anchored
            ),
        }
        if self.partial:
            weights["masked"] = network.init_stack(keys[3], masked, self.width, self.layers)
        params = {"inputs": record_inputs(window), "step_size": jnp.ones(channels), "network": weights}
        if self.memory:
            params["memory"] = memory.empty_memory(self.memory, window)
        if self.adversary:
            params["critic"] = init(Critic(self.width), keys[4], window.shown, params["step_size"])
        return params

    def stages(self) -> tuple[Stage, ...]:
        keeping = [ClosedFormStage(self._memorise, 4 * self.memory)] * bool(
            self.memory
        )  # draws repeat, so it takes more
        stages: tuple[Stage, ...] = ClosedFormStage(self._measure), *keeping, GradientStage(self.loss, ("network",))
        if not self.stochastic:
            share, rate = (0.5, 0.1) if self.dense else (0.15, 0.25)
            return *stages, GradientStage(self._free_running_loss, ("network",), share, lr_scale=rate)
        if not self.adversary:
            return stages
        warm_up = GradientStage(self._adversarial_loss, ("critic",), 0.1, lr_scale=0.5, early_stopping=False)
        scales = 1.0, self.generator_lr_scale
        adversarial = replace(warm_up, trainable=("critic", "network"), share=0.5, group_lr_scales=scales)
        return *stages, warm_up, adversarial

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Scalar:
        """Return the exact likelihood, by teacher forcing in the order of decoding, or a free run's absolute error.

        One answer is not forced: given the true past it learns to extrapolate, and to ignore what is observed later.
        """
        if self.dense:
            return self._dense_loss(params, key, window)
        _, (mean, spread) = self._decode(params, key, window, forced=self.stochastic)
        error = window.truth - mean
        losses = (error / spread) ** 2 / 2 + jnp.log(spread) if self.stochastic else jnp.sqrt(error**2 + 1e-3)
        return masked_mean(losses, window.scored)

    @in_own_precision
    def sample(self, params: Params, key: Array, window: Window) -> Float[Array, "time channel"]:
        """Without `partial`, a step observed in only some channels is an error or, if the mask is traced, NaN."""
        refused = self._check_whole_steps(window.observed)
        return window.complete(jnp.where(refused, jnp.nan, self._decode(params, key, window)[0]))

    def footprint(self, window: Window) -> Footprint:
        activation = 4 * self.width * self.layers * self.stride
        return Footprint(activation, activation, sharing=32, training_sharing=32)

    def cells(self, params: Params, window: Window) -> Cells:
        """Return the three steps that `decode` runs."""
        recalled = memory.recall(params["memory"], window) if self.memory else None
        weights, step_size = params["network"], jax.lax.stop_gradient(params["step_size"])

        def forward(states: Array, values: Array, before: Array, row: Row) -> Array:
            changes = [jnp.arcsinh((values - before) / step_size)] * self.anchored
            return network.advance(weights["forward"], states, jnp.concatenate([values, *changes, row.covariates]))

        def backward(states: Array, values: Array, mask: Array, row: Row) -> Array:
            return network.advance(weights["backward"], states, self._masked(values, mask, row.covariates))

        def head(level: Array, earlier: Array, later: Array, left: Neighbour, right: Neighbour, row: Row) -> Any:
            step, features, covariates, noise, truth = row
            line, unit, hints = jnp.zeros_like(noise), jnp.ones_like(noise), list[Array]()
            if self.anchored:
                line, unit, hints = _bridge(left, right._replace(found=right.found & self.looks_ahead), step_size)
            if recalled:
                bends = recalled.bends(step, left, right)
                offsets = recalled.mean[:, step] - line - bends
                hints += [
                    *jnp.arcsinh(bends / unit),
                    *jnp.arcsinh(offsets / unit),
                    *jnp.log(recalled.spread[:, step]) / 2,
                ]
            inputs = jnp.concatenate([earlier, later * self.looks_ahead, features, covariates, *hints])
            output = network.apply_head(weights["heads"], level, inputs).reshape(-1, len(noise))
            if recalled:
                line += ((1 / len(bends) + output[1 : 1 + len(bends)]) * bends).sum(axis=0)
            mean, spread = (
                line + unit * output[0],
                unit * (_spread(output[-1]) if self.stochastic else 1),
            )
            return jnp.where(jnp.isnan(truth), mean + spread * noise, truth), (mean, spread)

        return Cells(forward, backward, head)

    def rows(self, params: Params, key: Array, window: Window, forced: bool = False) -> tuple[Row, Array]:
        """Return what `cells` read at each step, and the backward states of the masked window."""
        weights, covariates = params["network"], self._covariates(window, jax.lax.stop_gradient(params["step_size"]))
        masked = self._masked(window.shown, window.observed, covariates)
        backward, features = network.read(weights["backward"], masked, window.live, reverse=True), masked[:, :0]
        if self.partial:
            features = jnp.hstack(
                [network.read(weights["masked"], masked, window.live)[:, -1], backward[:, -1] * self.looks_ahead]
            )
        noise = jax.random.normal(key, window.values.shape) * self.stochastic
        truth = jnp.where(window.scored & forced, window.values, jnp.nan)
        return Row(jnp.arange(len(noise)), features, covariates, noise, truth), backward

    def _decode(self, params: Params, key: Array, window: Window, *, forced: bool = False) -> tuple[Array, Any]:
        check_inputs(params["inputs"], window)
        cells = self.cells(params, window)
        if forced:  # where nobody knows the truth, the model's own draw stands in, as a constant
            cells = cells._replace(head=functools.partial(_as_constant, cells.head))
        return decode(cells, window, *self.rows(params, key, window, forced), self.stride)

    def _dense_loss(self, params: Params, key: Array, window: Window) -> Array:
        """The sum over heads, steps and channels, divided by the length. An unknown value is read as zero."""
        check_inputs(params["inputs"], window)
        weights, (rows, backward), steps = params["network"], self.rows(params, key, window), len(window.values)
        known = window.observed | window.scored
        forward = network.read(weights["forward"], jnp.hstack([window.truth, rows.covariates]), window.live)[:, -1]
        backward, total = jnp.pad(backward[:, -1], ((0, 1), (0, 0))) * self.looks_ahead, jnp.zeros(())
        for level in range(min(self.stride, steps // 2).bit_length()):
            stride = 1 << level
            drawn = slice(stride, steps + 1 - stride)
            inputs = jnp.hstack([forward[: steps + 1 - 2 * stride], backward[2 * stride :], rows.covariates[drawn]])
            output = network.apply_one_head(weights["heads"], level, inputs).reshape(len(inputs), -1, known.shape[1])
            losses = (window.truth[drawn] - output[:, 0]) ** 2
            if self.stochastic:
                spread = _spread(output[:, -1])
                losses = losses / spread**2 / 2 + jnp.log(spread)
            total += jnp.sum(losses, where=known[drawn])
        return total / steps

    def _covariates(self, window: Window, step_size: Array) -> Array:
        reads_gaps = self.slopes and self.anchored and self.looks_ahead
        return jnp.hstack([covariate_features(window), *(_gaps(window, step_size) if reads_gaps else ())])

    def _masked(self, values: Array, mask: Array, covariates: Array) -> Array:
        return jnp.concatenate([mask if self.partial else mask[..., :1], values, covariates], axis=-1)

    def _free_running_loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        return masked_mean((self._decode(params, key, window)[0] - window.truth) ** 2, window.scored)

    def _adversarial_loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array:
        """Both players' losses at once. Each holds the other still, so one gradient serves both."""

        def score(critic: Params, values: Array) -> Array:
            logits = apply(Critic(self.width), critic, values, params["step_size"])
            return logits.mean(keepdims=True) if self.adversary == "sequence" else logits

        fake, still = self._decode(params, key, window)[0], jax.lax.stop_gradient
        critic = jax.nn.softplus(-score(params["critic"], window.truth)) + jax.nn.softplus(
            score(params["critic"], still(fake))
        )
        fooling = score(still(params["critic"]), fake)
        generator = jax.nn.softplus(-fooling) * (fooling.mean() < _FOOLED)
        return (critic + generator).mean() * (window.observed | window.scored).all()

    def _measure(self, params: Params, windows: Window) -> Params:
        self._check_whole_steps(windows.observed)
        if self.adversary and np.isnan(np.asarray(windows.values)).any(axis=(1, 2)).all():
            raise InputError(
                "Adversarial training needs windows with no gaps, and there are none. Leave adversary out."
            )
        return params | {"step_size": np.sqrt(step_variance(windows))}

    def _memorise(self, params: Params, windows: Window) -> Params:
        return params | {"memory": memory.memorise(params["memory"], windows)}

    def _check_whole_steps(self, observed: Any) -> Any:
        """Refuse steps that it cannot read or, where the mask is traced, return whether there are any."""
        traced = isinstance(observed, jax.core.Tracer)
        observed = observed if traced else np.asarray(observed)
        refused = not self.partial and (observed.any(axis=-1) != observed.all(axis=-1)).any()
        if not traced and refused:
            raise InputError("Some steps are observed in only some channels. That needs NAOMI(partial=True).")
        return refused


def _spread(output: Array) -> Array:
    return jax.nn.softplus(output) + 1e-3


def _as_constant(head: Any, *inputs: Any) -> tuple[Array, Any]:
    values, extras = head(*inputs)
    return jax.lax.stop_gradient(values), extras


def _gaps(window: Window, step_size: Array) -> tuple[Array, ...]:
    """Describe the gap that follows each cell. A GRU is slow to learn to divide a change by the steps that it took."""
    before = last_observed(window.shown, window.observed)
    after = jax.tree.map(lambda leaf: jnp.pad(leaf[1:], ((0, 1), (0, 0))), next_observed(window.shown, window.observed))
    is_closed, steps = before.found & after.found, jnp.maximum(before.distance + after.distance + 1, 1)
    slope = jnp.where(is_closed, jnp.arcsinh((after.value - before.value) / steps / step_size), 0)
    return slope, jnp.abs(slope), jnp.where(is_closed, 2 / steps**0.5, 0)


def _bridge(left: Neighbour, right: Neighbour, step_size: Array) -> tuple[Array, Array, list[Array]]:
    """Return the line between two known values, a random walk's spread around it, and what a head should know."""
    line, pull_back, pull_on = line_between(left, right)
    pull = jnp.maximum(pull_back + pull_on, 1e-6)
    unit = jax.lax.rsqrt(1 + pull / step_size**2)
    slope = (right.value - left.value) * pull_back * pull_on / pull / step_size
    return line, unit, [line, jnp.arcsinh(slope), jnp.log(pull_on + 0.01) / 2, jnp.log(pull_back + 0.01) / 2]
