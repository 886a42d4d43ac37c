"""The loop, on a model that is as small as the contract allows."""

import os
import signal
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tsdiff_jax import DivergenceError, diffusion, parallel, series, training
from tsdiff_jax.training import updates

SETTINGS = training.Settings(train_steps=200, batch_size=7, learning_rate=0.05, weight_decay=0, patience=99)


@dataclass(frozen=True)
class Slope:
    """Predicts the last step as a multiple of the one before."""

    def init(self, key, window):
        return {"slope": jnp.zeros(())}

    def loss(self, params, key, window, *, training=True):
        return diffusion.masked_mean((params["slope"] * window.shown[-2] - window.truth[-1]) ** 2, window.scored[-1])


def sources(seed=0):
    values = np.random.default_rng(seed).normal(size=3000)
    for step in range(1, len(values)):
        values[step] += 0.7 * values[step - 1]
    return training.split_windows(
        [series.Series.from_values(values)], length=2, mask=series.HorizonMask(1), scored_steps=1
    )


@pytest.fixture(scope="module")
def whole():
    return training.train(Slope(), *sources(), SETTINGS)


def interrupt(folder, data):
    def stop(done, loss):
        if done >= 17:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train(Slope(), *data, SETTINGS, checkpoint_dir=folder, on_progress=stop)


def test_training_finds_the_least_squares_answer(whole):
    # With validation, the few held-out rows would pick the weights.
    unjudged = training.train(Slope(), sources()[0], None, replace(SETTINGS, batch_size=32))
    assert unjudged.params["slope"] == pytest.approx(0.7, abs=0.08)
    assert len(whole.loss) == 200
    assert (~np.isnan(whole.validation_loss)).sum() == SETTINGS.validations


def test_an_interrupted_run_resumes_to_the_same_result(whole, tmp_path):
    interrupt(tmp_path, sources())
    reports = []
    resumed = training.train(
        Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path, on_progress=lambda done, _: reports.append(done)
    )
    assert reports[0] > 17
    np.testing.assert_equal(tuple(resumed), tuple(whole))
    assert not list(tmp_path.iterdir())


def test_sigterm_saves_and_exits(whole, tmp_path):
    def terminate(done, loss):
        if done >= 17:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        training.train(Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path, on_progress=terminate)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    reports = []
    resumed = training.train(
        Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path, on_progress=lambda done, _: reports.append(done)
    )
    assert reports[0] > 17
    np.testing.assert_equal(tuple(resumed), tuple(whole))


def test_an_identical_run_leaves_a_running_ones_checkpoints_alone(whole, tmp_path):
    interrupt(tmp_path, sources())
    (run,) = tmp_path.iterdir()
    run = run.rename(tmp_path / run.name.replace(f"-{os.getpid()}-", f"-{os.getppid()}-"))
    np.testing.assert_equal(tuple(training.train(Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path)), tuple(whole))
    training.checkpoints.remove_abandoned(tmp_path)
    assert list(tmp_path.iterdir()) == [run]
    for part in (run, *run.iterdir()):
        os.utime(part, (0, 0))
    training.checkpoints.remove_abandoned(tmp_path)
    assert not run.exists()


def test_training_goes_on_and_says_so_once_if_no_checkpoint_can_be_written(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(training.loop, "CHECKPOINT_SECONDS", 0)
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="Training goes on") as said:
        trained = training.train(Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path / "file")
    assert len(said) == 1
    np.testing.assert_equal(tuple(trained), tuple(whole))


def test_changed_data_starts_afresh(whole, tmp_path):
    interrupt(tmp_path, sources(seed=1))
    np.testing.assert_equal(tuple(training.train(Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path)), tuple(whole))


def test_the_seed_changes_the_batches(whole):
    assert (training.train(Slope(), *sources(), replace(SETTINGS, seed=1)).loss != whole.loss).all()


def test_divergence_is_an_error():
    with pytest.raises(DivergenceError, match="learning rate"):
        training.train(Slope(), *sources(), replace(SETTINGS, learning_rate=1e3))


def test_windows_stay_in_their_series_and_training_never_sees_the_tail():
    long, short = (series.Series.from_values(values) for values in (np.arange(100.0), 1000 + np.arange(5.0)))
    learned, held_out = training.split_windows([long, short], length=8, mask=series.HorizonMask(2), scored_steps=2)
    draw = jax.jit(jax.vmap(type(learned).draw, (None, 0)))
    seen, judged = (draw(source, jax.random.split(jax.random.key(0), 2000)) for source in (learned, held_out))
    assert set(np.unique(seen.values[seen.observed | seen.scored])) == {*range(90), *range(1000, 1005)}
    assert set(np.unique(judged.values[judged.scored])) == set(range(90, 100))
    assert np.nanmax(np.abs(np.diff(seen.values, axis=1))) == 1


def test_training_gaps_are_copied_from_the_few_that_a_long_table_has():
    values = np.ones((5000, 3))
    values[3000:3005, 1] = np.nan
    source, _ = training.split_windows([series.Series.from_values(values)], length=12, mask=series.HistoricalMask())
    hidden = np.asarray(jax.jit(jax.vmap(source.draw))(jax.random.split(jax.random.key(0), 64)).scored)
    assert hidden[..., 1].any(axis=1).all()
    assert not hidden[..., [0, 2]].any()
    assert np.median(hidden.sum(axis=(1, 2))) == 5


def test_a_checkpoint_from_one_device_resumes_on_two(whole, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(updates.Updater, "mesh", lambda self: parallel.mesh(1))
        patch.setattr(training.loop, "compiled", updates.compiled.__wrapped__)
        interrupt(tmp_path, sources())
    reports = []
    resumed = training.train(
        Slope(), *sources(), SETTINGS, checkpoint_dir=tmp_path, on_progress=lambda *at: reports.append(at)
    )
    assert reports[0][0] > 17
    np.testing.assert_allclose(resumed.loss, whole.loss, rtol=1e-4)
