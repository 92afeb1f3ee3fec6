"""Runs the examples of the README and the manual, and compares what they print with what the pages show."""

import re
import shutil

import pytest

from docs.examples import PAGES, ROOT, blocks_of, run_examples

NUMBER = re.compile(r"-?\d+\.\d*")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def reading(line):
    """Without its spacing, and with its decimals apart, since their last digit depends on the machine."""
    words = re.sub("--+", "-", NUMBER.sub("#", line)).split()
    return words, [float(number) for number in NUMBER.findall(line)]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    for shown, printed in run_examples(page):
        lines = map(reading, printed.splitlines())  # an iterator, so that they must come in order
        for line in shown.splitlines():
            words, numbers = reading(line)
            assert line == "..." or (words, pytest.approx(numbers, rel=2e-3)) in lines, f"{line}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(
        r"^```.*?^```|`[^`\n]*`|\$[^\n]*\$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE
    )
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
