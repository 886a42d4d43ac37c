"""The compiled part of training: batches shared out over devices and chunks, and many updates a dispatch."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from tsdiff_jax import parallel
from tsdiff_jax.models import Params
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import Loss
from tsdiff_jax.training.checkpoints import fingerprint

_NO_DECAY = ("bias", "biases", "scale", "gain")


@runtime_checkable
class Examples(Protocol):
    """A pytree that draws one training window for a key, under `jit`."""

    def draw(self, key: Array) -> Any: ...


class Weights(NamedTuple):
    """What an update changes.

    The trainable parameters are one flat vector, so that the optimiser is a few large operations. Over a tree it takes
    seconds longer to compile, and a small network's update up to half as long again.
    """

    current: Array
    averaged: Array
    optimiser: Any
    losses: Array  # one for each update


@dataclass(frozen=True)
class Updater:
    """Gradient descent on some top-level keys of the parameters. Equal updaters share their compiled code."""

    loss: Loss
    trainable: tuple[str, ...]
    settings: Settings
    updates: int
    chunk: int  # the most windows that a device takes at once
    lr_scales: tuple[float, ...] | None = None  # a factor on the changes of each of `trainable`
    streamed: bool = False  # the examples are a block of `(batch, window)`, shared out along the second axis

    def start(self, params: Params) -> Weights:
        """Return the state before the first update."""
        flat = self._ravel(params)[0]
        return Weights(flat, flat, self.optimiser(params).init(flat), jnp.zeros(self.updates))

    def optimiser(self, params: Params) -> optax.GradientTransformationExtraArgs:
        """Return the user's optimiser, or the one that the settings describe, on the flat vector."""

        def for_each_weight(factor: Callable[[Any], float]) -> Array:
            leaves = jax.tree.leaves_with_path({name: params[name] for name in self.trainable})
            return jnp.concatenate([jnp.full(jnp.size(leaf), factor(path), float) for path, leaf in leaves])

        peak, scales = self.settings.learning_rate, dict(zip(self.trainable, self.lr_scales or (), strict=False))
        schedule = optax.warmup_cosine_decay_schedule(peak / 20, peak, self.updates // 20, self.updates, peak / 50)
        decayed = for_each_weight(lambda path: jax.tree_util.keystr(path[-1:], simple=True) not in _NO_DECAY)
        ours = [optax.adamw(schedule, weight_decay=self.settings.weight_decay * decayed)]
        if self.settings.milestones is not None:
            drops = {int(share * self.updates): 0.1 for share in self.settings.milestones}
            ours = [
                optax.add_decayed_weights(self.settings.weight_decay),
                optax.adam(optax.piecewise_constant_schedule(peak, drops)),
            ]
        ours = [optax.clip_by_global_norm(self.settings.clip_norm), *ours]
        own, unravel = self.settings.optimizer, self._ravel(params)[1]
        return optax.chain(
            *(ours if own is None else [_on_tree(own, unravel)]),
            optax.scale(for_each_weight(lambda path: scales[path[0].key]) if scales else 1.0),
        )

    def optimiser_tag(self, params: Params) -> str:
        """Name a user's optimiser by its program, since its closures say nothing to a later process."""
        if self.settings.optimizer is None:
            return ""
        start, update = self.start(params), functools.partial(self.optimiser(params).update, value=0.0)
        program = re.sub("0x[0-9a-f]+", "", str(jax.make_jaxpr(update)(start.current, start.optimiser, start.current)))
        return f"_{fingerprint(program, ())}"

    def merge(self, params: Params, flat: Array) -> Params:
        """Return `params` with the trainable ones taken from `flat`."""
        return params | self._ravel(params)[1](flat)

    def advance(
        self, weights: Weights, params: Params, examples: Examples, key: Array, first: int, stop: int
    ) -> Weights:
        """Run updates `first` to `stop`. Each batch follows from `key` and the update's number alone."""
        optimiser = self.optimiser(params)

        def update(number: Array, weights: Weights) -> Weights:
            def objective(keys: Array, counted: Array, places: Array) -> Any:
                rows = jax.tree.map(lambda leaf: leaf[number % len(leaf), places], examples) if self.streamed else None
                total = functools.partial(self._total_loss, params, examples, rows, keys, counted, True)
                (loss, cells), gradient = jax.value_and_grad(total, has_aux=True)(weights.current)
                return (loss, gradient), cells

            loss, gradient = self._mean_over_batch(objective, jax.random.fold_in(key, number), self.settings.batch_size)
            change, optimiser_state = optimiser.update(gradient, weights.optimiser, weights.current, value=loss)
            current: Any = optax.apply_updates(weights.current, change)
            decay = jnp.minimum(self.settings.average_decay, (1 + number) / (10 + number))
            averaged: Any = optax.incremental_update(current, weights.averaged, 1 - decay)
            return Weights(current, averaged, optimiser_state, weights.losses.at[number].set(loss))

        return jax.lax.fori_loop(first, stop, update, weights)

    def validate(self, flat: Array, params: Params, examples: Examples, key: Array) -> Array:
        def objective(keys: Array, counted: Array, places: Array) -> tuple[Array, Array]:
            return self._total_loss(params, examples, None, keys, counted, False, flat)

        return self._mean_over_batch(objective, key, self.settings.validation_windows)

    def mesh(self) -> jax.sharding.Mesh:
        return parallel.mesh(most=self.settings.batch_size)

    def _ravel(self, params: Params) -> tuple[Array, Callable[[Array], Params]]:
        return ravel_pytree({name: params[name] for name in self.trainable})

    def _total_loss(
        self, params: Params, examples: Examples, rows: Any, keys: Array, counted: Array, training: bool, flat: Array
    ) -> tuple[Array, Array]:
        """Return the loss summed over the scored cells of some windows, and the number of those cells."""
        params = self.merge(params, flat)

        def of_window(key: Array, row: Any) -> tuple[Array, Array]:
            draw_key, loss_key = jax.random.split(key)
            window = examples.draw(draw_key) if row is None else row
            return self.loss(params, loss_key, window, training=training), window.scored.sum(dtype=float)

        losses, cells = parallel.vmap_or_call(of_window, keys, rows)
        return (losses * cells * counted).sum(), (cells * counted).sum()

    def _mean_over_batch(self, objective: Callable[[Array, Array, Array], Any], key: Array, batch_size: int) -> Any:
        """Sum `objective` over this device's chunks of a batch, then over the devices, and divide by its count."""
        share = -(-batch_size // self.mesh().size)
        chunks, size = parallel.split_evenly(share, self.chunk)
        numbers = jnp.arange(chunks * size).reshape(chunks, size)

        def of_chunk(places: Array) -> Any:
            in_batch = jax.lax.axis_index(parallel.AXIS) * share + places
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, in_batch)
            return objective(keys, (in_batch < batch_size) & (places < share), places)

        def add(sums: Any, numbers: Array) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, traced_once(numbers)), None

        traced_once = jax.jit(of_chunk)
        zeros = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(numbers[0]))
        sums, count = jax.lax.psum(jax.lax.scan(add, zeros, numbers)[0], parallel.AXIS)
        return jax.tree.map(lambda total: total / jnp.maximum(count, 1), sums)


def _on_tree(optimiser: Any, unravel: Callable[[Array], Params]) -> optax.GradientTransformationExtraArgs:
    """A user's optimiser may depend on names and shapes, so it sees the weights as their tree."""
    optimiser = optax.with_extra_args_support(optimiser)

    def update(updates: Any, state: Any, params: Any = None, **extra_args: Any) -> tuple[Array, Any]:
        change, state = optimiser.update(unravel(updates), state, unravel(params), **extra_args)
        return ravel_pytree(change)[0], state

    return optax.GradientTransformationExtraArgs(lambda params: optimiser.init(unravel(params)), update)


@functools.lru_cache(maxsize=16)
def compiled(updater: Updater) -> list[Callable[..., Any]]:
    """Return `advance` and `validate`. `advance` reuses its weights' buffers. Each device picks its part of a batch."""
    whole, shard = jax.P(), functools.partial(jax.shard_map, mesh=updater.mesh(), out_specs=jax.P(), check_vma=False)
    examples = jax.P(None, parallel.AXIS) if updater.streamed else whole
    advance = shard(updater.advance, in_specs=(whole, whole, examples, whole, whole, whole))
    validate = shard(updater.validate, in_specs=whole)
    return [parallel.compile_for_device(advance, donate_argnums=0), parallel.compile_for_device(validate)]
