"""Runs the examples of the README and the manual: each page's blocks in order, in a folder of its own."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from symem.cli import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def symem_commands(block):
    """Other commands install, test or time the project."""
    for command in re.split(r"\n|&&", block.replace("\\\n", " ")):
        words = shlex.split(command, comments=True)
        if words[:1] == ["symem"]:
            yield words[1:]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, block in blocks_of(page):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        for arguments in symem_commands(block) if language == "sh" else ():
            assert run(arguments) == 0, f"symem {shlex.join(arguments)}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(
        r"^```.*?^```|`[^`\n]*`|\$[^\n]*\$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE
    )
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
