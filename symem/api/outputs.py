"""Checking where a result is to be written."""

import os
from collections.abc import Iterable
from pathlib import Path

from symem.errors import SymemError
from symem.storage.files import PathLike, as_path, check_writable


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuses, ahead of a long job, a path that cannot be written or that is one of the job's inputs."""
    target = as_path(path)
    for source in map(as_path, filter(None, inputs)):
        if os.path.isfile(target) and os.path.isfile(source) and target.samefile(source):
            raise SymemError(f"the output {path} would overwrite the input {source}", "give it another name")
        if os.path.isdir(source) and _is_table_in(target, source):
            raise SymemError(f"the output {path} would be part of the input {source}", "put it elsewhere")
    check_writable(path)


def _is_table_in(target: Path, folder: Path) -> bool:
    from symem.data.files import format_of
    from symem.scaling.pieces import TABLES

    return format_of(target) in TABLES and target.resolve().is_relative_to(folder.resolve())
