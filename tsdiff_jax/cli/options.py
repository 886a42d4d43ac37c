"""The options that commands share. An option left out is None, and the task's own default then applies."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(panel: str, text: str, *names: str, show_default: bool = False) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=show_default)


Data = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet, xlsx, .npy or GluonTS JSON file.", show_default=False)]

Output = Annotated[Path | None, _option("Results", "CSV or Parquet; standard output by default.", "--output", "-o")]
Level = Annotated[list[float] | None, _option("Results", "An interval, in per cent. May be repeated.")]
Quantiles = Annotated[list[str] | None, _option("Results", "Quantiles to add, such as 0.1,0.9.")]
Samples = Annotated[int, _option("Results", "Paths to draw.", show_default=True)]
Plot = Annotated[Path | None, _option("Results", "Draw a chart: PNG, SVG or PDF.")]
Plane = Annotated[str | None, _option("Results", "Make that chart one of paths in the plane of two columns: X,Y.")]
Paths = Annotated[Path | None, _option("Results", "Write every sampled value to this file.")]
Json = Annotated[bool, _option("Results", "Print JSON, for programs.", "--json")]
Quiet = Annotated[bool, _option("Results", "Print nothing but results and errors.", "--quiet", "-q")]

Horizon = Annotated[str | None, _option("Model", "Steps to forecast. For dhs at uneven times, a duration such as 6h.")]
At = Annotated[Path | None, _option("Results", "For dhs, a file of the times to answer at, with their ids.")]
Model = Annotated[
    str | None, _option("Model", "residual, timegrad, timegrad-horizon, csdi, sssd, diffwave, naomi or dhs.")
]
Mask = Annotated[
    list[str] | None, _option("Model", "What training hides: any of rm,rbm,bm,tf. By default, gaps like the table's.")
]
Context = Annotated[int | None, _option("Model", "Steps that the model looks at.")]
TrainSteps = Annotated[int | None, _option("Model", "Gradient updates.")]
LearningRate = Annotated[float | None, _option("Model", "The optimiser's peak learning rate.")]
Sampler = Annotated[str | None, _option("Model", "dpm (the default), dpm-sde, ddim, ddpm or flow.")]
SamplingSteps = Annotated[int | None, _option("Model", "Network calls for each draw.")]
Seed = Annotated[int, _option("Model", "Fixes training and sampling.", show_default=True)]
Bounds = Annotated[
    list[str] | None, _option("Model", "LOW:HIGH for all targets, or NAME=LOW:HIGH for one. An end may be empty.")
]
LogReturns = Annotated[
    list[str] | None,
    _option("Model", "Prices to model as log returns, such as close,open/close (from the last close)."),
]
Save = Annotated[Path | None, _option("Model", "Save the fitted model to this folder.")]
Load = Annotated[Path | None, _option("Model", "Use a saved model, with no training.")]

Target = Annotated[list[str] | None, _option("Columns", "Columns to model, such as a,b; all numeric ones by default.")]
Known = Annotated[list[str] | None, _option("Columns", "Columns that are known in advance.")]
Past = Annotated[list[str] | None, _option("Columns", "Columns that are known only up to now.")]
Static = Annotated[list[str] | None, _option("Columns", "Columns that are constant for an item.")]
Future = Annotated[Path | None, _option("Columns", "A file with the known columns over the horizon.")]
Given = Annotated[list[str] | None, _option("Columns", "NAME=VALUE for a static or known column. May be repeated.")]
IdCol = Annotated[str | None, _option("Columns", "The column that tells items apart; unique_id by default.")]
TimeCol = Annotated[str | None, _option("Columns", "The column of times.")]

Pin = Annotated[list[str] | None, _option("Constraints", "NAME@TIME=VALUE. A time is a date or a step from 0.")]
Total = Annotated[
    list[str] | None, _option("Constraints", "Each column's sum: 70, sales=60:80, or sales@FIRST..LAST=70.")
]
RowTotal = Annotated[list[str] | None, _option("Constraints", "Each step's sum over columns, such as a,b,c=100.")]
Order = Annotated[list[str] | None, _option("Constraints", "Columns that never cross, such as low,close,high.")]
Reject = Annotated[
    bool, _option("Constraints", "Discard the paths that break one, in place of moving them.", "--reject")
]

_FOR_EACH = "Give it for the target and then for each source, or not at all."
Graph = Annotated[list[Path] | None, _option("Cities", f"A labelled matrix of edge weights. {_FOR_EACH}")]
Distances = Annotated[list[Path] | None, _option("Cities", f"A labelled matrix of distances. {_FOR_EACH}")]
Features = Annotated[list[Path] | None, _option("Cities", f"A row of numbers for each region. {_FOR_EACH}")]

DayFirst = Annotated[bool | None, _option("File", "How to read 03/04/2021.", "--day-first/--month-first")]
Decimal = Annotated[str | None, _option("File", "The decimal mark: . or ,")]
Header = Annotated[bool | None, _option("File", "Whether the first row holds names.", "--header/--no-header")]
Sheet = Annotated[str | None, _option("File", "The sheet of a workbook.")]
