import importlib.metadata
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tsdiff_jax import cli, models, parallel
from tsdiff_jax.tables import demo_table

TABLE = demo_table(days=10).rename(columns={"west": "=$west$"})


@pytest.fixture
def tsdiff(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with `load.csv`, and return its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TSDIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(parallel, "setup", lambda cache_dir=None: None)  # the tests' own set-up stands
    TABLE.to_csv("load.csv")

    def run(words):
        monkeypatch.setattr(sys, "argv", ["tsdiff", *words.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_forecast_writes_its_files_and_a_loaded_model_repeats_them(tsdiff, tmp_path):
    files = "-o f.csv --plot f.png --paths p.parquet --save m"
    words = f"forecast load.csv --horizon 6 --train-steps 0 --bounds north=:80 {files}"
    status, printed, messages = tsdiff(words)
    assert (status, printed) == (0, "")
    assert "time 'ds', frequency h; 3 channels" in messages
    frame = pd.read_csv("f.csv")
    assert list(frame) == ["unique_id", "ds", "mean", "median", "lo-90", "hi-90"]
    assert list(frame["unique_id"][::6]) == ["north", "south", "'=$west$"]
    assert frame["ds"][0] == "2024-01-11 00:00:00"
    assert frame["hi-90"][:6].max() == 80
    np.testing.assert_allclose(frame["median"][6:12], demo_table(days=10)["south"][-24:-18], rtol=0.2)
    assert len(pd.read_parquet("p.parquet")) == 100 * 18
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert tsdiff("forecast load.csv --load m --quiet") == (0, (tmp_path / "f.csv").read_text(), "")
    for words, message in (
        ("forecast load.csv --load m --horizon 7", "horizon of 6"),
        ("impute load.csv --load m", "Forecaster"),
        ("forecast load.csv --load m --model csdi", "--model"),
    ):
        status, _, messages = tsdiff(words)
        assert status == 2
        assert message in messages


def test_impute_fills_only_the_gaps(tsdiff):
    holed = TABLE[["north", "south"]].round(3).assign(note="ok")
    holed.iloc[100:106, 0] = np.nan
    holed.to_csv("holed.csv", sep=";", decimal=",")
    status, printed, messages = tsdiff("impute holed.csv --level 90 --train-steps 0 --plot gaps.png --mask rm,bm")
    assert "for straight lines" in messages
    filled = pd.read_csv(io.StringIO(printed), index_col="ds", parse_dates=True)
    assert status == 0
    pd.testing.assert_frame_equal(filled[list(holed)].where(holed.notna()), holed, check_freq=False)
    np.testing.assert_allclose(filled["north"], TABLE["north"], rtol=0.15)
    assert ((filled["north-hi-90"] > filled["north-lo-90"]) == holed["north"].isna()).all()


@pytest.mark.long
def test_impute_adds_absent_rows_to_a_long_file_and_spells_them_alike(tsdiff, tmp_path):
    rows = TABLE[["north", "south"]].round(1).melt(ignore_index=False).reset_index()
    rows["ds"], rows["value"] = rows["ds"].dt.strftime("%d.%m.%Y %H:%M"), rows["value"].map("{:.2f}".format)
    rows.drop([30, 31, 270]).to_csv("long.csv", index=False)
    status, printed, _ = tsdiff("impute long.csv --train-steps 0 --quiet")
    filled = pd.read_csv(io.StringIO(printed), dtype=str)
    assert status == 0
    pd.testing.assert_frame_equal(filled.drop([30, 31, 270]), rows.drop([30, 31, 270]))
    assert filled["ds"].equals(rows["ds"]) and filled["variable"].equals(rows["variable"])
    np.testing.assert_allclose(filled["value"].astype(float), rows["value"].astype(float), rtol=0.15)


@pytest.mark.long
def test_a_raw_log_is_forecast_on_its_grid_and_a_saved_model_keeps_that(tsdiff):
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-04", periods=28 * 144, freq="10min") + pd.to_timedelta(
        rng.integers(600, size=4032), "s"
    )
    times = times[(times.hour >= 9) & (times.hour < 17)]
    pd.DataFrame({"at": times, "sold": rng.normal(5, 0.1, len(times))}).to_csv("log.csv", index=False)
    status, printed, _ = tsdiff("forecast log.csv --horizon 9 --train-steps 0 --freq h --aggregate sum --save m")
    frame = pd.read_csv(io.StringIO(printed), parse_dates=["ds"])
    assert (status, frame["ds"].dt.hour.tolist()) == (0, [*range(9, 17), 9])
    np.testing.assert_allclose(frame["median"], 30, atol=0.5)
    assert tsdiff("forecast log.csv --load m")[1] == printed


@pytest.mark.long
def test_backtest_prints_json_beside_the_baselines(tsdiff):
    status, printed, _ = tsdiff("backtest load.csv --horizon 6 --windows 4 --train-steps 0 --json --plot c.png")
    scores = json.loads(printed)["scores"]
    assert status == 0
    assert list(scores) == ["model", "seasonal naive", "last value"]
    assert scores["model"]["crps"] < scores["last value"]["crps"]


@pytest.mark.long
def test_bench_counts_network_calls(tsdiff):
    status, printed, _ = tsdiff(
        "bench timegrad --time 2 --channels 3 --samples 4 --sampler ddim --sampling-steps 3 --json"
    )
    result = json.loads(printed)
    assert (status, result["network_calls"], result["device"]) == (0, 6, "2 x cpu")
    assert min(result[name] for name in ("trajectories_per_second", "compile_seconds", "peak_bytes")) > 0
    assert result["share_of_peak"] > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forecast words.csv --horizon 2 -o f.csv", "no column of numbers"),
        ("generate load.csv --target north --length 1500000000 -q -o f.csv", "too long"),
        ("forecast load.csv --horizon 200 -o f.csv", "too short"),
        ("forecast load.csv --horizon 2 --known south -o f.csv", "--future"),
        ("forecast load.csv -o f.csv", "--horizon"),
        ("forecast gone.csv --horizon 2 -o f.csv", "does not exist"),
        ("forecast load.csv --horizon 2 -o load.csv", "overwrite an input"),
        ("forecast load.csv --horizon 2 -o f.csv --paths f.csv", "same file"),
        ("forecast load.csv --horizon 2 --save . -o f.csv", "not a saved model"),
        ("forecast load.csv --horizon 2 --level 0.9 -o f.csv", "percentage"),
        ("forecast load.csv --horizon 2 --bounds 0-5 -o f.csv", "LOW:HIGH"),
        ("impute load.csv --model timegrad -o f.csv", "cannot fill gaps"),
        ("backtest load.csv --horizon 24 --windows 28", "fewer windows"),
        ("forecast load.csv --horizon 2 --model timegrad-horizon --learning-rate 1000 -q -o f.csv", "diverged"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(tsdiff, tmp_path, words, message):
    (tmp_path / "words.csv").write_text("name,colour\nann,red\nbob,blue\n")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    status, printed, messages = tsdiff(words)
    assert (status, printed) == (2, "")
    assert message in messages.splitlines()[-1]
    assert messages.count("Error") == 1
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_full_standard_output_gets_one_message():
    with Path("/dev/full").open("w") as full:
        ended = subprocess.run([sys.executable, "-m", "tsdiff_jax", "--version"], stdout=full, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (2, b"Error: [Errno 28] No space left on device\n")


def test_the_version_is_printed(tsdiff):
    assert tsdiff("--version")[:2] == (0, importlib.metadata.version("tsdiff-jax") + "\n")


@pytest.mark.long
def test_the_demo_forecasts_its_last_day(tsdiff, tmp_path):
    _, printed, _ = tsdiff("demo --train-steps 0")
    truth = demo_table()[-24:].T.to_numpy().ravel()
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed))["median"], truth, rtol=0.25)
    assert (tmp_path / "tsdiff-demo.png").exists()


@pytest.mark.long
def test_generate_writes_series_that_keep_the_constraints(tsdiff):
    kept = "--order north,south --pin north@0=61.5 --total south@1..2=200:210"
    words = f"generate load.csv --length 6 --samples 50 --train-steps 0 --target north,south {kept}"
    assert tsdiff(f"{words} -o g.csv --plot g.png")[0] == 0
    frame = pd.read_csv("g.csv")
    assert list(frame) == ["sample", "step", "north", "south"]
    north, south = frame[["north", "south"]].to_numpy().T.reshape(2, 50, 6)
    assert (north <= south).all() and (north[:, 0] == 61.5).all()
    assert (np.abs(south[:, 1:3].sum(axis=1) - 205) < 5.001).all()


@pytest.mark.parametrize(
    "command", ["forecast load.csv --horizon 6", "generate load.csv --length 6", "impute load.csv"]
)
def test_an_infeasible_set_is_refused_before_training(tsdiff, command):
    status, _, messages = tsdiff(f"{command} --train-steps 10000000 --bounds 0:50 --row-total north,south=400")
    assert status == 2
    assert "No path can keep Total" in messages


@pytest.mark.long
def test_classify_writes_the_chances_of_the_ids_with_no_label(tsdiff, monkeypatch):
    small = models.HiddenState(9.0, size=4, width=4, memory=0, steps=2, solver="heun")
    monkeypatch.setattr(models.HiddenState, "sized_for", lambda data, length: small)  # compiles far sooner
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"bed": np.repeat([f"{n:03}" for n in range(60)], 6), "time": rng.uniform(0, 9, 360), "variable": "hr"}
    )
    rows.assign(value=rng.normal(70, 2, 360) + 20 * (np.arange(360) // 6 % 2)).to_csv("rows.csv", index=False)
    pd.DataFrame({"state": ["calm", "ill"] * 28, "bed": rows["bed"].unique()[:56]}).to_csv("labels.csv", index=False)
    status, printed, messages = tsdiff("classify rows.csv --labels labels.csv --id-col bed --train-steps 60")
    frame = pd.read_csv(io.StringIO(printed), dtype={"bed": str}, index_col="bed")
    assert (status, frame.idxmax(axis=1).to_dict()) == (0, {"056": "calm", "057": "ill", "058": "calm", "059": "ill"})
    assert "Validation: items 8, accuracy 1" in messages


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--source load.csv --graph g.csv", "once for each source"),
        ("--source load.csv --graph g.csv --graph g.csv", "lacks 'south'"),
    ],
)
def test_transfer_checks_its_graphs_before_training(tsdiff, tmp_path, words, message):
    (tmp_path / "g.csv").write_text(",north,east\nnorth,0,1\neast,1,0\n")
    status, _, messages = tsdiff(f"transfer load.csv --horizon 3 --train-steps 10000000 {words}")
    assert (status, message in messages) == (2, True)


@pytest.mark.long
def test_anomalies_names_a_spike_and_impute_replaces_it(tsdiff):
    faulty = TABLE.round(2)
    faulty.iloc[100, 1] += 80
    faulty.to_csv("load.csv")
    words = "load.csv --train-steps 0 --no-fallback --supports north=whole --save m --plot a.png"
    status, printed, messages = tsdiff(f"anomalies {words} --rate 0.0001")
    assert status == 0 and "Flagged 1 of 720" in messages
    assert pd.read_csv(io.StringIO(printed)).iloc[0, :2].tolist() == ["south", str(faulty.index[100])]
    filled = pd.read_csv(io.StringIO(tsdiff("impute load.csv --load m --replace-anomalies 0.0001 -q")[1]))
    assert filled["south"][100] == pytest.approx(TABLE.iloc[100, 1], rel=0.2)
    np.testing.assert_array_equal(filled["south"].drop(100), np.delete(faulty["south"], 100))
