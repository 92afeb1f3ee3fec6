"""The models that ship with the package, and their example data."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from symem.storage.files import read_text

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"
MOST_SIMILAR = 5


@dataclass(frozen=True)
class Example:
    """An entry of examples.toml."""

    data: str  # a file in the folder data
    credit: str
    columns: dict[str, str] = field(default_factory=dict)
    weights: str | None = None
    sequence: str | None = None
    # The source's starting values, for a fit that asks nothing of its starts, and a note on them.
    start: dict[str, Any] = field(default_factory=dict)
    remark: str = ""

    @property
    def path(self) -> Path:
        return FOLDER / "data" / self.data


def bundled_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.em"))}


def family_of(name: str) -> list[str]:
    """The bundled specs that a word such as mclust stands for. None, if it names a spec or a file itself."""
    specs = bundled_specs()
    return [
        each
        for each in specs
        if each.startswith(f"{name}_") and name not in specs and not os.path.exists(name)
    ]


def similar_specs(name: str) -> list[str]:
    """By the words of their names, by spelling, or by the words of their descriptions."""
    specs, wanted = bundled_specs(), _words(name)
    named = sorted(
        (each for each in specs if wanted <= _words(each)), key=lambda each: not each.startswith(name.lower())
    )
    found = named or get_close_matches(name.lower(), specs, cutoff=0.8)
    found = found or [each for each, path in specs.items() if wanted <= _words(description(path))]
    return (found or get_close_matches(name.lower(), specs))[: MOST_SIMILAR * bool(wanted)]


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", text.lower()))


def description(path: Path) -> str:
    """The comment on a spec's first line."""
    return read_text(path).splitlines()[0].lstrip("# ")


def examples() -> dict[str, Example]:
    entries = tomllib.loads(read_text(FOLDER / "examples.toml"))
    return {name: Example(**entry) for name, entry in entries.items()}


def example_for(name: str, text: str) -> Example | None:
    """The example data of a bundled spec. A user's spec of the same name has none."""
    path = bundled_specs().get(Path(name).stem)
    is_bundled = path is not None and read_text(path).splitlines() == text.splitlines()
    return examples()[Path(name).stem] if is_bundled else None
