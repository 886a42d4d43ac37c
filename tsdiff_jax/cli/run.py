"""What the commands share: checking options and paths before any work, making the task, reading and writing."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from tsdiff_jax import nn, parallel, tables, tasks
from tsdiff_jax.checks import check_request
from tsdiff_jax.cli import parsing
from tsdiff_jax.diffusion.names import find_sampler
from tsdiff_jax.errors import InputError
from tsdiff_jax.folders import cache_folder
from tsdiff_jax.preprocessing.times import check_horizon
from tsdiff_jax.results.samples import interval_quantiles
from tsdiff_jax.tables.columns import listing, positions
from tsdiff_jax.tasks import saving
from tsdiff_jax.training import checkpoints

Given = dict[str, Any]  # the options that have a value

_LISTS = ("target", "known", "past", "static", "mask")
_TIMES = ("time_col", "day_first", "freq", "aggregate", "absent", "holidays")
_FITTING = ("model", "context", "train_steps", "learning_rate", "batch_size", "distil", "fallback", "id_col", *_TIMES)


def pick(given: Given, *names: str) -> Given:
    return {name: given[name] for name in names if name in given}


class Run:
    def __init__(self, given: Given) -> None:
        self._given = given
        if "horizon" in given:
            given["horizon"] = check_horizon(parsing.horizon(given["horizon"]))
        cache = _cache_folder()
        parallel.setup(cache and cache / "compiled", **pick(given, "hosts"))
        self.checkpoints = cache and cache / "checkpoints"
        if isinstance(self.checkpoints, Path):
            checkpoints.remove_abandoned(self.checkpoints)
        self.drawing = {"num_samples": given.get("samples", 100), "seed": given["seed"]}
        self.request = self.drawing | {"constraints": parsing.constraints(given)} | pick(given, "reject")
        check_request(**self.drawing, cells=0)
        interval_quantiles(given.get("level"))
        self._check_outputs()

    def task(self, kind: type) -> Any:
        """Return the saved task that `--load` names, or a new one of this class with the options given."""
        given = self._given
        sampler = find_sampler(given.get("sampler"), given.get("sampling_steps"))
        if "load" in given:
            task = self.load(kind)
            task.precision = nn.check_precision(given.get("precision", task.precision))
            if "bounds" in given:
                task.bounds = parsing.bounds(given["bounds"])
            if sampler:
                task.sampler = sampler
            return task
        if kind is tasks.Forecaster and "horizon" not in given:
            raise InputError("Say how many steps to forecast, as in --horizon 24.")
        if kind is tasks.Generator and "length" not in given:
            raise InputError("Say how many steps each series has, as in --length 24.")
        return kind(
            sampler=sampler,
            bounds=parsing.bounds(given.get("bounds", [])),
            supports=parsing.supports(given.get("supports", [])),
            log_returns=parsing.prices(given.get("log_returns", [])),
            seasons=[parsing.horizon(text) for text in parsing.split(given.get("seasons", []))],
            checkpoint_dir=self.checkpoints,
            **pick(given, *_FITTING, "horizon", "base", "length", "precision", "seed", "quiet"),
            **{name: parsing.split(texts) for name, texts in pick(given, *_LISTS).items()},
        )

    def load(self, kind: Any, free: tuple[str, ...] = ()) -> Any:
        """Open the saved task, and refuse the options that it has fixed, but for the `free` ones."""
        given = self._given
        for name in pick(given, *_FITTING, *_LISTS, "log_returns", "seasons", "supports", "days"):
            if name not in free:
                raise InputError(
                    f"--{name.replace('_', '-')} was fixed when the model was fitted. Leave it or --load out."
                )
        task = tasks.load(given["load"], **pick(given, "base"))
        if type(task) is not kind:
            raise InputError(
                f"{given['load']} holds a saved {type(task).__name__}, but this command needs a {kind.__name__}."
            )
        if kind is not tasks.Forecaster and given.get("horizon", task.horizon) != task.horizon:
            raise InputError(f"The saved model forecasts {task.horizon} steps, not {given['horizon']}. Fit a new one.")
        task.quiet = given["quiet"]
        return task

    def read(self, option: str, task: tasks.Task) -> Any:
        """Return the table that an option names, if it is given."""
        given = self._given
        if option not in given:
            return None
        return tables.read_table(given[option], options=self.read_options(option, task))

    def read_options(self, option: str, task: tasks.Task | None = None) -> tables.ReadOptions:
        given = self._given
        id_col = task.schema.id_col if task and "load" in given else given.get("id_col")
        chosen = pick(given, "decimal", "missing", "ignore", *["time_format"] * (option != "labels"))
        chosen |= pick(given, "header", "sheet", "skip_rows", "series_in_rows") if option == "data" else {}
        return tables.ReadOptions(**chosen, text=(str(id_col),) if id_col else ())

    def describe(self, task: tasks.Task, table: pd.DataFrame) -> Any:
        """Say how the table is understood, and return that reading unless the task is loaded."""
        reading = None if "load" in self._given else task.read(table)
        if not self._given["quiet"]:
            items = reading.items if reading else task.schema.split(table)
            self.say(f"Read {len(table):,} rows{_extent(items)}: {task.describe(reading)}.")
        return reading

    def fit(self, task: Any, table: pd.DataFrame, **inputs: Any) -> Any:
        reading = self.describe(task, table)
        if "plane" in self._given:
            names, schema = parsing.split([self._given["plane"]]), (reading or task).schema
            if "plot" not in self._given or len(positions(schema.targets, names, "plotted")) % 2:
                raise InputError("--plane takes pairs of columns, as in --plane x,y, and needs --plot FILE.")
        if reading:
            task.check(reading, **pick(self.request, "num_samples", "constraints") | inputs)
            task.fit(reading)
        return task

    def write(self, task: Any, frames: Iterable[pd.DataFrame], samples: Any = None, plot: Any = None) -> None:
        given = self._given
        if "save" in given:
            task.save(given["save"])
        if "paths" in given:
            tables.write_tables(samples.paths_frames(), given["paths"])
        if "plane" in given:
            names = parsing.split([given["plane"]])
            self.write_plot(lambda: samples[samples.ids[0]].plot_plane(names[::2], names[1::2]))
        elif "plot" in given:
            self.write_plot(plot or samples.plot)
        tables.write_tables(frames, given.get("output"))
        if written := pick(given, "output", "plot", "paths", "save"):
            self.say(f"Wrote {', '.join(map(str, written.values()))}.")

    def write_plot(self, draw: Callable[[], Any]) -> None:
        if "plot" in self._given and parallel.is_first_host():
            with tables.atomic_path(self._given["plot"]) as temporary:
                draw().savefig(temporary, dpi=110)

    def say(self, line: str) -> None:
        if not self._given["quiet"] and parallel.is_first_host():
            print(line, file=sys.stderr)

    def _check_outputs(self) -> None:
        inputs = list(pick(self._given, "data", "future", "at", "labels").values())
        inputs += [
            path for paths in pick(self._given, "source", "graph", "distances", "features").values() for path in paths
        ]
        outputs = pick(self._given, "output", "paths", "plot", "save")
        if len({path.resolve() for path in outputs.values()}) < len(outputs):
            raise InputError(f"Two of {', '.join(f'--{name}' for name in outputs)} name the same file.")
        for name, path in outputs.items():
            if name == "save":
                saving.check_folder(path)
            else:
                tables.check_output(path, inputs=inputs, kind="plot" if name == "plot" else "table")


def _extent(items: list[tables.Item]) -> str:
    """Give the first and the last time, the share of absent rows, and the items that end early."""
    first, last = min(item.index[0] for item in items), max(item.index[-1] for item in items)
    absent = 1 - sum(len(pd.unique(item.steps)) for item in items) / sum(len(item.index) for item in items)
    early = [item.id for item in items if item.index[-1] < last and isinstance(last, pd.Timestamp)]
    notes = [f"{100 * absent:.2g} % absent"] * bool(absent) + [f"ending early: {listing(early, 3)}"] * bool(early)
    return f" from {first} to {last}" + "".join(f" ({note})" for note in notes)


def _cache_folder() -> Path | None:
    """Return a private folder for compiled programs and unfinished training, or None if there can be none."""
    try:
        folder = cache_folder()
    except OSError:
        return None
    return folder if not isinstance(folder, Path) or os.access(folder, os.W_OK) else None
