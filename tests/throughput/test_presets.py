import jax
import pytest

from tsdiff_jax import InputError, diffusion
from tsdiff_jax.throughput import flops, presets, timing


@pytest.mark.parametrize("name", ["diffwave", "naomi", "timegrad-horizon", "gpd"])
def test_a_model_with_no_paper_size_has_a_window_and_a_count_of_its_products(name):
    model, window, steps, _ = presets.find_preset(name, 6, 2)
    assert window.target[-steps:].all() and not window.target[:-steps].any()
    assert flops.path_flops(model, jax.eval_shape(model.init, jax.random.key(0), window), window) > 10_000


def test_sssds_count_is_that_of_its_dense_layers():
    model, window, *_ = presets.find_preset("sssd", 10, 3)
    in_block = 2 * (3 * 256 * 512 + 2 * 512 * 512 + 2 * 256 * 256)
    at_the_ends = 2 * (2 * 3 * 256 + 256 * 256)
    counted = flops.path_flops(model, jax.eval_shape(model.init, jax.random.key(0), window), window, diffusion.DDPM(4))
    assert counted == 4 * 10 * (36 * in_block + at_the_ends)


def test_a_sampler_is_refused_for_a_model_that_takes_none():
    with pytest.raises(InputError, match="takes no sampler"):
        timing.bench("naomi", sampler="ddpm")
