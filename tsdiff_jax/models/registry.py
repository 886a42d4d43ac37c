"""The names that tasks and commands take, and the recipe for a name or a configuration."""

from typing import Any

from tsdiff_jax.errors import InputError
from tsdiff_jax.models import protocols
from tsdiff_jax.models.csdi.model import CSDI
from tsdiff_jax.models.dhs.classifier import DHSClassifier
from tsdiff_jax.models.dhs.model import DHS
from tsdiff_jax.models.naomi.model import NAOMI
from tsdiff_jax.models.published import PUBLISHED
from tsdiff_jax.models.recipes import DataStats, Job, Recipe, SelfSizing
from tsdiff_jax.models.residual.forecaster import ResidualForecaster
from tsdiff_jax.models.residual.generator import ResidualGenerator
from tsdiff_jax.models.residual.model import Residual
from tsdiff_jax.models.settings import Settings
from tsdiff_jax.models.sssd.model import SSSD, DiffWave
from tsdiff_jax.models.timegrad.horizon import TimeGradHorizon
from tsdiff_jax.models.timegrad.model import TimeGrad

DEFAULT_MODEL = "residual"
REGISTRY: dict[str, tuple[Any, ...]] = {
    "residual": (ResidualForecaster, Residual, ResidualGenerator),
    "timegrad": (TimeGrad,),
    "timegrad-horizon": (TimeGradHorizon,),
    "csdi": (CSDI,),
    "sssd": (SSSD,),
    "diffwave": (DiffWave,),
    "naomi": (NAOMI,),
    "dhs": (DHS, DHSClassifier),
    **{name: (preset,) for name, preset in PUBLISHED.items()},
}

ModelChoice = str | protocols.Model


def register(name: str, *classes: type[SelfSizing]) -> None:
    """Give your own model a name that tasks take, and let `load` open it.

    Args:
        name: one that is not yet taken.
        *classes: frozen dataclasses that are `SelfSizing`. A task takes the first that lists its job.
    """
    if not classes or not all(isinstance(kind, type) and isinstance(kind, SelfSizing) for kind in classes):
        raise InputError(f"The model {name!r} needs a class with `jobs` and a classmethod `recipe`; got {classes}.")
    # A notebook's cell that runs again defines its classes anew.
    if [*map(repr, REGISTRY.get(name.lower(), classes))] != [*map(repr, classes)]:
        raise InputError(f"The name {name!r} is taken. Choose another.")
    REGISTRY[name.lower()] = classes


def classes_for(job: Job) -> dict[str, Any]:
    """Return the class behind each name that can do the job."""
    able = {name: [kind for kind in classes if job in kind.jobs] for name, classes in REGISTRY.items()}
    return {name: classes[0] for name, classes in able.items() if classes}


def is_default(model: ModelChoice) -> bool:
    """Tell whether this is the default model's name."""
    return isinstance(model, str) and model.lower() == DEFAULT_MODEL


def reads_real_times(model: ModelChoice) -> bool:
    """Tell whether a name or a configuration takes rows at their own uneven times."""
    kinds = REGISTRY.get(model.lower(), ()) if isinstance(model, str) else (model,)
    return any(isinstance(kind, protocols.ContinuousTimeModel) and kind.reads_real_times for kind in kinds)


def check_model(model: ModelChoice, job: Job, horizon: object) -> None:
    """Refuse a name or a configuration that cannot do the job, and say which names can."""
    cannot, choice = f"cannot {job.replace('impute', 'fill gaps')}", f"Choose from {', '.join(classes_for(job))}."
    if isinstance(model, str):
        if model.lower() not in classes_for(job):
            raise InputError(f"The model {model!r} {cannot if model.lower() in REGISTRY else 'is not known'}. {choice}")
        return
    needed, method = (
        (protocols.ClassifyingModel, "logits") if job == "classify" else (protocols.SamplingModel, "sample")
    )
    if isinstance(model, type) or not isinstance(model, needed):
        raise InputError(f"model must be a name, or an object with init, loss and {method}; got {model!r}.")
    only_generates = isinstance(model, protocols.GenerateOnly) and model.generates_only
    unable = {
        "forecast": only_generates,
        "impute": only_generates or isinstance(model, protocols.ForecastOnly),
        "generate": reads_real_times(model),
    }
    if unable.get(job):
        raise InputError(f"This {type(model).__name__} {cannot}. {choice}")
    if job == "forecast" and isinstance(model, protocols.ForecastOnly) and model.horizon != horizon:
        raise InputError(f"The model's horizon is {model.horizon}, but the task's is {horizon}. Make them equal.")


def find_recipe(model: ModelChoice, data: DataStats) -> Recipe:
    """Return a named model sized to the data, or a configuration as it is with the window and budget of its class.

    A class with no recipe for the job gets CSDI's or, at uneven times, DHS's.
    """
    if isinstance(model, str):
        return classes_for(data.job)[model.lower()].recipe(data)
    own = model.recipe(data) if isinstance(model, SelfSizing) and data.job in model.jobs else None
    if not isinstance(model, protocols.ForecastOnly):
        return (own or find_recipe("dhs" if data.timing else "csdi", data))._replace(model=model)
    if data.context:
        raise InputError(f"{type(model).__name__} sets how far it looks back itself. Leave context out.")
    return Recipe(model, model.history + model.horizon, own.settings if own else Settings())
