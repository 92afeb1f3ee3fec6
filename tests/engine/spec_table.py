"""Tables of specs, kept as text beside the tests."""

import re
from pathlib import Path


def read_specs(name):
    """The specs of a file in which a line `## title` starts each."""
    text = (Path(__file__).parent / "specs" / f"{name}.txt").read_text(encoding="utf-8")
    _, *parts = re.split(r"^## (.+)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))
