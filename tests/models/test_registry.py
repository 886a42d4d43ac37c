"""Names, configurations and the recipes that they lead to."""

import numpy as np
import pytest

from docs.examples.own_model import MixerDiffusion
from tsdiff_jax import InputError, diffusion, models
from tsdiff_jax.models import registry
from tsdiff_jax.models.recipes import Timing

JOBS = ("forecast", "impute", "generate", "classify")


def data_for(job, uneven=False):
    horizon = 24 * (job == "forecast")
    timing = Timing([np.arange(900.0)], False, horizon) if uneven else None
    return models.DataStats(job, 3, 900, 900, 0.1, (24,), horizon, length=48, classes=2, timing=timing)


@pytest.mark.parametrize(
    ("job", "name"),
    [(job, name) for job in JOBS for name in registry.classes_for(job) if name not in registry.PUBLISHED],
)
def test_a_name_and_its_own_configuration_have_one_recipe(job, name):
    data = data_for(job, registry.reads_real_times(name))
    named = registry.find_recipe(name, data)
    registry.check_model(named.model, job, data.horizon)
    assert registry.find_recipe(named.model, data) == named


def test_a_class_with_no_recipe_for_the_job_gets_csdis():
    data = data_for("generate")
    assert registry.find_recipe(MixerDiffusion(), data)[1:] == registry.find_recipe("csdi", data)[1:]


@pytest.mark.parametrize(
    ("model", "job"),
    [
        (models.TimeGrad(), "impute"),
        (models.CSDI(first_stage=models.Copula()), "forecast"),
        (models.ResidualGenerator(), "impute"),
        (models.DHS(), "generate"),
        ("naomi", "generate"),
    ],
)
def test_a_model_that_cannot_do_the_job_is_refused_with_those_that_can(model, job):
    with pytest.raises(InputError, match=r"cannot .* Choose from residual, "):
        registry.check_model(model, job, 24)


def test_a_name_is_registered_once_and_needs_a_recipe(monkeypatch):
    monkeypatch.setitem(registry.REGISTRY, "mixer", (MixerDiffusion,))
    models.register("Mixer", MixerDiffusion)
    assert registry.find_recipe("mixer", data_for("impute")).model == MixerDiffusion(48)
    with pytest.raises(InputError, match="is taken"):
        models.register("csdi", MixerDiffusion)
    with pytest.raises(InputError, match="classmethod `recipe`"):
        models.register("other", models.GPD)


def test_a_papers_name_has_its_published_training():
    stays = models.DataStats("impute", 35, 3111 * 48, 48, aligned_items=3111)
    model, length, settings, _, _, sampler, _ = registry.find_recipe("CSDI-paper", stays)
    assert (model, length, sampler) == (models.CSDI.paper(), 48, diffusion.DDPM())
    assert (settings.train_steps, settings.batch_size) == (pytest.approx(35_000, abs=10), 16)
    hours = models.DataStats("forecast", 370, 5000, 5000, seasons=(24, 168), horizon=24)
    assert registry.find_recipe("timegrad-paper", hours).model.lags == (1, 24, 168)
    assert not registry.find_recipe("naomi", stays).model.memory
