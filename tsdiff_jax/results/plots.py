"""Fan charts, calibration, and generated series beside real ones."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsdiff_jax.errors import InputError
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import Label, Names, Table, positions

_MOST_PANELS = 8
_MOST_STEPS = 240
_MOST_POINTS = 1000
_COLOUR = "tab:blue"


@contextlib.contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure in which users' text stays text."""
    # A notebook's first figure switches its display on, which leaving `rc_context` would undo.
    figure = plt.figure(figsize=(width, height), layout="constrained")
    with plt.rc_context({"date.converter": "concise", "text.parse_math": False}):
        yield figure


def plot_samples(
    items: Sequence[Paths], schema: Schema, truth: Table | None, shown: Sequence[Label] | None, paths: int
) -> Figure:
    columns = list(schema.targets)
    channels = positions(columns, shown or None, "plotted")
    series = list(itertools.product(items, channels))
    with_gaps = ((item, channel) for item, channel in series if np.isnan(item.given[:, channel]).any())
    panels = list(itertools.islice(with_gaps, _MOST_PANELS)) or series[:_MOST_PANELS]
    bare = replace(schema, known=(), past=(), static=())
    real = {as_key(item.id): item for item in ([] if truth is None else bare.split(truth))}

    with _figure(10, 0.8 + 1.7 * len(panels)) as figure:
        axes = figure.subplots(len(panels), squeeze=False)
        for axis, (item, channel) in zip(axes[:, 0], panels, strict=True):
            view = _in_view(item, channel)
            _fan(axis, view, paths)
            if item.before is not None:
                axis.plot(
                    item.before.index, item.before.values[:, channel], color="black", linewidth=1, label="observed"
                )
            if own := real.get(as_key(item.id)):
                just_drawn = schema.time_col is None and len(own.index) <= len(item.index)
                known = pd.Series(own.values[:, channel], item.index[: len(own.index)] if just_drawn else own.index)
                known = known.reindex(view.index).where(np.isnan(view.given[:, 0]))
                axis.plot(view.index, known, ".-", color="tab:red", linewidth=1, markersize=3, label="truth")
            title = columns[channel] if item.id is None else f"{item.id}: {columns[channel]}"
            axis.set_title(str(title), loc="left", fontsize="medium")
        handles, labels = axes[0, 0].get_legend_handles_labels()
        once = dict(zip(labels, handles, strict=True))
        figure.legend(once.values(), once.keys(), loc="outside upper center", ncols=len(once), frameon=False)
    return figure


def plot_anomalies(items: Sequence[Item], columns: Sequence[Label], flagged: pd.DataFrame) -> Figure:
    """Draw the series with the most surprising readings, each around its own worst one."""
    by_id, named = {as_key(item.id): item for item in items}, items[0].id is not None
    names = flagged.get("variable", columns[0]) if named else flagged["unique_id"]
    rows = flagged.assign(variable=names, unique_id=flagged["unique_id"].map(as_key) if named else as_key(None))
    panels = list(itertools.islice(rows.sort_values("p").groupby(["unique_id", "variable"], sort=False), _MOST_PANELS))
    panels = panels or [((as_key(items[0].id), columns[0]), rows)]
    with _figure(10, 0.8 + 1.7 * len(panels)) as figure:
        axes = figure.subplots(len(panels), squeeze=False)[:, 0]
        for axis, ((key, name), own) in zip(axes, panels, strict=True):
            item = by_id[key]
            worst = item.index.get_loc(own["ds"].iloc[0]) if len(own) else 0
            view = item.until(max(worst + _MOST_STEPS // 2, _MOST_STEPS)).last(_MOST_STEPS)
            own = own[own["ds"].isin(view.index)]
            axis.plot(
                view.index, view.values[:, list(columns).index(name)], color="black", linewidth=1, label="readings"
            )
            axis.vlines(own["ds"], own["lo"], own["hi"], color=_COLOUR, alpha=0.5, linewidth=3, label="expected")
            axis.plot(own["ds"], own["value"], "o", color="tab:red", markersize=4, label="flagged")
            axis.set_title(f"{item.id}: {name}" if named else str(name), loc="left", fontsize="medium")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _in_view(item: Paths, channel: int) -> Paths:
    """Return one channel. Of a long imputation, only the stretch in which the most gaps begin."""
    missing = np.isnan(item.given)
    steps = np.arange(len(missing))
    if item.before is None and len(steps) > _MOST_STEPS:
        begins = np.diff(missing[:, channel].astype(int), prepend=0) > 0
        taper = np.hanning(_MOST_STEPS)
        steps = np.convolve(begins, taper, "valid").argmax() + np.arange(_MOST_STEPS)
    return item.at_steps(steps, [channel])


def _fan(axis: Axes, view: Paths, paths: int) -> None:
    lowest, low, median, high, highest = view.quantiles([0.05, 0.25, 0.5, 0.75, 0.95])[..., 0]
    for bottom, top, alpha, label in ((lowest, highest, 0.2, "90 %"), (low, high, 0.35, "50 %")):
        if len(view.index) == 1:
            axis.vlines(view.index, bottom, top, color=_COLOUR, alpha=alpha, linewidth=8, label=label)
        else:
            axis.fill_between(view.index, bottom, top, color=_COLOUR, alpha=alpha, linewidth=0, label=label)
    for path in view.some(slice(paths)).values()[..., 0]:
        axis.plot(view.index, path, color=_COLOUR, alpha=0.5, linewidth=0.5, label="paths")
    axis.plot(view.index, median, color=_COLOUR, linewidth=1.5, marker="_" * (len(median) == 1), label="median")
    if view.before is None:
        axis.plot(view.index, view.given[:, 0], ".-", color="black", linewidth=1, markersize=2, label="observed")


def plot_calibration(ranks: np.ndarray, by_lead: pd.DataFrame) -> Figure:
    figure, (overall, ahead) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    levels = np.linspace(0, 1, 101)
    overall.plot(levels, levels, ":", color="black")
    overall.plot(levels, np.searchsorted(np.sort(ranks), levels) / len(ranks), color=_COLOUR)
    overall.set(xlabel="forecast quantile", ylabel="share of the truth below it")
    for level, colour in ((80, "tab:orange"), (90, _COLOUR)):
        ahead.plot(by_lead.index, by_lead[f"coverage_{level}"], ".-", color=colour, label=f"{level} % interval")
        ahead.axhline(level / 100, linestyle=":", color=colour)
    ahead.set(xlabel="steps ahead", ylabel="coverage", ylim=(0, 1.02))
    ahead.legend(frameon=False)
    return figure


def plot_beside(real: np.ndarray, made: np.ndarray, columns: Sequence[Label]) -> Figure:
    shown = min(len(columns), _MOST_PANELS // 2)
    sides = {"real": (real[:_MOST_POINTS], "black"), "generated": (made[:_MOST_POINTS], _COLOUR)}
    deviation = real.std(axis=(0, 1))
    scaled = [
        (part[:, : real.shape[1]] / np.where(deviation, deviation, 1)).reshape(len(part), -1)
        for part, _ in sides.values()
    ]
    centre = scaled[0].mean(axis=0)
    components = np.resize(np.linalg.svd(scaled[0] - centre, full_matrices=False)[2], (2, len(centre)))
    with _figure(12, max(1 + 1.6 * shown, 4)) as figure:
        left, right = figure.subfigures(1, 2, width_ratios=[2, 1], squeeze=False)[0]
        axes, cloud = left.subplots(shown, 2, sharey="row", squeeze=False), right.subplots()
        for (name, (windows, colour)), column, flat in zip(sides.items(), axes.T, scaled, strict=True):
            for channel, axis in enumerate(column):
                axis.plot(windows[:8, :, channel].T, color=colour, alpha=0.6, linewidth=0.8)
                axis.set_title(f"{columns[channel]}, {name}", loc="left", fontsize="medium")
            cloud.plot(*components @ (flat - centre).T, ".", color=colour, alpha=0.3, markersize=3, label=name)
        cloud.set(xlabel="first principal component", ylabel="second")
        cloud.legend(frameon=False, markerscale=4)
    return figure


def plot_plane(item: Paths, schema: Schema, truth: Table | None, x: Names, y: Names, paths: int) -> Figure:
    across, up = (positions(schema.targets, names, "plotted") for names in (x, y))
    if len(across) != len(up):
        raise InputError(f"Each agent needs an x and a y, but there are {len(across)} and {len(up)}.")
    real = [] if truth is None else replace(schema, known=(), past=(), static=()).split(truth)
    layers = [(path, "-", _COLOUR, 0.6, "paths") for path in item.some(slice(paths)).values()]
    layers += [(own.values, "--", "tab:red", 1, "truth") for own in real if as_key(own.id) == as_key(item.id)]
    layers.append((item.given if item.before is None else item.before.values, "o", "black", 1, "observed"))
    figure, axis = plt.subplots(figsize=(6, 6), layout="constrained")
    named = {}
    for values, style, colour, alpha, label in layers:
        lines = axis.plot(values[:, across], values[:, up], style, color=colour, alpha=alpha, linewidth=1, markersize=4)
        named[label] = lines[0]
    axis.set_aspect("equal", "datalim")
    figure.legend(named.values(), named.keys(), loc="outside upper center", ncols=len(named), frameon=False)
    return figure
