"""Runs the examples of a page of the manual, in the current folder."""

from __future__ import annotations

import io
import re
import shlex
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from symem.cli import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page: Path) -> list[tuple[str, str]]:
    return re.findall(r"^```(python|sh|output)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def symem_commands(block: str) -> Iterator[list[str]]:
    """Other commands install, test or time the project."""
    for command in re.split(r"\n|&&", block.replace("\\\n", " ")):
        words = shlex.split(command, comments=True)
        if words[:1] == ["symem"]:
            yield words[1:]


def run_examples(page: Path) -> list[tuple[str, str]]:
    """Each `output` block of the page, with what was printed since the one before it."""
    names, printed, outputs = {"__name__": "__main__"}, io.StringIO(), []
    for language, block in blocks_of(page):
        with redirect_stdout(printed):
            if language == "python":
                exec(compile(block, str(page), "exec"), names)
            for arguments in symem_commands(block) if language == "sh" else ():
                if run(arguments) != 0:
                    raise RuntimeError(f"{page.name}: symem {shlex.join(arguments)} failed")
        if language == "output":
            outputs.append((block, printed.getvalue()))
            printed = io.StringIO()
    return outputs
