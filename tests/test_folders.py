"""Buckets, with a file system in memory in place of Google's."""

import contextlib
import os
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

from tests.training.test_training import SETTINGS, Slope, sources
from tsdiff_jax import InputError, folders, training
from tsdiff_jax.tasks import saving


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    class Bucket(MemoryFileSystem):
        store, pseudo_dirs = {}, [""]
        _strip_protocol = classmethod(lambda cls, path: MemoryFileSystem._strip_protocol(path.removeprefix("gs:/")))

    files = Bucket(skip_instance_cache=True)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: files)
    monkeypatch.chdir(tmp_path)
    yield files
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", ["gs://bucket/model", Path("gs://bucket/model")])
def test_a_model_is_saved_to_a_bucket_and_replaced_there(bucket, place):
    for value in (1, 2):
        saving.write(place, {"value": value}, {"weights": np.full(3, value)})
    description, arrays = saving.read(place)
    assert (description["value"], list(arrays["weights"])) == (2, [2, 2, 2])
    assert len(bucket.find("/bucket/model")) == 2


def test_checkpoints_go_to_the_bucket_and_are_removed_from_it(bucket, monkeypatch):
    def checkpointer(folder, **options):
        """Orbax's own would go to Google."""
        given.append(os.fspath(folder))
        bucket.touch(f"{folder}/0")
        return contextlib.nullcontext(Mock(latest=None))

    given = []
    monkeypatch.setenv("TSDIFF_CACHE", "gs://bucket/cache")
    monkeypatch.setattr(training.loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("orbax.checkpoint.v1.training.Checkpointer", checkpointer)
    training.train(Slope(), *sources(), SETTINGS, checkpoint_dir=folders.cache_folder() / "runs")
    assert given[0].startswith("gs://bucket/cache/runs/")
    assert not bucket.find("/bucket")


def test_another_kind_of_url_is_refused():
    with pytest.raises(InputError, match="cannot start with s3://"):
        saving.check_folder("s3://bucket/model")
