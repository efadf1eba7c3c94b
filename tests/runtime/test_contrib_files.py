"""Temporary directories, and downloads from a file or from a server of the test's own."""

import http.server
import os
import threading
from pathlib import Path

import pytest

from tvm.contrib import utils
from tvm.contrib.download import download, download_testdata
from tvm.error import TVMError


def test_a_temporary_directory_goes_with_its_object():
    folder = utils.tempdir()
    Path(path := folder.relpath("a")).touch()
    assert folder.listdir() == ["a"]
    del folder
    assert not os.path.exists(os.path.dirname(path))


def test_test_data_is_fetched_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path / "cache"))
    (source := tmp_path / "source").write_text("first")
    path = Path(download_testdata(source.as_uri(), "a.txt", module="data"))
    assert path == tmp_path / "cache/data/a.txt"
    source.write_text("second")
    for overwrite, text in ((False, "first"), (True, "second")):
        download_testdata(source.as_uri(), "a.txt", ["data"], overwrite)
        assert path.read_text() == text


class CutShort(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "10")
        self.end_headers()
        self.wfile.write(b"half")


def test_a_download_that_is_cut_short_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), CutShort) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(TVMError, match="ended after 4 bytes"):
            download(f"http://127.0.0.1:{server.server_port}/a", tmp_path / "a", retries=1)
    assert not list(tmp_path.iterdir())


def test_a_download_that_times_out_says_so(tmp_path, monkeypatch):
    def stall(*_):
        raise TimeoutError("timed out")

    (tmp_path / "source").touch()
    monkeypatch.setattr("shutil.copyfileobj", stall)
    with pytest.raises(TVMError, match="could not be downloaded: timed out"):
        download((tmp_path / "source").as_uri(), tmp_path / "a")
