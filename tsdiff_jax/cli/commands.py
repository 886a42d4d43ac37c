"""The commands, each as its help and its options. The function of the same name in `actions` does its work."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from tsdiff_jax.cli import options as o

app = typer.Typer(
    help="Forecast time series, fill their gaps and generate new ones, as sampled paths.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        import importlib.metadata  # slow to import

        print(importlib.metadata.version("tsdiff-jax"))
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def _command(name: str, text: str, *groups: o.Options) -> None:
    def call(**options: Any) -> None:
        from tsdiff_jax.cli import actions  # it imports JAX, which help does not wait for

        getattr(actions, name)({name: value for name, value in options.items() if value is not None})

    parameters = [parameter for group in groups for parameter in group]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=text)(call)


_command(
    "forecast",
    "Forecast every numeric column: rows of unique_id, ds, mean, median, lo-90 and hi-90.",
    o.HORIZON + o.BASE + o.PATHS + o.QUANTILES + o.PLACES,
    o.SAMPLING + o.PRICES + o.SAVING + o.TABLE + o.PAST + o.FUTURE + o.CONSTRAINTS,
)
_command(
    "impute",
    "Write the same table with its gaps filled. --level 90 adds NAME-lo-90 and NAME-hi-90.",
    o.PATHS + o.PLACES + o.ADD_ROWS,
    o.option(
        "Results", "replace_anomalies", float, "Also fill the readings that are flagged at this rate, such as 0.001."
    ),
    o.SAMPLING + o.FILLING + o.SAVING + o.TABLE + o.PAST + o.CONSTRAINTS,
)
_command(
    "anomalies",
    "Find faulty readings: rows of unique_id, ds, value, median, lo, hi and p.",
    o.option("Results", "rate", float, "The share of clean cells that may be flagged.", default=0.01),
    o.option("Results", "level", float, "The interval from lo to hi, in per cent.", default=90.0),
    o.OUTPUT + o.samples(100) + o.PLOT,
    o.SAMPLING + o.FILLING + o.SAVING + o.TABLE + o.PAST,
)
_command(
    "generate",
    "Draw new series like the table's: rows of sample, step, then the columns.",
    o.option("Model", "length", int, "Steps in each series."),
    o.OUTPUT + o.samples(1000) + o.PLOT,
    o.SAMPLING + o.PRICES + o.SAVING + o.TABLE + o.FUTURE,
    o.option("Columns", "given", list[str], "NAME=VALUE for a static or known column. May be repeated."),
    o.CONSTRAINTS,
)
_command(
    "backtest",
    "Score forecasts of the table's own last steps, beside naive ones.",
    o.HORIZON + o.BASE,
    o.option("Model", "windows", int, "Past origins, one horizon apart: 28, or as many as fit in the later half."),
    o.option("Model", "refit", bool, "Fit again at every origin.", "--refit", default=False),
    o.samples(100) + o.PLOT + o.JSON,
    o.SAMPLING + o.PRICES + o.TABLE + o.PAST,
)
_command(
    "classify",
    "Write the probability of each class for the ids that have no label, and print a validation score.",
    o.option("Columns", "labels", Path, "A file of ids and their classes."),
    o.OUTPUT + o.LEARNING + o.SAVING + o.TABLE,
)
_command(
    "transfer",
    "Forecast a city that has a few days of data, with what other cities have shown.",
    o.DATA + o.CITIES + o.HORIZON + o.PATHS + o.TRAINING + o.SAVING + o.SPELLING,
)
_command(
    "demo",
    "Fit, forecast and plot a simulated series. Nothing is downloaded.",
    o.option("Results", "plot", Path, "The chart.", default=Path("tsdiff-demo.png")),
    o.OUTPUT + o.MODEL + o.TRAINING,
)
_command(
    "bench",
    "Measure the sampling throughput of a model on this machine, and its share of the peak.",
    o.argument("model", str, "Any that forecast takes, or gpd. csdi, sssd and timegrad have their papers' sizes."),
    o.option("Model", "time", int, "Steps in a trajectory.", default=48),
    o.option("Model", "channels", int, "Channels in a trajectory.", default=35),
    o.samples(16) + o.SAMPLER + o.PRECISION + o.JSON,
)
