"""Compile every model for an H100 without one: each sampler and each gradient stage, in both precisions.

It gives counts and no times. A call is one more step of DDPM: the difference between the whole programs for 10 and for
20 steps, so work that is done once counts for nothing. NAOMI and DHS take no sampler, so their call is a whole path. A
stage's call is an update, and its paths are the windows of a batch. A loop of unknown length counts once.

`make gpu-check` installs `jax[cuda13]`, 4 GB, and runs this. It fails if anything does not compile or misses a goal.
"""

import argparse
import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.common import print_header, print_row
from benchmarks.offline import compile_for_h100, count_work, h100_mesh
from tsdiff_jax import diffusion, models, nn, parallel, series, training
from tsdiff_jax.throughput import presets
from tsdiff_jax.throughput.presets import Preset, find_preset
from tsdiff_jax.training.updates import Updater

KEY = jax.random.key(0)
PRECISIONS, WINDOWS, BATCH, STEPS = ("float32", "bfloat16"), 4, 16, (10, 20)
SIZES = {"csdi": (48, 35, 512), "sssd": (100, 14, 512), "timegrad": (24, 370, 100)}  # time, channels, paths
USUAL_SIZE = 24, 8, 512
MOST_MEGABYTES, MOST_KERNELS = {"csdi": 32, "sssd": 60}, {"timegrad": 24}  # of a sampler in bfloat16
# Models that other jobs use. Each takes the window of the preset that is named beside it.
VARIANTS = {
    "residual-imputer": ("csdi", models.Residual(models.RefinedConditional())),
    "residual-generator": ("csdi", models.ResidualGenerator()),
    "csdi-default": ("csdi", models.CSDI(first_stage=models.Echo())),
    "sssd-default": ("sssd", models.SSSD(first_stage=models.Echo())),
    "naomi-adversarial": ("naomi", models.NAOMI(adversary="sequence")),
    "dhs-classifier": ("dhs", models.DHSClassifier(models.HiddenState(128.0))),
}


class Row(NamedTuple):
    part: str
    kernels: float
    megabytes: float
    peak: int


def measured(function: Any, *arguments: Any) -> np.ndarray:
    """Return the kernels, the megabytes written, and the most megabytes held."""
    compiled = compile_for_h100(function, *arguments)
    memory, work = compiled.memory_analysis(), count_work(compiled.as_text())
    held = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return np.array([work.kernels, work.written / 1e6, held / 1e6])


def sampling(preset: Preset, params: Any, paths: int, windows: int) -> Row:
    def draw(options: dict[str, Any], params: Any, keys: jax.Array, stack: series.Window) -> jax.Array:
        def of_window(keys: jax.Array, window: series.Window) -> jax.Array:
            return jax.vmap(lambda key: preset.model.sample(params, key, window, **options))(keys)

        return parallel.vmap_or_call(of_window, keys, stack)

    inputs = params, jax.random.split(KEY, (windows, paths // windows)), series.stack([preset.window] * windows)
    if preset.processes:
        few, many = (measured(functools.partial(draw, {"sampler": diffusion.DDPM(steps)}), *inputs) for steps in STEPS)
        kernels, megabytes, peak = *(many - few)[:2] / (STEPS[1] - STEPS[0]) / preset.processes, many[2]
    else:
        kernels, megabytes, peak = measured(functools.partial(draw, {}), *inputs)
    return Row(f"sampler, {windows} × {paths // windows}", kernels, megabytes / paths, round(peak))


class OfflineUpdater(Updater):
    def mesh(self) -> jax.sharding.Mesh:
        return h100_mesh()


def updating(number: int, stage: models.GradientStage, params: Any, window: Any, batch: int) -> Row:
    if stage.prepare:
        inputs = params, window, np.uint32(0)
        compile_for_h100(stage.prepare, *inputs)
        window = jax.eval_shape(stage.prepare, *inputs)
    pool = training.Pool(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((64, *leaf.shape), leaf.dtype), window))
    settings = training.Settings(batch_size=batch)
    updater = OfflineUpdater(stage.loss, stage.trainable or tuple(params), settings, 100, batch, stage.group_lr_scales)
    advance = jax.shard_map(updater.advance, mesh=h100_mesh(), in_specs=jax.P(), out_specs=jax.P(), check_vma=False)
    inputs = jax.eval_shape(updater.start, params), params, pool, KEY, np.int32(0), np.int32(1)
    kernels, megabytes, peak = measured(advance, *inputs)
    return Row(f"stage {number}, batch {batch}", kernels, megabytes / batch, round(peak))


def rows(name: str, stages: bool) -> Iterator[Row]:
    base, model = VARIANTS.get(name, (name, None))
    *size, paths = SIZES.get(base, USUAL_SIZE)
    preset = find_preset(base, *size)
    preset = preset._replace(model=model or preset.model)
    example, samples = preset.window, isinstance(preset.model, models.SamplingModel)
    example = example if samples else series.LabelledWindow.of(example, 1)
    params = jax.eval_shape(preset.model.init, KEY, example)
    if samples:
        yield from (sampling(preset, params, paths, windows) for windows in (1, WINDOWS))
    for number, stage in enumerate(models.stages_of(preset.model)):
        if stages and isinstance(stage, models.GradientStage):
            yield from (updating(number, stage, params, example, batch) for batch in (1, BATCH))


def main() -> None:
    names = [*presets.preset_names(), *VARIANTS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--no-stages", action="store_true")
    options, missed = parser.parse_args(), []
    print_header("Model", "Precision", "Part", "Kernels a call", "MB written a path and call", "Peak MB")
    for name, precision in itertools.product(options.models, options.precisions):
        with nn.precision(precision):
            for row in rows(name, not options.no_stages):
                print_row(name, precision, *row)
                over = row.megabytes > MOST_MEGABYTES.get(name, np.inf) or row.kernels > MOST_KERNELS.get(name, np.inf)
                missed += [name] * bool(over and precision == "bfloat16" and row.part.startswith("sampler, 1 "))
        jax.clear_caches()
    if missed:
        sys.exit(f"Over the goal: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
