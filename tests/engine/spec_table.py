"""Tables of specs, kept as text beside the tests. SYMEM_THOROUGH=1 adds what a quick run leaves out."""

import os
import re
from pathlib import Path

THOROUGH = bool(os.environ.get("SYMEM_THOROUGH"))


def quick(cases, *slow):
    """The cases, less the slow ones that only the thorough run takes."""
    return [case for case in cases if THOROUGH or case not in slow]


def read_specs(name, everything=THOROUGH):
    """The specs of a file. A line `## title` starts each, or `### title` for one of the thorough run."""
    text = (Path(__file__).parent / "specs" / f"{name}.txt").read_text(encoding="utf-8")
    _, *parts = re.split(r"^(###?) (.+)\n", text, flags=re.MULTILINE)
    entries = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return {title: spec for mark, title, spec in entries if everything or mark == "##"}
