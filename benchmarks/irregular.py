"""DHS through the tasks, beside a GRU that sees the time gaps, and with parts taken away.

simulated:     accuracy on three sets. Training and test series come from different trajectories.
ceilings:      the accuracy of a strong plain classifier on those, with as many series and with 40 times more.
mortality:     PhysioNet 2012, trained on set a and tested on set b, as are the next two.
interpolation: 30 % of each stay's times are hidden.
extrapolation: the first 24 hours predict the rest.

Errors are as in t-PatchGNN's protocol: variables scaled to their range in both sets, the MSE of each, and its mean.
"""

import argparse
import dataclasses
import time
from typing import Any

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

import tsdiff_jax as td
from benchmarks import simulators
from benchmarks.common import SHARED, dataset, print_table
from tsdiff_jax import models, nn, ode, series, tables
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


@dataclasses.dataclass(frozen=True)
class ODERNN(models.HiddenState):
    """The paper's baseline (Rubanova et al. 2019): a state that follows an ODE, and that a GRU updates at each row."""

    def init(self, key: Any, rows: Any) -> Any:
        keys, state = jax.random.split(key), jnp.zeros(2 * self.size)
        cell = flax.linen.GRUCell(len(state)).init(keys[0], state, rows.inputs[0])["params"]
        return {"cell": cell, "field": nn.init(self._field(), keys[1], state)}

    def at(self, weights: Any, rows: Any, times: Any) -> Any:
        def drift(state: Any, duration: Any) -> Any:
            term = ode.ODETerm(lambda t, y, _: duration * jnp.tanh(nn.apply(self._field(), weights["field"], y)))
            return ode.solve(term, ode.Heun(), 0.0, 1.0, state, controller=ode.StepTo(np.linspace(0, 1, 2))).ys[-1]

        def read(carry: Any, row: Any) -> Any:
            (state, before), (inputs, valid, now) = carry, row
            updated = flax.linen.GRUCell(len(state)).apply(
                {"params": weights["cell"]}, drift(state, now - before), inputs
            )
            carry = jnp.where(valid, updated[0], state), jnp.where(valid, now, before)
            return carry, carry[0]

        states = jax.lax.scan(read, (jnp.zeros(2 * self.size), rows.times[0]), tuple(rows))[1]
        latest = jnp.where(rows.valid & (rows.times <= times[:, None]), jnp.arange(len(states)), 0).max(axis=1)
        return jax.vmap(drift)(states[latest], (times - rows.times[latest]).clip(0))

    def _field(self) -> Any:
        return nn.MLP((self.width, 2 * self.size), jnp.tanh)


@dataclasses.dataclass(frozen=True)
class NoState(models.HiddenState):
    """The head has only its straight lines and summaries."""

    def init(self, key: Any, rows: Any) -> Any:
        return {}

    def at(self, weights: Any, rows: Any, times: Any) -> Any:
        return jnp.zeros((len(times), 0))


def changed(model: Any, variant: str) -> Any:
    state = model.state
    states = {
        "gru": GapGRU(**vars(state)),
        "ode-rnn": ODERNN(**vars(state)),
        "no-state": NoState(**vars(state)),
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


def ceilings(variant: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    """An MLP that is told the label's time, and reads the three rows on each side of it."""

    def around(made: Any) -> np.ndarray:
        steps, middle = np.arange(len(made.times)), {10: 5, 100: 60}[len(made.times)]
        seen, features = ~np.isnan(made.values[..., 0]), []
        for distances in (middle - steps, steps - middle - 1):
            order = np.where(seen & (distances >= 0), distances, 1000).argsort(axis=1)[:, :3]
            found = np.take_along_axis(seen, order, 1) & (distances[order] >= 0)
            values = np.nan_to_num(np.take_along_axis(made.values, order[..., None], 1)) * found[..., None]
            features += [values.reshape(len(values), -1), np.where(found, np.log1p(distances[order].clip(0)), 4) / 2]
        return np.hstack(features)

    rows = []
    for name, simulate in SIMULATORS.items():
        tested, row = simulate(1000, seed=2 if options.before_test else 1), {"Data": name}
        for count, decay, epochs in ((750, 0.03, 600), (30_000, 1e-3, 60)):
            learned, network = (
                simulate(count, seed=0),
                MLPClassifier((128, 128), alpha=decay, max_iter=epochs, random_state=0),
            )
            row[f"From {count} series"] = network.fit(around(learned), learned.labels).score(
                around(tested), tested.labels
            )
        rows.append(row)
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
    tasks["ceilings"] = ceilings
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument(
        "--variants",
        nargs="+",
        default=["dhs"],
        choices=["dhs", "gru", "ode-rnn", "no-state", "exact", "no-hippo", "no-anchors"],
    )
    parser.add_argument("--train-steps", type=int)
    parser.add_argument("--before-test", action="store_true", help="test on a quarter of set a, for design work")
    options = parser.parse_args()
    td.setup()
    for variant in options.variants:
        print_table([{"Variant": variant} | row for row in tasks[options.task](variant, options)])


if __name__ == "__main__":
    main()
