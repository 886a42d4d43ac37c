"""Every model through the transforms that users compose."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from docs.examples.own_model import MixerDiffusion
from tsdiff_jax import InputError, diffusion, models, nn, parallel, series, training
from tsdiff_jax.models.gpd.model import Prompted
from tsdiff_jax.training.updates import Updater, compiled

pytestmark = pytest.mark.long

KEY = jax.random.key(0)
STEPS, CHANNELS, HORIZON = 12, 3, 3
SAMPLER = diffusion.DPMSolver(3)
SMALL_CSDI = {"width": 8, "blocks": 1, "heads": 2}
SMALL_RECURRENT = {"horizon": HORIZON, "context": 4, "encoder_width": 8, "width": 4, "blocks": 1}
MODELS = {
    "csdi": models.CSDI(**SMALL_CSDI),
    "timegrad": models.TimeGrad(**SMALL_RECURRENT),
    "timegrad-horizon": models.TimeGradHorizon(**SMALL_RECURRENT, encoder="lstm"),
    "sssd": models.SSSD(width=4, blocks=2, state_size=4, first_stage=models.Echo(5)),
    "residual": models.Residual(models.RefinedConditional(width=4), width=4),
    "naomi": models.NAOMI(4, head_width=4, stride=2),
    "dhs": models.DHS(models.HiddenState(11.0, size=4, width=4, memory=2, steps=4, solver="heun"), width=4),
    "residual-forecaster": models.ResidualForecaster(models.LearnedForecast(HORIZON, 9, (4,), width=8), width=4),
    "documented-example": MixerDiffusion(4),
}
VARIANTS = {
    "diffwave": models.SSSD.paper(width=4, blocks=3, state_size=None, whole_window=True, level_width=8),
    "csdi-wide": models.CSDI(
        **SMALL_CSDI, linear_attention=True, train_channels=2, state_size=4, learned_variance=True, rematerialise=True
    ),
    "csdi-unconditional": models.CSDI.paper(**SMALL_CSDI, conditional=False),
    "csdi-on-gaussian": models.CSDI(**SMALL_CSDI, first_stage=models.GaussianConditional()),
    "timegrad-transformer": models.TimeGrad.paper(**SMALL_RECURRENT, encoder="transformer", encoder_layers=1),
}


def make_window(under_mask=np.nan):
    """The last steps are targets, and one cell of the history is neither observed nor target."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(STEPS, CHANNELS))
    covariates = {"known": rng.normal(size=(STEPS, 2)), "past": rng.normal(size=STEPS), "static": [0.5]}
    window = series.Window.from_values(values, **covariates)
    window = window.hide(jnp.tile(jnp.arange(STEPS)[:, None] >= STEPS - HORIZON, CHANNELS))
    return window.replace(values=window.values.at[6, 1].set(under_mask), observed=window.observed.at[6, 1].set(False))


WINDOW = make_window()


def sample_of(model):
    return (
        functools.partial(model.sample, sampler=SAMPLER) if isinstance(model, models.DiffusionModel) else model.sample
    )


@functools.cache
def set_up(name):
    """Return the model, weights with no layer left at zero, and its compiled draw."""
    model = (MODELS | VARIANTS)[name]
    params, rng = jax.jit(model.init)(KEY, WINDOW), np.random.default_rng(0)
    for part in {"network", "correction"} & set(params):
        params[part] = jax.tree.map(
            lambda leaf: leaf + rng.normal(0, 0.2, leaf.shape).astype("f"), jax.device_get(params[part])
        )
    if name == "residual":
        params["first_stage"]["drive"] += 0.3
    return model, params, jax.jit(sample_of(model))


@pytest.mark.parametrize("name", MODELS | VARIANTS)
def test_a_draw_keeps_the_observations_and_never_sees_what_is_masked(name):
    _, params, draw = set_up(name)
    path = np.asarray(draw(params, KEY, WINDOW))
    assert np.isfinite(path).all()
    np.testing.assert_array_equal(path[WINDOW.observed], WINDOW.values[WINDOW.observed])
    assert (path != draw(params, jax.random.key(1), WINDOW))[WINDOW.target].all()
    leaky = WINDOW.replace(
        values=jnp.where(WINDOW.observed, WINDOW.values, 1e6), past=WINDOW.past.at[-HORIZON:].set(1e6)
    )
    np.testing.assert_array_equal(draw(params, KEY, leaky), path)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "documented-example"])  # its layers are Flax's
def test_a_model_in_bfloat16_draws_nearly_the_same_path(name):
    model, params, draw = set_up(name)
    exact = draw(params, KEY, WINDOW)
    rounded = jax.jit(sample_of(models.with_precision(model, "bfloat16")))(params, KEY, WINDOW)
    assert rounded.dtype == np.float32
    assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact[WINDOW.target]) < 0.05
    np.testing.assert_array_equal(rounded[WINDOW.observed], exact[WINDOW.observed])


@pytest.mark.parametrize("name", MODELS)
def test_every_covariate_is_used_or_refused(name):
    _, params, draw = set_up(name)
    path = draw(params, KEY, WINDOW)
    for kind in ("known", "past", "static"):
        changed = draw(params, KEY, WINDOW.replace(**{kind: getattr(WINDOW, kind) + 1}))
        assert np.abs(changed - path).max() > 1e-5, kind
        with pytest.raises(InputError, match=f"{kind} covariates"):
            draw(params, KEY, WINDOW.replace(**{kind: None}))


@pytest.mark.parametrize("name", MODELS)
def test_vmap_under_shard_map_equals_single_draws_and_traces_once(name):
    model, params, draw = set_up(name)
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=1)
    def many(params, keys):
        return jax.vmap(lambda key: sample_of(model)(params, key, WINDOW))(keys)

    split, keys = jax.P(parallel.AXIS), jax.random.split(KEY, 4)
    sharded = jax.jit(jax.shard_map(many, mesh=parallel.mesh(), in_specs=(jax.P(), split), out_specs=split))
    sharded(jax.tree.map(lambda leaf: leaf * 1, params), keys[::-1])
    np.testing.assert_allclose(sharded(params, keys), [draw(params, key, WINDOW) for key in keys], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_through_sampling_matches_a_finite_difference(name):
    model, params, draw = set_up(name)

    def scaled(factor):
        return params | {"network": jax.tree.map(lambda leaf: leaf * factor, params["network"])}

    # Along the difference itself, so that the cells' slopes cannot cancel and leave only float32's rounding.
    above, below = (np.asarray(draw(scaled(1 + step), KEY, WINDOW), float) for step in (5e-4, -5e-4))
    change = (above - below) / 1e-3
    slope = jax.jit(jax.grad(lambda factor: (sample_of(model)(scaled(factor), KEY, WINDOW) * change).sum()))(1.0)
    assert slope > 0
    assert slope == pytest.approx((change**2).sum(), rel=0.02)


@pytest.mark.parametrize("name", MODELS | VARIANTS)
def test_the_loss_and_its_gradient_ignore_what_lies_under_the_mask(name):
    model, params, _ = set_up(name)
    measure = jax.jit(
        jax.value_and_grad(lambda network, window: model.loss(params | {"network": network}, KEY, window))
    )
    first, *others = (measure(params["network"], make_window(value)) for value in (np.nan, 0, 1e9))
    chex.assert_tree_all_finite(first)
    chex.assert_trees_all_equal(first, *others)
    assert max(np.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(first[1])) > 0


@pytest.mark.parametrize("name", ["csdi", "sssd", "timegrad-horizon", "residual", "residual-forecaster"])
def test_the_denoiser_and_decode_are_the_model(name):
    model, params, draw = set_up(name)
    shape = (HORIZON if isinstance(model, models.ForecastOnly) else STEPS, CHANNELS)
    key = jax.random.split(KEY)[1] if name == "csdi" else KEY

    @jax.jit
    def by_hand(params):
        clean = diffusion.sample(
            key, model.denoiser(params, WINDOW), shape, schedule=model.process.schedule, sampler=SAMPLER
        )
        return model.decode(params, WINDOW, clean)

    np.testing.assert_allclose(by_hand(params), draw(params, KEY, WINDOW), rtol=1e-3, atol=1e-3)


def test_paths_do_not_depend_on_chunks_batch_mates_or_their_number():
    model, params, _ = set_up("timegrad")
    windows = series.stack([WINDOW, WINDOW])
    options = {"sampler": SAMPLER, "keep": slice(-HORIZON, None)}
    many = models.sample_paths(model, params, windows, num_samples=130, chunk=64, **options)
    few = models.sample_paths(
        model, params, series.stack([WINDOW]), num_samples=7, chunk=3, labels=np.array([1]), **options
    )
    assert many.shape == (2, 130, HORIZON, CHANNELS)
    assert len(np.unique(many[..., 0, 0])) == 260
    np.testing.assert_allclose(few[0], many[1, :7], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["timegrad", "residual-forecaster"])
def test_a_forecast_only_model_refuses_a_gap_in_the_history(name):
    model, params, _ = set_up(name)
    with pytest.raises(InputError, match="earlier targets"):
        model.sample(params, KEY, WINDOW.replace(target=~WINDOW.observed))


def check_lowering(exported):
    """`jax.export` refuses host callbacks itself."""
    assert {"cuda", "tpu"} <= set(exported.platforms)
    assert "f64" not in exported.mlir_module()


def export_update(model, params, example):
    updater = Updater(model.loss, ("network",), training.Settings(batch_size=2), 2, 1)
    examples = training.Pool(jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], example))
    inputs = jax.eval_shape(updater.start, params), params, examples, KEY, 0, 2
    with nn.precision("bfloat16"):
        return jax.export.export(compiled(updater)[0], platforms=("cuda", "tpu"))(*inputs)


def zero_params(model, example):
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(model.init, KEY, example))


@pytest.mark.parametrize("name", [*MODELS, "residual-generator"])
def test_the_sampler_and_the_training_step_lower_for_cuda_and_tpu(name):
    model = MODELS.get(name, models.ResidualGenerator(4, 1))
    params = zero_params(model, WINDOW)
    check_lowering(models.export_sampler(model, params, WINDOW))
    check_lowering(export_update(model, params, WINDOW))


def test_the_classifier_and_gpd_lower_for_cuda_and_tpu():
    classifier, labelled = models.DHSClassifier(MODELS["dhs"].state, width=4), series.LabelledWindow.of(WINDOW, 1)
    check_lowering(export_update(classifier, zero_params(classifier, labelled), labelled))
    gpd = models.GPD(width=4, blocks=1)
    used = gpd.tokenizer().used
    example = Prompted(jnp.ones(3), jnp.ones(4), jnp.ones(used.shape), used)
    params = zero_params(gpd, example)
    check_lowering(export_update(gpd, params, example))
    params["normalisation"] = gpd.tokenizer().normalisation(np.ones((2, *used.shape), "f"))
    check_lowering(jax.export.export(jax.jit(gpd.generate), platforms=("cuda", "tpu"))(params, KEY, *example[:2]))


@pytest.mark.parametrize(
    ("name", "process", "sampler"),
    [
        ("csdi-unconditional", diffusion.Process.ve_sde(), diffusion.Heun(3)),
        ("timegrad", diffusion.Process.edm(), diffusion.PredictorCorrector(3)),
        ("timegrad-horizon", diffusion.Process.vp_sde(), diffusion.DDPM(3)),
        ("sssd", diffusion.Process.flow_matching(), diffusion.DDIM(3)),
        ("residual", diffusion.Process.edm(), diffusion.Heun(3)),
    ],
)
def test_a_model_takes_any_process_and_sampler_under_every_transform(name, process, sampler):
    model = dataclasses.replace((MODELS | VARIANTS)[name], process=process)
    params = jax.tree.map(lambda leaf: leaf + 0.01, jax.jit(model.init)(KEY, WINDOW))

    def objective(network):
        own = params | {"network": network}
        paths = models.sample_sharded(model, own, jax.random.split(KEY, 4), WINDOW, sampler=sampler)
        return model.loss(own, KEY, WINDOW) + paths[:, -1].mean(), paths

    gradient, paths = jax.jit(jax.grad(objective, has_aux=True))(params["network"])
    chex.assert_tree_all_finite((gradient, paths))
    assert optax.tree.norm(gradient) > 0
    assert (paths[:, -1].std(axis=0) > 0).all()
