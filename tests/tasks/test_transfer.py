"""GPD's parts, and the task on simulated cities with recurring kinds of region."""

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree

import tsdiff_jax as td
from tsdiff_jax import evaluation, models, series
from tsdiff_jax.models.gpd.model import Prompted
from tsdiff_jax.models.gpd.predictors import Neighbourhood
from tsdiff_jax.models.gpd.tokens import Tokenizer
from tsdiff_jax.transfer import adaptation, pretraining
from tsdiff_jax.transfer.cities import CityGraph

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
AROUND = Neighbourhood(*jax.device_put((RNG.normal(size=(3, 12)), np.arange(12) / 24, 2, np.full((3, 3), 1 / 3))))


def city(seed, days=14, regions=16):
    flows, places, _ = series.city(regions, days, seed=seed)
    return td.City(pd.DataFrame(flows, pd.date_range("2024", periods=len(flows), freq="h")), coordinates=places)


@pytest.mark.parametrize(
    ("predictor", "count"),
    [(models.STGCN(6, 32, 8, published=True), 16_960), (models.GraphWaveNet(6, 32, published=True), 78_528)],
)
def test_the_published_sizes(predictor, count):
    assert sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(predictor.init, KEY, AROUND))) == count


@pytest.mark.parametrize("predictor", [models.STGCN(), models.GraphWaveNet(layers=2), models.STID()])
def test_tokens_make_an_exact_round_trip_and_unused_nodes_change_nothing(predictor):
    weights = jax.jit(predictor.init)(KEY, AROUND)["params"]
    for width in (None, 7):
        tokenizer = Tokenizer.of(weights, width, predictor.spatial)
        chex.assert_trees_all_equal(jax.jit(lambda weights, t=tokenizer: t.decode(t.encode(weights)))(weights), weights)
        assert tokenizer.used.sum() == sum(leaf.size for leaf in jax.tree.leaves(weights))
        assert tokenizer.used.all() == (width is None)
        assert 0 < tokenizer.is_spatial.mean() < 0.5
    padded = AROUND._replace(values=np.pad(AROUND.values, ((0, 2), (0, 0))), adjacency=np.pad(AROUND.adjacency, (0, 2)))
    np.testing.assert_allclose(
        *(jax.jit(predictor.apply)({"params": weights}, one) for one in (AROUND, padded)), atol=1e-5
    )


@pytest.mark.long
@pytest.mark.parametrize("conditioning", ["pre", "bias", "pre-adaptive", "post-adaptive", "norm"])
def test_every_conditioning_reads_both_prompts(conditioning):
    model = models.GPD(models.STID(), conditioning=conditioning, width=8, blocks=1)
    used = model.tokenizer().used
    example = Prompted(np.ones(3), np.ones(4), RNG.normal(size=used.shape), used)
    params = jax.tree.map(lambda leaf: RNG.normal(0, 0.3, leaf.shape), jax.eval_shape(model.init, KEY, example))
    loss = jax.jit(model.loss)
    assert (
        len(
            {
                float(loss(params, KEY, example._replace(**change)))
                for change in ({}, {"spatial": -np.ones(3)}, {"temporal": -np.ones(4)})
            }
        )
        == 3
    )


def test_graphs_are_matched_by_label():
    table = city(0, regions=3).table.set_axis(["10", "2", "7"], axis="columns")
    graph = pd.DataFrame([[0, 5, 0], [5, 0, 1], [0, 1, 0]], [2, 7, 10], [2, 7, 10])
    spaced = graph.reset_index().iloc[:, ::-1].reindex([0, 9, 1, 2]).reset_index(drop=True)
    for given in (graph, graph.reset_index(), spaced):
        np.testing.assert_array_equal(CityGraph.of(td.City(table, given)).weights, [[0, 0, 1], [0, 0, 5], [1, 5, 0]])
    with pytest.raises(td.InputError, match="lacks '10', and has '11'"):
        CityGraph.of(td.City(table, graph.rename(index={10: 11})))
    with pytest.raises(td.InputError, match="row 2 holds 'five'"):
        CityGraph.of(td.City(table, graph.astype(str).replace({2: {"5": "five"}})))


@pytest.mark.long
def test_training_regions_together_equals_training_one_alone():
    plan, network = td.Transfer(2, train_steps=10).plan, CityGraph.of(city(0, regions=3))
    regions = pretraining.as_regions(plan, [network], [network.scaler()])
    start = jax.jit(plan.model.predictor.init)(KEY, AROUND)["params"]
    alone = regions.replace(**{name: getattr(regions, name)[1:2] for name in ("columns", "adjacency", "choices")})
    many, one = (
        pretraining.tune(plan, own, pretraining.for_each(start, len(own.columns)), 1, 1e-2) for own in (regions, alone)
    )
    together, apart, before = (ravel_pytree(tree)[0] for tree in (jax.tree.map(lambda leaf: leaf[1], many), one, start))
    assert np.abs(together - apart).mean() < 0.01 * np.abs(apart - before).mean()


@pytest.fixture(scope="module")
def transfer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    td.Transfer(3, model="stid", train_steps=300, quiet=True).fit([city(1), city(2)]).save(folder)
    return td.load(folder)


@pytest.mark.long
def test_generated_weights_suit_their_own_regions_and_ignore_all_after_day_three(transfer):
    target = city(0)
    adapter, network = adaptation.Adapter(transfer.plan, transfer.params, CityGraph.of(target), 0), CityGraph.of(target)
    changed = td.City(pd.concat([target.table[:72], 1e6 + target.table[72:]]), coordinates=target.coordinates)
    chex.assert_trees_all_equal(transfer.generate(changed), adapter.generated)
    origins = np.arange(100, 300)
    own, shuffled = (
        np.abs(adapter.with_weights(weights)(network, origins).mean(axis=1) - adapter.truth(network, origins)).mean()
        for weights in (adapter.generated, jax.tree.map(lambda leaf: leaf[::-1], adapter.generated))
    )
    assert own < 0.9 * shuffled


@pytest.mark.long
def test_the_method_that_validates_best_gives_paths_that_hold_the_truth(transfer):
    target = city(0)
    forecasts = [
        transfer.predict(
            td.City(target.table[:stop], coordinates=target.coordinates), method=None if stop == 72 else "daily profile"
        )
        for stop in range(202, 71, -5)
    ]
    assert list(transfer.validation) == sorted(transfer.validation) and len(transfer.validation) == 6
    truth = np.stack([target.table.loc[samples.index] for samples in forecasts])
    assert evaluation.coverage(np.stack([one.values for one in forecasts], axis=1), truth, 90) == pytest.approx(
        0.9, abs=0.07
    )
    with pytest.raises(td.InputError, match="steps differ"):
        transfer.predict(target.table[::2])
