from concurrent.futures import ThreadPoolExecutor

import pytest

from symem.storage import cache
from symem.storage.cache import cached_source


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMEM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def source(text, fresh):
    return cached_source(text, "model.em", lambda: fresh)


def test_an_entry_serves_only_its_own_spec(folder):
    assert source("a", "first\r\nμ") == source("a", "second") == "first\r\nμ"
    assert source("b", "third") == "third"


def test_an_entry_goes_stale_with_the_package(folder, monkeypatch):
    source("a", "first")
    monkeypatch.setattr(cache, "package_fingerprint", lambda: "another")
    assert source("a", "second") == "second"


@pytest.mark.parametrize("damage", [lambda old: old[:-1], lambda old: b"", lambda old: b"\xff" + old])
def test_a_damaged_entry_is_replaced(folder, damage):
    source("a", "first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert source("a", "second") == source("a", "third") == "second"


def test_an_entry_under_the_name_of_another_is_not_used(folder):
    source("a", "first")
    (first,) = folder.iterdir()
    source("b", "second")
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert source("b", "third") == "third"


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    source("a", "first")
    folder.chmod(0o777)
    assert source("a", "second") == "second"


def test_users_at_the_same_time_get_whole_entries(folder):
    text = "line\n" * 100_000
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(source, ["a"] * 12, [text] * 12)) == {text}
    assert len(list(folder.iterdir())) == 1


def test_the_cache_does_not_grow_without_end(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 2)
    for text in "abcd":
        source(text, text)
    assert len(list(folder.iterdir())) == 2
