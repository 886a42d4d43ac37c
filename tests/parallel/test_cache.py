import os
import tempfile
import warnings
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from tsdiff_jax.parallel import cache


@pytest.fixture
def own_cache():
    names = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
    before = {name: jax.config.values[name] for name in names}
    compilation_cache.reset_cache()
    yield
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


def test_a_folder_that_others_can_write_to_is_not_used(own_cache):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "compiled")).mkdir()
        folder.chmod(0o777)
        assert not cache.others_can_write(folder), "they cannot reach it"
        Path(name).chmod(0o755)
        if all(parent.stat().st_mode & 0o011 for parent in folder.parents):
            with pytest.warns(UserWarning, match="Other users"):
                cache.keep_compiled_programs(folder)
            assert jax.config.values["jax_compilation_cache_dir"] != str(folder)


def test_the_least_recently_used_programs_go_first(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    for age, name in enumerate(["jit_c-1-cache", "jit_a-1-cache", "jit_b-1-cache", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (100 - age, 100 - age))
    cache.drop_oldest(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jit_a-1-cache", "jit_c-1-cache", "notes.txt"]


def test_a_program_that_was_cut_short_is_replaced(own_cache, tmp_path):
    with warnings.catch_warnings():
        cache.keep_compiled_programs(tmp_path)
        assert jax.jit(lambda x: 3 * x)(2.0) == 6
        (entry,) = tmp_path.glob("*lambda*-cache")
        entry.write_bytes(entry.read_bytes()[:20])
        assert jax.jit(lambda x: 3 * x)(2.0) == 6
    assert entry.stat().st_size > 20
