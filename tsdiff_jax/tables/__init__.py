"""Files and tables in, regular arrays out, and back again. See docs/tables.md."""

from tsdiff_jax.tables.columns import Roles
from tsdiff_jax.tables.datasets import DATASETS, demo_table, load_dataset
from tsdiff_jax.tables.items import Item, stable_hash
from tsdiff_jax.tables.physionet import read_physionet
from tsdiff_jax.tables.reading import ReadOptions, as_typed, read_table
from tsdiff_jax.tables.schema import Schema, step_number
from tsdiff_jax.tables.writing import atomic_path, check_output, write_table, write_tables

__all__ = [
    "DATASETS",
    "Item",
    "ReadOptions",
    "Roles",
    "Schema",
    "as_typed",
    "atomic_path",
    "check_output",
    "demo_table",
    "load_dataset",
    "read_physionet",
    "read_table",
    "stable_hash",
    "step_number",
    "write_table",
    "write_tables",
]
