import functools
import hashlib
import http.server
import threading

import pytest

import tsdiff_jax as td
from tsdiff_jax.tables import DATASETS

TEXT = b"date,load\n2020-01-01,1\n2020-01-02,3\n"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The one data set is a file on a loopback server."""
    (tmp_path / "load.csv").write_bytes(TEXT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        source = {"url": f"http://127.0.0.1:{server.server_port}/load.csv", "sha256": hashlib.sha256(TEXT).hexdigest()}
        monkeypatch.setattr("tsdiff_jax.tables.datasets.DATASETS", {"load": DATASETS["etth1"]._replace(**source)})
        monkeypatch.setenv("TSDIFF_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "load.csv"
        server.shutdown()


def test_a_download_is_kept(published):
    assert td.load_dataset("Load")["load"].tolist() == [1, 3]
    published.unlink()
    assert td.load_dataset("load")["load"].tolist() == [1, 3]


@pytest.mark.parametrize(("content", "message"), [(TEXT + b"2020-01-03,9\n", "SHA256"), (None, "404")])
def test_a_changed_or_absent_file_is_refused_and_not_kept(published, content, message):
    published.write_bytes(content) if content else published.unlink()
    with pytest.raises(td.InputError, match=message):
        td.load_dataset("load")
    assert not list(published.parent.glob("cache/data/*"))


def test_a_folder_is_never_replaced_by_a_download(published):
    with pytest.raises(td.InputError, match=r"holds ett/ETTh1\.csv"):
        td.load_dataset("load", published.parent)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("etth2", (17_420, 7)), ("solar", (8760, 12)), ("electricity-321", (840, 321)), ("pm25", (8759, 36))],
)
def test_the_sets_have_their_published_shapes(shared, name, shape):
    assert td.load_dataset(name, shared / "data").shape == shape
