"""How likely a diffusion model finds a window's target cells."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsdiff_jax import diffusion
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.protocols import InvertibleModel, Model, Params
from tsdiff_jax.series import Window


def log_likelihood(model: Model, params: Params, key: Array, window: Window, *, probes: int | None = 2) -> Array:
    """Return the log density of the target cells' values, given the observed ones. A low one marks an anomaly.

    Every target needs its value. The model needs `encode`, the inverse of its `decode`, whose Jacobian is formed whole.
    `probes` is as in `diffusion.log_density`.
    """
    if not isinstance(model, InvertibleModel):
        raise InputError(f"{type(model).__name__} has no single map from a window to its noise, and so no likelihood.")
    clean = model.encode(params, window)
    drawn = (window.target & ~window.observed)[-len(clean) :]
    clean = jnp.where(drawn, clean, 0)
    jacobian = jax.jacfwd(lambda point: model.decode(params, window, point)[-len(clean) :])(clean)
    jacobian = jnp.where(drawn.ravel() & drawn.reshape(-1, 1), jacobian.reshape(clean.size, -1), jnp.eye(clean.size))
    options: dict[str, Any] = {"schedule": model.process.schedule, "cells": drawn, "probes": probes}
    density = diffusion.log_density(key, model.denoiser(params, window), clean, **options)
    known = (window.scored == (window.target & ~window.observed)).all()
    return jnp.where(known, density - jnp.linalg.slogdet(jacobian)[1], jnp.nan)
