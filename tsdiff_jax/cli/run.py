"""One run of a command: check the outputs, read the files, call a task, write the results."""

import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from tsdiff_jax import parallel, tables, tasks
from tsdiff_jax.cli import parsing
from tsdiff_jax.errors import InputError
from tsdiff_jax.folders import cache_folder
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import positions
from tsdiff_jax.tasks import recipes, saving
from tsdiff_jax.tasks.samples import interval_quantiles
from tsdiff_jax.tasks.task import check_request
from tsdiff_jax.tasks.timing import check_horizon

_LISTS = ("target", "known", "past", "static", "mask")
_FITTING = ("model", "context", "train_steps", "learning_rate", "id_col", "time_col", "day_first")
_DEMO_HORIZON, _DEMO_UPDATES = 24, 400


class Run:
    """Takes a command's options by name. Options, paths and tables are checked before training starts."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._given = {name: value for name, value in options.items() if value is not None}
        if "horizon" in self._given:
            self._given["horizon"] = check_horizon(parsing.horizon(self._given["horizon"]))
        self._cache = _cache_folder()
        parallel.setup(self._cache and self._cache / "compiled")
        self._drawing = {"num_samples": self._given.get("samples", 100), "seed": self._given["seed"]}
        check_request(**self._drawing, cells=1)
        interval_quantiles(self._given.get("level"))
        self._constraints = parsing.constraints(self._given)
        self._check_outputs()

    def forecast(self) -> None:
        quantiles = [parsing.number(text, "--quantiles") for text in parsing.split(self._given.get("quantiles", []))]
        if not all(0 <= quantile <= 1 for quantile in quantiles):
            raise InputError(f"--quantiles lie between 0 and 1, got {quantiles}.")
        forecaster = self._task(tasks.Forecaster)
        table = self._read(self._given["data"], forecaster)
        future, at = (self._read_beside(name, forecaster) for name in ("future", "at"))
        samples = self._fit(forecaster, table, future=future, at=at).predict(table, future, at=at, **self._request)
        self._write(samples.to_frame(self._given.get("level", 90), quantiles), samples, forecaster)

    def impute(self) -> None:
        imputer = self._task(tasks.Imputer)
        table = self._read(self._given["data"], imputer)
        at, level = self._read_beside("at", imputer), self._given.get("level")
        samples = self._fit(imputer, table, at=at).impute(table, at=at, **self._request)
        self._write(samples.to_table(level) if at is None else samples.to_frame(level or 90), samples, imputer)
        if not self._given["quiet"] and (check := imputer.self_check(table, seed=self._given["seed"])):
            self._say(str(check))

    def generate(self) -> None:
        generator = self._task(tasks.Generator)
        table = self._read(self._given["data"], generator)
        given: Any = parsing.named_values(self._given.get("given", []), "--given") or None
        if "future" in self._given:
            given = self._read(self._given["future"], generator, main=False).assign(**given or {})
        self._fit(generator, table, given=given)
        samples = generator.sample(length=self._given.get("length"), given=given, **self._request)
        self._write(samples.to_table(), samples, generator, lambda: samples.plot_beside(table))

    def classify(self) -> None:
        classifier = self._task(tasks.Classifier)
        table, given = self._read(self._given["data"], classifier), self._read_beside("labels", classifier)
        if (given is None) != ("load" in self._given):
            raise InputError("Give either --labels to learn from, or --load.")
        self._describe(classifier, table)
        labels = (
            pd.Series()
            if given is None
            else parsing.labels(given, self._given.get("id_col")).replace("", None).dropna()
        )
        chances = (classifier if given is None else classifier.fit(table, labels)).predict_proba(table)
        scores = ", ".join(f"{name} {value:.3g}" for name, value in classifier.validation.items())
        self._say(f"Validation: {scores or 'too few labels to hold any out'}.")
        unlabelled = ~chances.index.map(as_key).isin(labels.index.map(as_key))
        self._write(chances[unlabelled].rename(columns=str).reset_index(), None, classifier)

    def transfer(self) -> None:
        given = self._given
        files = [given["data"], *given.get("source", [])]
        if (len(files) > 1) == ("load" in given) or not {"horizon", "load"} & set(given):
            raise InputError("Give either --horizon and one --source or more, or --load.")
        beside = {name: given[name] for name in ("graph", "distances", "features") if name in given}
        if wrong := [name for name in beside if len(beside[name]) != len(files)]:
            raise InputError(f"Give --{wrong[0]} once for the target and once for each source, in that order.")
        plain, labelled = (tables.ReadOptions(given.get("decimal"), header) for header in (None, True))
        target, *sources = (
            tasks.City(
                tables.read_table(file, options=plain),
                **{name: tables.read_table(paths[number], options=labelled) for name, paths in beside.items()},
                day_first=given.get("day_first"),
            )
            for number, file in enumerate(files)
        )
        if "load" in given:
            task = self._load(tasks.Transfer, None)
        else:
            task = tasks.Transfer(
                **{
                    name: given[name]
                    for name in ("horizon", "model", "days", "train_steps", "seed", "quiet")
                    if name in given
                }
            )
            task.check(sources, target)
            task.fit(sources)
        samples = task.predict(target, **self._drawing)
        self._say(
            "Errors on the last third of those days: "
            + "; ".join(f"{name} {error:.4g}" for name, error in task.validation.items())
            + ". The first is used."
        )
        self._write(samples.to_frame(given.get("level", 90)), samples, task)

    def backtest(self) -> tasks.Backtest:
        forecaster = self._task(tasks.Forecaster)
        table = self._read(self._given["data"], forecaster)
        self._describe(forecaster, table)
        options = {name: self._given[name] for name in ("windows", "refit")}
        report = tasks.backtest(forecaster, table, **options, **self._drawing)
        if "plot" in self._given:
            self._write_plot(report.plot())
        return report

    def demo(self) -> None:
        self._given = {"horizon": _DEMO_HORIZON, "train_steps": _DEMO_UPDATES} | self._given
        table = tasks.demo_table(seed=self._given["seed"])
        forecaster = self._fit(self._task(tasks.Forecaster), table[:-_DEMO_HORIZON])
        samples = forecaster.predict(**self._drawing)
        rounded = samples.to_frame().round(dict.fromkeys(("mean", "median", "lo-90", "hi-90"), 1))
        self._write(rounded, samples, forecaster, lambda: samples.plot(table))

    @property
    def _request(self) -> dict[str, Any]:
        return self._drawing | {"constraints": self._constraints, "reject": self._given["reject"]}

    def _check_outputs(self) -> None:
        inputs = [self._given[name] for name in ("data", "future", "at", "labels") if name in self._given]
        inputs += [path for name in ("source", "graph", "distances", "features") for path in self._given.get(name, [])]
        outputs = {name: self._given[name] for name in ("output", "paths", "plot", "save") if name in self._given}
        if len({path.resolve() for path in outputs.values()}) < len(outputs):
            raise InputError(f"Two of {', '.join(f'--{name}' for name in outputs)} name the same file.")
        for name, path in outputs.items():
            if name == "save":
                saving.check_folder(path)
            else:
                tables.check_output(path, inputs=inputs, kind="plot" if name == "plot" else "table")

    def _task(self, kind: type) -> Any:
        given = self._given
        sampler = recipes.find_sampler(given.get("sampler"), given.get("sampling_steps"))
        if "load" in given:
            return self._load(kind, sampler)
        if kind is tasks.Forecaster and "horizon" not in given:
            raise InputError("Say how many steps to forecast, as in --horizon 24.")
        if kind is tasks.Generator and "length" not in given:
            raise InputError("Say how many steps each series has, as in --length 24.")
        options = {name: given[name] for name in (*_FITTING, "horizon", "length", "seed", "quiet") if name in given}
        options["log_returns"] = parsing.prices(given.get("log_returns", []))
        options |= {name: parsing.split(given[name]) for name in _LISTS if name in given}
        checkpoints = self._cache and self._cache / "checkpoints"
        return kind(
            sampler=sampler, bounds=parsing.bounds(given.get("bounds", [])), checkpoint_dir=checkpoints, **options
        )

    def _load(self, kind: type, sampler: Any) -> Any:
        given = self._given
        if unused := [
            name
            for name in (*_FITTING, *_LISTS, "bounds", "log_returns", "days")
            if name in given and (name, kind) != ("day_first", tasks.Transfer)
        ]:
            raise InputError(
                f"--{unused[0].replace('_', '-')} was fixed when the model was fitted. Leave it or --load out."
            )
        task = tasks.load(given["load"])
        if not isinstance(task, kind):
            raise InputError(
                f"{given['load']} holds a saved {type(task).__name__}, but this command needs a {kind.__name__}."
            )
        loaded: Any = task
        if given.get("horizon", loaded.horizon) != loaded.horizon:
            raise InputError(
                f"The saved model forecasts {loaded.horizon} steps, not {given['horizon']}. Fit a new one."
            )
        loaded.quiet = given["quiet"]
        if sampler:
            loaded.sampler = sampler
        return loaded

    def _read(self, path: Path, task: tasks.Task, *, main: bool = True) -> pd.DataFrame:
        id_col = task.schema.id_col if "load" in self._given else self._given.get("id_col")
        options = {name: self._given.get(name) for name in (("decimal", "header", "sheet") if main else ("decimal",))}
        return tables.read_table(path, options=tables.ReadOptions(**options, text=(str(id_col),) if id_col else ()))

    def _read_beside(self, option: str, task: tasks.Task) -> pd.DataFrame | None:
        return self._read(self._given[option], task, main=False) if option in self._given else None

    def _fit(self, task: Any, table: pd.DataFrame, **inputs: Any) -> Any:
        if "load" not in self._given:
            task.check(table, num_samples=self._drawing["num_samples"], constraints=self._constraints, **inputs)
        if "plane" in self._given:
            names, schema = (
                parsing.split([self._given["plane"]]),
                task.schema if "load" in self._given else task.read(table)[0],
            )
            if "plot" not in self._given or len(positions(schema.targets, names, "plotted")) % 2:
                raise InputError("--plane takes pairs of columns, as in --plane x,y, and needs --plot FILE.")
        self._describe(task, table)
        return task if "load" in self._given else task.fit(table)

    def _describe(self, task: tasks.Task, table: pd.DataFrame) -> None:
        self._say(f"Read {len(table):,} rows: {task.describe(None if 'load' in self._given else table)}.")

    def _write(self, result: pd.DataFrame, samples: Any, task: tasks.Task, plot: Any = None) -> None:
        given = self._given
        if "save" in given:
            task.save(given["save"])
        if "paths" in given:
            tables.write_table(samples.paths_frame(), given["paths"])
        if "plane" in given:
            names = parsing.split([given["plane"]])
            self._write_plot(samples[samples.ids[0]].plot_plane(names[::2], names[1::2]))
        elif "plot" in given:
            self._write_plot((plot or samples.plot)())
        tables.write_table(result, given.get("output"))
        if written := [str(given[name]) for name in ("output", "plot", "paths", "save") if name in given]:
            self._say(f"Wrote {', '.join(written)}.")

    def _write_plot(self, figure: Any) -> None:
        with tables.atomic_path(self._given["plot"]) as temporary:
            figure.savefig(temporary, dpi=110)

    def _say(self, line: str) -> None:
        if not self._given["quiet"]:
            print(line, file=sys.stderr)


def _cache_folder() -> Path | None:
    """Return a private folder for compiled programs and unfinished training, or None if there can be none."""
    try:
        folder = cache_folder()
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
