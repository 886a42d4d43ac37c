"""Saves that race each other, or are killed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tsdiff_jax.tasks import saving

PROGRAM = """
import os, signal, sys, time
import numpy as np
from tsdiff_jax.tasks import saving

for kill, delay in enumerate(np.random.default_rng(0).uniform(0, 0.02, 50)):
    if not (child := os.fork()):
        while True:
            saving.write(sys.argv[1], {"number": kill}, {"weights": np.full(100_000, kill)})
    time.sleep(delay)
    os.kill(child, signal.SIGKILL), os.wait()
    description, arrays = saving.read(sys.argv[1])
    assert (arrays["weights"] == description["number"]).all()
"""


def save_and_open(folder, number):
    saving.write(folder, {"number": number}, {"weights": np.full(10_000, number)})
    description, arrays = saving.read(folder)
    return (arrays["weights"] == description["number"]).all()


def test_simultaneous_saves_always_leave_a_whole_model(tmp_path):
    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(save_and_open, [tmp_path / "model"] * 200, range(200)))


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_killed_saves_leave_a_whole_model_and_the_next_one_tidies_up(tmp_path):
    assert save_and_open(tmp_path, 0)
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], check=True)
    assert save_and_open(tmp_path, 0)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_private_model_stays_private(tmp_path):
    assert save_and_open(tmp_path, 0)
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    assert save_and_open(tmp_path, 1)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2
