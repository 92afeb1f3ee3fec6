import pytest

from symem.storage.folder import cache_folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path.resolve() / "parent" / "cache"
    monkeypatch.setenv("SYMEM_CACHE_DIR", str(path))
    return path


def test_new_folder_is_private(folder):
    assert cache_folder() == folder
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "own, parent, usable",
    [(0o770, 0o700, False), (0o700, 0o777, False), (0o700, 0o1777, True), (0o755, 0o755, True)],
)
def test_others_must_not_write(folder, own, parent, usable):
    folder.mkdir(parents=True)
    folder.chmod(own)
    folder.parent.chmod(parent)
    assert cache_folder() == (folder if usable else None)


def test_file_in_the_way(folder):
    folder.parent.touch()
    assert cache_folder() is None
