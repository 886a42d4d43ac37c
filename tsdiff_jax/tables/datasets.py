"""Public data sets by name, from a folder or from their publishers."""

import functools
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsdiff_jax.errors import InputError
from tsdiff_jax.folders import cache_folder
from tsdiff_jax.series import hourly_load
from tsdiff_jax.tables.physionet import read_physionet
from tsdiff_jax.tables.reading import read_table

_GITHUB = "https://raw.githubusercontent.com"
_ETT = f"{_GITHUB}/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small"
_LSTNET = f"{_GITHUB}/laiguokun/multivariate-time-series-data/7f402f185cc2435b5e66aed13a3b560ed142e023"
_ENERGY = f"{_GITHUB}/LuisM78/Appliances-energy-prediction-data/e3e4c27a4ae2b41b21f84b4c9ac2d822d3d0ace1"
_TIMEGAN = f"{_GITHUB}/jsyoon0823/TimeGAN/8f6181cb9b9d2fa0c930cd902411d9ac8a308e07"
_LEADS = ["I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6"]


class DataSet(NamedTuple):
    """`file` is its place in a data folder. One with no `url` is a part of what its publisher offers, or repacked."""

    file: str
    read: Callable[[Path], pd.DataFrame]
    credit: str
    url: str | None = None
    sha256: str | None = None


def _dated(path: Path) -> pd.DataFrame:
    table = read_table(path)
    return table.iloc[:, 1:].astype(float).set_index(pd.DatetimeIndex(table.iloc[:, 0], name="ds"))


def _hourly(values: np.ndarray, start: str) -> pd.DataFrame:
    return pd.DataFrame(values, pd.date_range(start, periods=len(values), freq="h", name="ds")).rename(columns=str)


def _solar(path: Path) -> pd.DataFrame:
    values = read_table(path).to_numpy()
    return _hourly(values.reshape(-1, 6, values.shape[1]).mean(axis=1), "2006")


def _last_weeks_of_electricity(path: Path) -> pd.DataFrame:
    return _hourly(read_table(path).to_numpy().T, "2014-11-27")


def _electrocardiograms(path: Path) -> pd.DataFrame:
    """Each record is 10 seconds of 12 interleaved leads at 100 Hz, in 16-bit microvolts."""
    with tarfile.open(path) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive if member.name.endswith(".dat"))
        records = {int(Path(name).name[:5]): np.frombuffer(file.read(), "<i2") for name, file in files if file}
    ids = sorted(records)
    table = pd.DataFrame(np.concatenate([records[one] for one in ids]).reshape(-1, 12) / 1000, columns=_LEADS)
    return table.assign(unique_id=np.repeat(ids, 1000))


_transformer = functools.partial(DataSet, read=_dated, credit="Zhou et al. 2021, CC BY-ND 4.0")
_air = functools.partial(DataSet, read=_dated, credit="Yi et al. 2016, Microsoft Research")
_STAYS = "Silva et al., PhysioNet/CinC Challenge 2012, ODC-By 1.0"
_CLIENTS = "A. Trindade, UCI, CC BY 4.0, in the form of Lai et al. 2018"

DATASETS = {
    "etth1": _transformer(
        "ett/ETTh1.csv",
        url=f"{_ETT}/ETTh1.csv",
        sha256="f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066",
    ),
    "etth2": _transformer(
        "ett/ETTh2.csv",
        url=f"{_ETT}/ETTh2.csv",
        sha256="a3dc2c597b9218c7ce1cd55eb77b283fd459a1d09d753063f944967dd6b9218b",
    ),
    "exchange": DataSet(
        "exchange_rate/exchange_rate.txt.gz",
        read_table,
        "Lai et al. 2018",
        f"{_LSTNET}/exchange_rate/exchange_rate.txt.gz",
        "6a4fbb561dcdee43f071a83badbeec9223a335552278348656738b556f1c2e9d",
    ),
    "energy": DataSet(
        "energy/energydata_complete.csv.gz",
        _dated,
        "Candanedo et al. 2017, UCI, CC BY 4.0",
        f"{_ENERGY}/energydata_complete.csv",
        "2820bf712ad0275cb18b85a05250926100d8e65ebb9f4d2d016ca91ea152a25d",
    ),
    "stocks": DataSet(
        "stocks/stock_data.csv",
        read_table,
        "Yahoo Finance, via Yoon et al. 2019",
        f"{_TIMEGAN}/data/stock_data.csv",
        "134b8a00eb4eefa3242dd7ae85144082da80dedf75a1a656d5d08f97cd95277a",
    ),
    "goog": DataSet("stocks/GOOG.csv", _dated, "Yahoo Finance"),
    "electricity-6": DataSet("electricity/electricity_first6.csv.gz", _dated, _CLIENTS),
    "electricity-321": DataSet("electricity/electricity35.npy", _last_weeks_of_electricity, _CLIENTS),
    "solar": DataSet("solar/solar_AL_12plants.csv.gz", _solar, "NREL, in the form of Lai et al. 2018"),
    "pm25": _air("pm25/pm25_missing.txt"),
    "pm25-truth": _air("pm25/pm25_ground.txt"),
    "physionet-a": DataSet("physionet2012/set-a.tar.gz", read_physionet, _STAYS),
    "physionet-b": DataSet("physionet2012/set-b.tar.gz", read_physionet, _STAYS),
    "ptbxl": DataSet("ptbxl/records100.tar.gz", _electrocardiograms, "Wagner et al. 2020, PhysioNet, CC BY 4.0"),
}


def load_dataset(name: str, folder: str | Path | None = None) -> pd.DataFrame:
    """Return a public data set as a table.

    With a `folder` it is read from there, and nothing is downloaded. Otherwise it is downloaded once, checked
    against its checksum and kept in the cache folder.
    """
    if name.lower() not in DATASETS:
        raise InputError(f"The data set {name!r} is not known. Choose from {', '.join(DATASETS)}.")
    data = DATASETS[name.lower()]
    if folder is not None and (path := Path(folder, data.file)).is_file():
        return data.read(path)
    if folder is not None or data.url is None:
        fault = f"is not in {folder}" if folder else "has no download"
        raise InputError(f"The data set {name!r} ({data.credit}) {fault}. Give a folder that holds {data.file}.")
    import pooch  # slow to import

    try:
        place = cache_folder(local=True) / "data"
        return data.read(Path(pooch.retrieve(data.url, f"sha256:{data.sha256}", Path(data.url).name, place)))
    except (OSError, ValueError) as error:
        raise InputError(f"The data set {name!r} could not be downloaded from {data.url}: {error}") from error


def demo_table(days: int = 60, seed: int = 0) -> pd.DataFrame:
    """Return simulated hourly loads of three regions, with daily and weekly cycles and partly shared noise."""
    return _hourly(hourly_load(24 * days, seed=seed), "2024").set_axis(["north", "south", "west"], axis="columns")
