"""The cache saves work when it can, and never changes a result."""

from unittest.mock import Mock

import pytest

from tvm.target import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_each_key_is_built_once():
    build = Mock(side_effect=[b"first", b"second"])
    assert [cache.fetch(key, build) for key in "abab"] == [b"first", b"second"] * 2


@pytest.mark.parametrize("damage", [
    pytest.param(lambda entry: b"", id="empty"),
    pytest.param(lambda entry: entry[:-1], id="cut-short"),
    pytest.param(lambda entry: entry[:-1] + b"!", id="changed"),
])  # fmt: skip
def test_a_damaged_entry_is_replaced(folder, damage):
    build = Mock(return_value=b"code")
    cache.fetch("key", build)
    (path,) = folder.rglob("*.o")
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.fetch("key", build) for _ in range(2)] == [b"code"] * 2
    assert build.call_count == 2


def test_an_entry_under_another_name_is_not_trusted(folder):
    cache.fetch("a", lambda: b"a")
    cache.fetch("b", lambda: b"b")
    first, second = folder.rglob("*.o")
    first.write_bytes(second.read_bytes())
    assert [cache.fetch(key, key.encode) for key in "ab"] == [b"a", b"b"]


def test_a_cache_that_cannot_be_written_is_passed_over(folder):
    folder.write_text("a file where the folder should be")
    assert cache.fetch("key", lambda: b"code") == b"code"


def test_a_failed_build_leaves_nothing(folder):
    with pytest.raises(OSError, match="no room"):
        cache.fetch("key", Mock(side_effect=OSError("no room")))
    assert not folder.exists()


def test_the_size_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 2)
    monkeypatch.setattr(cache, "MAX_BYTES", 2000)
    for key in range(50):
        cache.fetch(str(key), lambda: bytes(100))
    assert 1500 < sum(path.stat().st_size for path in folder.rglob("*.o")) <= 2000
