"""CSDI: conditional score-based diffusion for imputation (Tashiro et al. 2021, arXiv:2107.03502)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from tsdiff_jax import diffusion, parallel
from tsdiff_jax.diffusion import Estimate, Level, Network, Process, Sampler
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.csdi.network import Backbone, Side, SideEncoder
from tsdiff_jax.models.first_stages.base import FirstStage, Standardiser
from tsdiff_jax.models.first_stages.copula import generator_recipe
from tsdiff_jax.models.first_stages.echo import first_stage_for
from tsdiff_jax.models.first_stages.interpolation import Interpolation
from tsdiff_jax.models.inputs import covariate_features
from tsdiff_jax.models.precision import in_own_precision
from tsdiff_jax.models.protocols import Footprint, HasFootprint, Params
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, batch_for
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.whole_window import WholeWindowDiffusion
from tsdiff_jax.nn import (
    S4,
    Filter,
    TimestepEmbedding,
    apply,
    keep_precision,
    round_weights,
    smooth_timestep_features,
    timestep_features,
)
from tsdiff_jax.series import Window


@dataclass(frozen=True)
class CSDI(WholeWindowDiffusion, HasFootprint):
    """Draws a window's target cells given its observed ones, attending over time and over channels.

    The defaults are a small network that learns in minutes on a CPU. `CSDI.paper` is the published one.

    Args:
        channels: checked against the window if given.
        width: features in each cell.
        blocks: residual blocks.
        heads: attention heads.
        dropout: in the Transformer layers, while training.
        linear_attention: cost linear in the length and the channels, for large windows.
        state_size: mix over time with S4 layers of this state size, in place of attention.
        train_channels: learn from this many random channels of each window, for wide data.
        conditional: false gives the paper's control, which learns whole windows and meets observations
            only while sampling.
        learned_variance: also predict the estimate's variance, which DDPM (then the default) and DDIM use.
        first_stage: a guess whose standardised residual is drawn in place of the values.
        side_at_input: give times, channel identities and covariates to the first block's attention too.
        smooth_level_code: slow frequencies for the noise level, in place of the paper's fast ones.
        level_width: size of the noise level's code.
        time_width: size of a timestamp's code.
        channel_width: size of a channel's learned identity.
        rematerialise: recompute each block in the backward pass, which trades time for memory.
        process: schedule, parameterisation and loss.
        feed_forward_width: of the Transformer layers; `width` by default.

    Example:
        >>> key, window = jax.random.key(0), Window.from_values([0.5, float("nan"), 0.7])
        >>> params = jax.jit(CSDI().init)(key, window)
        >>> jax.jit(jax.vmap(CSDI().sample, (None, 0, None)))(params, jax.random.split(key, 8), window).shape
        (8, 3, 1)
    """

    channels: int | None = None
    width: int = 32
    blocks: int = 2
    heads: int = 2
    dropout: float = 0.0
    linear_attention: bool = False
    state_size: int | None = None
    train_channels: int | None = None
    conditional: bool = True
    learned_variance: bool = False
    first_stage: FirstStage | None = Interpolation()
    side_at_input: bool = True
    smooth_level_code: bool = True
    level_width: int = 32
    time_width: int = 32
    channel_width: int = 16
    rematerialise: bool = False
    process: Process = Process()
    feed_forward_width: int | None = None

    jobs: ClassVar[tuple[Job, ...]] = ("forecast", "impute", "generate")

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.first_stage and not self.conditional:
            raise InputError("A first stage reads the observations, so conditional=False needs first_stage=None.")

    @classmethod
    def paper(cls, channels: int | None = None, **changes: Any) -> "CSDI":
        """Return the published model. Its forecasting form adds `linear_attention=True, train_channels=64`."""
        published: dict[str, Any] = {
            "width": 64,
            "blocks": 4,
            "heads": 8,
            "dropout": 0.1,
            "first_stage": None,
            "side_at_input": False,
            "smooth_level_code": False,
            "level_width": 128,
            "time_width": 128,
            "process": Process(diffusion.QuadraticSchedule(), diffusion.PredictNoise()),
        }
        return cls(channels, **published | changes)

    @classmethod
    def recipe(cls, data: DataStats) -> Recipe:
        """Return a small model that sees two cycles, with linear attention if the window is wide or long."""
        if data.job == "generate":
            return generator_recipe(cls.recipe, data)
        wanted = np.clip(2 * max(data.cycle, data.horizon), *((24, 168) if data.horizon else (32, 96)))
        length, subset = data.window(int(wanted)), 64 if data.channels > 64 else None
        linear = bool(subset) or length > 256
        model = cls(linear_attention=linear, train_channels=subset, first_stage=first_stage_for(length))
        batch = batch_for(5400, length * min(data.channels, 64), most=32)
        return Recipe(model, length, Settings(data.updates(2000), batch, validation_windows=64))

    def init(self, key: Array, window: Window) -> Params:
        keys = jax.random.split(key, 4)
        params = self.init_first_stage(keys[0], window, self.channels) | {"level_codes": self._timestep_table()}
        channels = window.values.shape[1]
        side, side_params = self._side_encoder(channels).init_with_output(
            keys[1], window.times, covariate_features(window), jnp.arange(channels)
        )
        biases, level_params = self._embedding().init_with_output(keys[2], params["level_codes"])
        cells = self._cells(window.shown, window.shown, window.observed, self.guess(params, window).features)
        filters = Filter.zeros(self.blocks, self.width, length=len(cells)) if self.state_size else None
        backbone = self._backbone().init(keys[3], cells, biases[0], side, window.observed, window.live, filters)
        parts = {"side": side_params, "level": level_params, "backbone": backbone}
        if self.state_size:
            parts["filters"] = S4(self.width, self.state_size).init_stack(jax.random.fold_in(key, 4), self.blocks)
        return params | {"network": {name: part["params"] for name, part in parts.items()}}

    def loss_mask(self, window: Window) -> Array:
        return window.scored if self.conditional else window.scored | window.observed

    @in_own_precision
    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Scalar:
        noise_key, channel_key, dropout_key, truth_key = jax.random.split(key, 4)
        scored, (guess, clean) = self.loss_mask(window), self.training_target(params, truth_key, window)
        subset = None
        if self.train_channels and self.train_channels < clean.shape[1]:
            subset = jax.random.permutation(channel_key, clean.shape[1])[: self.train_channels]
            clean, scored = clean[:, subset], scored[:, subset]
        network = self.network(params, window, guess, subset, dropout_key if training else None)
        return self.process.loss(noise_key, network, clean, scored)

    def _reverse(
        self, params: Params, key: Array, window: Window, guess: Standardiser, sampler: Sampler | None
    ) -> Array:
        network = self.network(params, window, guess)
        forward_key, key = jax.random.split(key)
        noised = None if self.conditional else self.process.forward_path(forward_key, window.shown)

        def denoise(noisy: Array, level: Level) -> Array | Estimate:
            if noised is not None:
                noisy = jnp.where(window.observed, noised[jnp.round(level.number).astype(int)], noisy)
            return self.process.estimate(network, noisy, level)

        sampler = sampler or (diffusion.DDPM() if self.learned_variance else None)
        return diffusion.sample(key, denoise, window.values.shape, schedule=self.process.schedule, sampler=sampler)

    def footprint(self, window: Window) -> Footprint:
        steps, channels = window.values.shape
        scores = 0 if self.linear_attention else self.heads * max(steps, channels) // 4  # alive only briefly
        cell_bytes = 4 * max(self.width, scores)
        return Footprint(
            steps * channels * cell_bytes, steps * min(channels, self.train_channels or channels) * cell_bytes
        )

    def network(
        self,
        params: Params,
        window: Window,
        guess: Standardiser,
        subset: Array | None = None,
        dropout_key: Array | None = None,
    ) -> Network:
        """Work out all that does not depend on the noisy input, for the channels in `subset`."""
        weights, channels = params["network"], window.values.shape[1]
        columns = slice(None) if subset is None else subset
        shown, observed, features = jax.tree.map(
            lambda cells: cells[:, columns], (window.shown, window.observed, guess.features)
        )
        side = apply(
            self._side_encoder(channels),
            weights["side"],
            window.times,
            covariate_features(window),
            jnp.arange(channels)[columns],
        )
        biases = apply(self._embedding(), weights["level"], params["level_codes"])
        run: Callable[..., Array] = functools.partial(self._run_backbone, dropout_key)
        if dropout_key is None and parallel.fills_cache(self.footprint(window).sampling):
            run = parallel.one_at_a_time(keep_precision(run))
        live, filters, backbone = window.live, None, weights["backbone"]
        backbone = round_weights(backbone) | {name: backbone[name] for name in ("input", "output")}
        if self.state_size:
            filters = S4(self.width, self.state_size).filters(weights["filters"], len(live))

        def network(noisy: Array, level: Level) -> Array | tuple[Array, Array]:
            cells = self._cells(noisy, shown, observed, features)
            output = run(backbone, cells, level.look_up(biases), side, observed, live, filters)
            return (output[..., 0], output[..., 1]) if self.learned_variance else output[..., 0]

        return network

    def _run_backbone(self, dropout_key: Array | None, weights: Params, *inputs: Array | Side | Filter | None) -> Any:
        return apply(self._backbone(), weights, *inputs, dropout_key=dropout_key)

    def _cells(self, noisy: Array, shown: Array, observed: Array, features: Array) -> Array:
        if not self.conditional:
            return noisy[..., None]
        return jnp.dstack([shown, jnp.where(observed, 0, noisy), *([features] if self.first_stage else [])])

    def _timestep_table(self) -> Array:
        levels = self.process.schedule.num_levels
        if self.smooth_level_code:
            return smooth_timestep_features(levels, self.level_width)
        return timestep_features(levels, np.logspace(0, 4, self.level_width // 2))

    def _embedding(self) -> TimestepEmbedding:
        return TimestepEmbedding(self.process.schedule.num_levels, self.level_width, self.blocks, self.width)

    def _side_encoder(self, channels: int) -> SideEncoder:
        places = 2 * self.blocks + self.side_at_input
        return SideEncoder(channels, places, self.width, self.time_width, self.channel_width, self.conditional)

    def _backbone(self) -> Backbone:
        sizes = self.width, self.blocks, self.heads, self.linear_attention, self.dropout
        return Backbone(
            *sizes, self.side_at_input, 1 + self.learned_variance, self.rematerialise, self.feed_forward_width
        )
