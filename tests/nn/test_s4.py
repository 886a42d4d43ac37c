"""S4 against dense matrix powers and plain sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tsdiff_jax import InputError, models, series
from tsdiff_jax.nn import S4, hippo, s4

STEP_SIZES = np.array([0.001, 0.01, 0.1])
KEY = jax.random.key(0)


def dense_kernel(transition, drive, readout, step_size, length):
    identity = np.eye(len(drive))
    backward = np.linalg.inv(identity - step_size / 2 * transition)
    discrete, state, taps = backward @ (identity + step_size / 2 * transition), backward @ drive * step_size, []
    for _ in range(length):
        taps.append(readout @ state)
        state = discrete @ state
    return np.array(taps)


@pytest.mark.parametrize("length", [25, 4096])
@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-10), (False, 1e-4)])
def test_the_scanned_kernel_is_the_dense_matrix_power(length, double, tolerance):
    (modes, basis), readout = hippo.legs_modes(64), np.random.default_rng(0).normal(size=(3, 64))
    with jax.enable_x64(double):
        taps = np.asarray(s4.kernel(modes, STEP_SIZES, jnp.asarray(readout @ basis), length))
    for ours, own_readout, step_size in zip(taps, readout, STEP_SIZES, strict=True):
        exact = dense_kernel(*hippo.legs(64), own_readout, step_size, length)
        assert np.abs(ours - exact).max() < tolerance * np.abs(exact).max()


def test_the_kernel_has_the_known_values():
    modes, basis = hippo.legs_modes(4)
    np.testing.assert_allclose(modes.eigenvalues.imag, [0.556501, 4.603293], atol=1e-6)
    taps = s4.kernel(modes, np.array([0.1]), jnp.asarray(np.ones((1, 4)) @ basis), 5)
    np.testing.assert_allclose(taps[0], [0.547052, 0.223439, 0.063994, -0.004599, -0.025622], atol=2e-6)


def test_the_diagonal_kernel_is_its_closed_form():
    modes = hippo.diagonal_modes(8)
    half_step = 0.05 * modes.eigenvalues[:, None]
    exact = 2 * (0.1 / (1 - half_step) * ((1 + half_step) / (1 - half_step)) ** np.arange(30)).real.sum(axis=0)
    np.testing.assert_allclose(s4.kernel(modes, np.array([0.1]), jnp.ones((1, 4), complex), 30)[0], exact, atol=1e-5)


@pytest.mark.parametrize("length", [25, 4096])
@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-10), (False, 1e-4)])
def test_streaming_and_the_convolution_equal_the_dense_system(length, double, tolerance):
    rng, layer = np.random.default_rng(0), S4(3, 64, bidirectional=False)
    sequence, readout, skip = rng.normal(size=(length, 3)), rng.normal(size=(3, 64)), rng.normal(size=3)
    taps = [dense_kernel(*hippo.legs(64), *own, length) for own in zip(readout, STEP_SIZES, strict=True)]
    exact = np.transpose([np.convolve(*pair)[:length] for pair in zip(taps, sequence.T, strict=True)]) + skip * sequence
    in_modes = readout @ hippo.legs_modes(64)[1]
    with jax.enable_x64(double):
        weights = {"readout": np.stack([in_modes.real, in_modes.imag], axis=-1)[None], "skip": skip}
        variables, sequence = jax.tree.map(jnp.asarray, ({"params": weights}, sequence))

        def step(state, inputs):
            return layer.apply(variables, state, inputs, method=S4.step)

        state, first = step(None, sequence[0])
        streamed = np.vstack([first, jax.lax.scan(step, state, sequence[1:])[1]])
        convolved = np.asarray(jax.jit(layer.apply)(variables, sequence))
    assert np.abs(np.array([streamed, convolved]) - exact).max() < tolerance * np.abs(exact).max()


def test_the_second_direction_starts_at_the_next_step():
    layer, impulse = S4(3, 8), np.zeros((7, 3)) + (np.arange(7) == 4)[:, None]
    variables = jax.jit(layer.init)(KEY, impulse)
    readout = np.asarray(variables["params"]["readout"]) @ [1, 1j]
    behind, ahead = np.asarray(s4.kernel(hippo.legs_modes(8)[0], STEP_SIZES, jnp.asarray(readout), 7))
    expected = np.hstack([ahead[:, 3::-1], behind[:, :3]]).T + variables["params"]["skip"] * impulse
    np.testing.assert_allclose(jax.jit(layer.apply)(variables, impulse), expected, atol=1e-5)
    with pytest.raises(InputError, match="cannot stream"):
        layer.apply(variables, None, impulse[0], method=S4.step)


def test_the_paper_preset_has_the_published_number_of_weights():
    shapes = jax.eval_shape(models.SSSD.paper(14).init, KEY, series.Window.from_values(np.ones((100, 14))))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["network"])) == 48_371_726
