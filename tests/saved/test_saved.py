"""Every later version must open these models and draw what they drew. Never remake one: migrate it when loading.

`python tests/saved/test_saved.py` adds those of the current format version that are not there yet.
"""

from pathlib import Path

import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import tsdiff_jax as td
from tsdiff_jax import models
from tsdiff_jax.tasks.saving import FORMAT_VERSION

HERE = Path(__file__).parent
STATE = models.HiddenState(40_000.0, size=4, width=4, memory=2, steps=2, solver="heun")
RECURRENT = {"horizon": 2, "context": 3, "encoder_width": 4, "width": 4, "blocks": 1}
BRIEF = {"train_steps": 40, "batch_size": 2, "learning_rate": 0.02}
UNFITTED = {
    "residual-forecaster": lambda: td.Forecaster(
        2, model=models.ResidualForecaster(models.LearnedForecast(2, 8, cells=9000, width=4), 4, cells=9000), **BRIEF
    ),
    "residual-imputer": lambda: td.Imputer(
        model=models.Residual(models.RefinedConditional(cells=9000, width=4), 4, cells=9000), context=12, **BRIEF
    ),
    "residual-generator": lambda: td.Generator(
        4, model=models.ResidualGenerator(4, 1, first_stage=models.Copula(9000)), **BRIEF
    ),
    "timegrad": lambda: td.Forecaster(2, model=models.TimeGrad(**RECURRENT, condition_width=4), **BRIEF),
    "timegrad-horizon": lambda: td.Forecaster(2, model=models.TimeGradHorizon(**RECURRENT), distil=2, **BRIEF),
    "csdi": lambda: td.Imputer(model=models.CSDI(width=4, blocks=1), context=12, **BRIEF),
    "sssd": lambda: td.Imputer(model=models.SSSD(width=4, blocks=1, state_size=4, level_width=4), context=12, **BRIEF),
    "naomi": lambda: td.Imputer(model=models.NAOMI(4, head_width=4, stride=2), context=12, **BRIEF),
    "dhs": lambda: td.Imputer(model=models.DHS(STATE, width=4, cells=9000), context=12, **BRIEF),
    "classifier": lambda: td.Classifier(model=models.DHSClassifier(STATE, width=4), **BRIEF),
    "transfer": lambda: td.Transfer(
        2, model=models.GPD(models.STID(2, 2, 1), width=4, blocks=1, knowledge_graph=False), train_steps=40
    ),
}


def table():
    return td.read_table(HERE / "load.csv")


def with_ids(rows):
    return rows.assign(unique_id=np.arange(len(rows)) // 12)


def answer(task):
    if isinstance(task, td.Transfer):
        return ravel_pytree(task.generate(table()))[0][::20]
    if isinstance(task, td.Classifier):
        return task.predict_proba(with_ids(table())).to_numpy()
    if isinstance(task, td.Imputer):
        return task.impute(table()[:12], num_samples=2).values
    return (task.predict if isinstance(task, td.Forecaster) else task.sample)(num_samples=2).values


@pytest.mark.parametrize("name", sorted(f"{file.parent.name}/{file.stem}" for file in HERE.glob("*/*.npy")))
def test_a_saved_model_gives_what_it_gave(name):
    np.testing.assert_allclose(answer(td.load(HERE / name)), np.load(HERE / f"{name}.npy"), rtol=2e-3, atol=2e-3)


def test_the_current_format_has_a_model_of_each_kind():
    assert {file.stem for file in HERE.glob(f"version-{FORMAT_VERSION}/*.npy")} == set(UNFITTED)


if __name__ == "__main__":
    for kind, make in UNFITTED.items():
        if not (folder := HERE / f"version-{FORMAT_VERSION}" / kind).exists():
            inputs = {"transfer": [[table()]], "classifier": [with_ids(table()), {at: at % 2 for at in range(10)}]}
            make().fit(*inputs.get(kind, [table()])).save(folder)
            np.save(f"{folder}.npy", answer(td.load(folder)))
