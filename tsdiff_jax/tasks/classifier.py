"""The class of each series in a table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from tsdiff_jax import parallel, series, training
from tsdiff_jax.errors import InputError
from tsdiff_jax.models.recipes import DataStats, Recipe
from tsdiff_jax.parallel import bucket
from tsdiff_jax.tables import Item, Schema
from tsdiff_jax.tables.cells import as_key, tidy_labels
from tsdiff_jax.tables.columns import Table, listing
from tsdiff_jax.tables.items import of_item, pick_item
from tsdiff_jax.tasks.task import Sources, Task

MAX_ROWS, MAX_CLASSES = 4096, 100
_HELD_OUT_EVERY = 7

Labels = Any  # a pandas Series, or a mapping


@dataclass(frozen=True)
class _Probabilities:
    model: Any

    def __call__(self, params: Any, window: series.Window, number: jax.Array) -> jax.Array:
        return jax.nn.softmax(self.model.logits(params, window))


class Classifier(Task):
    """Gives each item of a table the probabilities of its classes. `TaskOptions` lists the options.

    Example:
        >>> import tsdiff_jax as td
        >>> table = td.demo_table(days=1).assign(unique_id=["a"] * 12 + ["b"] * 12)
        >>> classifier = td.Classifier(train_steps=0).fit(table, {"a": "night", "b": "day"})
        >>> list(classifier.predict_proba(table))
        ['day', 'night']
    """

    job = "classify"

    def __init__(self, *, model: Any = "dhs", **options: Any) -> None:
        if unused := [name for name in ("context", "bounds", "supports", "log_returns") if options.get(name)]:
            raise InputError(f"A classifier reads each series whole and as it is. Leave {unused[0]} out.")
        super().__init__(model=model, **options)
        self._codes = np.zeros(0, int)  # the classes of the items being learned from

    @property
    def classes(self) -> list[Any]:
        """The labels that were learned, in the order of `predict_proba`'s columns."""
        return self._fitted.notes["classes"]

    @property
    def validation(self) -> dict[str, float]:
        """Scores on the seventh of each class that was held out. It also stopped training, so they flatter a little."""
        return self._fitted.notes["validation"]

    def fit(self, table: Table, labels: Labels | None = None) -> Self:
        """Learn from the items that have a label. `labels` is a Series or a mapping by id."""
        schema, items = self.read(table)
        items, self._codes, classes = _labelled(items, labels)
        self._learn(schema, items)
        held = _held_out(self._codes)
        scores = (
            _scores(self._probabilities([items[at] for at in np.flatnonzero(held)]), self._codes[held])
            if held.any()
            else {}
        )
        self._state = replace(self._fitted, notes={"classes": classes, "validation": scores})
        return self

    def predict_proba(self, table: Table) -> pd.DataFrame:
        """Return a frame of ids by classes."""
        items = self.schema.split(table)
        return pd.DataFrame(
            self._probabilities(items), pd.Index([one.id for one in items], name=self.schema.id_col), self.classes
        )

    def predict(self, table: Table) -> pd.Series:
        """Return each item's likeliest class."""
        return self.predict_proba(table).idxmax(axis="columns").rename("class")

    def window(self, table: Table, *, item: Hashable = None) -> series.Window:
        """Return the standardised window of one item, for the model's `logits`."""
        whole = self.standardise(pick_item(self.schema.split(table), item))
        return jax.tree.map(jax.numpy.asarray, whole.window(np.zeros(whole.values.shape, bool)))

    def _probabilities(self, items: Sequence[Item]) -> np.ndarray:
        _check_lengths(items)
        usual = self.recipe.length
        lengths = np.array([bucket(len(item.index), usual) for item in items])
        probabilities = np.zeros((len(items), self.model.classes))
        for length in np.unique(lengths).tolist():
            chosen = np.flatnonzero(lengths == length).tolist()
            windows = _windows([self.standardise(items[at]) for at in chosen], length)
            with self._precision_for(self.model):
                probabilities[chosen] = parallel.map_windows(_Probabilities(self.model), self.params, windows)
        return probabilities

    def _measure(self, schema: Schema, items: Sequence[Item]) -> DataStats:
        _check_lengths(items)
        return replace(super()._measure(schema, items), classes=int(self._codes.max(initial=0)) + 1)

    def training_windows(self, whole: list[series.Series], data: DataStats, recipe: Recipe) -> Sources:
        windows, held = series.LabelledWindow.of(_windows(whole, recipe.length), self._codes), _held_out(self._codes)
        learned, held_out = (
            training.Pool(jax.tree.map(lambda leaf, rows=rows: leaf[rows], windows)) for rows in (~held, held)
        )
        return jax.device_put((learned, held_out if held.any() else None))


def _labelled(items: Sequence[Item], labels: Labels | None) -> tuple[list[Item], np.ndarray, list[Any]]:
    if not isinstance(labels, pd.Series | Mapping) or items[0].id is None:
        raise InputError("Classifying needs a table with an id column, and labels as a Series or a mapping by id.")
    given = tidy_labels(pd.Series(labels))
    given.index = given.index.map(as_key)
    if (unclear := given.groupby(level=0).nunique() > 1).any():
        raise InputError(f"The id {unclear.idxmax()!r} has two different labels. Keep one.")
    given, by_id = given[~given.index.duplicated()], {as_key(item.id): item for item in items}
    if strangers := [key for key in given.index if key not in by_id]:
        raise InputError(f"The ids {listing(strangers)} have labels but no rows. Correct or remove them.")
    keys = [key for key in by_id if key in given.index]
    codes, classes = pd.factorize(given[keys], sort=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"The labels must name from 2 to {MAX_CLASSES} classes, but name {len(classes)}.")
    return [by_id[key] for key in keys], codes, classes.tolist()


def _held_out(codes: np.ndarray) -> np.ndarray:
    shuffled = pd.Series(codes).sample(frac=1, random_state=0)
    return (shuffled.groupby(shuffled).cumcount().sort_index() % _HELD_OUT_EVERY == _HELD_OUT_EVERY // 2).to_numpy()


def _windows(whole: Sequence[series.Series], length: int) -> series.Window:
    parts = (one.cut(0, length) for one in whole)
    return series.stack([part.window(np.zeros(part.values.shape, bool)) for part in parts])


def _check_lengths(items: Sequence[Item]) -> None:
    if len((longest := max(items, key=lambda item: len(item.index))).index) > MAX_ROWS:
        raise InputError(f"There are {len(longest.index):,} times{of_item(longest.id)}, and the limit is {MAX_ROWS:,}.")


def _scores(probabilities: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score  # slow to import

    scores = {
        "items": len(codes),
        "accuracy": np.mean(probabilities.argmax(axis=1) == codes),
        "majority": np.bincount(codes).max() / len(codes),
    }
    if probabilities.shape[1] == len(set(codes)) == 2:
        scores["auroc"] = roc_auc_score(codes, probabilities[:, 1])
    return {name: float(value) for name, value in scores.items()}
