"""GPD on a city of which three days are known, beside every baseline, all with the same predictor.

Errors are mean absolute ones in the data's units, over the second half of the target's rows. The ceiling is trained on
the first half. The interval is a paired bootstrap over regions of GPD's error over the best baseline's.
`--studies` changes one factor at a time on the first target, and `--plot` draws its weights.
"""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.io
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import RidgeCV

import tsdiff_jax as td
from benchmarks.common import SHARED, print_table
from tsdiff_jax import evaluation, models, series
from tsdiff_jax.transfer import adaptation, pretraining
from tsdiff_jax.transfer.cities import CityGraph

DATA, HORIZON, MOST_ORIGINS = SHARED / "data", 6, 300
SOURCES = {
    "simulated": ("simulated 1", "simulated 2"),
    "JHB": ("MEL", "SPO"),
    "MEL": ("JHB", "SPO"),
    "SPO": ("JHB", "MEL"),
    "hangzhou": ("beijing",),
    "beijing": ("hangzhou",),
    "los-first": ("los-second",),
}


def metro(days: np.ndarray, dates: pd.DatetimeIndex, graph: np.ndarray) -> td.City:
    """`days` are `(station, day, slot)` from 05:00 to 23:00."""
    times = pd.DatetimeIndex(
        np.add.outer(dates.to_numpy(), pd.timedelta_range("5h", periods=108, freq="10min")).ravel()
    )
    return td.City(pd.DataFrame(days.reshape(len(days), -1).T.astype(float), times), graph)


def city(name: str) -> td.City:
    if name.startswith("simulated"):
        flows, places, _ = series.city(48, 28, seed=int(name[10:] or 0))
        return td.City(pd.DataFrame(flows, pd.date_range("2024", periods=len(flows), freq="h")), coordinates=places)
    if name == "hangzhou":
        graph = pd.read_csv(DATA / "hangzhou_metro/graph.csv", index_col=0).to_numpy(copy=True)
        graph[53, 55] = graph[55, 53] = 1  # station 54 has no records
        flows = next(
            part for key, part in scipy.io.loadmat(DATA / "hangzhou_metro/inflow_tensor.mat").items() if key[0] != "_"
        )
        return metro(flows[..., 30:138], pd.date_range("2019", periods=25), np.delete(np.delete(graph, 54, 0), 54, 1))
    if name == "beijing":
        flows, graph = (
            np.loadtxt(DATA / "beijing_metro" / file, delimiter=",") for file in ("in_10min.csv.gz", "adjacency.csv")
        )
        return metro(flows.reshape(-1, 25, 108), pd.bdate_range("2016-02-29", periods=25), graph)
    if name.startswith("los"):
        speeds, graph = (
            pd.read_csv(DATA / "los_loop/los_speed.csv.gz"),
            np.loadtxt(DATA / "los_loop/los_adj.csv", delimiter=","),
        )
        half = (
            np.arange(len(graph)) < len(graph) // 2 if name == "los-first" else np.arange(len(graph)) >= len(graph) // 2
        )
        return td.City(
            speeds.loc[:, half].set_axis(pd.date_range("2012-03", periods=len(speeds), freq="5min")),
            graph[half][:, half],
        )
    folder = DATA / "ev_charging" / name
    return td.City(td.read_table(folder / "volume.csv.gz"), distances=pd.read_csv(folder / "distance.csv", index_col=0))


def tested_origins(target: CityGraph) -> np.ndarray:
    present = ~np.isnan(target.item.values).all(axis=1)
    origins = np.flatnonzero(
        present & np.roll(present, 1) & (np.arange(len(present)) >= len(present) // 2) & (target.day >= 3)
    )
    return np.random.default_rng(0).permutation(origins)[:MOST_ORIGINS]


def errors(
    adapter: adaptation.Adapter, target: CityGraph, forecast: adaptation.Forecast, draws: slice = slice(None)
) -> np.ndarray:
    """Return `(lead, region)`."""
    origins = tested_origins(target)
    return (
        np.nanmean(np.abs(forecast(target, origins)[:, draws].mean(axis=1) - adapter.truth(target, origins)), axis=0)
        * adapter.scaler.scale
    )


def baselines(
    adapter: adaptation.Adapter, target: CityGraph, sources: pretraining.Sources
) -> dict[str, adaptation.Forecast]:
    plan, count, tokenizer = adapter.plan, len(target.weights), adapter.plan.model.tokenizer()
    known, wanted = np.hstack([sources.spatial, sources.temporal.mean(axis=1)]), np.hstack(adapter.prompts)
    tokens = np.asarray(jax.vmap(tokenizer.encode)(sources.weights))
    regressed = RidgeCV(np.logspace(0, 4, 9)).fit(known, tokens.reshape(len(known), -1)).predict(wanted)
    own_days, ample = (
        pretraining.as_regions(plan, [one], [adapter.scaler])
        for one in (adapter.city, target._replace(item=target.item.until(len(target.item.index) // 2)))
    )
    weights = {
        "target only": pretraining.tune(plan, own_days, None, 0.3, 5e-3),
        "mean weights": pretraining.for_each(jax.tree.map(lambda leaf: leaf.mean(axis=0), sources.weights), count),
        "nearest prompt": jax.tree.map(lambda leaf: leaf[cdist(wanted, known).argmin(axis=1)], sources.weights),
        "ridge": jax.vmap(tokenizer.decode)(regressed.reshape(count, *tokens.shape[1:])),
        "ceiling": pretraining.tune(
            plan, ample, pretraining.for_each(sources.params["pooled"], count), *pretraining.OWN_TRAINING
        ),
    }
    shuffled = jax.tree.map(lambda leaf: leaf[np.random.default_rng(0).permutation(count)], adapter.generated)
    found = {name: adapter.with_weights(jax.tree.map(lambda leaf: leaf[:, None], own)) for name, own in weights.items()}
    return found | {"shuffled prompts": adapter.with_weights(shuffled)}


def compare(
    name: str, plan: pretraining.Plan, plot: Path | None, before_test: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    cities, target, began = (
        [CityGraph.of(city(source)) for source in SOURCES[name]],
        CityGraph.of(city(name)),
        time.perf_counter(),
    )
    if before_test:
        target = target._replace(item=target.item.until(len(target.item.index) // 2))
    sources = pretraining.prepare(plan, cities, pretraining.train_regions(plan, cities))
    adapter, trained = adaptation.Adapter(plan, pretraining.pretrain(plan, sources), target, 0), time.perf_counter()
    past = adapter.validate(adaptation.METHODS)
    validated = {method: np.nanmean(np.abs(own) * adapter.scaler.scale) for method, own in past.items()}
    methods, served = {method: adapter.method(method) for method in adaptation.METHODS}, time.perf_counter()
    found = {
        method: errors(adapter, target, forecast)
        for method, forecast in (methods | baselines(adapter, target, sources)).items()
    }
    best = min(
        (method for method in found if not method.startswith(("gpd", "ceiling"))),
        key=lambda method: found[method].mean(),
    )
    again = np.random.default_rng(0).integers(len(target.weights), size=(2000, len(target.weights)))
    low, high = np.quantile(
        found["gpd"].mean(axis=0)[again].mean(axis=1) / found[best].mean(axis=0)[again].mean(axis=1), [0.025, 0.975]
    )
    chosen = min(validated, key=validated.get)
    row = {method: own.mean() for method, own in found.items()} | {
        "gpd, one draw": errors(adapter, target, methods["gpd"], slice(1)).mean()
    }
    summary = {"Best baseline": best, "GPD over it": row["gpd"] / row[best], "95 %": f"{low:.2f} to {high:.2f}"}
    summary |= {"By lead": " ".join(f"{ratio:.2f}" for ratio in found["gpd"].mean(axis=1) / found[best].mean(axis=1))}
    summary |= {
        "Transfer picks": chosen,
        "That over it": row[chosen] / row[best],
        "Fit, s": trained - began,
        "Serve, s": served - trained,
    }
    origins = tested_origins(target)[:40]
    cases = zip(methods[chosen](target, origins), adapter.volatility(target, origins), strict=True)
    paths = [adapter.paths(own, past[chosen], rough, 100, seed) for seed, (own, rough) in enumerate(cases)]
    summary["Its 90 %"] = evaluation.coverage(np.stack(paths, axis=1), adapter.truth(target, origins), 90)
    if plot:
        draw_weights(adapter, sources, plot)
    return {"Target": name} | row, {"Target": name} | summary


def draw_weights(adapter: adaptation.Adapter, sources: pretraining.Sources, path: Path) -> None:
    encode = jax.vmap(adapter.plan.model.tokenizer().encode)
    trained, made = (
        np.reshape(encode(one), (len(jax.tree.leaves(one)[0]), -1))
        for one in (sources.weights, jax.tree.map(lambda leaf: leaf[:, 0], adapter.generated))
    )
    figure, (distances, cloud) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    distances.plot(
        pdist(np.hstack([sources.spatial, sources.temporal.mean(axis=1)])), pdist(trained), ".", markersize=1
    )
    distances.set(xlabel="distance between prompts", ylabel="distance between trained weights")
    components = np.linalg.svd(trained - trained.mean(axis=0), full_matrices=False)[2][:2]
    for label, weights in {"trained, sources": trained, "generated, target": made}.items():
        cloud.plot(*components @ (weights - trained.mean(axis=0)).T, ".", label=label)
    cloud.legend(title="principal components of the weights")
    figure.savefig(path, dpi=80)


def studies(name: str, plan: pretraining.Plan) -> list[dict[str, Any]]:
    cities, target = [CityGraph.of(city(source)) for source in SOURCES[name]], CityGraph.of(city(name))
    usual, rows = pretraining.prepare(plan, cities, pretraining.train_regions(plan, cities)), []
    changes = [{}, *({"predictor": kind(HORIZON)} for kind in (models.GraphWaveNet, models.STID))]
    changes += [{"conditioning": way} for way in ("pre", "pre-adaptive", "post-adaptive", "norm")]
    for change in [*changes, {"prompts": ("spatial",)}, {"prompts": ("temporal",)}, None]:
        own, used = (
            plan._replace(model=dataclasses.replace(plan.model, **change or {})),
            cities[:1] if change is None else cities,
        )
        sources = (
            pretraining.prepare(own, used, pretraining.train_regions(own, used))
            if change is None or "predictor" in change
            else usual
        )
        adapter = adaptation.Adapter(own, pretraining.pretrain(own, sources), target, 0)
        label = (
            "one source"
            if change is None
            else "".join(str(value).split("(\n")[0] for value in change.values()) or "default"
        )
        rows.append({"Change": label, "Error": errors(adapter, target, adapter.method("gpd")).mean()})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--targets", nargs="+", default=list(SOURCES), choices=SOURCES)
    parser.add_argument("--studies", action="store_true")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--before-test", action="store_true", help="use only the first half, for design work")
    parser.add_argument("--denoiser", type=int, nargs=2, default=(32, 2), metavar=("WIDTH", "BLOCKS"))
    options = parser.parse_args()
    td.setup()
    plan, (width, blocks) = td.Transfer(HORIZON).plan, options.denoiser
    plan = plan._replace(model=dataclasses.replace(plan.model, width=width, blocks=blocks))
    if options.studies:
        print_table(studies(options.targets[0], plan))
        return
    for table in zip(
        *(
            compare(name, plan, options.plot if name == options.targets[0] else None, options.before_test)
            for name in options.targets
        ),
        strict=True,
    ):
        print_table(list(table))


if __name__ == "__main__":
    main()
