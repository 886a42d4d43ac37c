"""What each mechanism of the default forecaster earns, on the design tasks of `benchmarks.scoreboard`.

A row is the loss without a mechanism over the loss with it, in geometric mean over the tasks, so above 1 it helps.
"""

import copy
import dataclasses
import functools
import sys
from typing import Any

import jax
import numpy as np
import pandas as pd

import tsdiff_jax as td
from benchmarks import scoreboard
from benchmarks.common import print_table
from tsdiff_jax import models
from tsdiff_jax.models.residual.matching import normal_sizes

# These need a fit of their own: the first stage's fields, and the task's options.
REFITTED: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "effects": ({}, {}),
    "augmentation": ({"augmentation": 0.0}, {}),
    "gradient steps": ({}, {"train_steps": 0}),
    "gradient steps and lags": ({"lags": 0}, {"train_steps": 0}),
}


@dataclasses.dataclass(frozen=True)
class WithoutEffects(models.ResidualForecaster):
    takes_effects = False


def refitted(name: str, fitted: td.Forecaster) -> Any:
    """Return what makes a forecaster like this one, but for the named mechanism."""
    fields, chosen = REFITTED[name]
    model = dataclasses.replace(fitted.model, first_stage=dataclasses.replace(fitted.model.first_stage, **fields))
    chosen = chosen | {"model": WithoutEffects(**vars(model)) if name == "effects" else model}
    return lambda horizon, **options: td.Forecaster(horizon, **options | chosen)


def switched_off(fitted: td.Forecaster) -> dict[str, td.Forecaster]:
    """Return the forecaster without each mechanism that can be removed after fitting."""
    params, state = fitted.params, fitted._fitted
    changes = {
        "denoiser": {
            "network": jax.tree.map(np.zeros_like, params["network"]),
            "drawn_sizes": normal_sizes(len(fitted.schema.targets)),
        },
        "widening": {"widening": np.float32(1)},
    }
    states = {name: {"trained": state.trained._replace(params=params | own)} for name, own in changes.items()}
    model = dataclasses.replace(fitted.model, first_stage=dataclasses.replace(fitted.model.first_stage, trust=1.0))
    states["shrinking the network"] = {"recipe": state.recipe._replace(model=model)}
    twins = {name: copy.copy(fitted) for name in states}
    for name, twin in twins.items():
        twin._state = dataclasses.replace(state, **states[name])
    return twins


def main() -> None:
    parser = scoreboard.parser()
    parser.add_argument("--refit", nargs="*", default=REFITTED, choices=REFITTED)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    td.setup(options.cache / "compiled")
    rows = []
    for task in options.tasks:
        contest = scoreboard.Contest(task, options)
        fitted = contest.fit(td.Forecaster)
        makers = {
            name: functools.partial(contest.fit, refitted(name, fitted))
            for name in options.refit
            if name != "effects" or fitted._fitted.units.effects
        }
        variants = {"nothing": fitted} | switched_off(fitted) | {name: make() for name, make in makers.items()}
        variants = dict.fromkeys(["nothing", *options.refit], fitted) | variants
        for name, forecaster in variants.items():
            rows.append({"Without": name, "Task": task} | contest.score(forecaster))
            print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    table["Loss"] = np.log(table["Loss"] / table.groupby("Task")["Loss"].transform("first"))
    means = table.groupby("Without", sort=False)[["Loss", *table.filter(like="90 %")]].mean()
    print_table(means.assign(Loss=np.exp(means["Loss"])).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
