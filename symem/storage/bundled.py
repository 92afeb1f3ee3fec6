"""The models that ship with the package, and their example data."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from symem.storage.files import read_text

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"


@dataclass(frozen=True)
class Example:
    """An entry of examples.toml."""

    data: str  # a file in the folder data
    credit: str
    columns: dict[str, str] = field(default_factory=dict)
    weights: str | None = None
    sequence: str | None = None

    @property
    def path(self) -> Path:
        return FOLDER / "data" / self.data


def bundled_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.em"))}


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
