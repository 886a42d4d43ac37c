"""GPD's three stages, over cities."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from tsdiff_jax import models, parallel, training
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import Params
from tsdiff_jax.models.gpd import prompts
from tsdiff_jax.models.gpd.model import NODES, Prompted
from tsdiff_jax.models.gpd.regions import RegionModels, Regions
from tsdiff_jax.series import Scaler
from tsdiff_jax.tables import stable_hash
from tsdiff_jax.transfer.cities import CityGraph

OWN_TRAINING = 0.5, 2e-3  # of a region's predictor: the share of the updates, and the learning rate
_PROMPT_WINDOWS = 12  # of each source region
_AUTOENCODER = prompts.MaskedAutoencoder()


class Plan(NamedTuple):
    """The options of all stages. `updates` is the denoiser's, and the others follow from it."""

    model: models.GPD
    horizon: int
    days: int
    updates: int
    seed: int
    checkpoint_dir: str | Path | None = None

    def train(self, *inputs: Any, **options: Any) -> training.Trained:
        return training.train(*inputs, checkpoint_dir=self.checkpoint_dir, **options)

    def settings(self, share: float, batch: int, rate: float, **others: Any) -> training.Settings:
        return training.Settings(max(round(share * self.updates), 1), batch, rate, seed=self.seed, **others)


class Sources(NamedTuple):
    """What stage 1 and the prompt models leave: for each source region, its weights and `(window, number)` prompts."""

    params: Params
    weights: Params
    spatial: np.ndarray
    temporal: np.ndarray


def as_regions(
    plan: Plan, cities: Sequence[CityGraph], scalers: Sequence[Scaler], until: Sequence[int] = ()
) -> Regions:
    """Return the cities' regions. Forecasts that they draw end before the rows `until`, if given."""
    context, horizon, widest = plan.model.context, plan.horizon, max(len(city.weights) for city in cities)
    parts, first_row, first_origin = [], context, 0
    for number, (city, scaler) in enumerate(zip(cities, scalers, strict=True)):
        values, times = scaler.standardise(city.item.values), city.item.index
        has_value = ~np.isnan(values).all(axis=1)
        origins = 1 + np.flatnonzero(has_value[:-1] & has_value[1:])
        usable = (origins + horizon <= (until[number] if until else len(values))).sum()
        if not usable:
            raise InputError(f"A city has too few rows with values to learn forecasts of {horizon} steps from.")
        rows = context, horizon
        parts.append(
            (
                np.pad(values, (rows, (0, widest - values.shape[1])), constant_values=np.nan),
                np.pad((times.hour / 24 + times.minute / 1440).to_numpy(np.float32), rows, mode="edge"),
                np.pad(times.day_of_week, rows),
                *_neighbourhoods(city.weights),
                first_row + origins,
                np.tile([first_origin, first_origin + usable], (len(city.weights), 1)),
            )
        )
        first_row, first_origin = first_row + len(parts[-1][0]), first_origin + len(origins)
    arrays = jax.device_put([np.concatenate(part) for part in zip(*parts, strict=True)])
    return Regions(*arrays, context=context, horizon=horizon)  # type: ignore[misc]


def _neighbourhoods(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each region with its strongest neighbours, and their normalised graph."""
    scaled = np.pad(weights / np.maximum(weights.max(), 1e-12) + np.eye(len(weights)), (0, NODES))
    nodes = np.argsort(-(scaled + np.eye(len(scaled))), axis=1, kind="stable")[: len(weights), :NODES]
    used = np.take_along_axis(scaled, np.pad(nodes, ((0, NODES), (0, 0))), axis=1)[: len(weights)] > 0
    graphs = scaled[nodes[:, :, None], nodes[:, None]] * used[:, :, None] * used[:, None]
    root = np.sqrt(np.maximum(graphs.sum(axis=2), 1e-12))
    return nodes * used, (graphs / root[:, :, None] / root[:, None]).astype(np.float32)


def tune(plan: Plan, regions: Regions, start: Params | None, share: float, rate: float) -> Params:
    """Train every region's predictor at once, from stacked weights. No gradient is clipped, so none affects another."""
    settings = plan.settings(share, 16, rate, clip_norm=1e9, weight_decay=0)
    begun = None if start is None else {"weights": start}
    return plan.train(RegionModels(plan.model.predictor), regions, None, settings, start=begun).params["weights"]


def for_each(weights: Params, count: int) -> Params:
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), weights)


def train_regions(plan: Plan, cities: Sequence[CityGraph]) -> tuple[Params, Params]:
    """Stage 1: a pooled predictor, and one for each region. All start from it, so that their units line up."""
    regions = as_regions(plan, cities, [city.scaler() for city in cities])
    pooled = plan.train(
        RegionModels(plan.model.predictor, shared=True), regions.replace(pooled=32), None, plan.settings(1, 8, 1e-2)
    )
    weights = pooled.params["weights"]
    return weights, tune(plan, regions, for_each(weights, len(regions.columns)), *OWN_TRAINING)


def prepare(plan: Plan, cities: Sequence[CityGraph], trained: tuple[Params, Params]) -> Sources:
    """Learn the two prompt models, and give each source region its prompts."""
    rng, hours = np.random.default_rng(plan.seed), [city.hours() for city in cities]
    starts = [rng.integers(len(own) - plan.days + 1, size=_PROMPT_WINDOWS) for own in hours]
    windows = [
        np.stack([_hourly(own[day : day + plan.days]) for day in days], axis=1)
        for own, days in zip(hours, starts, strict=True)
    ]
    shapes = np.concatenate(windows)
    flat = shapes.reshape(-1, shapes.shape[2])[:, :-2]
    examples = training.Pool(jax.device_put(prompts.Known(np.nan_to_num(flat), ~np.isnan(flat))))
    params: Params = {
        "pooled": trained[0],
        "autoencoder": plan.train(_AUTOENCODER, examples, None, plan.settings(0.4, 32, 5e-3)).params,
    }
    features = np.vstack([city.features.to_numpy(float) for city in cities])
    params["features"] = np.stack(_location_and_scale(np.arcsinh(features)))
    params["traits"] = np.vstack([_traits(params, city) for city in cities])
    spatial = np.vstack([_described(params, city) for city in cities])
    if plan.model.knowledge_graph:
        params["graph"] = _embed(plan, cities, params["traits"], None)
        spatial = np.hstack([spatial, params["graph"]["heads"]])
    found = {"spatial": spatial, "temporal": _temporal(params, shapes.reshape(len(flat), -1))}
    params["prompts"] = {name: np.stack(_location_and_scale(part)) for name, part in found.items()}
    spatial, temporal = (_standardised(params["prompts"][name], part) for name, part in found.items())
    return Sources(params, trained[1], spatial, temporal.reshape(len(spatial), _PROMPT_WINDOWS, -1))


def pretrain(plan: Plan, sources: Sources) -> Params:
    """Stage 2: learn the distribution of the weights, given the prompts."""
    tokenizer = plan.model.tokenizer()
    tokens = np.asarray(jax.jit(jax.vmap(tokenizer.encode))(sources.weights))
    normal = tokenizer.normalisation(tokens)
    examples = _PromptedRegions(
        sources.spatial, sources.temporal, (tokens - normal["mean"]) / normal["deviation"], tokenizer.used
    )
    trained = plan.train(plan.model, jax.device_put(examples), None, plan.settings(1, 32, 4e-3, weight_decay=0.1))
    return sources.params | trained.params | {"normalisation": normal}


def prompts_of(plan: Plan, params: Params, city: CityGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised prompts of a later city's regions."""
    spatial, days = _described(params, city), np.resize(city.hours(), (plan.days, 24, len(city.weights)))
    if plan.model.knowledge_graph:
        traits = np.vstack([params["traits"], _traits(params, city)])
        spatial = np.hstack([spatial, _embed(plan, [city], traits, params["graph"])["heads"]])
    temporal = _temporal(params, _hourly(days))
    return _standardised(params["prompts"]["spatial"], spatial), _standardised(params["prompts"]["temporal"], temporal)


def generate(
    plan: Plan, params: Params, city: CityGraph, found: tuple[np.ndarray, np.ndarray], draws: int, seed: int
) -> Params:
    """Stage 3: return weights `(region, draw, ...)`. A region's noise depends only on the seed and its label."""
    labels = np.array([(seed, stable_hash(name)) for name in city.schema.targets], np.uint32)
    numbers = np.tile(np.arange(draws, dtype=np.uint32), (len(labels), 1))
    needed = {name: params[name] for name in ("network", "normalisation")}
    return parallel.map_paths(_Generate(plan.model), needed, (*found, labels), numbers, chunk=32)


@dataclass(frozen=True)
class _Generate:
    model: models.GPD

    def __call__(self, params: Params, region: tuple[Array, Array, Array], number: Array) -> Params:
        key = functools.reduce(jax.random.fold_in, (*region[2], number), jax.random.key(0))
        return self.model.generate(params, key, *region[:2])


class _PromptedRegions(NamedTuple):
    """Draws a source region with the temporal prompt of one of its windows."""

    spatial: Any
    temporal: Any
    tokens: Any
    used: Any

    def draw(self, key: Array) -> Prompted:
        region, window = jax.random.randint(key, (2,), 0, jnp.array(self.temporal.shape[:2]))
        return Prompted(self.spatial[region], self.temporal[region, window], self.tokens[region], self.used)


def _hourly(days: np.ndarray) -> np.ndarray:
    """Return each region's standardised hours, and then its mean and its deviation on a logarithmic scale."""
    hours = days.reshape(-1, days.shape[2])
    scaler = Scaler.fit(hours)
    varies = np.fmax.reduce(hours) > np.fmin.reduce(hours)
    return np.vstack([scaler.standardise(hours), np.arcsinh([scaler.location, scaler.scale * varies])]).T.astype(
        np.float32
    )


def _temporal(params: Params, rows: np.ndarray) -> np.ndarray:
    """Return the autoencoder's code, the mean day in steps of two hours, and the level and the spread."""
    hours = np.nan_to_num(rows[:, :-2])
    code = parallel.map_windows(_AUTOENCODER.encode, params["autoencoder"], hours)
    return np.hstack([code, hours.reshape(len(rows), -1, 12, 2).mean(axis=(1, 3)), rows[:, -2:]])


def _described(params: Params, city: CityGraph) -> np.ndarray:
    features = _standardised(params["features"], np.arcsinh(city.features.to_numpy(float)))
    return np.hstack([prompts.describe_structure(city.weights), features])


def _traits(params: Params, city: CityGraph) -> np.ndarray:
    """Return what makes regions similar: their features or, without any, the shape of their days."""
    if city.features.size:
        return _standardised(params["features"], np.arcsinh(city.features.to_numpy(float)))
    hours = _hourly(city.hours())[:, :-2]
    return np.nan_to_num(hours).reshape(len(hours), -1, 24).mean(axis=1)


def _embed(plan: Plan, cities: Sequence[CityGraph], traits: np.ndarray, earlier: Params | None) -> Params:
    """Embed the cities' regions, which are the last rows of `traits`, beside any `earlier` ones."""
    known = len(traits) - sum(len(city.weights) for city in cities)
    borders, closeness = (
        scipy.linalg.block_diag(np.zeros((known, known)), *parts)
        for parts in zip(*((city.weights, city.closeness) for city in cities), strict=True)
    )
    owner = np.repeat(np.arange(len(cities) + 1), [known, *(len(city.weights) for city in cities)])
    edges = prompts.relations(borders > 0, closeness, traits, owner)[None, known:]
    start = None
    if earlier is not None:
        start = earlier | {
            "earlier": earlier["heads"],
            "heads": np.zeros((edges.shape[1], earlier["heads"].shape[1]), np.float32),
        }
    examples, settings = (
        training.Pool(jax.device_put(prompts.Known(edges, edges))),
        training.Settings(300, 1, 3e-2, 0.1, seed=plan.seed),
    )
    return plan.train(
        prompts.KnowledgeGraph(extending=earlier is not None), examples, None, settings, start=start
    ).params


def _location_and_scale(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaler = Scaler.fit(rows)
    return scaler.location, scaler.scale


def _standardised(statistics: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(Scaler(*statistics).standardise(rows)).clip(-4, 4)
