"""What a model must offer. A frozen dataclass that keeps these protocols gets training, sharding and the tasks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from jax import Array

from tsdiff_jax import parallel
from tsdiff_jax.diffusion import Denoiser, Process, Sampler
from tsdiff_jax.series import Window

Params = dict[str, Any]
Rows = Literal["learned", "held out", "all"]


class Loss(Protocol):
    """The mean loss over a window's scored cells. `training=False` turns dropout off."""

    def __call__(self, params: Params, key: Array, window: Any, /, *, training: bool = True) -> Array: ...


@runtime_checkable
class Model(Protocol):
    """Every model. `params` holds all that is fitted, with or without gradients."""

    def __hash__(self) -> int: ...

    def init(self, key: Array, window: Window) -> Params: ...

    def loss(self, params: Params, key: Array, window: Window, *, training: bool = True) -> Array: ...


@runtime_checkable
class SamplingModel(Model, Protocol):
    def sample(self, params: Params, key: Array, window: Window) -> Array:
        """Return `(time, channel)` values: the observed ones, a joint draw of the targets, and zero in padding."""


@runtime_checkable
class ClassifyingModel(Model, Protocol):
    @property
    def classes(self) -> int: ...

    def logits(self, params: Params, window: Window) -> Array: ...


@runtime_checkable
class DiffusionModel(Model, Protocol):
    @property
    def process(self) -> Process: ...

    def denoiser(self, params: Params, window: Window) -> Denoiser:
        """Return the denoiser of the model's own space, with all that depends on the window worked out."""

    def decode(self, params: Params, window: Window, clean: Array) -> Array:
        """Map a point of the model's own space to the window's values, differentiably."""

    def sample(self, params: Params, key: Array, window: Window, *, sampler: Sampler | None = None) -> Array: ...


@runtime_checkable
class ForecastOnly(Protocol):
    """A model that draws the last `horizon` steps of a window from the `history` steps before, and no others."""

    @property
    def horizon(self) -> int: ...

    @property
    def history(self) -> int: ...


@dataclass(frozen=True)
class Descent:
    """A training stage that follows the gradient of `loss`.

    Args:
        loss: what to minimise.
        moves: the top-level keys of `params` that change; all of them by default.
        share: this stage's weight in the division of the updates.
        prepare: `(params, window, number) -> example`, where an example is what `loss` then takes for a window: any
            pytree with a `scored` mask. It runs once for each window of a pool that all updates draw from, which
            saves repeating costly work that this stage does not change.
        cells: about how many values that pool's windows hold.
        pace: multiplies the learning rate.
        paces: multiply it again for each of `moves`.
        judged: validation may stop it early. A contest between two losses has nothing to judge.
        decay: multiplies the weight decay.
        rows: "all" adds the held-out windows, and so gives up early stopping. It then takes at most a quarter of
            the updates that proved useful in the descent before.
    """

    loss: Loss
    moves: tuple[str, ...] | None = None
    share: float = 1.0
    prepare: Callable[[Params, Window, Array], Any] | None = None
    cells: int = 1_000_000
    pace: float = 1.0
    paces: tuple[float, ...] | None = None
    judged: bool = True
    decay: float = 1.0
    rows: Rows = "learned"


@dataclass(frozen=True)
class ClosedForm:
    """A training stage with no gradients. It runs on the host, so it may use NumPy and float64.

    Args:
        fit: `(params, stacked windows) -> params`.
        cells: about how many values those windows hold.
        rows: where they come from. A stage on the "held out" ones is skipped if there are none.
    """

    fit: Callable[[Params, Window], Params]
    cells: int = 1_000_000
    rows: Rows = "learned"


Stage = Descent | ClosedForm


@functools.lru_cache(maxsize=16)  # equal models get the same stages, and so share their compiled code
def stages_of(model: Any) -> tuple[Stage, ...]:
    """Return `model.stages()`, or one descent on its loss if it declares none."""
    return model.stages() if hasattr(model, "stages") else (Descent(model.loss),)


class Footprint(NamedTuple):
    """The bytes of one typical activation, for a path being drawn and for a window being learned.

    `sharing` is the fewest paths to draw together, for a model whose work on the window alone is costly.
    `training_sharing` is the fewest windows to learn from together, for one whose work on the weights alone is.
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


def footprint_of(model: Model, window: Window) -> Footprint:
    """Return `model.footprint(window)`, or that of a network 64 wide in each cell if it declares none."""
    if hasattr(model, "footprint"):
        return model.footprint(window)
    return Footprint(*[window.values.size * 64 * 4] * 2)
