"""Saved models of earlier format versions, in today's form. They draw what they drew."""

import json
from typing import Any

import numpy as np

from tsdiff_jax.models.first_stages.base import with_fitted
from tsdiff_jax.models.residual.matching import normal_sizes
from tsdiff_jax.preprocessing.supports import Support


def from_version_1(description: dict[str, Any], arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the description and the arrays of a model of format version 1."""
    if limits := arrays.get("limits"):
        support = Support.unlimited(len(limits["first_step"]))
        unit = np.array(description["notes"].get("units", support.unit))  # only a generator had any
        inferred = support._replace(limits=limits["inferred"], unit=unit)._asdict()
        arrays = arrays | {"limits": limits | {"inferred": inferred, "stated": support.rising}}
    if "correlation" in (params := arrays.get("trained", {}).get("params", {})).get("first_stage", {}):
        arrays = arrays | {"trained": arrays["trained"] | {"params": _forecast_params(params)}}
    return json.loads(json.dumps(description), object_hook=_with_new_fields), arrays


def _forecast_params(params: dict[str, Any]) -> dict[str, Any]:
    """Version 1 mixed the channels by one symmetric matrix for all modes, and took the drawn scores as they came."""
    old = params["first_stage"]["correlation"]
    loadings, directions = np.linalg.eigh(old["mix"].astype(float))
    new = {name: old[name] for name in ("modes", "spectrum")}
    new |= {"directions": directions, "loadings": np.tile(loadings, (len(old["modes"]), 1))}
    return with_fitted(params, correlation=new) | {"drawn_sizes": normal_sizes(len(loadings))}


def _with_new_fields(part: dict[str, Any]) -> dict[str, Any]:
    """Rename the fields of version 1, and write out its constants that have since become fields."""
    constants: dict[Any, dict[str, Any]] = {
        "LearnedForecast": {
            "levels": [0.025, 0.08, 0.17, 0.28, 0.39, 0.5, 0.61, 0.72, 0.83, 0.92, 0.975],
            "volatility_threshold": 0.15,
            "lags": 0,
            "augmentation": 0.6,
            "trust": 1.0,
            "white_from_level": False,
            "reweights": False,
        },
        "NAOMI": {"slopes": False},
        "DHSClassifier": {"gated": False},
        "GPD": {"precision": "float32"},  # other tasks saved theirs as an option
    }
    if part.get("class") == "NAOMI":
        part["generator_lr_scale"] = part.pop("generator_pace")
    return part | constants.get(str(part.get("class")), {})
