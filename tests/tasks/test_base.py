"""Joint paths on top of another forecaster's quantiles."""

import copy
import sys
from statistics import NormalDist

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tsdiff_jax as td
from tsdiff_jax.bases import calling
from tsdiff_jax.stats import stacking

HORIZON, DECILES = 4, [level / 10 for level in range(1, 10)]
WALK = np.random.default_rng(0).normal(size=300).cumsum()


def random_walk(histories, horizon, bias=0.0, spread=1.0):
    last, deviation = (
        np.array([one.values[-1] for one in histories])[:, None],
        np.arange(1, horizon + 1)[:, None] ** 0.5,
    )
    return {level: last + bias + spread * deviation * NormalDist().inv_cdf(level) for level in DECILES}


@pytest.fixture(scope="module")
def untrained():
    return td.Forecaster(HORIZON, base=random_walk, train_steps=0).fit(WALK)


@pytest.mark.long
def test_with_no_training_the_paths_have_the_bases_quantiles_and_the_tables_dependence(untrained):
    paths = untrained.predict(num_samples=8000).values[..., 0] - WALK[-1]
    deviation = np.arange(1, 5) ** 0.5
    np.testing.assert_allclose(
        np.quantile(paths, DECILES, axis=0) / deviation, stats.norm.ppf([DECILES] * 4).T, atol=0.08
    )
    assert (np.abs(np.quantile(paths, [0.01, 0.99], axis=0) / deviation) > 2).all(), "the tails go on past the deciles"
    np.testing.assert_allclose(np.corrcoef(paths.T)[0], 1 / deviation, atol=0.15)


@pytest.mark.long
def test_a_path_is_a_pure_and_invertible_function_of_the_quantiles(untrained):
    model, window, key = untrained.model, untrained.window(), jax.random.key(0)

    @jax.jit
    def round_trip(shift):
        moved = window.replace(quantiles=window.quantiles + shift)
        latent = jax.random.normal(key, (HORIZON, 1))
        path = model.decode(untrained.params, moved, latent)
        return path[-1, 0], model.encode(
            untrained.params,
            moved.replace(values=path),
        ) - latent

    (first, error), (second, _) = round_trip(0.0), round_trip(1.0)
    assert second - first == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(error, 0, atol=1e-3)


@pytest.mark.long
def test_a_saved_model_asks_for_its_function_again(untrained, tmp_path):
    untrained.save(tmp_path)
    with pytest.raises(td.InputError, match=r"load\(path, base=...\)"):
        td.load(tmp_path)
    loaded, again = (one.predict(num_samples=8000) for one in (td.load(tmp_path, base=random_walk), untrained))
    np.testing.assert_array_equal(loaded.values, again.values)


@pytest.mark.long
def test_a_history_too_short_to_learn_from_gets_the_quantiles_with_a_usual_dependence():
    table = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 3), "y": [-5.2, -4.1, -6.3, 7.1, 8.3, 9.2]})
    samples = td.Forecaster(HORIZON, base=random_walk).fit(table).predict(num_samples=16_000)
    first, second = (samples[name].values[..., 0] for name in "ab")
    np.testing.assert_allclose(np.quantile(second[:, 0], [0.1, 0.5, 0.9]), 9.2 + np.array([-1.28, 0, 1.28]), atol=0.1)
    assert 0.4 < np.corrcoef(first.T)[0, 1] < 0.8
    assert 0.15 < np.corrcoef(first[:, 0], second[:, 0])[0, 1] < 0.35
    with pytest.raises(td.InputError, match="gives points"):
        td.Forecaster(HORIZON, base=lambda histories, horizon: np.zeros((2, horizon))).fit(table).predict()


@pytest.mark.long
def test_a_base_is_called_once_in_a_fit_and_never_sees_the_truth():
    rng, calls = np.random.default_rng(0), []
    offer = rng.random(404) < 0.3
    table = pd.DataFrame({"y": rng.poisson(1 + 6 * offer), "offer": offer}, pd.date_range("2024", periods=404))

    def points(histories, horizon):
        calls.append(histories)
        return [1 + 6 * one.known[-horizon:, 0] for one in histories]

    report = td.backtest(td.Forecaster(HORIZON, base=points, known="offer", train_steps=20), table, windows=20)
    assert len(calls) == 2
    for one in calls[0] + calls[1]:
        np.testing.assert_array_equal(one.values[:, 0], table["y"][: one.index[-1]])
        assert one.future_index[0] > one.index[-1]
    assert max(one.future_index[-1] for one in calls[0]) < table.index[-80]
    assert report.samples.min() == 0 and (report.samples % 1 == 0).all()
    assert report.scores.loc["model", "coverage_90"] == pytest.approx(0.9, abs=0.08)


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_an_exact_base_stays_exact_and_a_biased_narrow_one_is_mended(seed):
    """The mean follows a hidden schedule that only the base knows, so the model alone could not pass."""
    rng, memory = np.random.default_rng(seed), 0.8
    hidden, noise = 3 * rng.normal(size=4000), rng.normal(size=4000)
    for step in range(1, len(noise)):
        noise[step] += memory * noise[step - 1]
    kept = memory ** np.arange(1, HORIZON + 1)
    deviation = np.sqrt((1 - kept**2) / (1 - memory**2))

    def mean(last):
        return hidden[last + 1 : last + 1 + HORIZON] + kept * noise[last]

    for bias, spread, allowed in ((0, 1, 1.02), (2, 0.4, 1.1)):

        def base(histories, horizon, bias=bias, spread=spread):
            centre = np.array([mean(one.index[-1]) for one in histories]) + bias
            return {level: centre + spread * deviation * NormalDist().inv_cdf(level) for level in DECILES}

        forecaster = td.Forecaster(HORIZON, base=base, train_steps=100, seed=seed)
        report = td.backtest(forecaster, hidden + noise, windows=200, num_samples=300)
        errors = (report.truth[..., 0] - [mean(last) for last in report.cases["cutoff"]]) / deviation
        exact = deviation * (errors * (2 * stats.norm.cdf(errors) - 1) + 2 * stats.norm.pdf(errors) - np.pi**-0.5)
        assert report.scores.loc["model", "crps"] < allowed * exact.mean()
        assert report.scores.loc["model", "time_total_90"] == pytest.approx(0.9, abs=0.06)


def test_a_useless_base_gets_no_weight():
    rng, normal = np.random.default_rng(0), stats.norm.ppf(stacking.LEVELS)[:, None, None]
    signal, noise = 5 * rng.normal(size=(2, 300, 3, 1))
    truth, own = signal + rng.normal(size=signal.shape), signal[:, None] + normal
    assert stacking.fit_stack(own, noise, normal + 0 * own, truth, 300)["weight"] <= 0.05


@pytest.mark.long
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros((1, 3)), r"shape \(1, 3\)"),
        ({90: np.zeros((1, 4))}, "between 0 and 1"),
        ({0.9: np.zeros((1, 4))}, "median"),
        (np.full((1, 4), np.nan), "after 299 is not a finite"),
        ("soon", "must return an array"),
    ],
)
def test_a_wrong_answer_is_named(untrained, answer, message):
    twin = copy.copy(untrained)
    twin.base = lambda histories, horizon: answer
    with pytest.raises(td.InputError, match=message):
        twin.predict()


def test_crossed_quantiles_are_sorted_and_a_missing_median_is_interpolated():
    history = td.History(None, pd.RangeIndex(1), np.zeros((1, 1)), *[None] * 4)
    levels, quantiles = calling.ask(lambda histories, horizon: {0.9: [[1.0]], 0.1: [[3.0]]}, [history], 1)
    assert (levels, quantiles.ravel().tolist()) == ((0.1, 0.5, 0.9), [1, 2, 3])


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(td.InputError, match=r"tsdiff-jax\[chronos\]"):
        td.Forecaster(HORIZON, base="amazon/chronos-2").fit(WALK)
    with pytest.raises(td.InputError, match="Only the default model"):
        td.Forecaster(HORIZON, base=random_walk, model="csdi")


@pytest.mark.slow
def test_chronos_2_keeps_its_own_quantiles_and_its_revision(tmp_path):
    chronos = pytest.importorskip("chronos")
    table = td.demo_table(days=14)
    td.Forecaster(24, base="amazon/chronos-2", train_steps=0).fit(table).save(tmp_path)
    loaded, pipeline = td.load(tmp_path), chronos.Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    theirs = pipeline.predict_quantiles([table.to_numpy().T], 24, [0.1, 0.5, 0.9])[0][0].numpy().T
    ours = loaded.predict(num_samples=4000).values
    assert len(loaded.base.revision) == 40
    assert np.abs((np.quantile(ours, [0.1, 0.5, 0.9], axis=0) - theirs) / (theirs[2] - theirs[0])).mean() < 0.02


@pytest.mark.slow
def test_a_chronos_3_in_a_folder_keeps_its_histories_apart_and_is_pinned_to_its_weights(tmp_path):
    """The weights are random, which is enough to check the call."""
    chronos = pytest.importorskip("chronos")
    sizes = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 8)
    forecasting = sizes | {"context_length": 256, "quantiles": DECILES}
    config = chronos.Chronos3Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, chronos_config=forecasting)
    chronos.Chronos3Pipeline(chronos.Chronos3Model(config)).save_pretrained(tmp_path)
    base = td.Chronos(str(tmp_path)).pinned()
    histories = [
        td.History(None, None, WALK[:steps, None], None, np.ones((steps + HORIZON, 1)), WALK[:steps, None], None)
        for steps in (100, 100, 104)
    ]
    np.testing.assert_allclose(base(histories, HORIZON)[0.5][0], base(histories[:1], HORIZON)[0.5][0], atol=1e-3)
    chronos.Chronos3Pipeline(chronos.Chronos3Model(config)).save_pretrained(tmp_path)
    with pytest.raises(td.InputError, match="not those that this forecaster was fitted on"):
        base.pinned()
