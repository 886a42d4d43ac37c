"""The GPU benchmark's parts, on a CPU."""

import json
import sys

import pytest

from benchmarks import gpu, sweep


def test_a_sweep_ends_when_memory_is_full(capsys, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "")

    def seconds(size):
        if size > 8:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 90 GB")
        return 0.5

    sweep.sweep([1, 8, 64, 512], seconds)
    *timed, last = map(json.loads, capsys.readouterr().out.splitlines())
    assert ([line["per_second"] for line in timed], last) == ([2, 16], {"ended": "memory full"})


def test_a_late_side_is_stopped_and_keeps_what_it_had_timed():
    program = """import time; print('{"batch": 8, "per_second": 5}', flush=True); time.sleep(600)"""
    (late,) = gpu.run_sides([[sys.executable, "-c", program]], 2)
    row = gpu.summary({"ours": {"sizes": [{"batch": 1, "per_second": 20}], "ended": ""}, "eager": late})
    assert (row["eager"], row["Over as shipped"]) == ("5 a second at 8 (time spent)", 4)


def test_no_other_side_runs_while_one_is_timed(tmp_path):
    ticks = tmp_path / "ticks"
    ticks.touch()
    busy = f"import time\nfor _ in range(300): open({str(ticks)!r}, 'a').write('.'); time.sleep(0.01)"
    timed = f"""
import json, os, time
while not os.path.getsize({str(ticks)!r}): time.sleep(0.01)
input({sweep.READY!r} + "\\n")
before = os.path.getsize({str(ticks)!r})
time.sleep(0.3)
print(json.dumps({{"ticks": [before, os.path.getsize({str(ticks)!r})]}}), flush=True)
"""
    _, result = gpu.run_sides([[sys.executable, "-c", program] for program in (busy, timed)], 60)
    before, after = result["ticks"]
    assert 0 < before == after < ticks.stat().st_size == 300


@pytest.mark.slow
def test_the_whole_benchmark_runs_on_a_cpu_with_or_without_its_peers(tmp_path):
    gpu.report(sys.executable, tmp_path / "gpu.json", ["timegrad"], seconds=900, largest=2)
    results = json.loads((tmp_path / "gpu.json").read_text())
    assert [sides["ours"]["sizes"][0]["batch"] for sides in results.values()] == [2, 2]
