"""The Gaussian conditional of a wide table, in groups of channels that are alike."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsdiff_jax.models.first_stages.base import with_fitted
from tsdiff_jax.models.first_stages.gaussian.autoregression import first_guess
from tsdiff_jax.models.first_stages.gaussian.conditional import GaussianBijector
from tsdiff_jax.models.first_stages.gaussian.refinement import Cells, RefinedConditional
from tsdiff_jax.models.first_stages.gaussian.warp import fit_warp, no_warp, warp
from tsdiff_jax.models.protocols import Params
from tsdiff_jax.series import Window
from tsdiff_jax.stats.correlation import pairwise_correlation


class Layout(NamedTuple):
    """`members`, `(group, slot)`, number the channels. A spare slot has a higher number, and holds zeros."""

    members: Any
    places: Any  # of each channel among all slots

    def split(self, cells: Any, spare: Any = 0) -> Array:
        """Return `(time, channel)` cells as `(group, time, slot)`."""
        taken = jnp.take(cells, self.members, axis=1, mode="clip").swapaxes(0, 1)
        return jnp.where(self.members[:, None] < len(self.places), taken, spare)

    def join(self, groups: Array) -> Array:
        """Return `(group, time, slot, ...)` cells as `(time, channel, ...)`."""
        return jax.lax.collapse(groups.swapaxes(0, 1), 1, 3)[:, self.places]


class GroupedBijector(NamedTuple):
    """A `GaussianBijector` for each group, stacked."""

    groups: GaussianBijector
    layout: Layout

    @property
    def features(self) -> Array:
        return self.layout.join(self.groups.features)

    @property
    def mean(self) -> Array:
        return self.layout.join(self.groups.mean)

    def encode(self, values: Array) -> Array:
        return self.layout.join(self._each(GaussianBijector.encode, values))

    def decode(self, residual: Array) -> Array:
        return self.layout.join(self._each(GaussianBijector.decode, residual))

    def given(self, values: Array) -> "GroupedBijector":
        return self._replace(groups=self._each(GaussianBijector.given, values))

    def moved(self, shift: Array) -> "GroupedBijector":
        return self._replace(groups=self._each(GaussianBijector.moved, shift))

    def _each(self, method: Any, cells: Array) -> Any:
        return jax.vmap(method)(self.groups, self.layout.split(cells))


@dataclass(frozen=True)
class GroupedConditional(RefinedConditional):
    """`RefinedConditional` in so many `groups` of channels, so that its cost is linear in the channels.

    The groups share the correcting network. They are independent until the denoiser, which pools over all channels.
    """

    groups: int = 2

    def init(self, key: Array, window: Window) -> Params:
        channels = window.values.shape[1]
        size = -(-channels // self.groups)
        one = super().init(key, window.replace(values=jnp.zeros((len(window.values), size))))
        stacked = {name: jax.lax.broadcast(part, (self.groups,)) for name, part in one.items() if name != "warp"}
        return jax.tree.map(jnp.asarray, stacked | {"warp": no_warp(channels)} | self._dealt(np.arange(channels)))

    def conditional(self, params: Params, window: Window) -> Any:
        return GroupedBijector(*self._in_groups(super().conditional, params, window))

    def described(self, params: Params, window: Window) -> tuple[Any, Cells]:
        (groups, cells), layout = self._in_groups(RefinedConditional(self.lags).described, params, window)
        channel = jnp.broadcast_to(jnp.arange(len(layout.places)), window.values.shape)
        return GroupedBijector(groups, layout), jax.tree.map(layout.join, cells)._replace(channel=channel)

    def _in_groups(self, function: Any, params: Params, window: Window) -> tuple[Any, Layout]:
        fitted = dict(params["first_stage"])
        layout = Layout(*(jnp.asarray(fitted.pop(name)).astype(int) for name in Layout._fields))
        shapes = jax.tree.map(lambda own, spare: layout.split(own[None], spare)[:, 0], fitted["warp"], no_warp(1))
        cells = (
            layout.split(window.values),
            layout.split(window.observed, window.live[:, None]),
            layout.split(window.target, False),
        )

        def of_group(own: Params, values: Array, observed: Array, target: Array) -> Any:
            return function({"first_stage": own}, window.replace(values=values, observed=observed, target=target))

        return jax.vmap(of_group)(fitted | {"warp": shapes}, *cells), layout

    def _start(self, params: Params, windows: Window) -> Params:
        shape = fit_warp(np.asarray(windows.values))
        values, drivers = warp(shape, np.asarray(windows.values)), params["first_stage"]["drive"].shape[1]
        layout = self._dealt(_alike_together(values))
        starts = [first_guess(own, self.lags, drivers, self.rows) for own in _by_group(values, layout["members"])]
        return with_fitted(params, **_stacked(starts), **layout, warp=shape)

    def _autoregression(self, params: Params, values: np.ndarray, *others: np.ndarray) -> Params:
        fit = super()._autoregression
        return _stacked([fit(params, own, *others) for own in _by_group(values, params["first_stage"]["members"])])

    def _dealt(self, order: np.ndarray) -> Params:
        """Cut the ordered channels into groups whose sizes differ by at most one."""
        size = -(-len(order) // self.groups)
        parts = np.array_split(order, self.groups)
        members = np.stack([np.pad(part, (0, size - len(part)), constant_values=len(order)) for part in parts])
        return {"members": np.float32(members), "places": np.float32(np.argsort(members, axis=None)[: len(order)])}


def _alike_together(values: np.ndarray) -> np.ndarray:
    """Order the channels of `(window, time, channel)` values by clustering the correlations of levels and changes."""
    from scipy.cluster import hierarchy  # slow to import

    parts = (part.reshape(-1, values.shape[2]) for part in (values, values[:, 2:] - values[:, :-2]))
    likeness = sum(np.abs(pairwise_correlation(np.nan_to_num(part), np.float32(part == part))) for part in parts)
    return hierarchy.leaves_list(
        hierarchy.linkage(np.abs(2 - np.asarray(likeness))[np.triu_indices(values.shape[2], 1)], "ward")
    )


def _by_group(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.pad(values, ((0, 0), (0, 0), (0, 1)))[..., members.astype(int)], 2, 0)


def _stacked(fits: list[Params]) -> Params:
    return jax.tree.map(lambda *parts: np.stack(parts), *fits)
