"""New series like those of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from tsdiff_jax import models, series, training
from tsdiff_jax.checks import MAX_WINDOW_CELLS, check_count, check_request
from tsdiff_jax.diffusion import Guidance
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.preprocessing.ties import Ties
from tsdiff_jax.results.constraints import Constraints
from tsdiff_jax.results.paths import Paths
from tsdiff_jax.results.projection import Request, draw_constrained, find_regions
from tsdiff_jax.results.synthetic import Synthetic
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.columns import Label, Table, flatten, listing
from tsdiff_jax.tables.covariates import encode
from tsdiff_jax.tasks.imputer import fill_once
from tsdiff_jax.tasks.progress import progress_bar
from tsdiff_jax.tasks.task import Sources, Task

Given = Mapping[Label, Any] | Table | None


class Generator(Task):
    """Draws new series of `length` steps. `TaskOptions` lists the other options; `context` is the model's window.

    A series longer than the window is rolled forward, each part conditioned on the half window before it.

    Example:
        >>> import tsdiff_jax as td
        >>> generator = td.Generator(length=8, train_steps=0).fit(td.demo_table(days=7))
        >>> generator.sample(num_samples=10).values.shape
        (10, 8, 3)
    """

    job = "generate"
    encodes = True

    def __init__(self, length: int, **options: Any) -> None:
        check_count("length", length, 2)
        if options.get("past"):
            raise InputError("A generated series has no past. Give those columns as known, or generate them too.")
        super().__init__(**options)
        self.length = self.options["length"] = int(length)

    def sample(
        self,
        num_samples: int = 1000,
        *,
        seed: int = 0,
        length: int | None = None,
        given: Given = None,
        constraints: Constraints = (),
        reject: bool = False,
        guidance: Guidance | None = None,
        first_sample: int = 0,
    ) -> Synthetic:
        """Draw series. Prices that are modelled as log returns go on from the last ones of the table's first item.

        Args:
            num_samples: how many.
            seed: fixes them.
            length: any other number of steps.
            given: the static and the known columns: a value or a sequence for each name, or a row for each step.
            constraints: what every series keeps; see `Bound`, `Pin`, `Total` and `Order`.
            reject: draw until enough series keep them, in place of moving each.
            guidance: maps the model's denoiser, which acts in its latent space, to the one that is used.
            first_sample: the number of the first path, to make a large draw in parts.
        """
        fitted = self._fitted
        item = _blank_item(self.schema, self.length if length is None else length, given, num_samples, seed)
        blank = Paths.blank(item, fitted.limits.given(item.values))

        def draw(count: int, seed: int) -> list[Paths]:
            drawn = self._guided(guidance)._roll(item, count, seed, first_sample)
            paths = blank.holding(*fitted.units.decode(item, drawn, (*fitted.history, item)[0]))
            return [blank.holding(fitted.ties.impose(paths.values())) if fitted.ties else paths]

        request = Request(num_samples, seed, constraints, reject, first_sample)
        return Synthetic(draw_constrained(draw, [blank], self.schema.targets, request), self.schema, first_sample)

    def check(
        self, table: Table, *, num_samples: int = 1000, given: Given = None, constraints: Constraints = ()
    ) -> None:
        """Raise now what `fit(table).sample(...)` would raise only after training."""
        schema, items = self.read(table)
        item = _blank_item(schema, self.length, given, num_samples, 0)
        limits = self._limits(schema, items).given(item.values)
        find_regions(constraints, [Paths.blank(item, limits)], schema.targets)

    def describe(self, table: Table | None = None) -> str:
        if table is None:
            schema, ties = self.schema, self._fitted.ties
        else:
            schema, items = table = self.read(table)
            ties = Ties.find(items, self._limits(schema, items))
        return "; ".join([super().describe(table), *(ties.describe(schema.targets) if ties else ())])

    def window(self, given: Given = None) -> series.Window:
        """Return the standardised window with which `sample` starts, in which all that is drawn is a target."""
        item = _blank_item(self.schema, self.recipe.length - _lead_in(self.model), given, 1, 0)
        return jax.tree.map(jax.numpy.asarray, self._window(self.standardise(item), -_lead_in(self.model), 0))

    def _learn(self, schema: Schema, items: Sequence[Item]) -> None:
        super()._learn(schema, items)
        self._state = replace(self._fitted, ties=Ties.find(items, self._fitted.limits))

    def _roll(self, item: Item, num_samples: int, seed: int, first_sample: int) -> np.ndarray:
        size, lead_in, whole = self.recipe.length, _lead_in(self.model), self.standardise(item)
        opening = lead_in or size // 2
        starts = range(-lead_in, max(len(item.index) - opening, 1 - lead_in), size - opening)
        drawn = np.zeros((num_samples, lead_in + starts[-1] + size, whole.values.shape[1]), np.float32)
        with progress_bar("Sampling", len(starts) * num_samples, quiet=self.quiet) as update:
            for start in starts:
                seen = 0 if start == -lead_in else opening
                part = drawn[:, lead_in + start :][:, :size]
                part[:, max(seen, lead_in) :] = self.sample_paths(
                    series.stack([self._window(whole, start, seen)]),
                    num_samples=num_samples,
                    seed=seed,
                    first_sample=first_sample,
                    labels=np.array([lead_in + start]),
                    keep=slice(max(seen, lead_in), None),
                    openings=part[None, :, :opening] if len(starts) > 1 else None,
                    on_progress=lambda count: update(advance=count),
                )[0]
        return drawn[:, lead_in : lead_in + len(item.index)]

    def _window(self, whole: series.Series, start: int, seen: int) -> series.Window:
        size = self.recipe.length
        # Past the end the known columns keep their last values, so that those steps look like any others.
        known = whole.known[np.arange(start, start + size).clip(0, len(whole.known) - 1)]
        part = whole.cut(start, start + size)._replace(known=known)
        steps = np.broadcast_to(np.arange(size)[:, None], part.values.shape)
        window = part.window(steps >= max(seen, _lead_in(self.model)))
        return window.replace(observed=(steps < seen) & (start + steps >= 0))

    def _calendar(self, schema: Schema, index: pd.Index) -> np.ndarray:
        return np.zeros((len(index), 0), np.float32)

    def _measure(self, schema: Schema, items: Sequence[Item]) -> DataStats:
        lengths = [len(item.index) for item in items]
        typical = int(np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf"))
        return replace(super()._measure(schema, items), longest=typical, length=self.length)

    def training_windows(self, whole: list[series.Series], data: DataStats, recipe: Recipe) -> Sources:
        lead_in = _lead_in(recipe.model)
        whole = fill_once(whole, data, self._settings.get("seed", 0))
        long_enough = [
            one.cut(-lead_in, len(one.values)) for one in whole if len(one.values) + lead_in >= recipe.length
        ]
        mask = series.OpeningMask(lead_in or recipe.length // 2)
        return training.split_windows(long_enough, length=recipe.length, mask=mask, hold_out=False)

    def _history(self, items: Sequence[Item], recipe: Recipe) -> tuple[Item, ...]:
        return (items[0].last(recipe.length),) if self._log_returns else ()


def _lead_in(model: models.Model) -> int:
    """Return the steps of a window that the model can only read."""
    return model.history if isinstance(model, models.ForecastOnly) else 0


def _blank_item(schema: Schema, length: int, given: Given, num_samples: int, seed: int) -> Item:
    check_count("length", length, 1)
    if length * len(schema.targets) > MAX_WINDOW_CELLS:
        raise InputError(f"A series of {length:,} steps is too long. The limit is {MAX_WINDOW_CELLS:,} cells in each.")
    check_request(num_samples, seed, length * len(schema.targets))
    conditions, frame = (*schema.known, *schema.static), pd.DataFrame(index=range(length))
    if bool(conditions) != (given is not None):
        raise InputError(
            f"Say what to generate: pass given / --given with the columns {listing(conditions)}."
            if conditions
            else "Values were given, but no column is static or known. Name some when fitting."
        )
    if isinstance(given, Mapping):
        if any(np.size(value) not in (1, length) for value in given.values()):
            raise InputError(f"Each given column needs one value, or one for each of the {length} steps.")
        frame = pd.DataFrame({name: np.resize(value, length) for name, value in given.items()})
    elif given is not None and len(frame := flatten(given)) != length:
        raise InputError(f"The given table has {len(frame)} rows. It needs one for each of the {length} steps.")
    known, static = (encode(frame, names, dict(schema.categories), "given") for names in (schema.known, schema.static))
    if np.isnan(known).any() or (static != static[0]).any():
        raise InputError("The given columns must have no gaps, and the static ones must not change.")
    values, no_rows = np.full((length, len(schema.targets)), np.nan), np.zeros(0, int)
    return Item(None, pd.RangeIndex(length, name="step"), values, known, known[:, :0], static[0], no_rows, no_rows)
