"""Generated modules kept on disk, so that a spec is derived only once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from symem.errors import SymemError
from symem.storage.files import write_text
from symem.storage.folder import cache_folder

PACKAGE = Path(__file__).parent.parent
PACKAGE_SUFFIXES = (".py", ".lark", ".em", ".template")
MOST_ENTRIES = 500


def cached_source(text: str, name: str, generate: Callable[[], str]) -> str:
    """The module of a spec: from the cache if a sound entry is there, and otherwise from `generate`."""
    if (source := stored_source(text, name)) is not None:
        return source
    source = generate()
    if entry := _entry(text, name):
        with suppress(OSError, SymemError):  # a cache that cannot be written costs only time
            write_text(entry, f"{_digest(entry.stem, source)}\n{source}")
            entry.chmod(0o600)
            _drop_oldest(entry.parent)
    return source


def stored_source(text: str, name: str) -> str | None:
    if entry := _entry(text, name):
        with suppress(OSError, UnicodeDecodeError):
            checksum, _, source = entry.read_bytes().decode().partition("\n")
            if checksum == _digest(entry.stem, source):
                return source
    return None


def _entry(text: str, name: str) -> Path | None:
    folder = cache_folder()
    return folder and folder / f"{_digest(package_fingerprint(), name, text)}.module"


@cache
def package_fingerprint() -> str:
    """Of the files' contents: neither a version number nor a file's date changes with every edit."""
    digest = hashlib.sha256()
    for path in sorted(path for path in PACKAGE.rglob("*") if path.suffix in PACKAGE_SUFFIXES):
        with suppress(OSError):  # such as an editor's lock, which is a link to nowhere
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()


def _drop_oldest(folder: Path) -> None:
    entries = sorted(folder.glob("*.module"), key=lambda entry: entry.stat().st_mtime)
    for entry in entries[:-MOST_ENTRIES]:
        entry.unlink()
