"""What the name "dhs" means for a given table."""

import numpy as np

from tsdiff_jax import models
from tsdiff_jax.errors import InputError
from tsdiff_jax.parallel import bucket
from tsdiff_jax.tasks.shapes import Recipe, Shape, updates_for
from tsdiff_jax.training import Settings

_WHOLE_ROWS = 256  # many items up to this length are read whole


def hidden_state(shape: Shape, length: int) -> models.HiddenState:
    assert shape.timing
    whole = length >= shape.longest
    span = shape.timing.span(length, 1.0 if whole else 0.95)
    if shape.timing.reach > span:
        raise InputError("The horizon is longer than the series, or than their context. Shorten it.")
    start = 0.0 if whole and shape.timing.from_origin and not shape.timing.reach else None
    return models.HiddenState(span, start, size=32 if shape.channels > 8 else 16, heads=4, width=48, memory=6, steps=32)


def regressor(shape: Shape) -> Recipe:
    assert shape.timing
    whole = shape.longest <= _WHOLE_ROWS and len(shape.timing.clocks) >= 10
    wanted = 64
    while wanted < 512 and shape.timing.span(wanted, 0.5) < 3 * shape.timing.reach:
        wanted *= 2
    length = shape.context or (bucket(shape.longest) if whole else min(wanted, max(shape.longest // 2, 8)))
    model = models.DHS(hidden_state(shape, length), width=64, cells=min(4 * shape.rows * shape.channels, 4_000_000))
    settings = Settings(updates_for(1500, shape), 16, learning_rate=4e-3, validation_windows=128, validations=10)
    return Recipe(model, length, settings, shared_scale=whole)


def classifier(shape: Shape) -> Recipe:
    assert shape.timing
    length, items = bucket(shape.longest), len(shape.timing.clocks)
    model = models.DHSClassifier(hidden_state(shape, length), shape.classes, width=48)
    judged = int(np.clip(items // 4, 64, 1024))
    settings = Settings(int(np.clip(2 * items, 300, 1500)), 32, weight_decay=0.1, validation_windows=judged, patience=6)
    return Recipe(model, length, settings)
