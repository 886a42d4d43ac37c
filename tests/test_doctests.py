"""The examples in the package's docstrings."""

import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = [file for file in sorted(ROOT.glob("tsdiff_jax/**/*.py")) if ">>>" in file.read_text(encoding="utf-8")]


@pytest.mark.long
@pytest.mark.parametrize("name", [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in FILES])
def test_a_modules_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name), verbose=False)
    assert attempted and not failed
