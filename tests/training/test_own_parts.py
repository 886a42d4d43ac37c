"""A user's own optimiser, loader, network, weights and guidance."""

import itertools
from dataclasses import dataclass

import chex
import equinox as eqx
import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import tsdiff_jax as td
from docs.examples.own_sampler import PROCESS, Renoise
from tsdiff_jax import diffusion, models, series, training
from tsdiff_jax.training import batches, loop

pytestmark = pytest.mark.long


@dataclass(frozen=True)
class Level:
    """Its loss is least at the mean of the values."""

    def init(self, key, window):
        return {"network": {"level": jnp.zeros(()), "frozen": jnp.zeros(2)}}

    def loss(self, params, key, window, *, training=True):
        return ((window.values - params["network"]["level"] - params["network"]["frozen"].sum()) ** 2).mean()


def window_of(value):
    return series.Series.from_values(np.full(4, value)).window(np.ones((4, 1), bool))


def counting(size=3):
    return (series.stack([window_of(number + place / 10) for place in range(size)]) for number in itertools.count())


# With a rate of a half, each update puts the level at its batch's mean.
SETTINGS = training.Settings(
    10,
    average_decay=0,
    optimizer=optax.partition(
        {"a": optax.sgd(0.5), "b": optax.set_to_zero()}, {"network": {"level": "a", "frozen": "b"}}
    ),
)


def test_each_batch_of_an_iterator_is_one_update_of_the_users_optimiser(monkeypatch):
    monkeypatch.setattr(batches, "_MOST_IN_BLOCK", 4)
    seen = []
    trained = training.train(
        Level(), itertools.islice(counting(), 10), [next(counting())], SETTINGS, on_metrics=seen.append
    )
    np.testing.assert_allclose(trained.loss[1:], 1 + 0.02 / 3, rtol=1e-4)
    np.testing.assert_array_equal(trained.params["network"]["frozen"], 0)
    assert [metrics.update for metrics in seen] == list(range(1, 10))
    assert seen[-1].validation_loss == pytest.approx(64, rel=0.01)
    with pytest.raises(td.InputError, match="ran out"):
        training.train(Level(), itertools.islice(counting(), 9), None, SETTINGS)
    with pytest.raises(td.InputError, match="Drop or pad"):
        training.train(Level(), [next(counting()), next(counting(2))], None, SETTINGS)


def test_training_from_a_grain_loader_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_IN_BLOCK", 4)
    monkeypatch.setattr(loop, "_DISPATCH_SECONDS", 0)
    loader = grain.MapDataset.range(50).shuffle(0).map(window_of).repeat().batch(3, batch_fn=series.stack)
    seen = []

    def train(**options):
        settings = training.Settings(10, optimizer=optax.adam(0.1))
        return training.train(Level(), loader, None, settings, checkpoint_dir=tmp_path, **options)

    def interrupt(metrics):
        if metrics.update == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(on_metrics=interrupt)
    resumed = train(on_metrics=seen.append)
    assert seen[0].update == 7
    chex.assert_trees_all_equal(resumed[:2], train()[:2])


@dataclass(frozen=True)
class Cellwise(models.WholeWindowDiffusion):
    library: str
    first_stage: None = None
    process: diffusion.Process = PROCESS

    def init(self, key, window):
        layer = (
            eqx.nn.Linear(1, 1, key=key)
            if self.library == "equinox"
            else nnx.state(nnx.Linear(1, 1, rngs=nnx.Rngs(key)))
        )
        return self.init_first_stage(key, window) | {"network": layer}

    def network(self, params, window, guess):
        layer = params["network"]
        if self.library == "nnx":
            layer = nnx.merge(nnx.graphdef(nnx.eval_shape(lambda: nnx.Linear(1, 1, rngs=nnx.Rngs(0)))), layer)
        return lambda noisy, level: jax.vmap(layer)(noisy)

    def training_network(self, params, key, window, guess):
        return lambda noisy, level: self.network(params, window, guess)(noisy, level) + 100 * jax.random.normal(key)


VALUES = np.random.default_rng(0).normal(size=200)
BRIEF = {"context": 2, "batch_size": 8, "quiet": True}


@pytest.mark.parametrize("library", ["equinox", "nnx"])
def test_any_pytree_of_weights_is_trained_and_comes_back_whole(library, tmp_path):
    fitted = td.Forecaster(2, model=Cellwise(library), train_steps=3, sampler=Renoise(3), **BRIEF).fit(VALUES)
    assert fitted.loss_history["loss"].min() > 100 > fitted.loss_history["validation_loss"].max()
    fitted.save(tmp_path)
    loaded = td.load(tmp_path, custom=[Cellwise, Renoise, type(PROCESS.schedule)])
    chex.assert_trees_all_equal(loaded.params, fitted.params)
    np.testing.assert_array_equal(loaded.predict().values, fitted.predict().values)


def test_a_task_uses_given_weights_as_they_are_and_takes_guidance(tmp_path):
    model = Cellwise("equinox")
    params = jax.tree.map(jnp.zeros_like, model.init(jax.random.key(0), window_of(0)))  # exact for white noise
    table = pd.Series(VALUES, pd.date_range("2020", periods=200))
    td.Forecaster(2, model=model, params=params, train_steps=0, **BRIEF).fit(table).save(tmp_path)
    forecaster = td.load(tmp_path, custom=[Cellwise, type(PROCESS.schedule)])
    chex.assert_trees_all_equal(forecaster.params, params)
    tilted = forecaster.predict(
        num_samples=2000, guidance=lambda own: diffusion.favour(own, lambda clean: clean[-1, 0])
    )
    np.testing.assert_allclose(tilted.mean().iloc[:, 0], VALUES.mean() + np.array([0, VALUES.std()]), atol=0.1)
    with pytest.raises(td.InputError, match="params do not fit"):
        td.Forecaster(2, model=model, params=params, **BRIEF).fit(np.ones((200, 2)))


def test_milestones_give_plain_adam_whose_rate_drops_tenfold():
    """Far from the minimum, each of Adam's steps is as long as its rate."""
    settings = training.Settings(8, learning_rate=0.1, weight_decay=0, average_decay=0, milestones=(0.5, 0.75))
    trained = training.train(Level(), [series.stack([window_of(1000.0)] * 2)], None, settings)
    assert trained.params["network"]["level"] == pytest.approx(4 * 0.1 + 2 * 0.01 + 2 * 0.001, rel=1e-3)


def test_a_papers_name_draws_with_its_own_sampler_also_after_loading(tmp_path):
    table = np.sin(np.arange(200.0))
    td.Forecaster(2, model="timegrad-paper", train_steps=2, batch_size=2).fit(table).save(tmp_path)
    loaded = td.load(tmp_path)
    by_default = loaded.predict(num_samples=2).values
    loaded.sampler = diffusion.DDPM()
    np.testing.assert_array_equal(loaded.predict(num_samples=2).values, by_default)
