"""What each model name means for a given table. Every size follows from the data by one rule."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tsdiff_jax import diffusion, models
from tsdiff_jax.errors import InputError
from tsdiff_jax.tasks import dhs_recipes
from tsdiff_jax.tasks.shapes import Recipe, Shape, batch_for, updates_for
from tsdiff_jax.training import Settings

DEFAULT_MODEL = "residual"
_LONGEST_HISTORY = 10_080  # a week of minutes

Job = Literal["forecast", "fill gaps", "generate", "classify"]


def _residual_forecaster(shape: Shape) -> Recipe:
    horizon = shape.horizon
    # Four weeks of hours, or a week of finer steps, and two of the longest season that is affordable.
    cycles = [(28 if shape.cycle <= 24 else 7) * shape.cycle, *(2 * season for season in shape.seasons)]
    history = shape.history(max(96, min(4 * horizon, 2048), *(steps for steps in cycles if steps <= _LONGEST_HISTORY)))
    seasons = tuple(season for season in shape.seasons if season < history)
    cases = shape.rows / horizon  # forecasts that share no error
    # Enough windows to cover the rows, within a budget for the cells of their horizons and for all of their cells.
    windows = min(max(shape.rows // 4, 256), 4096, 400_000 // (horizon * shape.channels) + 32)
    cells = min(windows * (history + horizon) * shape.channels, 16_000_000)
    model = models.ResidualForecaster(
        models.LearnedForecast(horizon, history, seasons, shape.rows, cells),
        cells=cells,
        widening=math.sqrt(1 + 5 / cases),
    )
    # With few cases there is nothing to hold out, and so no way to tell learning from memorising.
    updates = updates_for(4000, shape) if cases >= 20 and shape.rows >= 200 else 0
    batch = batch_for(256 * 24, shape.channels * max(horizon, 24), most=128)
    judged = int(np.clip(14 * batch, 64, 512))
    settings = Settings(updates, batch, learning_rate=2e-3, weight_decay=0.1, validation_windows=judged, patience=5)
    return Recipe(model, history + horizon, settings)


def _residual_imputer(shape: Shape) -> Recipe:
    channels = shape.channels
    affordable = 180 // channels if channels <= 8 else 112 // channels
    wanted = max(8, shape.cycle + 1, *(season + 1 for season in shape.seasons if season < affordable))
    lags = max(min(wanted, affordable, shape.window(shape.longest) // 4), 1)
    length = shape.window(max(48, 4 * lags))
    rounds = 1 if shape.missing < 0.01 else int(np.clip(round(16 * shape.missing), 2, 8))
    cells = min(3 * shape.rows, 20_000, max(500_000 // channels, 1000)) * channels
    model = models.Residual(
        models.RefinedConditional(lags, shape.rows, rounds, cells),
        widening=math.sqrt(1 + (4 + 2 * min(lags * channels, shape.rows / 4)) / shape.rows),
        cells=cells,
    )
    updates = updates_for(3000, shape) if shape.rows >= 6 * length else 0
    settings = Settings(updates, batch_for(16_000, length * channels), learning_rate=2e-3, validation_windows=64)
    return Recipe(model, length, settings, longest_window=min(2**16 // channels, 8192))


def _recurrent(kind: type, updates: int) -> Callable[[Shape], Recipe]:
    def recipe(shape: Shape) -> Recipe:
        room = shape.history(shape.longest)
        context = shape.context or max(min(max(shape.horizon, shape.cycle), 48, room // 2), 1)
        lags = {1, 2, *(lag for season in shape.seasons for lag in (season, season + 1) if lag + context <= room)}
        model = kind(horizon=shape.horizon, context=context, lags=tuple(sorted(lags)))
        batch = batch_for(5400, shape.horizon * shape.channels, most=32)
        return Recipe(model, model.history + shape.horizon, Settings(updates_for(updates, shape), batch))

    return recipe


def _first_stage(length: int) -> models.FirstStage:
    """A short window has no room for a shape to recur."""
    return models.Echo() if length >= 48 else models.Interpolation()


def _csdi(shape: Shape) -> Recipe:
    if shape.horizon:
        length = shape.history(int(np.clip(2 * max(shape.cycle, shape.horizon), 24, 168))) + shape.horizon
    else:
        length = shape.window(int(np.clip(2 * shape.cycle, 32, 96)))
    wide = shape.channels > 64
    model = models.CSDI(
        linear_attention=wide or length > 256, train_channels=64 if wide else None, first_stage=_first_stage(length)
    )
    batch = batch_for(5400, length * min(shape.channels, 64), most=32)
    return Recipe(model, length, Settings(updates_for(2000, shape), batch, validation_windows=64))


def _sssd(shape: Shape) -> Recipe:
    if shape.horizon:
        length = shape.history(int(np.clip(4 * max(shape.cycle, shape.horizon), 48, 1024))) + shape.horizon
    else:
        length = shape.window(int(np.clip(4 * shape.cycle, 96, 512)))
    settings = Settings(updates_for(2000, shape), batch_for(1600, length, most=32), validation_windows=64)
    model = models.SSSD(width=int(np.clip(2 * shape.channels, 48, 128)), first_stage=_first_stage(length))
    return Recipe(model, length, settings)


def _diffwave(shape: Shape) -> Recipe:
    recipe = _sssd(shape)
    blocks = max(recipe.length // 2, 4).bit_length()  # enough doublings to see across the window
    return recipe._replace(model=replace(recipe.model, state_size=None, blocks=blocks))


def _naomi(shape: Shape) -> Recipe:
    whole = not shape.horizon and shape.longest <= 256 and shape.rows >= 10 * shape.longest
    length = shape.window(shape.longest if whole else int(np.clip(4 * shape.cycle, 64, 256)))
    if shape.horizon:
        length = shape.history(int(np.clip(2 * max(shape.cycle, shape.horizon), 32, 512))) + shape.horizon
    stride = 1 << (int(np.clip((shape.horizon or length // 2) // 2, 1, 16)).bit_length() - 1)
    remembers = whole and length == shape.longest and shape.alike >= 100
    memory = min(shape.alike * length * shape.channels, 4_000_000) * remembers
    model = models.NAOMI(int(np.clip(2 * shape.channels, 48, 128)), stride=stride, memory=memory)
    settings = Settings(
        updates_for(2000, shape), batch_for(3200, length, most=32), learning_rate=4e-3, validation_windows=128
    )
    return Recipe(model, length, settings, shared_scale=whole)


def _copula(shape: Shape) -> models.Copula:
    return models.Copula(min(max(3 * shape.rows, 8000) * shape.generated * shape.channels, 12_000_000))


def _generator_updates(most: int, shape: Shape) -> int:
    """Nothing is held out, so the budget alone keeps a small table from being learned by heart."""
    return 0 if shape.rows < 200 else min(most, 3 * shape.rows)


def _residual_generator(shape: Shape) -> Recipe:
    model = models.ResidualGenerator(int(np.clip(3 * shape.channels, 48, 128)), first_stage=_copula(shape))
    settings = Settings(_generator_updates(6000, shape), batch_for(1536, shape.generated), learning_rate=4e-3)
    return Recipe(model, shape.generated, settings)


def _on_copula(imputer: Callable[[Shape], Recipe]) -> Callable[[Shape], Recipe]:
    def recipe(shape: Shape) -> Recipe:
        model, length, settings, *_ = imputer(replace(shape, context=shape.generated))
        updates = _generator_updates(settings.train_steps, shape)
        return Recipe(replace(model, first_stage=_copula(shape)), length, replace(settings, train_steps=updates))

    return recipe


def _recurrent_generator(kind: type, updates: int) -> Callable[[Shape], Recipe]:
    def recipe(shape: Shape) -> Recipe:
        # With no history there is nothing to take a scale from.
        model = kind(horizon=shape.generated, context=min(shape.generated // 2, 24), scaling="none")
        batch = batch_for(5400, shape.generated * shape.channels, most=32)
        return Recipe(model, model.history + model.horizon, Settings(updates_for(updates, shape), batch))

    return recipe


_WHOLE_WINDOW = {"csdi": _csdi, "sssd": _sssd, "diffwave": _diffwave}
_CONTINUOUS = {"dhs"}
_RECURRENT = {"timegrad": (models.TimeGrad, 2000), "timegrad-horizon": (models.TimeGradHorizon, 3000)}
RECIPES: dict[Job, dict[str, Callable[[Shape], Recipe]]] = {
    "forecast": {"residual": _residual_forecaster, **_WHOLE_WINDOW, "naomi": _naomi, "dhs": dhs_recipes.regressor}
    | {name: _recurrent(*parts) for name, parts in _RECURRENT.items()},
    "fill gaps": {"residual": _residual_imputer, **_WHOLE_WINDOW, "naomi": _naomi, "dhs": dhs_recipes.regressor},
    "classify": {"dhs": dhs_recipes.classifier},
    "generate": {"residual": _residual_generator}
    | {name: _on_copula(recipe) for name, recipe in _WHOLE_WINDOW.items()}
    | {name: _recurrent_generator(*parts) for name, parts in _RECURRENT.items()},
}


def check_model(model: Any, job: Job, horizon: int) -> None:
    """Refuse a name or a configuration that cannot do the job."""
    choice = f"Choose from {', '.join(RECIPES[job])}."
    if isinstance(model, str):
        if model.lower() not in RECIPES[job]:
            fault = f"cannot {job}" if any(model.lower() in able for able in RECIPES.values()) else "is not known"
            raise InputError(f"The model {model!r} {fault}. {choice}")
        return
    protocol, method = (models.ClassifyingModel, "logits") if job == "classify" else (models.SamplingModel, "sample")
    if isinstance(model, type) or not isinstance(model, protocol):
        raise InputError(f"model must be a name, or an object with init, loss and {method}; got {model!r}.")
    only_generates = isinstance(getattr(model, "first_stage", None), models.Copula)
    unable = {
        "forecast": only_generates,
        "fill gaps": only_generates or isinstance(model, models.ForecastOnly),
        "generate": reads_real_times(model),
    }
    if unable.get(job):
        raise InputError(f"This {type(model).__name__} cannot {job}. {choice}")
    if job == "forecast" and isinstance(model, models.ForecastOnly) and model.horizon != horizon:
        raise InputError(f"The model's horizon is {model.horizon}, but the task's is {horizon}. Make them equal.")


def reads_real_times(model: Any) -> bool:
    return model.lower() in _CONTINUOUS if isinstance(model, str) else getattr(model, "reads_real_times", False)


def find_recipe(model: Any, job: Job, shape: Shape) -> Recipe:
    """Size a named model, or give a configuration, as it is, the windows and the budget of its kind or else CSDI's."""
    if isinstance(model, str):
        return RECIPES[job][model.lower()](shape)
    sized = (size(shape) for name, size in RECIPES[job].items() if (name in _CONTINUOUS) == bool(shape.timing))
    own = next((recipe for recipe in sized if isinstance(model, type(recipe.model))), None)
    if not isinstance(model, models.ForecastOnly):
        return (own or RECIPES[job]["dhs" if shape.timing else "csdi"](shape))._replace(model=model)
    if shape.context:
        raise InputError(f"{type(model).__name__} sets how far it looks back itself. Leave context out.")
    return Recipe(model, model.history + model.horizon, own.settings if own else Settings())


SAMPLERS: dict[str, Callable[[int | None], diffusion.Sampler]] = {
    "dpm": diffusion.DPMSolver,
    "dpm-sde": lambda steps: diffusion.DPMSolver(steps or 12, stochastic=True),
    "ddim": diffusion.DDIM,
    "ddpm": diffusion.DDPM,
    "flow": diffusion.ProbabilityFlow,
}


def find_sampler(sampler: str | diffusion.Sampler | None, steps: int | None) -> diffusion.Sampler | None:
    """Return the sampler that the two options ask for, or None for the model's own."""
    if isinstance(sampler, diffusion.Sampler):
        if steps is not None:
            raise InputError("Give sampling_steps with a sampler's name only. A sampler object has num_steps.")
        return sampler
    if sampler is None and steps is None:
        return None
    name = str(sampler or "dpm").lower()
    if name not in SAMPLERS:
        raise InputError(f"The sampler {sampler!r} is not known. Choose from {', '.join(SAMPLERS)}.")
    return SAMPLERS[name](steps)
