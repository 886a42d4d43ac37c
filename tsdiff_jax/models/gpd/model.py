"""The diffusion model of a region's weights, given its prompts."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from tsdiff_jax import diffusion
from tsdiff_jax.diffusion import Level, Network, Process, Sampler
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.gpd.network import Conditioning, WeightDenoiser
from tsdiff_jax.models.gpd.predictors import PREDICTORS, STGCN, HasSpatialWeights, Neighbourhood
from tsdiff_jax.models.gpd.tokens import Tokenizer
from tsdiff_jax.models.precision import MixedPrecision, in_own_precision
from tsdiff_jax.models.protocols import Footprint, Params
from tsdiff_jax.nn import apply, init, init_with_output, smooth_timestep_features

NODES = 6  # in a neighbourhood
_LEVEL_WIDTH = 32


class Prompted(NamedTuple):
    """A region's standardised prompts and, in training, its normalised tokens."""

    spatial: Array
    temporal: Array
    values: Array
    scored: Array


@dataclass(frozen=True)
class GPD(MixedPrecision):
    """Draws the weights of a region's `predictor`.

    Args:
        predictor: a Flax module that forecasts; see `gpd.predictors`.
        context: steps that it reads.
        token_width: None is the greatest common divisor of its tensors' sizes.
        conditioning: how the prompts enter. "bias" gives the spatial one to the weights that mix regions, and the
            temporal one to the others.
        prompts: which of "spatial" and "temporal" it reads.
        knowledge_graph: add the region's embedding in a knowledge graph to the spatial prompt.
        width: of the denoising transformer.
        blocks: its depth.
        prompt_noise: added in training, so that a few hundred regions are not learned by heart.
        process: schedule, parameterisation and loss.
    """

    predictor: Any = STGCN()
    context: int = 12
    token_width: int | None = 32
    conditioning: Conditioning = "bias"
    prompts: tuple[str, ...] = ("spatial", "temporal")
    knowledge_graph: bool = True
    width: int = 32
    blocks: int = 2
    prompt_noise: float = 0.3
    process: Process = Process()

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompts", tuple(self.prompts))
        if self.conditioning not in get_args(Conditioning) or set(self.prompts) - {"spatial", "temporal"}:
            raise InputError(
                f"conditioning is one of {get_args(Conditioning)}, and prompts are spatial or temporal; got "
                f"{self.conditioning!r} and {self.prompts}."
            )

    @classmethod
    def named(cls, predictor: str, horizon: int) -> "GPD":
        """Return a small model for the predictor "stgcn", "graph-wavenet" or "stid"."""
        if predictor.lower() not in PREDICTORS:
            raise InputError(
                f"The model {predictor!r} cannot transfer. Choose from {', '.join(PREDICTORS)}, or pass a GPD."
            )
        return cls(PREDICTORS[predictor.lower()](horizon), precision="float32")  # too small to gain by less

    @property
    def horizon(self) -> int:
        """The steps that the predictor forecasts."""
        return len(self._predictor_shapes()[0])

    def tokenizer(self) -> Tokenizer:
        """Return the map between the predictor's weights and the tokens that are drawn."""
        spatial = self.predictor.spatial if isinstance(self.predictor, HasSpatialWeights) else ()
        return Tokenizer.of(self._predictor_shapes()[1], self.token_width, spatial)

    def init(self, key: Array, example: Any) -> Params:
        """Return new weights of the denoiser, for `Prompted` examples like this one."""
        inputs = example.values, jnp.zeros(_LEVEL_WIDTH), example.spatial, example.temporal, self.tokenizer().is_spatial
        return {"network": init(self._denoiser(), key, *inputs)}

    @in_own_precision
    def loss(self, params: Params, key: Array, example: Any, *, training: bool = True) -> Scalar:
        """Return the denoising loss on one region's tokens."""
        noise_key, *keys = jax.random.split(key, 3)
        prompts = (
            part + training * self.prompt_noise * jax.random.normal(key, part.shape)
            for part, key in zip(example, keys, strict=False)
        )
        return self.process.loss(
            noise_key, self._network(params, *prompts, training=training), example.values, example.scored
        )

    @in_own_precision
    def generate(
        self, params: Params, key: Array, spatial: Array, temporal: Array, *, sampler: Sampler | None = None
    ) -> Params:
        """Return one draw of weights. `params` also holds the tokenizer's `normalisation`."""
        tokenizer, normal = self.tokenizer(), params["normalisation"]
        plain = self.process.denoiser(self._network(params, spatial, temporal))

        def denoise(noisy: Array, level: Level) -> Array:
            return plain(noisy, level).clip(-1.5 * normal["largest"], 1.5 * normal["largest"])

        tokens = diffusion.sample(key, denoise, tokenizer.used.shape, schedule=self.process.schedule, sampler=sampler)
        return tokenizer.decode(normal["mean"] + normal["deviation"] * tokens)

    def footprint(self, example: Any) -> Footprint:
        activation = 4 * self.width * len(example.values)
        return Footprint(activation, activation, training_sharing=16)

    def _network(self, params: Params, spatial: Array, temporal: Array, *, training: bool = False) -> Network:
        tokenizer, codes = self.tokenizer(), smooth_timestep_features(self.process.schedule.num_levels, _LEVEL_WIDTH)
        prompts = spatial * ("spatial" in self.prompts), temporal * ("temporal" in self.prompts)

        def network(noisy: Array, level: Level) -> Any:
            inputs = noisy * tokenizer.used, level.look_up(codes), *prompts, tokenizer.is_spatial
            return apply(self._denoiser(training), params["network"], *inputs)

        return network

    def _predictor_shapes(self) -> tuple[Any, Params]:
        around = Neighbourhood(np.zeros((NODES, self.context)), np.zeros(self.context), 0, np.eye(NODES))  # type: ignore[arg-type]
        return jax.eval_shape(functools.partial(init_with_output, self.predictor), jax.random.key(0), around)

    def _denoiser(self, training: bool = False) -> WeightDenoiser:
        return WeightDenoiser(self.width, self.blocks, 4, self.conditioning, training)
