"""Models given by name or as configurations, and the model and the task that the architecture page adds."""

import numpy as np
import pytest

import tsdiff_jax as td
from docs.examples.own_model import MixerDiffusion
from docs.examples.own_task import LatestRowCheck
from tsdiff_jax.models import registry

pytestmark = pytest.mark.long

TABLE = td.demo_table(days=12)[["north", "south"]]
GAPPY = TABLE.mask(np.random.default_rng(0).random(TABLE.shape) < 0.05)
DAYS, LABELS = TABLE.assign(unique_id=np.arange(288) // 24), {day: day % 7 >= 5 for day in range(12)}
BRIEF = {"train_steps": 4, "batch_size": 2}
TASKS = {
    "forecast": (lambda **own: td.Forecaster(4, **own).fit(TABLE), lambda task: task.predict(num_samples=2).values),
    "impute": (lambda **own: td.Imputer(**own).fit(GAPPY), lambda task: task.impute(GAPPY, num_samples=2).values),
    "generate": (lambda **own: td.Generator(4, **own).fit(TABLE), lambda task: task.sample(2).values),
    "classify": (lambda **own: td.Classifier(**own).fit(DAYS, LABELS), lambda task: task.predict_proba(DAYS)),
}


@pytest.mark.parametrize("job", TASKS)
def test_a_name_and_its_own_configuration_give_the_same_paths(job):
    fit, answer = TASKS[job]
    named = fit(**BRIEF)
    np.testing.assert_array_equal(answer(fit(model=named.model, **BRIEF)), answer(named))


def test_a_registered_model_is_sized_by_its_recipe_and_loads_by_itself(monkeypatch, tmp_path):
    monkeypatch.setitem(registry.REGISTRY, "mixer", (MixerDiffusion,))
    forecaster = td.Forecaster(4, model="mixer", train_steps=0).fit(TABLE)
    forecaster.save(tmp_path)
    assert (forecaster.model, forecaster.recipe.length) == (MixerDiffusion(48), 48 + 4)
    np.testing.assert_array_equal(td.load(tmp_path).predict().values, forecaster.predict().values)


def test_the_documented_task_finds_an_unusual_row_and_can_be_saved(tmp_path):
    LatestRowCheck(train_steps=0).fit(TABLE).save(tmp_path)
    with pytest.raises(td.InputError, match="your own class LatestRowCheck"):
        td.load(tmp_path)
    task, spiked = td.load(tmp_path, custom=[LatestRowCheck]), TABLE.copy()
    spiked.iloc[-1, 0] += 5 * TABLE["north"].diff().std()
    assert 0 < task.ranks(TABLE, 1000).iloc[0, 0] < task.ranks(spiked, 1000).iloc[0, 0] == 1
