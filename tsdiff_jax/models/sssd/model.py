"""SSSD: diffusion with structured state spaces (Lopez Alcaraz and Strodthoff 2022, arXiv:2208.09399)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax import diffusion, parallel
from tsdiff_jax.diffusion import Level, Network, Process
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.first_stages.base import FirstStage, Standardiser
from tsdiff_jax.models.first_stages.copula import generator_recipe
from tsdiff_jax.models.first_stages.echo import first_stage_for
from tsdiff_jax.models.first_stages.interpolation import Interpolation
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, batch_for
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.sssd.network import NORMALISED, Block, Head
from tsdiff_jax.models.whole_window import WholeWindowDiffusion
from tsdiff_jax.nn import (
    S4,
    Dense,
    Filter,
    TimestepEmbedding,
    add_gains,
    apply,
    fold_gains,
    init,
    keep_precision,
    round_weights,
    to_activation,
)
from tsdiff_jax.series import Window


@dataclass(frozen=True)
class SSSD(WholeWindowDiffusion, HasFootprint):
    """Draws a window's target cells with a stack of gated blocks whose S4 layers see all of it.

    The defaults are a small network. `SSSD.paper` is the published one, and `state_size=None` gives `DiffWave`.

    Args:
        channels: checked against the window if given.
        width: features at each step.
        blocks: residual blocks. They run under a scan, so compile time does not grow with their number.
        state_size: of the S4 layers. None leaves them out and dilates the convolutions.
        diagonal: S4D in place of S4.
        dilation_cycle: without S4, the dilation doubles through this many blocks and starts again.
        whole_window: noise and score every cell, not only the targets.
        first_stage: a guess whose standardised residual is drawn in place of the values.
        level_width: size of the noise level's code.
        rematerialise: recompute each block in the backward pass, which trades time for memory.
        process: schedule, parameterisation and loss.
    """

    channels: int | None = None
    width: int = 48
    blocks: int = 3
    state_size: int | None = 32
    diagonal: bool = False
    dilation_cycle: int = 12
    whole_window: bool = False
    first_stage: FirstStage | None = Interpolation()
    level_width: int = 32
    rematerialise: bool = False
    process: Process = Process()

    jobs: ClassVar[tuple[Job, ...]] = ("forecast", "impute", "generate")

    def __post_init__(self) -> None:
        if self.first_stage and self.whole_window:
            raise InputError("A first stage leaves no residual in observed cells, so whole_window needs it to be None.")

    @classmethod
    def paper(cls, channels: int | None = None, **changes: Any) -> "SSSD":
        """Return the published model. Its schedule ends with much of the signal left, so standardise the data."""
        published: dict[str, Any] = {
            "width": 256,
            "blocks": 36,
            "state_size": 64,
            "first_stage": None,
            "level_width": 128,
            "process": Process(diffusion.LinearSchedule(200, 1e-4, 0.02), diffusion.PredictNoise()),
        }
        return cls(channels, **published | changes)

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a small model that sees four cycles."""
        if data.job == "generate":
            return generator_recipe(cls.recipe, data)
        length = data.window(
            int(np.clip(4 * max(data.cycle, data.horizon), *((48, 1024) if data.horizon else (96, 512))))
        )
        model = cls(width=int(np.clip(2 * data.channels, 48, 128)), first_stage=first_stage_for(length))
        if not model.state_size:  # enough doublings of the dilation to see across the window
            model = replace(model, blocks=max(length // 2, 4).bit_length())
        return Recipe(model, length, Settings(data.updates(2000), batch_for(1600, length, 32), validation_windows=64))

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 6)
        params = self.init_first_stage(keys[0], window, self.channels)
        steps, channels = window.values.shape
        condition = jax.eval_shape(lambda: self._condition(window, self.guess(params, window)))
        x = jnp.zeros((self.width, 1, steps))
        filters = (Filter.zeros(2 * self.width, length=steps),) * 2 if self.state_size else None
        inputs = x, jnp.zeros_like(condition), window.live, x[:, 0, 0], jnp.ones((), int), filters
        blocks = jax.vmap(lambda key: init(Block(1), key, *inputs))(jax.random.split(keys[1], self.blocks))
        network = {
            "input": init(self._input(), keys[2], window.shown.T),
            "level": init(self._embedding(), keys[3]),
            "blocks": add_gains(blocks, NORMALISED),
            "head": add_gains(init(Head(channels), keys[4], x), ["hidden"]),
        }
        if self.state_size:
            network["filters"] = self._filter().init_stack(keys[5], 2 * self.blocks)["params"]
        return params | {"network": add_gains(network, ["input"])}

    def loss_mask(self, window: Window) -> Array:
        return window.scored | (window.observed & self.whole_window)

    def footprint(self, window: Window) -> Footprint:
        activation = 8 * self.width * len(window.values)
        # Paths share the kernels, and each read of the weights.
        return Footprint(activation, activation, sharing=32, training_sharing=8 if self.state_size else 1)

    def network(self, params: Params, window: Window, guess: Standardiser) -> Network:
        weights, steps = fold_gains(params["network"]), len(window.values)
        biases = apply(self._embedding(), weights["level"])
        filters = None
        if self.state_size:
            stacked = self._filter().filters(weights["filters"], steps)
            filters = tuple(Filter(*(part[first::2] for part in stacked)) for first in (0, 1))
        layers = weights["input"], round_weights(weights["blocks"]), weights["head"]
        shared = layers, filters, self._condition(window, guess), window.live
        run = parallel.folding(keep_precision(self._run))

        def network(noisy: Array, level: Level) -> Array:
            if not self.whole_window:
                noisy = jnp.where(window.observed, 0 if self.first_stage else window.shown, noisy)
            return run((*shared, level.look_up(biases)), noisy[None])[0]

        return network

    def _run(self, shared: tuple[Any, ...], noisy: Array) -> Array:
        """Map `(path, time, channel)` noisy values to the prediction."""
        (first, blocks, head), filters, condition, live, biases = shared
        _, steps, channels = noisy.shape
        dilations = np.minimum(1 if self.state_size else 2 ** (np.arange(self.blocks) % self.dilation_cycle), steps)
        dilations = np.broadcast_to(dilations, self.blocks)

        def run_block(carry: tuple[Array, Array], row: tuple[Any, ...]) -> tuple[tuple[Array, Array], None]:
            outputs: Any = Block(int(dilations.max())).apply({"params": row[0]}, carry[0], condition, live, *row[1:])
            return (outputs[0], carry[1] + outputs[1]), None

        projected = apply(self._input(), first, jnp.moveaxis(noisy, -1, 0))
        start = to_activation(jax.nn.relu(projected)), to_activation(jnp.zeros_like(projected))
        block = jax.checkpoint(run_block) if self.rematerialise else run_block
        (_, skips), _ = jax.lax.scan(block, start, (blocks, biases, dilations, filters))
        output = apply(Head(channels), head, skips * self.blocks**-0.5)
        return jnp.moveaxis(output, 0, -1)

    def _input(self) -> Dense:
        return Dense(self.width, features_first=True, exact=True)

    def _condition(self, window: Window, guess: Standardiser) -> Array:
        parts = [window.shown, window.observed, covariate_features(window)]
        if self.first_stage:
            parts.append(guess.features.reshape(len(window.values), -1))
        return jnp.hstack(parts).T[:, None]

    def _filter(self) -> S4:
        return S4(2 * self.width, self.state_size or 0, diagonal=self.diagonal)

    def _embedding(self) -> TimestepEmbedding:
        levels = self.process.schedule.num_levels
        return TimestepEmbedding(levels, 4 * self.level_width, self.blocks, self.width, self.level_width)


@dataclass(frozen=True)
class DiffWave(SSSD):
    """`SSSD` with dilated convolutions in place of its S4 layers (Kong et al. 2021, arXiv:2009.09761)."""

    state_size: int | None = None
