"""The PhysioNet/CinC Challenge 2012, in its own format."""

import io
import tarfile
from pathlib import Path

import pandas as pd

from tsdiff_jax.errors import InputError


def read_physionet(path: str | Path) -> pd.DataFrame:
    """Read a folder or an archive of `Time,Parameter,Value` files as rows of `unique_id, time, variable, value`.

    Times are hours since admission. An unknown value, written -1, is NaN.
    """
    try:
        if Path(path).is_dir():
            records = {file.stem: file.read_bytes() for file in sorted(Path(path).glob("*.txt"))}
        else:
            with tarfile.open(path) as archive:
                files = (
                    (member.name, archive.extractfile(member)) for member in archive if member.name.endswith(".txt")
                )
                records = {Path(name).stem: file.read() for name, file in files if file}
        lines = {int(name): text.strip().splitlines()[1:] for name, text in records.items()}
        joined = b"\n".join(b"%d,%s" % (stay, line) for stay, own in lines.items() for line in own)
        table = pd.read_csv(
            io.BytesIO(joined), names=["unique_id", "time", "variable", "value"], dtype={"value": float}
        )
        hours = {stamp: int(stamp[:-3]) + int(stamp[-2:]) / 60 for stamp in table["time"].unique()}
    except (OSError, ValueError, TypeError, tarfile.TarError) as error:
        raise InputError(f"{path} is not a set of PhysioNet 2012 records: {error}") from error
    table = table.assign(time=table["time"].map(hours), value=table["value"].mask(table["value"] == -1))
    return table[table["variable"].notna() & (table["variable"] != "RecordID")].reset_index(drop=True)
