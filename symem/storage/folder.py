"""The folder for cached code. What lies there is run, so nobody else may be able to write to it."""

import os
import stat
from pathlib import Path

import platformdirs

WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


def cache_folder() -> Path | None:
    """Return `SYMEM_CACHE_DIR` or the user's cache folder, or None if it is not private and writable."""
    try:
        folder = Path(os.environ.get("SYMEM_CACHE_DIR") or platformdirs.user_cache_dir("symem")).resolve()
        for missing in [path for path in (*reversed(folder.parents), folder) if not path.exists()]:
            missing.mkdir(mode=0o700, exist_ok=True)
        usable = folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK) and _is_private(folder)
    except (OSError, RuntimeError):  # RuntimeError is a loop of links
        return None
    return folder if usable else None


def _is_private(folder: Path) -> bool:
    if os.name != "posix":  # Windows has no mode bits, and keeps a user's folders private
        return True
    status = folder.stat()
    mine = status.st_uid == os.getuid() and not status.st_mode & WRITABLE_BY_OTHERS
    return mine and all(_guards_its_entries(parent.stat()) for parent in folder.parents)


def _guards_its_entries(status: os.stat_result) -> bool:
    """Whether a stranger is unable to swap an entry. Many systems give each user a group of their own."""
    shared = stat.S_IWOTH if status.st_gid == os.getgid() == os.getuid() else WRITABLE_BY_OTHERS
    closed = not status.st_mode & shared or bool(status.st_mode & stat.S_ISVTX)
    return closed and status.st_uid in (0, os.getuid())
