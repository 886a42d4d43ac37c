"""The forms that an accelerator takes, run here against the plain ones."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tsdiff_jax import nn, parallel
from tsdiff_jax.nn import fused_attention, narrow, s4
from tsdiff_jax.series import recurrence

KEY = jax.random.key(0)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f")


def test_a_dense_layer_holds_bfloat16_unless_it_is_exact():
    x = normal(4, 64)
    weights = nn.Dense(8).init(KEY, x)
    wanted = x @ weights["params"]["kernel"] + weights["params"]["bias"]
    with nn.precision("bfloat16"):
        rounded, exact = (jax.jit(nn.Dense(8, exact=exact).apply)(weights, x) for exact in (False, True))
    assert (rounded.dtype, exact.dtype) == (jnp.bfloat16, np.float32)
    assert 1e-4 < np.abs(rounded - wanted).max() < 3e-2
    np.testing.assert_allclose(exact, wanted, atol=1e-5)


def test_auto_is_bfloat16_on_an_accelerator_alone(monkeypatch):
    monkeypatch.setattr(parallel, "has_bfloat16", parallel.devices.has_bfloat16)
    with jax.default_device(jax.devices("cpu")[0]):
        assert nn.resolve_precision("auto") == "float32"
    monkeypatch.setattr(parallel.devices, "on_cpu", lambda: False)
    assert nn.resolve_precision("auto") == "bfloat16"


def test_fused_attention_and_its_gradient_hold_under_any_mask_vmap_and_batch(monkeypatch):
    monkeypatch.setattr(fused_attention, "IMPLEMENTATION", "xla")
    monkeypatch.setattr(fused_attention, "MAX_BATCH", 5)
    parts, visible = normal(3, 2, 3, 2, 2, 8, 7), normal(2, 7) > -0.2

    def with_gradient(attend):
        over_windows = jax.vmap(lambda parts, shown: jax.vmap(lambda *own: attend(*own, shown))(*parts), (1, 0))
        mixed, pull_back = jax.vjp(lambda parts: over_windows(parts, visible), parts)
        return mixed, pull_back(mixed)

    fused, plain = (jax.jit(with_gradient, static_argnums=0)(one) for one in (fused_attention.attend_fused, nn.attend))
    chex.assert_trees_all_close(fused, plain, atol=1e-4)


@pytest.mark.parametrize("length", [1, 7, 64])
def test_a_toeplitz_product_is_the_convolution(length):
    taps, sequence = normal(3, 2 * length), normal(3, 4, length)
    lags = np.subtract.outer(np.arange(length), np.arange(length))
    wanted, filters = np.einsum("fts,fps->fpt", taps[:, lags], sequence), nn.Filter(taps, np.fft.rfft(taps))
    for convolve in (s4._by_toeplitz, s4._by_copied_rows, s4._by_fft):
        np.testing.assert_allclose(jax.jit(convolve)(sequence, filters), wanted, atol=1e-4)


def test_the_elementwise_layers_of_cuda_are_a_circular_convolution(monkeypatch):
    monkeypatch.setattr(narrow, "_on_cuda", lambda fusible, plain: fusible)
    x, kernel, bias = jnp.asarray(normal(2, 11)), normal(6, 4), normal(4)
    np.testing.assert_array_equal(nn.circular_pad(x, 13), np.pad(x, ((0, 0), (13, 13)), "wrap"))
    parts = narrow._narrow_affine.__wrapped__(kernel, bias, nn.circular_taps(x, 3), 2, False)
    wanted = kernel.T @ np.vstack([np.roll(x, by, axis=1) for by in (3, 0, -3)]) + bias[:, None]
    np.testing.assert_allclose(np.vstack(parts), wanted, atol=1e-5)


@pytest.mark.parametrize("length", [1, 8, 9])
def test_a_fading_sum_by_doubling_is_the_sum(length):
    values, distances = normal(length, 2), np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    both_ways = jax.jit(recurrence._exponential_by_doubling)(values, 0.9)
    np.testing.assert_allclose(both_ways - values, 0.9**distances @ values, atol=1e-5)
