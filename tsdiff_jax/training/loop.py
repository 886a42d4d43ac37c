"""The one training loop: stages in turn, with validation, early stopping and exact resume."""

import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from tsdiff_jax import nn, parallel
from tsdiff_jax.errors import DivergenceError, InputError
from tsdiff_jax.models import ClosedFormStage, GradientStage, Model, Params, footprint_of, in_own_precision, stages_of
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.stages import Split, Stage
from tsdiff_jax.series import Window
from tsdiff_jax.training import checkpoints
from tsdiff_jax.training.batches import RAN_OUT, BatchStream, first_windows
from tsdiff_jax.training.updates import Examples, Updater, Weights, compiled
from tsdiff_jax.training.windows import Pool, Sources, draw_windows

_DISPATCH_SECONDS = 1.0
CHECKPOINT_SECONDS = 30.0
_LATEST_SHARE = 0.25  # of the held-out windows among all; more than their due, as they are most like what comes next
_BLOW_UP = 100  # times the first losses; a clipped optimiser can diverge without ever reaching infinity

Progress = Callable[[int, float], None]


class Metrics(NamedTuple):
    """Training so far: the updates made, the stage's number, its recent loss, and its latest validation loss or NaN."""

    update: int
    stage: int
    loss: float
    validation_loss: float


class Trained(NamedTuple):
    """The parameters and the loss history, with one entry for each update. Validation is NaN where not run."""

    params: Params
    loss: np.ndarray
    validation_loss: np.ndarray


class _State(NamedTuple):
    weights: Weights
    done: int
    best: np.ndarray
    validation_losses: np.ndarray  # before each update, and after the last


@in_own_precision
def train(
    model: Model,
    examples: Examples | Iterable[Window],
    validation: Examples | Iterable[Window] | None = None,
    settings: Settings = Settings(),
    *,
    start: Params | None = None,
    checkpoint_dir: str | Path | None = None,
    on_progress: Progress | None = None,
    on_metrics: Callable[[Metrics], None] | None = None,
) -> Trained:
    """Initialise `model` and run its stages.

    Each gradient stage returns the averaged weights that did best on `validation`, or the last ones without it.

    Args:
        model: what to train.
        examples: draws training windows, as `split_windows` returns. Or it is any iterable of stacked windows of one
            shape, which then sets the batch size. That is read ahead in a thread, and begun again when it ends. A run
            resumes exactly if it gives the same batches again, which are skipped.
        validation: draws held-out windows, or is an iterable whose first `validation_windows` are kept.
        settings: budget, optimiser and seed.
        start: parameters to go on from, in place of new ones.
        checkpoint_dir: local, or `gs://...`. State is saved in a folder inside it every 30 seconds, on Ctrl-C and on
            SIGTERM. The same call then resumes to the same result. That folder is removed when training ends well.
        on_progress: called with the number of updates so far and the recent loss.
        on_metrics: called with the `Metrics` at the same times: about once a second, and at each validation.

    Raises:
        DivergenceError: the loss blew up.

    Example:
        >>> from tsdiff_jax import models, series, training
        >>> whole = series.Series.from_values(np.sin(np.arange(200)))
        >>> windows, validation = training.split_windows([whole], length=8, mask=series.RandomMask())
        >>> train(models.NAOMI(4, stride=1), windows, validation, Settings(train_steps=3)).loss.shape
        (3,)
    """
    stream = None
    if not isinstance(examples, Examples):
        stream = BatchStream(examples)
        examples, settings = stream.first, replace(settings, batch_size=stream.batch_size)
    if validation is not None and not isinstance(validation, Examples):
        validation = first_windows(validation, settings.validation_windows)
    init_key, key = jax.random.split(jax.random.key(settings.seed))
    params = jax.device_get(_initialise(model, init_key, examples) if start is None else start)
    window = jax.eval_shape(examples.draw, key)
    chunk = footprint_of(model, window).training_chunk()
    identity = (model, settings, nn.current_precision()), (params, examples, validation)
    run: Any = checkpoint_dir and checkpoints.claim(checkpoint_dir, checkpoints.fingerprint(*identity))
    stages = stages_of(model)
    shares = np.cumsum([0, *(stage.share if isinstance(stage, GradientStage) else 0 for stage in stages)])
    budgets = np.diff(np.round(settings.train_steps * shares / (shares[-1] or 1))).astype(int)
    history, useful = np.zeros((2, 0)), settings.train_steps
    for number, (stage, budget) in enumerate(zip(stages, budgets.tolist(), strict=True)):
        stage_key = jax.random.fold_in(key, number)
        streamed = (
            bool(stream) and isinstance(stage, GradientStage) and stage.prepare is None and stage.split == "train"
        )
        pooled = stream and not streamed and stage.split != "validation"
        sources = _sources(stage.split, stream.pool(stage.cells) if stream and pooled else examples, validation)
        if stage.split == "all":
            budget = min(budget, useful // 4)
        if isinstance(stage, ClosedFormStage):
            if sources and (history.size or not stage.needs_updates):
                params = stage.fit(params, _draw(stage, params, sources, stage_key, stage.cells))
        elif budget and sources:
            held_out = (
                _sources("validation", examples, validation) if stage.early_stopping and stage.split == "train" else []
            )
            training = stream if streamed else _prepared(stage, params, sources, stage_key, stage.cells)
            scored = _prepared(stage, params, held_out, stage_key, settings.validation_windows * window.values.size)
            # Without the seed, which arrives as a key, runs that differ only in it share their compiled code.
            rate, decay = stage.lr_scale * settings.learning_rate, stage.weight_decay_scale * settings.weight_decay
            its_settings = replace(settings, seed=0, learning_rate=rate, weight_decay=decay)
            updater = Updater(
                stage.loss,
                stage.trainable or tuple(params),
                its_settings,
                budget,
                chunk,
                stage.group_lr_scales,
                streamed,
            )
            report = functools.partial(_report, on_progress, on_metrics, number, int(budgets[:number].sum()))
            folder = run / f"stage_{number}{updater.optimiser_tag(params)}" if run else None
            with checkpoints.deferring_sigterm(active=bool(run)) as sigterm:
                inputs = params, training, scored, stage_key
                (params, *losses), useful = _descend(updater, *inputs, folder, sigterm, report)
            history = np.hstack([history, np.stack(losses)])
    if run:
        checkpoints.remove(run)
    return Trained(jax.device_get(params), *history)


def _report(on_progress: Progress | None, on_metrics: Any, stage: int, earlier: int, done: int, *losses: float) -> None:
    if on_progress:
        on_progress(earlier + done, losses[0])
    if on_metrics:
        on_metrics(Metrics(earlier + done, stage, *losses))


@functools.partial(parallel.compile_for_one_use, static_argnums=0)
def _initialise(model: Model, key: Array, examples: Examples) -> Params:
    return model.init(key, examples.draw(key))


def _sources(split: Split, examples: Examples, validation: Examples | None) -> Sources:
    if validation is None:
        return [] if split == "validation" else [(examples, 1.0)]
    share = {"train": 0.0, "validation": 1.0, "all": _LATEST_SHARE}[split]
    return [(source, part) for source, part in ((examples, 1 - share), (validation, share)) if part]


def _prepared(stage: GradientStage, params: Params, sources: Sources, key: Array, cells: int) -> Any:
    if not sources or (stage.prepare is None and len(sources) == 1):
        return sources[0][0] if sources else None
    return Pool(_draw(stage, params, sources, key, cells))


def _draw(stage: Stage, params: Params, sources: Sources, key: Array, cells: int) -> Any:
    """Return a stack of windows, or what the stage's `prepare` makes of them on every device."""
    return draw_windows(
        sources, key, cells, stage.prepare and functools.partial(parallel.map_windows, stage.prepare, params)
    )


def _descend(
    updater: Updater,
    params: Params,
    examples: Any,
    validation: Examples | None,
    key: Array,
    folder: Path | None,
    sigterm: threading.Event,
    report: Callable[..., None],
) -> tuple[Trained, int]:
    """Also return how many updates the weights that were kept had had."""
    advance, validate = compiled(updater)
    spread: Any = functools.partial(parallel.place, mesh=updater.mesh(), spec=jax.P())
    weights = jax.device_get(updater.start(params))
    state = _State(weights, 0, weights.averaged, np.full(updater.updates + 1, np.nan))
    state = checkpoints.restore(folder, state) if folder else state
    state = state._replace(weights=spread(state.weights), done=int(state.done))
    params, validation = spread((params, validation))
    stream, examples = (examples, None) if updater.streamed else (None, spread(examples))
    first_block = stream.taken if stream else 0
    batch_key, validation_key = jax.random.split(key)
    period = -(-updater.updates // updater.settings.validations)

    def validated(state: _State) -> _State:
        """It changes nothing when repeated, so a run may be saved before or after it."""
        if state.done % period and state.done < updater.updates:
            return state
        if validation is None:
            return state._replace(best=np.array(state.weights.averaged))
        losses = state.validation_losses.copy()
        losses[state.done] = validate(state.weights.averaged, params, validation, validation_key)
        improved = losses[state.done] <= np.nanmin(losses)
        best = np.array(state.weights.averaged) if improved else state.best
        return state._replace(best=best, validation_losses=losses)

    def patient(state: _State) -> bool:
        return bool(
            validation is None
            or state.done - np.nanargmin(state.validation_losses) < updater.settings.patience * period
        )

    stride, saved_at, saved = 1, time.monotonic(), False
    try:
        state = validated(state)
        while state.done < updater.updates and patient(state):
            first, began = state.done, time.monotonic()
            stop = min(first + stride, (first // period + 1) * period, updater.updates)
            if stream:
                examples, count = stream.block(first_block + first // stream.length)
                if (stop := min(stop, first - first % stream.length + count)) <= first:
                    raise InputError(RAN_OUT)
            state = state._replace(weights=advance(state.weights, params, examples, batch_key, first, stop), done=stop)
            losses = np.array(state.weights.losses)[:stop]
            _check_convergence(losses)
            strides, due, ended = parallel.from_every_host(
                max(int((stop - first) * _DISPATCH_SECONDS / (time.monotonic() - began + 1e-3)), 1),
                time.monotonic() - saved_at > CHECKPOINT_SECONDS,
                sigterm.is_set(),
            )
            stride = int(strides.min())
            if folder and (due.any() or ended.any()):
                checkpoints.save(folder, state.done, state)
                saved_at, saved = time.monotonic(), True
            if ended.any():
                parallel.wait_for_all_hosts()
                sys.exit(128 + signal.SIGTERM)
            state = validated(state)
            measured = state.validation_losses[~np.isnan(state.validation_losses)]
            report(state.done, float(losses[-50:].mean()), float(np.append(np.nan, measured)[-1]))
    except KeyboardInterrupt:
        # Another host may never finish this update, and weights that were being handed to an update are gone.
        if folder and jax.process_count() == 1 and not state.weights.current.is_deleted():
            checkpoints.save(folder, state.done, state)
        raise
    if stream and state.done:  # a stage that was restored whole has yet to pass over its batches
        stream.block(first_block + (state.done - 1) // stream.length)
    if folder and saved:
        checkpoints.save(folder, state.done, state)
    losses = np.asarray(state.weights.losses)[: state.done]
    best = updater.merge(jax.device_get(params), jax.numpy.asarray(state.best))
    useful = state.done if validation is None else int(np.nanargmin(state.validation_losses))
    return Trained(best, losses, state.validation_losses[1 : state.done + 1]), useful


def _check_convergence(losses: np.ndarray) -> None:
    # Medians, so that one batch with an outlier is not taken for divergence.
    recent = np.median(losses[-20:])
    if not np.isfinite(losses).all() or (len(losses) > 4 and recent > _BLOW_UP * max(abs(losses[0]), 1)):
        raise DivergenceError(
            f"Training diverged: the loss went from {losses[0]:.3g} to {losses[-1]:.3g} in {len(losses)} updates. "
            f"Lower the learning rate, or look for extreme values in the data."
        )
