import numpy as np
import pandas as pd
import pytest

import tsdiff_jax as td

pytestmark = pytest.mark.long

UNTRAINED = {"train_steps": 0, "quiet": True}


def process(steps, seed=0):
    """The first channel has a memory of 0.9 and unit variance; the second is a skewed function of it."""
    state = np.random.default_rng(seed).normal(size=steps)
    for step in range(1, steps):
        state[step] = 0.9 * state[step - 1] + 0.19**0.5 * state[step]
    return pd.DataFrame(
        {"level": 50 + state, "size": np.exp(0.5 * state + 0.1 * np.random.default_rng(9).normal(size=steps))}
    )


TABLE = process(6000)


@pytest.fixture(scope="module")
def generator():
    return td.Generator(8, **UNTRAINED).fit(TABLE)


def test_windows_have_the_law_of_the_table_and_are_not_clipped_to_it(generator):
    made = generator.sample(20_000)
    scores = made.scores(TABLE, process(3000, seed=1))
    assert scores[["marginals", "autocorrelations", "cross_correlations"]].max() < 0.04
    assert scores["novelty"] > 0.9
    assert scores["discrimination"] < 0.08
    assert made.values[..., 0].max() > TABLE["level"].max()
    assert len(made.plot_beside(TABLE).axes) == 5


def test_a_long_series_has_no_seams_and_keeps_its_spread(generator):
    paths = generator.sample(2000, length=41).values[..., 0]
    assert paths.shape == (2000, 41)
    np.testing.assert_allclose(np.diff(paths).std(axis=0), 0.2**0.5, rtol=0.1)
    np.testing.assert_allclose(paths.std(axis=0), TABLE["level"].std(), rtol=0.1)


def test_the_table_has_a_row_for_each_step_and_a_loaded_generator_repeats_it(generator, tmp_path):
    table = generator.sample(7, seed=3).to_table()
    assert list(table) == ["sample", "step", "level", "size"]
    assert table[["sample", "step"]].iloc[9].tolist() == [1, 1]
    generator.save(tmp_path / "saved")
    pd.testing.assert_frame_equal(td.load(tmp_path / "saved").sample(7, seed=3).to_table(), table)


def test_a_table_with_no_complete_window_still_gives_the_law():
    gappy = TABLE.mask(np.random.default_rng(0).random(TABLE.shape) < 0.3)
    gappy.iloc[::6, 0] = np.nan
    assert td.Generator(8, **UNTRAINED).fit(gappy).sample(5000).scores(TABLE).max() < 0.1


def test_a_label_and_a_known_column_steer_what_is_generated():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"unique_id": np.repeat(np.arange(200), 8), "dose": rng.normal(size=1600)})
    table["kind"] = np.where(table["unique_id"] % 2, "Rising", "falling")
    ramp = np.linspace(-1, 1, 8)
    table["y"] = (
        np.where(table["kind"] == "Rising", 1, -1) * np.tile(ramp, 200) + table["dose"] + rng.normal(0, 0.3, 1600)
    )
    generator = td.Generator(8, static="kind", known="dose", **UNTRAINED).fit(table)
    dose = np.tile([0.5, -0.5], 4)
    for kind, sign in (("rising", 1), ("falling", -1)):
        mean = generator.sample(500, given={"kind": kind, "dose": dose}).mean()["y"]
        np.testing.assert_allclose(mean, sign * ramp + dose, atol=0.2)
    with pytest.raises(td.InputError, match="'dose', 'kind'"):
        generator.sample(5)


def test_training_learns_what_a_copula_cannot():
    """Each window is calm or rough throughout, so the sizes of its two halves go together."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 8)) * rng.choice([0.2, 1.0], (2000, 1))
    table = pd.DataFrame({"unique_id": np.repeat(np.arange(2000), 8), "y": values.ravel()})

    def together(paths):
        return np.corrcoef(np.abs(paths).reshape(-1, 2, 4).mean(axis=2).T)[0, 1]

    made = td.Generator(8, train_steps=600, quiet=True).fit(table).sample(2000).values
    assert together(made) == pytest.approx(together(values), abs=0.12)


@pytest.mark.parametrize(
    "model",
    ["diffwave", "timegrad", *(pytest.param(name, marks=pytest.mark.slow) for name in ("csdi", "timegrad-horizon"))],
)
def test_the_published_models_generate_and_roll_forward(model):
    paths = (
        td.Generator(8, model=model, train_steps=150, batch_size=16, quiet=True)
        .fit(TABLE)
        .sample(200, length=20)
        .values[..., 0]
    )
    assert paths.mean() == pytest.approx(50, abs=0.5)
    assert paths.std() == pytest.approx(1, rel=0.35)
    assert np.diff(paths).std(axis=0).max() < (1.2 if model == "timegrad-horizon" else 0.8), "unrelated steps give 1.4"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: td.Generator(1), "length"),
        (lambda: td.Generator(8, past="size"), "no past"),
        (lambda: td.Generator(8, context=5000).fit(TABLE), "8,192 cells"),
        (lambda: td.Imputer(log_returns=True), "log_returns"),
        (lambda: td.Generator(8, log_returns="level").fit(TABLE - 50), "positive prices"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(td.InputError, match=message):
        call()
