"""DHS through the tasks, beside a GRU that sees the time gaps, and with parts taken away.

simulated:     accuracy on three sets. Training and test series come from different trajectories.
mortality:     PhysioNet 2012, trained on set a and tested on set b, as are the next two.
interpolation: 30 % of each stay's times are hidden.
extrapolation: the first 24 hours predict the rest.

Errors are as in t-PatchGNN's protocol: variables scaled to their range in both sets, the MSE of each, and its mean.
"""

import argparse
import dataclasses
import time
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import tsdiff_jax as td
from benchmarks import simulators
from benchmarks.common import SHARED, dataset, print_table
from tsdiff_jax import models, nn, series, tables
from tsdiff_jax.models.registry import find_recipe
from tsdiff_jax.preprocessing.data_stats import measure
from tsdiff_jax.tables.long_form import widen

STATIC = ["Age", "Gender", "Height", "ICUType"]
SIMULATORS = {"periodic": simulators.periodic, "lorenz63": simulators.lorenz63, "lorenz96": simulators.lorenz96}
STAYS_AT_ONCE = 500


@dataclasses.dataclass(frozen=True)
class GapGRU(models.HiddenState):
    """In place of the ODE: a GRU's latest state, and the time since. It gets the same heads."""

    def init(self, key: Any, rows: Any) -> Any:
        return nn.GRU(2 * self.size).init(key, self._inputs(rows), rows.valid)["params"]

    def at(self, weights: Any, rows: Any, times: Any) -> Any:
        states = nn.GRU(2 * self.size).apply({"params": weights}, self._inputs(rows), rows.valid)
        latest = jnp.where(rows.valid & (rows.times <= times[:, None]), jnp.arange(len(states)), 0).max(axis=1)
        return jnp.column_stack([states[latest], times - rows.times[latest]])

    def _inputs(self, rows: Any) -> Any:
        before = series.last_observed(rows.times[:, None], rows.valid[:, None]).value[:-1, 0]
        return jnp.column_stack([rows.inputs, rows.times - jnp.append(1.0, before).clip(1)])


def changed(model: Any, variant: str) -> Any:
    state = model.state
    states = {
        "gru": GapGRU(**vars(state)),
        "exact": dataclasses.replace(state, dynamics="exact"),
        "no-hippo": dataclasses.replace(state, memory=0),
    }
    return dataclasses.replace(model, state=states.get(variant, state), anchored=variant != "no-anchors")


def fit(task: Any, variant: str, table: pd.DataFrame, *labels: Any, **options: Any) -> tuple[Any, dict[str, float]]:
    """Fit a task with the default recipe, but with a variant of its model."""
    named = task(model="dhs", **options)
    schema, items = named.read(table)
    recipe = find_recipe("dhs", dataclasses.replace(measure(task.job, schema, items, named.horizon, None), classes=2))
    began = time.perf_counter()
    fitted = task(model=changed(recipe.model, variant), quiet=True, **options).fit(table, *labels)
    seconds, batch = time.perf_counter() - began, recipe.settings.batch_size
    return fitted, {"Training, s": seconds, "An epoch, s": seconds * len(items) / (batch * len(fitted.loss_history))}


def simulated(variant: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    def as_table(made: Any) -> pd.DataFrame:
        count, steps, _ = made.values.shape
        table = pd.DataFrame(made.values.reshape(count * steps, -1))
        return table.assign(unique_id=np.repeat(np.arange(count), steps), time=np.tile(made.times, count)).dropna()

    rows = []
    for name, simulate in SIMULATORS.items():
        learned, tested = simulate(750, seed=0), simulate(1000, seed=2 if options.before_test else 1)
        classifier, cost = fit(
            td.Classifier, variant, as_table(learned), pd.Series(learned.labels), train_steps=options.train_steps
        )
        accuracy = np.mean(classifier.predict(as_table(tested)).to_numpy() == tested.labels)
        rows.append(
            {"Data": name, "Accuracy": accuracy, "Majority": max(tested.labels.mean(), 1 - tested.labels.mean())} | cost
        )
    return rows


def stays(options: argparse.Namespace) -> tuple[pd.DataFrame, pd.DataFrame]:
    learned = widen(dataset("physionet-a"))
    if options.before_test:
        return learned[learned["unique_id"] % 4 > 0], learned[learned["unique_id"] % 4 == 0]
    return learned, widen(dataset("physionet-b"))[learned.columns]


def mortality(variant: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    learned, tested = stays(options)
    outcomes = pd.concat(tables.read_table(SHARED / f"data/physionet2012/Outcomes-{name}.txt") for name in "ab")
    died = outcomes.set_index("RecordID")["In-hospital_death"]
    classifier, cost = fit(
        td.Classifier,
        variant,
        learned,
        died[learned["unique_id"].unique()],
        static=STATIC,
        train_steps=options.train_steps,
    )
    chances = classifier.predict_proba(tested)
    return [{"AUROC": roc_auc_score(died[chances.index], chances[1])} | cost]


def regression(variant: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    learned, tested = stays(options)
    names, ahead = learned.columns.drop(["unique_id", "time"]), options.task == "extrapolation"
    width = pd.concat([learned, tested])[names].agg(lambda column: column.max() - column.min()).replace(0, 1)
    hidden = (
        (tested["time"] >= 24) if ahead else (np.random.default_rng(0).random(len(tested)) < 0.3) & (tested["time"] > 0)
    )
    truth = tested[hidden].set_index(["unique_id", "time"])
    more = {"horizon": 48.0} if ahead else {}
    task, cost = fit(td.Forecaster if ahead else td.Imputer, variant, learned, train_steps=options.train_steps, **more)
    means, covered = [], []
    for ids in np.array_split(truth.index.unique("unique_id"), -(-tested["unique_id"].nunique() // STAYS_AT_ONCE)):
        shown, asked = (tested[part & tested["unique_id"].isin(ids)] for part in (~hidden, hidden))
        samples = (task.predict if ahead else task.impute)(shown, at=asked, num_samples=40)
        means.append(samples.mean())
        low, high = (samples.quantile(level) for level in (0.05, 0.95))
        real = truth.loc[low.index]
        covered += ((low <= real) & (real <= high)).to_numpy()[real.notna().to_numpy()].tolist()
    gappy = tested.set_index(["unique_id", "time"]).mask(np.tile(np.asarray(hidden)[:, None], len(names)))
    by_stay, overall = gappy.groupby("unique_id"), learned[names].mean()
    fills = {
        "Model": pd.concat(means),
        "Last value": by_stay.ffill(),
        "Stay's mean": by_stay.transform("mean"),
        "Mean": gappy,
    }
    if not ahead:
        fills["Straight lines"] = by_stay.apply(
            lambda stay: stay.droplevel(0).interpolate("index", limit_direction="both")
        )
    errors = {
        name: 1000 * (((fill.fillna(overall).loc[truth.index] - truth) / width) ** 2).mean().mean()
        for name, fill in fills.items()
    }
    return [{f"{name}, MSE × 1000": error for name, error in errors.items()} | {"90 %": np.mean(covered)} | cost]


def main() -> None:
    tasks = {"simulated": simulated, "mortality": mortality, "interpolation": regression, "extrapolation": regression}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument(
        "--variants", nargs="+", default=["dhs"], choices=["dhs", "gru", "exact", "no-hippo", "no-anchors"]
    )
    parser.add_argument("--train-steps", type=int)
    parser.add_argument("--before-test", action="store_true", help="test on a quarter of set a, for design work")
    options = parser.parse_args()
    td.setup()
    for variant in options.variants:
        print_table([{"Variant": variant} | row for row in tasks[options.task](variant, options)])


if __name__ == "__main__":
    main()
