"""The budget and the optimiser's hyperparameters, which a recipe chooses and `training.train` follows."""

from dataclasses import dataclass, field
from typing import Any

from tsdiff_jax.errors import InputError


@dataclass(frozen=True)
class Settings:
    """How to train a model. The budget is in updates, not seconds, so that a seed fixes the result.

    Args:
        train_steps: updates, over all stages. Early stopping may use fewer.
        batch_size: windows in an update.
        learning_rate: AdamW's peak, reached after 5 % of the updates and then lowered along a cosine.
        weight_decay: AdamW's. Biases and the scales of norms are exempt.
        clip_norm: the largest norm of a gradient.
        average_decay: of the running average of the weights, which is what training returns.
        validations: how many times to score the validation windows in each stage.
        validation_windows: how many of them, the same ones each time.
        patience: stop a stage after this many validations without a new best.
        seed: fixes the initial weights, the batches and all noise.
        optimizer: any Optax transformation, in place of the clipped AdamW and its three settings. It starts afresh in
            each stage, and gets the loss as `value`. It is not saved with a model.
        milestones: if given, the optimiser is plain Adam as the papers use it. `weight_decay` is then an L2 term, and
            the rate is constant but for a division by 10 after each of these shares of a stage's updates.
    """

    train_steps: int = 2000
    batch_size: int = 32
    learning_rate: float = 3e-3
    weight_decay: float = 1e-2
    clip_norm: float = 1.0
    average_decay: float = 0.995
    validations: int = 20
    validation_windows: int = 256
    patience: int = 8
    seed: int = 0
    optimizer: Any = field(default=None, repr=False)
    milestones: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name in ("batch_size", "learning_rate", "clip_norm", "validations", "validation_windows", "patience"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be positive, got {getattr(self, name)}.")
        if self.optimizer is not None and not all(hasattr(self.optimizer, name) for name in ("init", "update")):
            raise InputError(
                f"optimizer must be an Optax transformation such as optax.adam(1e-3), not {self.optimizer!r}."
            )
        if self.train_steps < 0:
            raise InputError(f"train_steps cannot be negative, got {self.train_steps}.")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"The seed must lie in [0, 2^32), got {self.seed}.")
