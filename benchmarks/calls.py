"""CRPS and coverage against network calls: DDPM, DPM-Solver++ at a few calls, and distilled samplers.

csdi:     the published weights on the last 96 stays of PhysioNet's test fold, with 16 paths. Coverage is that of their
          range, ideally 0.882. It is distilled on stays of set b.
timegrad: the default size on the paper's exchange-rate split: 6,071 steps, then five windows of 30, with 100 paths.
          Coverage is that of the 90 % interval, as for the next.
sssd:     the default size, trained as in `benchmarks.ecg`, on blackouts in 60 records, with 16 paths.
"""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks import ecg, physionet
from benchmarks.common import SHARED, dataset, machine, print_table
from tsdiff_jax import diffusion, evaluation, models, series, training


class Case(NamedTuple):
    """`teacher(sampler)` and `distil(calls)` each give the CRPS and the coverage."""

    schedule: diffusion.Schedule
    teacher: Callable[[diffusion.Sampler], tuple[float, float]]
    distil: Callable[[int], tuple[float, float]]


def csdi(options: argparse.Namespace) -> Case:
    fold = np.load(SHARED / "reference/csdi_physionet_fold0.npz")
    model, params = models.import_csdi(np.load(SHARED / "reference/csdi_physionet_weights.npz"))
    values, hidden = physionet.set_b(list(fold["features"]), 1000)
    values, first = (values - fold["mean"]) / fold["std"], physionet.CHOOSING_STAYS
    tested = (fold["values"][-96:] - fold["mean"]) / fold["std"], fold["held_out"][-96:]
    tested = (values[:first], hidden[:first]) if options.before_test else tested

    def distil(calls: int) -> tuple[float, float]:
        stays, asked = values[first:].astype("f"), hidden[first:]
        windows = series.Window(stays, ~np.isnan(stays) & ~asked, asked, np.tile(np.arange(48.0), (len(stays), 1)))
        sampler = diffusion.Leap(calls, deviation=0.3)  # near the published error, in standard deviations
        budget = training.Settings(options.distilling_steps, 2, 5e-4, weight_decay=0, average_decay=0.98)
        student = training.distil(
            model, params, training.Pool(windows), sampler, budget, teacher=diffusion.DPMSolver(8)
        )
        return physionet.score(model, student, sampler, *tested, 16)

    return Case(model.process.schedule, lambda sampler: physionet.score(model, params, sampler, *tested, 16), distil)


def through_task(task: Any, score: Callable[[Any], tuple[float, float]], table: Any) -> Case:
    task.fit(table)

    def teacher(sampler: diffusion.Sampler) -> tuple[float, float]:
        task.sampler = sampler
        return score(task)

    return Case(task.model.process.schedule, teacher, lambda calls: score(task.distilled(table, calls)))


def scores(paths: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    return evaluation.quantile_crps(paths, truth), evaluation.coverage(paths, truth, 90)


def forecasting(forecaster: Any, table: pd.DataFrame, origins: range) -> Case:
    truth = np.stack([table[origin : origin + origins.step] for origin in origins])

    def score(task: Any) -> tuple[float, float]:
        return scores(np.stack([task.predict(table[:origin]).values for origin in origins], axis=1), truth)

    return through_task(forecaster, score, table[: origins[0]])


def timegrad(options: argparse.Namespace) -> Case:
    table = dataset("exchange")[: 6071 if options.before_test else 6221]
    table.index = pd.bdate_range("1990-01-01", periods=len(table))
    model, origins = "timegrad", range(len(table) - 150, len(table), 30)
    if options.process:
        sized = td.Forecaster(30, model=model, train_steps=0).fit(table[: origins[0]]).model
        model = dataclasses.replace(sized, process=getattr(diffusion.Process, options.process)())
    return forecasting(td.Forecaster(30, model=model, quiet=True), table, origins)


def sssd(options: argparse.Namespace) -> Case:
    table = dataset("ptbxl")
    truth = ecg.tested_windows(table, options.before_test)[:60]

    def score(task: Any) -> tuple[float, float]:
        return scores(*ecg.fill(task, truth, "bm")[:2])

    return through_task(ecg.unfitted("sssd"), score, table[: ecg.LEARNED_ROWS])


def draw(results: dict[str, Any], path: Path) -> None:
    figure, axes = plt.subplots(2, len(results), figsize=(3.4 * len(results), 5), squeeze=False, layout="constrained")
    for (name, found), column in zip(results.items(), axes.T, strict=True):
        for axis, measure in zip(column, ("CRPS", "Coverage"), strict=True):
            for sampler, rows in pd.DataFrame(found).groupby("Sampler"):
                colour = f"C{['DPMSolver', 'Distilled', 'DDPM'].index(sampler)}"
                axis.plot(rows["Calls"], rows[measure], "o-", color=colour, label=sampler)
            axis.set(xscale="log", ylabel=measure, xticks=[1, 2, 5, 10, 50], xticklabels=[1, 2, 5, 10, 50])
        column[0].set_title(name)
        column[1].set_xlabel("network calls")
    axes[0, -1].legend(frameon=False)
    figure.savefig(path, dpi=80)


def main() -> None:
    cases = {"csdi": csdi, "timegrad": timegrad, "sssd": sssd}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=", ".join(cases))
    parser.add_argument("--calls", nargs="*", type=int, default=[2, 3, 5, 10], help="of DPM-Solver++")
    parser.add_argument("--distil", nargs="*", type=int, default=[1, 2])
    parser.add_argument("--distilling-steps", type=int, default=1500, help="for csdi")
    parser.add_argument("--process", choices=["flow_matching", "edm", "vp_sde", "ve_sde"], help="for timegrad")
    parser.add_argument("--no-ddpm", action="store_true")
    parser.add_argument("--before-test", action="store_true", help="score earlier data, for design work")
    parser.add_argument("--json", type=Path, default=Path("calls.json"), help="other models' results in it are kept")
    options = parser.parse_args()
    td.setup()
    for name in options.models or cases:
        case, rows = cases[name](options), []
        for sampler in [*map(diffusion.DPMSolver, options.calls), *[diffusion.DDPM()] * (not options.no_ddpm)]:
            rows.append((type(sampler).__name__, len(sampler.levels(case.schedule)), *case.teacher(sampler)))
        rows += [("Distilled", calls, *case.distil(calls)) for calls in options.distil]
        results = json.loads(options.json.read_text())["results"] if options.json.exists() else {}
        results[name] = [dict(zip(("Sampler", "Calls", "CRPS", "Coverage"), row, strict=True)) for row in rows]
        print_table(results[name])
        options.json.write_text(json.dumps(machine() | {"results": results}, indent=1))
        draw(results, options.json.with_suffix(".png"))


if __name__ == "__main__":
    main()
