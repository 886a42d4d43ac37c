"""Streaming, distillation, bfloat16, export and conversions."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td
from docs.examples.own_model import MixerDiffusion
from tsdiff_jax import diffusion, evaluation, models, nn, parallel, series
from tsdiff_jax.results import paths, samples, streaming

pytestmark = pytest.mark.long

SAVED = Path(__file__).parents[1] / "saved"
RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(
    RNG.normal(size=(3000, 2)) @ [[1, 0.9], [0, 0.44]], pd.date_range("2024", periods=3000), ["a", "b"]
)
OWN = {"model": MixerDiffusion(24), "quiet": True, "train_steps": 800}


@pytest.fixture(scope="module")
def forecaster():
    return td.Forecaster(3, context=6, **OWN).fit(NOISE)


def has_the_law(values):
    flat = values.reshape(-1, 2)
    return np.abs(np.cov(flat.T) - [[1, 0.9], [0.9, 1]]).max() < 0.3 and np.corrcoef(flat.T)[0, 1] > 0.8


def test_the_documented_model_does_all_three_tasks(forecaster):
    assert has_the_law(forecaster.predict(num_samples=500).values)
    assert has_the_law(td.Generator(4, **OWN).fit(NOISE).sample(500).values)
    gappy = NOISE[:300].assign(a=NOISE["a"].where(RNG.random(3000) > 0.2))
    filled = td.Imputer(context=8, **OWN).fit(NOISE).impute(gappy, num_samples=20).values
    assert evaluation.mae(filled, NOISE[:300].where(gappy.isna()).to_numpy()) < 0.5  # 0.8 without the other column


def test_streamed_paths_are_those_of_one_draw(forecaster, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_VALUES_AT_ONCE", 600)
    monkeypatch.setattr(samples, "_VALUES_IN_BLOCK", 200)
    whole = forecaster.predict(num_samples=500, seed=3).paths_frame()
    td.write_paths(tmp_path / "paths.parquet", forecaster.predict, 500, seed=3)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "paths.parquet"), whole, atol=1e-4)
    td.write_paths(tmp_path / "kept.csv.gz", forecaster.predict, 300, constraints=td.Bound(-2), reject=True)
    kept = pd.read_csv(tmp_path / "kept.csv.gz")
    assert (kept["sample"].nunique(), len(kept)) == (300, 1800)
    assert kept["value"].min() >= -2 and kept["value"].nunique() > 1790


def test_a_distilled_model_keeps_the_law_in_one_call_and_refuses_other_samplers(forecaster, tmp_path):
    forecaster.distilled(NOISE, 1).save(tmp_path / "one")
    distilled = td.load(tmp_path / "one", custom=[MixerDiffusion])
    assert len(distilled.sampler.levels(distilled.model.process.schedule)) == 1
    assert has_the_law(distilled.predict(num_samples=500).values)
    with pytest.raises(td.InputError, match="sampler of its own"):
        distilled.sampler = diffusion.DDPM()


def test_a_task_its_model_and_its_export_draw_in_the_precision_that_was_asked_for():
    task, keys = td.load(SAVED / "version-1/timegrad-horizon"), jax.random.split(jax.random.PRNGKey(0), 2)

    def draws(precision):
        task.precision = precision
        core = jax.jit(jax.vmap(task.model.sample, (None, 0, None)))(task.params, keys, task.window())
        exported = models.export_sampler(task.model, task.params, task.window(), platforms=["cpu"])
        return task.predict(num_samples=2).values / task.scaler().scale, core, exported.call(keys, vars(task.window()))

    for exact, rounded in zip(draws("auto"), draws("bfloat16"), strict=True):
        assert 1e-5 < np.abs(rounded - exact).max() < 0.1


def test_paths_on_an_accelerator_are_reduced_there_to_the_hosts_answers(forecaster, monkeypatch):
    on_host = forecaster.predict(num_samples=500)
    monkeypatch.setattr(paths, "_FEWEST_ON_DEVICE", 0)
    monkeypatch.setattr(parallel, "has_room", lambda size: True)
    on_device = forecaster.predict(num_samples=500)
    assert isinstance(on_device.paths[0].draws, jax.Array)
    for drawn in (on_host, on_device):
        support = drawn.paths[0].support._replace(limits=np.array([[-1, -np.inf], [0.5, np.inf]]))
        drawn.paths = [dataclasses.replace(drawn.paths[0], support=support)]
    pd.testing.assert_frame_equal(on_device.to_frame([50, 90], [0, 1]), on_host.to_frame([50, 90], [0, 1]), atol=1e-6)
    for method in ("lower", "linear", "nearest", "hazen"):
        np.testing.assert_allclose(on_device.quantile(0.333, method=method), on_host.quantile(0.333, method=method))
    pd.testing.assert_frame_equal(on_device.paths_frame(), on_host.paths_frame())
    np.testing.assert_array_equal(on_device.values, on_host.values)


def test_weights_are_placed_once(forecaster, monkeypatch):
    given, draw = [], parallel.map_paths
    monkeypatch.setattr(parallel, "map_paths", lambda *args, **options: given.append(args[1]) or draw(*args, **options))
    forecaster.predict(num_samples=500), forecaster.predict(num_samples=500)
    for first, second in zip(*map(jax.tree.leaves, given), strict=True):
        assert first is second and len(first.devices()) == 2
    monkeypatch.setitem(forecaster.params, "network", jax.tree.map(np.zeros_like, forecaster.params["network"]))
    forecaster.predict(num_samples=500)
    assert not any(leaf.any() for leaf in jax.tree.leaves(given[-1]["network"]))


def test_the_sharded_sampler_can_be_traced_and_differentiated(forecaster):
    model, window, keys = forecaster.model, forecaster.window(), jax.random.split(jax.random.key(0), 7)

    def sharded(params):
        return models.sample_sharded(model, params, keys, window, chunk=3)

    def plain(params):
        return jax.vmap(lambda key: model.sample(params, key, window))(keys)

    def with_gradient(draw, params):
        drawn, pull_back = jax.vjp(draw, params)
        return drawn, pull_back(drawn)[0]["network"]

    results = (jax.jit(with_gradient, static_argnums=0)(draw, forecaster.params) for draw in (sharded, plain))
    chex.assert_trees_all_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("length", "precision"), [(25, "float32"), (25, "bfloat16"), (1000, "float32"), (1000, "bfloat16")]
)
def test_sssd_has_a_finite_loss_at_any_length_and_precision(length, precision):
    window = series.Window.from_values(RNG.normal(size=(length, 2))).hide(RNG.random((length, 2)) < 0.3)
    model, key = models.SSSD(width=4, blocks=1, state_size=8, first_stage=None, rematerialise=True), jax.random.key(0)
    params = jax.tree.map(
        lambda leaf: RNG.normal(0, 0.3, leaf.shape).astype("f"), jax.eval_shape(model.init, key, window)
    )
    with nn.precision(precision):
        assert 0.1 < jax.jit(model.loss)(params, key, window) < 100


def test_an_exported_sampler_draws_any_number_of_paths_with_jax_alone(forecaster, tmp_path):
    window, keys = forecaster.window(), jax.random.split(jax.random.PRNGKey(0), 7)
    (tmp_path / "sampler").write_bytes(models.export_sampler(forecaster.model, forecaster.params, window).serialize())
    np.savez(tmp_path / "inputs.npz", **{name: part for name, part in vars(window).items() if part is not None})
    program = """
import sys; sys.modules["tsdiff_jax"] = sys.modules["flax"] = None
import jax, numpy as np
sampler = jax.export.deserialize(bytearray(open("sampler", "rb").read()))
fields = {"past": None, "static": None, **np.load("inputs.npz")}
np.save("paths", np.vstack([sampler.call(jax.random.split(jax.random.PRNGKey(0), n), fields) for n in (7, 2)]))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    wanted = jax.jit(jax.vmap(lambda key: forecaster.model.sample(forecaster.params, key, window)))(keys)
    np.testing.assert_allclose(np.load(tmp_path / "paths.npy"), np.vstack([wanted, wanted[:2]]), atol=1e-3)
    np.testing.assert_allclose(forecaster.scaler().restore(wanted[0, :6]), NOISE[-6:], atol=1e-5)


def test_samples_convert_to_xarray_and_gluonts_and_show_as_text(forecaster):
    drawn = forecaster.predict(num_samples=100)
    np.testing.assert_array_equal(drawn.to_xarray().sel(time=drawn.index[1], channel="b"), drawn.values[:, 1, 1])
    (forecast,) = drawn.to_gluonts()
    assert list(forecast.index.to_timestamp()) == list(drawn.index)
    np.testing.assert_allclose(forecast.mean, drawn.mean())
    drawn.columns = pd.Index(["<b>", "c"])
    assert "&lt;b&gt;" in drawn._repr_html_() and "<b>" not in drawn._repr_html_()
