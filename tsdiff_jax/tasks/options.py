"""The options that every task takes: their checks and their saved form."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from tsdiff_jax import diffusion, models, nn, training
from tsdiff_jax.checks import check_count
from tsdiff_jax.diffusion import Sampler
from tsdiff_jax.diffusion.names import find_sampler
from tsdiff_jax.errors import InputError
from tsdiff_jax.models import registry
from tsdiff_jax.models.recipes import Job
from tsdiff_jax.preprocessing.limits import Bounds, Kinds
from tsdiff_jax.preprocessing.returns import Prices
from tsdiff_jax.tables import Roles
from tsdiff_jax.tables.columns import Label, Names
from tsdiff_jax.tasks import saving
from tsdiff_jax.tasks.fitted import Fitted


class TaskOptions:
    """The keywords that every `Task` takes.

    Args:
        model: a name, or a configuration object such as `models.CSDI.paper()`.
        context: steps that the model looks at.
        train_steps: gradient updates. Early stopping may use fewer.
        sampler: "dpm", "dpm-sde", "ddim", "ddpm", "heun", "pc", "flow" or a `diffusion.Sampler`.
        sampling_steps: network calls for each draw.
        distil: 1 or 2. After training, teach the model to draw in so many network calls.
        precision: of the networks: "float32", "bfloat16", or "auto" for the model's own choice, which by default is
            bfloat16 on an accelerator that has it.
        seed: fixes training.
        target: the columns to model; every other numeric one by default.
        known: columns that are known in advance.
        past: columns that are known only up to now.
        static: columns that are constant for an item.
        id_col: the column that tells items apart; `unique_id` by default.
        time_col: the column of times, if it is not found by itself.
        day_first: whether 03/04/2021 is in April, if no other date settles it.
        freq: put the rows on a grid of this step, such as "15min", "h", "D", "W", "MS" or a whole number.
        aggregate: how to join rows that fall in one step: "mean", "median", "sum", "min", "max", "first" or "last".
        absent: what a step with no row means: "gap" or "zero". By default it is a gap, unless it is a time of the
            day or the week that never occurs, or the table looks like sales with the zeros left out.
        seasons: the lengths of the cycles in steps, in place of those found. With 1 there is none.
        holidays: a country whose public holidays matter, such as "US", or a part of one, such as "DE-BY".
        bounds: `(low, high)` for every target, or such a pair for each column name. None is no limit.
        supports: what some columns are, in place of what is inferred: "running total", "degrees", "radians", "whole", a
            list of its levels, or "any".
        log_returns: prices to model as log returns: names, True for all, or a mapping from each to the column whose
            last value it is compared with. They come back as prices.
        learning_rate: the optimiser's peak rate.
        batch_size: windows in an update.
        optimizer: any Optax transformation, in place of AdamW with `learning_rate`.
        params: weights of `model` to start from. With `train_steps=0` they are used as they are.
        on_progress: called with the `training.Metrics` as training goes.
        checkpoint_dir: where training saves its state, so that the same call resumes after an interruption.
        quiet: show no progress bars.
    """

    horizon: Any = 0
    job: ClassVar[Job]

    def __init__(
        self,
        *,
        model: registry.ModelChoice = registry.DEFAULT_MODEL,
        context: int | None = None,
        train_steps: int | None = None,
        sampler: str | Sampler | None = None,
        sampling_steps: int | None = None,
        distil: int | None = None,
        precision: str = "auto",
        seed: int = 0,
        target: Names | None = None,
        known: Names = (),
        past: Names = (),
        static: Names = (),
        id_col: Label | None = None,
        time_col: Label | None = None,
        day_first: bool | None = None,
        freq: str | int | None = None,
        aggregate: str | None = None,
        absent: str | None = None,
        seasons: int | Sequence[int] = (),
        holidays: str | None = None,
        bounds: Bounds = None,
        supports: Kinds = None,
        log_returns: Prices = False,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        optimizer: Any = None,
        params: models.Params | None = None,
        on_progress: Callable[[training.Metrics], None] | None = None,
        checkpoint_dir: str | Path | None = None,
        quiet: bool = False,
    ) -> None:
        registry.check_model(model, self.job, self.horizon)
        for name, value, least in (
            ("context", context, 2),
            ("train_steps", train_steps, 0),
            ("sampling_steps", sampling_steps, 1),
            ("seed", seed, 0),
        ):
            if value is not None:
                check_count(name, value, least)
        self.checkpoint_dir, self.quiet, self._distil = (
            checkpoint_dir,
            quiet,
            None if distil is None else check_calls(distil),
        )
        self.precision = nn.check_precision(precision)
        self.sampler = find_sampler(sampler, sampling_steps)
        for season in (cycles := np.ravel(seasons).tolist()):
            check_count("A season", season, 1)
        times = time_col, day_first, freq, aggregate, absent, holidays, tuple(sorted(set(cycles)))
        self._roles = Roles(target, known, past, static, id_col, *times)
        self._choice, self._context, self._bounds, self._log_returns = model, context, bounds, log_returns
        self._supports = supports
        chosen = {"train_steps": train_steps, "learning_rate": learning_rate, "batch_size": batch_size, "seed": seed}
        self._settings: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
        self._optimizer, self._start, self._on_progress = optimizer, params, on_progress
        self._reads_calendar = "known" in (params or {}).get("inputs", ["known"])  # published weights do not
        self.options: dict[str, Any] = {}  # those of the subclass, which are saved too

    @property
    def sampler(self) -> Sampler | None:
        """None is the model's own. It may be changed after fitting, unless the model is distilled."""
        return diffusion.Leap(self._distil) if self._distil else self._sampler

    @sampler.setter
    def sampler(self, sampler: Sampler | None) -> None:
        if self._distil and sampler:
            raise InputError("A distilled model has a sampler of its own. Leave sampler and sampling_steps out.")
        self._sampler = sampler

    def _options_to_saved(self) -> dict[str, Any]:
        bounds, chosen = self._bounds, {"model": self._choice, "context": self._context, "sampler": self._sampler}
        chosen |= {"distil": self._distil, "precision": self.precision}
        return {
            "options": chosen | self._settings | self.options,
            "bounds": list(bounds.items()) if isinstance(bounds, Mapping) else bounds,
            "supports": list((self._supports or {}).items()),
            "reads_calendar": self._reads_calendar,
            "bounds_by_column": isinstance(bounds, Mapping),
        }

    @classmethod
    def _from_saved_options(cls, described: dict[str, Any], fitted: Fitted, custom: Sequence[type]) -> Self:
        """The columns' roles and the prices are not saved as options, since what was `fitted` holds them."""
        options = {name: saving.configuration(value, custom) for name, value in described["options"].items()}
        schema = fitted.schema
        roles = {name: getattr(schema, name) for name in vars(Roles()) if name not in ("target", "cycles")}
        bounds = dict(described["bounds"]) if described["bounds_by_column"] else described["bounds"]
        prices = {schema.targets[own]: schema.targets[base] for own, base in zip(*fitted.units.returns, strict=True)}
        options |= {"bounds": bounds, "supports": dict(described.get("supports", ())), "log_returns": prices}
        task = cls(target=schema.targets, seasons=schema.cycles, **roles, **options)
        task._reads_calendar = described.get("reads_calendar", True)
        return task


def check_calls(calls: int) -> int:
    if calls not in (1, 2):
        raise InputError(f"A distilled model makes 1 or 2 network calls, not {calls!r}.")
    return int(calls)
