"""The precision that a model carries with it, so that the core draws what a task draws."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from tsdiff_jax import nn


@dataclass(frozen=True, kw_only=True)
class MixedPrecision:
    """The base of a model whose sampling, loss and training run in its own precision.

    An enclosing `nn.precision` block overrides it. Without one, `denoiser`, `encode` and `decode` are in float32, since
    guidance and likelihoods solve equations in their derivatives.

    Args:
        precision: "float32", "bfloat16", or "auto" for bfloat16 on an accelerator that has it.
    """

    precision: str = "auto"


def precision_of(model: object) -> str:
    """Return the model's precision, or "float32" if it declares none."""
    return model.precision if isinstance(model, MixedPrecision) else "float32"


def with_precision[M](model: M, name: str) -> M:
    """Return a copy of the model in this precision, or the model itself if it declares none."""
    return replace(model, precision=name) if isinstance(model, MixedPrecision) and model.precision != name else model


def precision_for(model: object) -> AbstractContextManager[None]:
    """Return the block in which to trace the model."""
    return nn.precision(nn.current_precision(default=precision_of(model)))


def in_own_precision[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    """Make a model's method, or a function whose first parameter is `model`, run under `precision_for` that model."""

    @functools.wraps(method)
    def traced(*args: P.args, **kwargs: P.kwargs) -> T:
        with precision_for(args[0] if args else kwargs.get("model")):
            return method(*args, **kwargs)

    return traced
