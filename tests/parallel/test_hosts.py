"""One command on 1, 2 and 4 devices and on 2 processes, which talk over loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree

import tsdiff_jax as td
from tests.training.test_training import SETTINGS, Slope, sources
from tsdiff_jax import parallel, training
from tsdiff_jax.parallel.paths import sharded

# It saves a checkpoint after every dispatch, so that the hosts do that together too.
PROGRAM = "from tsdiff_jax import cli, training; training.loop.CHECKPOINT_SECONDS = {}; cli.main()"
COMMAND = (
    "forecast load.csv --horizon 4 --model timegrad-horizon --context 4 --train-steps 3 --batch-size 6 --samples 10"
)


TRAINING = """
import os, signal, sys
import tsdiff_jax as td
from tests.training.test_training import SETTINGS, Slope, sources
from tsdiff_jax import training

hosts, folder, signalled = sys.argv[1:]
td.setup(hosts=hosts)
reports = []

def report(done, loss):
    reports.append(done)
    if done >= 17 and signalled == "True":
        os.kill(os.getpid(), signal.SIGTERM)

trained = training.train(Slope(), *sources(), SETTINGS, checkpoint_dir=folder, on_progress=report)
print(reports[0], trained.params["slope"])
"""
QUICK = {"JAX_NUM_CPU_DEVICES": "1", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.slow
def test_sigterm_on_one_host_saves_and_hosts_that_share_no_folder_resume(tmp_path):
    def run(signalled):
        address, options = free_address(), {"cwd": Path(__file__).parents[2], "env": os.environ | QUICK, "text": True}
        words = ([f"{address},2,{at}", tmp_path / str(at), str(at == signalled)] for at in (0, 1))
        hosts = [
            subprocess.Popen([sys.executable, "-c", TRAINING, *own], stdout=subprocess.PIPE, **options) for own in words
        ]
        try:
            return [(host.communicate(timeout=200)[0].split()[-2:], host.returncode) for host in hosts]
        finally:
            for host in hosts:
                host.kill()

    assert [status for _, status in run(signalled=1)] == [143, 143]
    assert list(tmp_path.iterdir()) == [tmp_path / "0"]
    unbroken = training.train(Slope(), *sources(), SETTINGS).params["slope"]
    for (first_report, slope), status in run(signalled=None):
        assert (status, float(slope)) == (0, pytest.approx(unbroken, rel=1e-4))
        assert int(first_report) > 17
    assert not list((tmp_path / "0").iterdir())


@pytest.mark.slow
def test_training_and_sampling_do_not_depend_on_devices_or_hosts(tmp_path):
    td.demo_table(days=4).to_csv(tmp_path / "load.csv")
    address = free_address()

    def start(name, devices, seconds=99, more=""):
        settings = QUICK | {"JAX_NUM_CPU_DEVICES": str(devices), "TSDIFF_CACHE": name}
        words = f"{COMMAND} -q --paths {name}.parquet -o {name}.csv --save {name}-model {more}".split()
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM.format(seconds), *words], cwd=tmp_path, env=os.environ | settings
        )

    runs = [start("one", 1), start("four", 4), *(start("hosts", 1, 0, f"--hosts {address},2,{at}") for at in (0, 1))]
    try:
        assert [run.wait(300) for run in runs] == [0] * 4
    finally:
        for run in runs:
            run.kill()
    alone = td.load(tmp_path / "one-model")
    on_two = alone.predict(num_samples=10).paths_frame()["value"]
    for name in ("one", "four", "hosts"):
        weights = (ravel_pytree(task.params)[0] for task in (td.load(tmp_path / f"{name}-model"), alone))
        np.testing.assert_allclose(*weights, atol=2e-4)
        np.testing.assert_allclose(pd.read_parquet(tmp_path / f"{name}.parquet")["value"], on_two, rtol=1e-3)
    assert not list((tmp_path / "hosts/checkpoints").iterdir())


def test_the_compiled_sampler_holds_no_collective():
    def draw(scale, window, number):
        return scale * window.sum() * jax.random.normal(jax.random.key(number), (5,))

    text = (
        sharded(draw, parallel.mesh()).lower(2.0, np.ones((2, 3, 4)), np.ones((2, 3, 8), np.uint32)).compile().as_text()
    )
    assert "num_partitions=2" in text
    assert not [
        word for word in ("all-reduce", "all-gather", "all-to-all", "collective-", "reduce-scatter") if word in text
    ]


def test_a_mistyped_hosts_option_is_named():
    with pytest.raises(td.InputError, match="ADDRESS:PORT,COUNT,NUMBER"):
        parallel.hosts.join("127.0.0.1:4000,two")
