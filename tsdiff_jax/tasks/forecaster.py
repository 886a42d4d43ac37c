"""Forecasts from a table."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from tsdiff_jax import models, series, training
from tsdiff_jax.errors import InputError
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.cells import as_key
from tsdiff_jax.tables.columns import Table, listing
from tsdiff_jax.tables.items import of_item
from tsdiff_jax.tasks import recipes
from tsdiff_jax.tasks.constraining import draw_constrained, find_regions
from tsdiff_jax.tasks.constraints import Constraints
from tsdiff_jax.tasks.limits import Limits
from tsdiff_jax.tasks.paths import Paths
from tsdiff_jax.tasks.progress import progress_bar
from tsdiff_jax.tasks.samples import Samples
from tsdiff_jax.tasks.task import Task, check_count, check_request

MAX_HORIZON = 2000
_DAMAGED_HISTORIES = 0.1


class Forecaster(Task):
    """Draws joint paths of the next `horizon` steps of every target column. `Task` lists the other options.

    Example:
        forecaster = Forecaster(horizon=24, known=["temp"]).fit(table)
        paths = forecaster.predict(future=future_table, num_samples=100)
        paths.to_frame(level=90)
    """

    _job = "forecast"
    _scaler_count = 3

    def __init__(self, horizon: int, **options: Any) -> None:
        check_count("horizon", horizon, 1)
        if horizon > MAX_HORIZON:
            raise InputError(f"The horizon is {horizon:,}, and the limit is {MAX_HORIZON:,}. Resample the table.")
        self.horizon = int(horizon)
        super().__init__(**options)
        self._own_options = {"horizon": self.horizon}

    def predict(
        self,
        history: Table | None = None,
        future: Table | None = None,
        *,
        num_samples: int = 100,
        seed: int = 0,
        constraints: Constraints = (),
        reject: bool = False,
    ) -> Samples:
        """Draw what follows each item's last row.

        Args:
            history: the fitted table by default. A newer one, or one with new items, needs no refit.
            future: the known columns over the horizon, with their times and ids.
            num_samples: paths for each item.
            seed: fixes them.
            constraints: what every path keeps; see `Bound`, `Pin`, `Total` and `Order`.
            reject: draw until enough paths keep them, in place of moving each.
        """
        items = self._items(history)
        known = self.schema.future_known(future, items, self.horizon)
        options: dict[str, Any] = {
            "num_samples": num_samples,
            "seed": seed,
            "constraints": constraints,
            "reject": reject,
        }
        return Samples(self.continue_items(items, known, **options), self.schema)

    def window(
        self, history: Table | None = None, future: Table | None = None, *, item: Hashable = None
    ) -> series.Window:
        """Return the standardised window that `predict` gives the model. Among many items, name one."""
        items = self._items(history)
        chosen = [one for one in items if len(items) == 1 or as_key(one.id) == as_key(item)]
        if not chosen:
            raise InputError(f"Pass item= one of the ids {listing(one.id for one in items)}.")
        window = self._window(chosen[0], self.schema.future_known(future, chosen, self.horizon)[0])
        return jax.tree.map(jax.numpy.asarray, window)

    def check(
        self, table: Table, future: Table | None = None, *, num_samples: int = 100, constraints: Constraints = ()
    ) -> None:
        """Raise now what `fit(table).predict(future=future)` would raise only after training."""
        schema, items = self.read(table)
        self._measure(schema, items)
        schema.future_known(future, items, self.horizon)
        check_request(num_samples, 0, len(items) * self.horizon * len(schema.targets))
        find_regions(
            constraints, self._blanks(schema, Limits.fit(items, schema.targets, self._bounds), items), schema.targets
        )

    def continue_items(
        self,
        items: Sequence[Item],
        known: Sequence[np.ndarray],
        *,
        num_samples: int,
        seed: int,
        constraints: Constraints = (),
        reject: bool = False,
    ) -> list[Paths]:
        """Draw what follows each of `items`, given its known covariates over the horizon."""
        fitted, columns = self._fitted, self.schema.targets
        check_request(num_samples, seed, len(items) * self.horizon * len(columns))
        windows = [self._window(item, ahead) for item, ahead in zip(items, known, strict=True)]
        blanks = self._blanks(self.schema, fitted.limits, items)

        def draw(count: int, seed: int) -> list[Paths]:
            with progress_bar("Sampling", len(items) * count, quiet=self.quiet) as update:
                drawn = models.sample_paths(
                    self.model,
                    self.params,
                    series.stack(windows),
                    sampler=self.sampler,
                    labels=np.array([self._label(item, -1) for item in items]),
                    num_samples=count,
                    seed=seed,
                    keep=slice(-self.horizon, None),
                    on_progress=lambda count: update(advance=count),
                )
            return list(map(fitted.units.paths, blanks, items, drawn, items))

        return draw_constrained(draw, blanks, constraints, columns, num_samples=num_samples, seed=seed, reject=reject)

    def _blanks(self, schema: Schema, limits: Limits, items: Sequence[Item]) -> list[Paths]:
        unknown = np.full((self.horizon, len(schema.targets)), np.nan)
        ahead = (
            dataclasses.replace(one, index=schema.future_index(one, self.horizon), values=unknown) for one in items
        )
        return [
            Paths.blank(later, limits.given(item.values), item.last(3 * self.horizon + 12))
            for item, later in zip(items, ahead, strict=True)
        ]

    def _sources(self, whole: list[series.Series], shape: recipes.Shape, recipe: recipes.Recipe) -> Any:
        mask = series.HorizonMask(self.horizon, _DAMAGED_HISTORIES)
        return training.split_windows(whole, length=recipe.length, mask=mask, scored_steps=self.horizon)

    def _history(self, items: Sequence[Item], recipe: recipes.Recipe) -> tuple[Item, ...]:
        return tuple(item.last(recipe.length) for item in items)

    def _items(self, history: Table | None) -> Sequence[Item]:
        return self._fitted.history if history is None else self.schema.split(history)

    def _window(self, item: Item, known: np.ndarray) -> series.Window:
        length, horizon = self._fitted.recipe.length, self.horizon
        recent = item.last(length - horizon)
        if np.isnan(recent.values).all():
            raise InputError(
                f"The last {len(recent.index)} steps{of_item(item.id)} have no values, so there is nothing to "
                "forecast from. Remove those rows."
            )
        values, past = (
            np.pad(part, ((0, horizon), (0, 0)), constant_values=np.nan) for part in (recent.values, recent.past)
        )
        index = recent.index.append(self.schema.future_index(item, horizon))
        extended = dataclasses.replace(
            recent, index=index, values=values, known=np.vstack([recent.known, known]), past=past
        )
        whole = self._series(item, extended).cut(len(index) - length, len(index))
        target = np.zeros(whole.values.shape, bool)
        target[-horizon:] = True
        return whole.window(target)
