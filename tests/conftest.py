import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("TSDIFF_SHARED", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip(f"no reference data at {folder}; set TSDIFF_SHARED")
    return folder
