import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

from tsdiff_jax import parallel

# Two devices exercise sharding. Tests spend their time compiling, so optimising would only slow them.
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
# On an accelerator too, workers share the device, and tolerances are float32's unless a test asks for bfloat16.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_default_matmul_precision", "highest")
parallel.has_bfloat16 = lambda: False
gc.set_threshold(200_000)  # tracing makes millions of objects that stay


def pytest_configure(config):
    """All workers share what any of them compiles, for this run only."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["TSDIFF_TEST_CACHE"] = folder.name
    jax.config.update("jax_compilation_cache_dir", os.environ["TSDIFF_TEST_CACHE"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("TSDIFF_SHARED", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip(f"no reference data at {folder}; set TSDIFF_SHARED")
    return folder
