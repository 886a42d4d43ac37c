"""What each command does with its options: one call into the tasks, between reading and writing."""

import functools
import itertools
import json
from typing import Any

import pandas as pd

from tsdiff_jax import parallel, tables, tasks
from tsdiff_jax.cli import parsing
from tsdiff_jax.cli.run import Given, Run, pick
from tsdiff_jax.errors import InputError
from tsdiff_jax.results.streaming import draw_in_parts
from tsdiff_jax.tables.cells import as_key, tidy_labels
from tsdiff_jax.tables.writing import is_parquet
from tsdiff_jax.throughput import timing

_DEMO_HORIZON, _DEMO_UPDATES = 24, 400


def forecast(given: Given) -> None:
    run = Run(given)
    quantiles = [parsing.number(text, "--quantiles") for text in parsing.split(given.get("quantiles", []))]
    if not all(0 <= quantile <= 1 for quantile in quantiles):
        raise InputError(f"--quantiles lie between 0 and 1, got {quantiles}.")
    forecaster = run.task(tasks.Forecaster)
    table, future, at = (run.read(name, forecaster) for name in ("data", "future", "at"))
    run.fit(forecaster, table, future=future, at=at)
    samples = forecaster.predict(
        table if "load" in given else None, future, at=at, **pick(given, "horizon"), **run.request
    )
    run.write(forecaster, [samples.to_frame(given.get("level", 90), quantiles)], samples)


def impute(given: Given) -> None:
    run = Run(given)
    imputer = run.task(tasks.Imputer)
    table, at, level = run.read("data", imputer), run.read("at", imputer), given.get("level")
    samples = run.fit(imputer, table, at=at).impute(table, at=at, **run.request, **pick(given, "replace_anomalies"))
    if at is None:
        filled, sources = samples.filled(level, add_rows=given["add_rows"])
        if not is_parquet(given.get("output")):
            filled = tables.as_typed(filled, sources, given["data"], run.read_options("data", imputer))
    else:
        filled = samples.to_frame(level or 90)
    run.write(imputer, [filled], samples)
    if not given["quiet"] and (check := imputer.self_check(table, seed=given["seed"])):
        run.say(str(check))


def anomalies(given: Given) -> None:
    run = Run(given)
    imputer = run.task(tasks.Imputer)
    table = run.read("data", imputer)
    flagged = run.fit(imputer, table).anomalies(table, **pick(given, "rate", "level"), **run.drawing)
    cells = sum(int((item.values == item.values).sum()) for item in imputer.schema.split(table))
    run.say(
        f"Flagged {len(flagged):,} of {cells:,} readings. About {given['rate'] * cells:,.0f} would be, with no fault."
    )
    run.write(imputer, [flagged], plot=lambda: imputer.plot_anomalies(table, flagged))


def generate(given: Given) -> None:
    run = Run(given)
    generator = run.task(tasks.Generator)
    table, future = run.read("data", generator), run.read("future", generator)
    values = parsing.named_values(given.get("given", []), "--given")
    conditions = values or None if future is None else future.assign(**values)
    run.fit(generator, table, given=conditions, num_samples=1)  # its paths are never held all at once
    length = given.get("length", generator.length)
    draw = functools.partial(generator.sample, length=length, given=conditions, **run.request)
    parts: Any = draw_in_parts(draw, given["samples"], length * len(generator.schema.targets))
    first = next(parts)
    frames = (frame for part in itertools.chain([first], parts) for frame in part.paths_frames())
    run.write(generator, frames, plot=lambda: first.plot_beside(table))


def backtest(given: Given) -> None:
    run = Run(given)
    forecaster = run.task(tasks.Forecaster)
    table = run.read("data", forecaster)
    run.describe(forecaster, table)
    report = tasks.backtest(forecaster, table, **pick(given, "windows", "refit"), **run.drawing)
    run.write_plot(report.plot)
    if parallel.is_first_host():
        print(json.dumps(report.to_json(), indent=1) if given["as_json"] else report)


def classify(given: Given) -> None:
    run = Run(given)
    classifier = run.task(tasks.Classifier)
    table, file = run.read("data", classifier), run.read("labels", classifier)
    if (file is None) != ("load" in given):
        raise InputError("Give either --labels to learn from, or --load.")
    reading = run.describe(classifier, table)
    labels = pd.Series() if file is None else tidy_labels(parsing.labels(file, given.get("id_col")))
    probabilities = (classifier if file is None else classifier.fit(reading, labels)).predict_proba(table)
    scores = ", ".join(f"{name} {value:.3g}" for name, value in classifier.validation.items())
    run.say(f"Validation: {scores or 'too few labels to hold any out'}.")
    unlabelled = ~probabilities.index.map(as_key).isin(labels.index.map(as_key))
    run.write(classifier, [probabilities[unlabelled].rename(columns=str).reset_index()])


def transfer(given: Given) -> None:
    run, files = Run(given), [given["data"], *given.get("source", [])]
    if (len(files) > 1) == ("load" in given) or not {"horizon", "load"} & set(given):
        raise InputError("Give either --horizon and one --source or more, or --load.")
    beside = pick(given, "graph", "distances", "features")
    if wrong := [name for name in beside if len(beside[name]) != len(files)]:
        raise InputError(f"Give --{wrong[0]} once for the target and once for each source, in that order.")
    plain, labelled = run.read_options("data"), tables.ReadOptions(given.get("decimal"), header=True)
    target, *sources = (
        tasks.City(
            tables.read_table(file, options=plain),
            **{name: tables.read_table(paths[number], options=labelled) for name, paths in beside.items()},
            day_first=given.get("day_first"),
        )
        for number, file in enumerate(files)
    )
    if "load" in given:
        task = run.load(tasks.Transfer, free=("day_first",))
    else:
        chosen = pick(given, "horizon", "model", "days", "train_steps", "seed", "quiet")
        task = tasks.Transfer(**chosen, checkpoint_dir=run.checkpoints)
        task.check(sources, target)
        task.fit(sources)
    samples = task.predict(target, **run.drawing)
    errors = "; ".join(f"{name} {error:.4g}" for name, error in task.validation.items())
    run.say(f"Errors on the last third of those days: {errors}. The first is used.")
    run.write(task, [samples.to_frame(given.get("level", 90))], samples)


def demo(given: Given) -> None:
    run = Run({"horizon": str(_DEMO_HORIZON), "train_steps": _DEMO_UPDATES} | given)
    table = tables.demo_table(seed=given["seed"])
    forecaster = run.fit(run.task(tasks.Forecaster), table[:-_DEMO_HORIZON])
    samples = forecaster.predict(**run.drawing)
    rounded = samples.to_frame().round(dict.fromkeys(("mean", "median", "lo-90", "hi-90"), 1))
    run.write(forecaster, [rounded], plot=lambda: samples.plot(table))


def bench(given: Given) -> None:
    parallel.setup()  # with no cache, so that the compile time is real
    as_json = given.pop("as_json")
    result = timing.bench(**given)
    lines = (
        f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}" for name, value in result.items()
    )
    print(json.dumps(result, indent=1) if as_json else "\n".join(lines))
