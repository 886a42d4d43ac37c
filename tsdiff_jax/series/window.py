"""The one input of every model."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from tsdiff_jax.errors import InputError


class Window(struct.PyTreeNode):
    """A stretch of one series, with what a model may see of it and what it should draw.

    Forecasting and imputation differ only in the masks. Padding is neither observed nor target.

    Attributes:
        values: the data, roughly standardised. A target cell holds its truth in training, or NaN.
        observed: the cells that the model may see.
        target: the cells to draw, or to score where their truth is known.
        times: a real timestamp for each step.
        known: covariates known in advance. In all covariates NaN means unknown.
        past: covariates that are never read in the window's `future`.
        static: covariates that are constant for the series.
    """

    values: Float[Array, "time channel"]
    observed: Bool[Array, "time channel"]
    target: Bool[Array, "time channel"]
    times: Float[Array, " time"]
    known: Float[Array, "time known"] | None = None
    past: Float[Array, "time past"] | None = None
    static: Float[Array, " static"] | None = None

    @classmethod
    def from_values(
        cls,
        values: ArrayLike,
        *,
        times: ArrayLike | None = None,
        known: ArrayLike | None = None,
        past: ArrayLike | None = None,
        static: ArrayLike | None = None,
    ) -> Window:
        """Make a window from `(time, channel)` or `(time,)` values, in which NaN marks what to draw.

        Example:
            >>> window = Window.from_values([0.5, float("nan"), 0.7])
            >>> window.values.shape, window.target[:, 0].tolist()
            ((3, 1), [False, True, False])
        """
        values = jnp.asarray(values, float)
        if values.ndim not in (1, 2) or not values.size:
            raise InputError(f"values has shape {values.shape}, not (time, channel). Use vmap for a batch.")
        length = len(values)

        def per_step(name: str, array: ArrayLike) -> Array:
            array = jnp.asarray(array, float)
            if array.shape[:1] != (length,):
                raise InputError(f"{name} has shape {array.shape} but values has {length} steps; time comes first.")
            return array.reshape(length, -1)

        values = values.reshape(length, -1)
        return cls(
            values=values,
            observed=~jnp.isnan(values),
            target=jnp.isnan(values),
            times=per_step("times", jnp.arange(length) if times is None else times).reshape(length),
            known=None if known is None else per_step("known", known),
            past=None if past is None else per_step("past", past),
            static=None if static is None else jnp.asarray(static, float).ravel(),
        )

    @property
    def shown(self) -> Float[Array, "time channel"]:
        """The observed values, and zero elsewhere."""
        return jnp.where(self.observed, self.values, 0)

    @property
    def scored(self) -> Bool[Array, "time channel"]:
        """The target cells whose truth is known."""
        return self.target & ~jnp.isnan(self.values)

    @property
    def truth(self) -> Float[Array, "time channel"]:
        """The observed and the scored values, and zero elsewhere. For losses only."""
        return jnp.where(self.observed | self.scored, self.values, 0)

    @property
    def live(self) -> Bool[Array, " time"]:
        """The steps that are not padding at either end."""
        used = (self.observed | self.target).any(axis=1)
        return _so_far(used) & _so_far(used, reverse=True)

    @property
    def future(self) -> Bool[Array, " time"]:
        """The steps from the first target that follows every observation."""
        after_last = ~_so_far(self.observed.any(axis=1), reverse=True)
        return _so_far(after_last & self.target.any(axis=1))

    def hide(self, cells: Bool[Array, "time channel"]) -> Window:
        """Turn the observed ones among `cells` into targets, keeping their values as the truth."""
        return self.replace(observed=self.observed & ~cells, target=self.target | (self.observed & cells))

    def complete(self, drawn: Float[Array, "time channel"]) -> Float[Array, "time channel"]:
        """Return the observed values, `drawn` in the target cells, and zero in padding."""
        return jnp.where(self.target & ~self.observed, drawn, self.shown)


class LabelledWindow(Window):
    """A window with the number of its class, which is all that is scored."""

    label: Array | None = None

    @classmethod
    def of(cls, window: Window, label: ArrayLike) -> LabelledWindow:
        """Return the window with this class number."""
        return cls(**vars(window), label=np.asarray(label))  # type: ignore[arg-type]

    @property
    def scored(self) -> Array:
        return jnp.ones((), bool)


class AdjustedWindow(Window):
    """A window with effects that are known at every step, by which `values = gain · adjusted + offset`."""

    gain: Float[Array, "time channel"] | None = None
    offset: Float[Array, "time channel"] | None = None


class BaseWindow(AdjustedWindow):
    """A window with another forecaster's quantiles of its last steps, at some ascending `levels` with 0.5 among them.

    It need have no effects.
    """

    quantiles: Float[Array, "level lead channel"] | None = None
    levels: tuple[float, ...] = struct.field(pytree_node=False, default=(0.5,))


def stack(windows: Sequence[Window]) -> Window:
    """Stack windows of one shape on a new leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *windows)


def _so_far(flags: Array, reverse: bool = False) -> Array:
    return jax.lax.cummax(flags.astype(int), reverse=reverse) > 0
