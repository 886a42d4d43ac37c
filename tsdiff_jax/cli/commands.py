"""The commands and their options. `Run` does their work."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tsdiff_jax.cli import options as o

if TYPE_CHECKING:
    from tsdiff_jax.cli.run import Run

app = typer.Typer(
    help="Forecast time series, fill their gaps and generate new ones, as sampled paths.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _start(options: dict[str, Any]) -> "Run":
    from tsdiff_jax.cli.run import Run

    return Run(options)


@app.command()
def forecast(
    data: o.Data,
    horizon: o.Horizon = None,
    output: o.Output = None,
    at: o.At = None,
    level: o.Level = None,
    quantiles: o.Quantiles = None,
    samples: o.Samples = 100,
    plot: o.Plot = None,
    plane: o.Plane = None,
    paths: o.Paths = None,
    quiet: o.Quiet = False,
    model: o.Model = None,
    context: o.Context = None,
    train_steps: o.TrainSteps = None,
    learning_rate: o.LearningRate = None,
    sampler: o.Sampler = None,
    sampling_steps: o.SamplingSteps = None,
    seed: o.Seed = 0,
    bounds: o.Bounds = None,
    log_returns: o.LogReturns = None,
    save: o.Save = None,
    load: o.Load = None,
    target: o.Target = None,
    known: o.Known = None,
    past: o.Past = None,
    static: o.Static = None,
    future: o.Future = None,
    id_col: o.IdCol = None,
    time_col: o.TimeCol = None,
    pin: o.Pin = None,
    total: o.Total = None,
    row_total: o.RowTotal = None,
    order: o.Order = None,
    reject: o.Reject = False,
    day_first: o.DayFirst = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
) -> None:
    """Forecast every numeric column: rows of unique_id, ds, mean, median, lo-90 and hi-90."""
    _start(locals()).forecast()


@app.command()
def impute(
    data: o.Data,
    output: o.Output = None,
    at: o.At = None,
    level: o.Level = None,
    samples: o.Samples = 100,
    plot: o.Plot = None,
    plane: o.Plane = None,
    paths: o.Paths = None,
    quiet: o.Quiet = False,
    model: o.Model = None,
    mask: o.Mask = None,
    context: o.Context = None,
    train_steps: o.TrainSteps = None,
    learning_rate: o.LearningRate = None,
    sampler: o.Sampler = None,
    sampling_steps: o.SamplingSteps = None,
    seed: o.Seed = 0,
    bounds: o.Bounds = None,
    save: o.Save = None,
    load: o.Load = None,
    target: o.Target = None,
    known: o.Known = None,
    past: o.Past = None,
    static: o.Static = None,
    id_col: o.IdCol = None,
    time_col: o.TimeCol = None,
    pin: o.Pin = None,
    total: o.Total = None,
    row_total: o.RowTotal = None,
    order: o.Order = None,
    reject: o.Reject = False,
    day_first: o.DayFirst = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
) -> None:
    """Write the same table with its gaps filled. --level 90 adds NAME-lo-90 and NAME-hi-90."""
    _start(locals()).impute()


@app.command()
def generate(
    data: o.Data,
    length: Annotated[int | None, typer.Option(help="Steps in each series.", show_default=False)] = None,
    output: o.Output = None,
    samples: o.Samples = 1000,
    plot: o.Plot = None,
    quiet: o.Quiet = False,
    model: o.Model = None,
    context: o.Context = None,
    train_steps: o.TrainSteps = None,
    learning_rate: o.LearningRate = None,
    sampler: o.Sampler = None,
    sampling_steps: o.SamplingSteps = None,
    seed: o.Seed = 0,
    bounds: o.Bounds = None,
    log_returns: o.LogReturns = None,
    save: o.Save = None,
    load: o.Load = None,
    target: o.Target = None,
    known: o.Known = None,
    static: o.Static = None,
    given: o.Given = None,
    future: o.Future = None,
    id_col: o.IdCol = None,
    time_col: o.TimeCol = None,
    pin: o.Pin = None,
    total: o.Total = None,
    row_total: o.RowTotal = None,
    order: o.Order = None,
    reject: o.Reject = False,
    day_first: o.DayFirst = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
) -> None:
    """Draw new series like the table's: rows of sample, step, then the columns."""
    _start(locals()).generate()


@app.command()
def backtest(
    data: o.Data,
    horizon: o.Horizon = None,
    windows: Annotated[int, typer.Option(help="Past origins, one horizon apart.")] = 28,
    refit: Annotated[bool, typer.Option("--refit", help="Fit again at every origin.")] = False,
    samples: o.Samples = 100,
    plot: o.Plot = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
    model: o.Model = None,
    context: o.Context = None,
    train_steps: o.TrainSteps = None,
    learning_rate: o.LearningRate = None,
    sampler: o.Sampler = None,
    sampling_steps: o.SamplingSteps = None,
    seed: o.Seed = 0,
    bounds: o.Bounds = None,
    log_returns: o.LogReturns = None,
    target: o.Target = None,
    known: o.Known = None,
    past: o.Past = None,
    static: o.Static = None,
    id_col: o.IdCol = None,
    time_col: o.TimeCol = None,
    day_first: o.DayFirst = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
) -> None:
    """Score forecasts of the table's own last steps, beside naive ones."""
    report = _start(locals()).backtest()
    print(json.dumps(report.to_json(), indent=1) if as_json else report)


@app.command()
def classify(
    data: o.Data,
    labels: Annotated[Path | None, typer.Option(help="A file of ids and their classes.", show_default=False)] = None,
    output: o.Output = None,
    quiet: o.Quiet = False,
    model: o.Model = None,
    train_steps: o.TrainSteps = None,
    learning_rate: o.LearningRate = None,
    seed: o.Seed = 0,
    save: o.Save = None,
    load: o.Load = None,
    target: o.Target = None,
    static: o.Static = None,
    id_col: o.IdCol = None,
    time_col: o.TimeCol = None,
    day_first: o.DayFirst = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    sheet: o.Sheet = None,
) -> None:
    """Write the chances of each class for the ids that have no label, and print a validation score."""
    _start(locals()).classify()


@app.command()
def transfer(
    data: o.Data,
    source: Annotated[list[Path] | None, typer.Option(help="A city with plenty of data. May be repeated.")] = None,
    graph: o.Graph = None,
    distances: o.Distances = None,
    features: o.Features = None,
    horizon: o.Horizon = None,
    days: Annotated[
        int | None, typer.Option(help="The target's first days, which are learned from; 3 by default.")
    ] = None,
    output: o.Output = None,
    level: o.Level = None,
    samples: o.Samples = 100,
    plot: o.Plot = None,
    paths: o.Paths = None,
    quiet: o.Quiet = False,
    model: Annotated[str | None, typer.Option(help="stgcn (the default), graph-wavenet or stid.")] = None,
    train_steps: o.TrainSteps = None,
    seed: o.Seed = 0,
    save: o.Save = None,
    load: o.Load = None,
    day_first: o.DayFirst = None,
    decimal: o.Decimal = None,
) -> None:
    """Forecast a city that has a few days of data, with what other cities have shown."""
    _start(locals()).transfer()


@app.command()
def demo(
    output: o.Output = None,
    plot: o.Plot = Path("tsdiff-demo.png"),
    model: o.Model = None,
    train_steps: o.TrainSteps = None,
    seed: o.Seed = 0,
    quiet: o.Quiet = False,
) -> None:
    """Fit, forecast and plot a simulated series. Nothing is downloaded."""
    _start(locals()).demo()


@app.command()
def bench(
    model: Annotated[str, typer.Argument(help="csdi, sssd or timegrad.", show_default=False)],
    time: Annotated[int, typer.Option(help="Steps in a trajectory.")] = 48,
    channels: Annotated[int, typer.Option(help="Channels in a trajectory.")] = 35,
    samples: o.Samples = 16,
    sampler: o.Sampler = None,
    sampling_steps: o.SamplingSteps = None,
    as_json: o.Json = False,
) -> None:
    """Measure the sampling throughput of a published model on this machine."""
    from tsdiff_jax import parallel, tasks

    parallel.setup()  # with no cache, so that the compile time is real
    result = tasks.bench(
        model, time=time, channels=channels, samples=samples, sampler=sampler, sampling_steps=sampling_steps
    )
    lines = (
        f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}" for name, value in result.items()
    )
    print(json.dumps(result, indent=1) if as_json else "\n".join(lines))
