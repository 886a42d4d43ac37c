"""What a model offers. Training, sampling and the tasks ask these protocols, and never a model's name or class.

A model is a frozen dataclass with pure methods. It must keep `Model`, and `SamplingModel` or `ClassifyingModel`. Each
further protocol that it keeps unlocks something; none needs to be inherited from.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import Denoiser, Process, Sampler
from tsdiff_jax.series import Window

Params = dict[str, Any]


@runtime_checkable
class Model(Protocol):
    """Every model. It is hashable, so that it can be a static argument of `jax.jit`."""

    def __hash__(self) -> int: ...

    def init(self, key: PRNGKeyArray, window: Window) -> Params:
        """Return new parameters for windows like this one. They hold all that is fitted, with or without gradients."""

    def loss(self, params: Params, key: PRNGKeyArray, window: Window, *, training: bool = True) -> Scalar:
        """Return the mean loss over the window's scored cells. `training=False` turns dropout off."""


@runtime_checkable
class SamplingModel(Model, Protocol):
    """A model that draws paths, and so can forecast, impute and generate."""

    def sample(self, params: Params, key: PRNGKeyArray, window: Window) -> Float[Array, "time channel"]:
        """Return one path: the observed values, a joint draw of the targets, and zero in padding."""


@runtime_checkable
class ClassifyingModel(Model, Protocol):
    """A model that gives a whole window one of `classes` classes."""

    @property
    def classes(self) -> int: ...

    def logits(self, params: Params, window: Window) -> Float[Array, " classes"]:
        """Return the unnormalised log probability of each class."""


@runtime_checkable
class DiffusionModel(Model, Protocol):
    """A sampling model that takes any sampler, guidance and distillation."""

    @property
    def process(self) -> Process: ...

    def denoiser(self, params: Params, window: Window) -> Denoiser:
        """Return the denoiser of the model's latent space, with all that depends on the window worked out."""

    def decode(self, params: Params, window: Window, clean: Array) -> Float[Array, "time channel"]:
        """Map a point of the latent space to the window's values, differentiably."""

    def sample(
        self, params: Params, key: PRNGKeyArray, window: Window, *, sampler: Sampler | None = None
    ) -> Float[Array, "time channel"]:
        """Return one path, drawn with `sampler` or with the model's default one."""


@runtime_checkable
class InvertibleModel(DiffusionModel, Protocol):
    """A diffusion model whose `decode` has an inverse, which gives it a likelihood."""

    def encode(self, params: Params, window: Window) -> Array:
        """Return the point of the latent space that `decode` maps to the window's true values."""


@runtime_checkable
class ChainableModel(Protocol):
    """A model that shares work between paths whose windows differ only in the earlier draws that they open with."""

    def sample_near(
        self, params: Params, key: PRNGKeyArray, window: Window, near: Window
    ) -> Float[Array, "time channel"]:
        """Return a path for `window`, with the networks conditioned on the window `near` it that all paths share."""


@runtime_checkable
class ForecastOnly(Protocol):
    """A model that draws the last `horizon` steps of a window from the `history` steps before, and no others."""

    @property
    def horizon(self) -> int: ...

    @property
    def history(self) -> int: ...


@runtime_checkable
class TakesEffects(Protocol):
    """A model that, if `takes_effects`, applies the gain and the offset of an `AdjustedWindow`."""

    @property
    def takes_effects(self) -> bool: ...


@runtime_checkable
class SharesNoise(Protocol):
    """A forecaster whose errors may be correlated across items. Its `sample` also takes a `diffusion.MixedKey`."""

    def standardised_errors(self, params: Params, window: Window) -> tuple[Array, Array]:
        """Return the normal score of each cell of the horizon, and its weight as evidence, which is 0 if unscored."""


@runtime_checkable
class GenerateOnly(Protocol):
    """A model that, if `generates_only`, can be given a window's opening steps and no other observations."""

    @property
    def generates_only(self) -> bool: ...


@runtime_checkable
class ContinuousTimeModel(Protocol):
    """A model that, if `reads_real_times`, gets rows at their own uneven times and not on a grid."""

    @property
    def reads_real_times(self) -> bool: ...


@runtime_checkable
class PointModel(Protocol):
    """A model that, if `deterministic`, gives the same path for every key. Only one may then be asked for."""

    @property
    def deterministic(self) -> bool: ...


@runtime_checkable
class WeightGenerator(Protocol):
    """A model that draws the weights of a region's forecaster of `horizon` steps, as GPD does."""

    @property
    def horizon(self) -> int: ...

    def generate(self, params: Params, key: PRNGKeyArray, spatial: Array, temporal: Array) -> Params: ...


class Footprint(NamedTuple):
    """A model's use of memory, from which `parallel` chooses how many paths or windows a device takes at once.

    Attributes:
        sampling: the bytes of one typical activation, for a path being drawn.
        training: the same for a window being learned from.
        sharing: the fewest paths to draw together, if the work on the window alone is costly.
        training_sharing: the fewest windows to learn from together, if the work on the weights alone is.
    """

    sampling: int
    training: int
    sharing: int = 1
    training_sharing: int = 1

    def sampling_chunk(self, paths: int) -> int:
        """Return how many of a window's `paths` a device should draw at once."""
        return max(parallel.chunk_size(self.sampling), min(self.sharing, paths))

    def training_chunk(self) -> int:
        """Return how many windows a device should learn from at once."""
        return max(parallel.chunk_size(self.training, gradients=True), self.training_sharing)


@runtime_checkable
class HasFootprint(Protocol):
    """A model that states its use of memory."""

    def footprint(self, window: Window) -> Footprint:
        """Return the memory that this window takes."""


def footprint_of(model: Model, window: Window) -> Footprint:
    """Return the model's footprint, or that of a network 64 wide in each cell if it declares none."""
    return model.footprint(window) if isinstance(model, HasFootprint) else Footprint(*[window.values.size * 64 * 4] * 2)
