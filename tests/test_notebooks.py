"""The notebooks' code, in this process and with next to no training."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_and_plots(path, monkeypatch):
    monkeypatch.setenv("TSDIFF_SMALL", "1")
    plt.close("all")
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert any(axis.has_data() for number in plt.get_fignums() for axis in plt.figure(number).axes)
    plt.close("all")
