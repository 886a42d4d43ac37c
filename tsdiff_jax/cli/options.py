"""Every option, in the groups that commands share. One left out is None, and the task's own default then applies."""

from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

Options = list[Parameter]
_MANY = list[str]


def option(panel: str, name: str, kind: Any, text: str, *flags: str, default: Any = None) -> Options:
    described = typer.Option(*flags, help=text, rich_help_panel=panel, show_default=bool(default))
    return [_parameter(name, kind | None if default is None else kind, described, default)]


def argument(name: str, kind: type, text: str) -> Options:
    return [_parameter(name, kind, typer.Argument(help=text, show_default=False), Parameter.empty)]


def samples(default: int) -> Options:
    return option("Results", "samples", int, "Paths to draw.", default=default)


def _parameter(name: str, kind: Any, described: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, described])


DATA = argument("data", Path, "A CSV, TSV, Parquet, xlsx, .npy or GluonTS JSON file.")

OUTPUT = option("Results", "output", Path, "CSV or Parquet; standard output by default.", "--output", "-o")
PLOT = option("Results", "plot", Path, "Draw a chart: PNG, SVG or PDF.")
JSON = option("Results", "as_json", bool, "Print JSON, for programs.", "--json", default=False)
QUANTILES = option("Results", "quantiles", _MANY, "Quantiles to add, such as 0.1,0.9.")
PATHS = [
    *OUTPUT,
    *option("Results", "level", list[float], "An interval, in per cent. May be repeated."),
    *samples(100),
    *option("Results", "paths", Path, "Write every sampled value to this file."),
    *PLOT,
]
PLACES = [
    *option("Results", "plane", str, "Make the chart one of paths in the plane of two columns: X,Y."),
    *option("Results", "at", Path, "For dhs, a file of the times to answer at, with their ids."),
]

HORIZON = option("Model", "horizon", str, "Steps to forecast. For dhs at uneven times, a duration such as 6h.")
MODEL = option(
    "Model",
    "model",
    str,
    "residual, timegrad, timegrad-horizon, csdi, sssd, diffwave, naomi, dhs, or a paper's as in csdi-paper.",
)
FILLING = [
    *option("Model", "mask", _MANY, "What training hides: any of rm,rbm,bm,tf. By default, gaps like the table's."),
    *option("Model", "fallback", bool, "Use straight lines where they do better.", "--fallback/--no-fallback"),
]
BASE = option("Model", "base", str, "A Chronos model to build on: a name such as amazon/chronos-2, or a folder.")
PRECISION = option("Model", "precision", str, "auto (the default: bfloat16 on a GPU or TPU), float32 or bfloat16.")
SAMPLER = [
    *option("Model", "sampler", str, "dpm (the default), dpm-sde, ddim, ddpm, heun, pc or flow."),
    *option("Model", "sampling_steps", int, "Network calls for each draw."),
]
TRAINING = [
    *option("Model", "train_steps", int, "Gradient updates."),
    *option("Model", "seed", int, "Fixes training and sampling.", default=0),
    *option("Results", "quiet", bool, "Print nothing but results and errors.", "--quiet", "-q", default=False),
    *option("Model", "hosts", str, "Share the work with other processes: auto, or ADDRESS:PORT,COUNT,NUMBER."),
]
LEARNING = [
    *MODEL,
    *TRAINING,
    *option("Model", "learning_rate", float, "The optimiser's peak learning rate."),
    *option("Model", "batch_size", int, "Windows in an update."),
    *PRECISION,
]
SAMPLING = [
    *LEARNING,
    *option("Model", "context", int, "Steps that the model looks at."),
    *SAMPLER,
    *option("Model", "distil", int, "After training, teach the model to draw in 1 or 2 network calls."),
    *option("Model", "bounds", _MANY, "LOW:HIGH for all targets, or NAME=LOW:HIGH for one. An end may be empty."),
    *option(
        "Columns", "supports", _MANY, "NAME=KIND: running-total, degrees, radians, whole, any, or levels as 0,1,5."
    ),
    *option("Times", "seasons", _MANY, "The cycles' lengths in steps, such as 24,168, in place of those found."),
    *option("Times", "holidays", str, "A country whose public holidays matter, such as US or DE-BY."),
    *option("Columns", "known", _MANY, "Columns that are known in advance."),
]
PRICES = option("Model", "log_returns", _MANY, "Prices to model as log returns, such as close,open/close.")
SAVING = [
    *option("Model", "save", Path, "Save the fitted model to this folder."),
    *option("Model", "load", Path, "Use a saved model, with no training."),
]

PAST = option("Columns", "past", _MANY, "Columns that are known only up to now.")
FUTURE = option("Columns", "future", Path, "A file with the known columns over the horizon.")
ADD_ROWS = option("Results", "add_rows", bool, "Add and fill absent rows.", "--add-rows/--no-add-rows", default=True)
SPELLING = [
    *option("File", "day_first", bool, "How to read 03/04/2021.", "--day-first/--month-first"),
    *option("File", "decimal", str, "The decimal mark: . or ,"),
    *option("File", "header", bool, "Whether the first row holds names.", "--header/--no-header"),
    *option("File", "sheet", str, "The sheet of a workbook."),
    *option("File", "missing", _MANY, "A code for a missing value, as in --missing=-999. May be repeated."),
    *option("File", "ignore", _MANY, "Text to remove before reading, such as a flag or a unit. May be repeated."),
    *option("File", "skip_rows", int, "Lines to pass over at the top."),
    *option("File", "time_format", str, "How the times are spelled, as in %y/%m/%d."),
]
TABLE = [
    *DATA,
    *option("Columns", "target", _MANY, "Columns to model, such as a,b; all numeric ones by default."),
    *option("Columns", "static", _MANY, "Columns that are constant for an item."),
    *option("Columns", "id_col", str, "The column that tells items apart; unique_id by default."),
    *option("Columns", "time_col", str, "The column of times."),
    *option("Times", "freq", str, "Put the rows on a grid of this step, such as 15min, h, D, W or MS."),
    *option("Times", "aggregate", str, "How to join rows in one step: mean, median, sum, min, max, first or last."),
    *option("Times", "absent", str, "What a step with no row means: gap or zero."),
    *SPELLING,
    *option("File", "series_in_rows", bool, "Each row is a series, and time runs across.", "--series-in-rows"),
]

CONSTRAINTS = [
    *option("Constraints", "pin", _MANY, "NAME@TIME=VALUE. A time is a date or a step from 0."),
    *option("Constraints", "total", _MANY, "Each column's sum: 70, sales=60:80, or sales@FIRST..LAST=70."),
    *option("Constraints", "row_total", _MANY, "Each step's sum over columns, such as a,b,c=100."),
    *option("Constraints", "sum", _MANY, "A column that is the sum of others, such as all=north,south."),
    *option("Constraints", "order", _MANY, "Columns that never cross, such as low,close,high."),
    *option(
        "Constraints", "reject", bool, "Discard paths that break one; do not move them.", "--reject", default=False
    ),
]

_FOR_EACH = "Give it for the target and then for each source, or not at all."
CITIES = [
    *option("Cities", "source", list[Path], "A city with plenty of data. May be repeated."),
    *option("Cities", "graph", list[Path], f"A labelled matrix of edge weights. {_FOR_EACH}"),
    *option("Cities", "distances", list[Path], f"A labelled matrix of distances. {_FOR_EACH}"),
    *option("Cities", "features", list[Path], f"A row of numbers for each region. {_FOR_EACH}"),
    *option("Cities", "days", int, "The target's first days, which are learned from; 3 by default."),
    *option("Model", "model", str, "stgcn (the default), graph-wavenet or stid."),
]
