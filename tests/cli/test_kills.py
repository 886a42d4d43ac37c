"""SIGKILL at random moments, in a command that spends most of its time on checkpoints and on saving."""

import os
import subprocess
import sys
import time

import chex
import numpy as np
import pytest

import tsdiff_jax as td

KILLS = 50
PROGRAM = """
from tsdiff_jax import cli, training
from tsdiff_jax.tasks import saving

training.loop.CHECKPOINT_SECONDS, report, write = 0, training.loop._report, saving.write
training.loop._report = lambda *progress: print("training", flush=True)
saving.write = lambda *model: [print("saving", flush=True) or write(*model) for _ in range(40)]
cli.main()
"""
COMMAND = "forecast load.csv --horizon 4 --model timegrad-horizon --train-steps 100 -q -o out.csv --save"


@pytest.mark.slow
def test_every_killed_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    td.demo_table(days=20).to_csv(tmp_path / "load.csv")
    rng, kills, runs = np.random.default_rng(0), 0, 0

    def run(folder, kill_in=None):
        """Tell whether it ended by itself."""
        words, settings = (
            [sys.executable, "-c", PROGRAM, *COMMAND.split(), folder],
            os.environ | {"TSDIFF_CACHE": "cache"},
        )
        with subprocess.Popen(words, cwd=tmp_path, env=settings, stdout=subprocess.PIPE, text=True) as process:
            if f"{kill_in}\n" in process.stdout:
                time.sleep(rng.uniform(0, 0.6 if kill_in == "training" else 0.1))
                process.kill()
        assert process.returncode in (0, -9)
        return not process.returncode

    assert run("unbroken")
    while kills < KILLS:
        folder, runs = f"run-{runs}", runs + 1
        kills += sum(not run(folder, phase) for phase in ("training",) * 4 + ("saving",) * (runs % 2))
        if (tmp_path / folder / "model.json").exists():
            chex.assert_trees_all_equal(*(td.load(tmp_path / name).params for name in (folder, "unbroken")))
        assert run(folder)
        chex.assert_trees_all_equal(*(td.load(tmp_path / name).params for name in (folder, "unbroken")))
        assert not list((tmp_path / "cache/checkpoints").iterdir())
