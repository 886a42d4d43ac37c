"""The published networks against their authors' outputs."""

import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

from tsdiff_jax import InputError, diffusion, models, series
from tsdiff_jax.models.timegrad.network import SeriesConvolutions, Upsampler
from tsdiff_jax.models.torch_layout import StateDict
from tsdiff_jax.nn import TimestepEmbedding


def test_csdi_matches_the_authors_network(shared):
    model, params = models.import_csdi(np.load(shared / "reference/csdi_physionet_weights.npz"))
    case = np.load(shared / "reference/csdi_denoiser_case.npz")
    assert model == models.CSDI.paper(35)

    @jax.jit
    def epsilon(params, shown, mask, noisy, number):
        window = series.Window.from_values(jax.numpy.where(mask > 0, shown, np.nan))
        level = model.process.schedule.level(number)
        return (noisy - level.signal * model.denoiser(params, window)(noisy, level)) / level.noise

    for *inputs, expected in zip(
        *(case[name] for name in ("shown", "shown_mask", "noisy", "step_index", "epsilon")), strict=True
    ):
        np.testing.assert_allclose(epsilon(params, *inputs), expected, atol=1e-4)


def test_a_checkpoint_without_its_step_codes_is_refused():
    with pytest.raises(InputError, match="step_code_table"):
        models.import_csdi({})


def test_a_narrow_csdi_keeps_the_authors_feed_forward_width_and_a_linear_one_is_refused(shared):
    def halved(name, array):
        """Halve the axes of 64 features and their multiples, but for those of the feed-forward layers and the codes."""
        kept = {"linear1": 0, "linear2.weight": 1, "cond_projection.weight": 1, "diffusion_projection.weight": 1}
        if "diffusion_embedding" in name or "step_code" in name:
            return array
        axis = next((axis for part, axis in kept.items() if part in name), None)
        return array[
            tuple(slice(size if size % 64 or at == axis else size // 2) for at, size in enumerate(array.shape))
        ]

    state = {
        name: halved(name, array) for name, array in np.load(shared / "reference/csdi_physionet_weights.npz").items()
    }
    model, params = models.import_csdi(state)
    window = series.Window.from_values(np.where(np.eye(3, 35), np.nan, 0))
    assert (model.width, model.feed_forward_width) == (32, 64)
    chex.assert_trees_all_equal_shapes(params, jax.eval_shape(model.init, jax.random.key(0), window))
    with pytest.raises(InputError, match="is_linear"):
        models.import_csdi({name: array for name, array in state.items() if "time_layer" not in name})


def test_timegrad_matches_the_authors_network(shared):
    case = np.load(shared / "reference/timegrad_denoiser_case.npz")
    state = StateDict({name.removeprefix("weights/"): case[name] for name in case})
    blocks, paper = state.blocks(""), models.TimeGrad.paper(12)
    outer = {"input": "input_projection", "head": "skip_projection", "output": "output_projection"}
    inner = {"dilated": "dilated_conv", "condition": "conditioner_projection", "output": "output_projection"}
    names = outer | {
        f"{ours}_{n}": f"{block}.{theirs}" for n, block in enumerate(blocks) for ours, theirs in inner.items()
    }
    upsampler = {
        "condition": {"kernel": np.eye(100), "bias": np.zeros(100)},
        "first": state.dense("cond_upsampler.linear1"),
        "second": state.dense("cond_upsampler.linear2"),
    }
    condition = Upsampler(paper.condition_width, 12, paper.condition_features).apply(
        {"params": upsampler}, case["condition"]
    )
    biases = TimestepEmbedding(100, 64, paper.blocks, paper.width).apply(
        {"params": state.level_embedding("", blocks)}, case["step_code_table"]
    )
    weights = {"params": {ours: state.dense(theirs) for ours, theirs in names.items()}}
    output = jax.jit(SeriesConvolutions(paper.width, paper.blocks).apply)(
        weights, case["noisy"], condition, biases[case["step_index"]]
    )
    assert np.abs(case["epsilon"]).max() > 0.01
    np.testing.assert_allclose(output, case["epsilon"], atol=1e-4)


@pytest.mark.long
def test_the_core_example_runs():
    key, values = jax.random.key(0), np.where(np.eye(4, 35), np.nan, 1.0)
    window = series.Window.from_values(values)
    model = models.CSDI.paper(channels=35)
    params = jax.jit(model.init)(key, window)

    def draw(params, key):
        return model.sample(params, key, window, sampler=diffusion.DPMSolver(num_steps=6))

    paths = jax.jit(jax.vmap(draw, in_axes=(None, 0)))(params, jax.random.split(key, 3))
    assert paths.shape == (3, 4, 35)
    assert (paths[:, ~np.isnan(values)] == 1).all()
    assert len(np.unique(paths[:, 0, 0])) == 3


def test_importing_the_core_loads_nothing_heavy_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
from tsdiff_jax import diffusion, models, parallel, series
print({"pandas", "matplotlib", "orbax"} & set(sys.modules), all(jax.config.values[k] == v for k, v in before.items()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set() True"
