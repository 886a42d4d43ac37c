"""The stages of a model's training. A model declares them, and `training.train` runs them on every device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from jaxtyping import Array, PRNGKeyArray, Scalar

from tsdiff_jax.models.protocols import Model, Params
from tsdiff_jax.series import Window

Split = Literal["train", "validation", "all"]
Prepare = Callable[[Params, Window, Array], Any]


class Loss(Protocol):
    """The mean loss over an example's scored cells. `training=False` turns dropout off."""

    def __call__(self, params: Params, key: PRNGKeyArray, example: Any, /, *, training: bool = True) -> Scalar: ...


@dataclass(frozen=True)
class GradientStage:
    """A training stage that minimises a loss by gradient descent.

    Args:
        loss: what to minimise.
        trainable: the top-level keys of `params` that change; all of them by default.
        share: this stage's weight when the updates are divided among the stages.
        prepare: a pure function `(params, window, number) -> example`, where an example is any pytree with a `scored`
            mask. It runs once for each window of a pool, and `loss` then takes its examples in place of windows. That
            saves repeating costly work that this stage does not change.
        cells: about how many values the windows of that pool hold.
        lr_scale: multiplies the learning rate.
        group_lr_scales: multiply it again, one for each of `trainable`.
        early_stopping: whether the validation loss may end the stage. An adversarial loss does not measure progress.
        weight_decay_scale: multiplies the weight decay.
        split: "all" adds the validation windows, and so gives up early stopping. The stage then takes at most a
            quarter of the updates that proved useful in the one before.
    """

    loss: Loss
    trainable: tuple[str, ...] | None = None
    share: float = 1.0
    prepare: Prepare | None = None
    cells: int = 1_000_000
    lr_scale: float = 1.0
    group_lr_scales: tuple[float, ...] | None = None
    early_stopping: bool = True
    weight_decay_scale: float = 1.0
    split: Split = "train"


@dataclass(frozen=True)
class ClosedFormStage:
    """A training stage with no gradients. Its fit runs on the host, so it may use NumPy and float64.

    Args:
        fit: `(params, stacked windows) -> params`.
        cells: about how many values those windows hold.
        split: where they come from. A stage on "validation" is skipped if there are no such windows.
        prepare: a pure function `(params, window, number)` that runs on the devices. `fit` then takes its stacked
            results in place of the windows.
        needs_updates: skip it if no gradient update has been made.
    """

    fit: Callable[[Params, Any], Params]
    cells: int = 1_000_000
    split: Split = "train"
    prepare: Prepare | None = None
    needs_updates: bool = False


Stage = GradientStage | ClosedFormStage


@runtime_checkable
class StagedModel(Protocol):
    """A model whose training is more than one descent on its `loss`."""

    def stages(self) -> tuple[Stage, ...]:
        """Return the stages in the order in which they run."""


@functools.lru_cache(maxsize=16)  # equal models get the same stages, and so share their compiled code
def stages_of(model: Model) -> tuple[Stage, ...]:
    """Return the model's stages, or one gradient stage on its loss if it declares none."""
    return model.stages() if isinstance(model, StagedModel) else (GradientStage(model.loss),)
