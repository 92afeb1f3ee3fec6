"""Rebuilds generated/, the gallery and the manual's pictures. Run `python docs/rebuild.py [PART...]`."""

from __future__ import annotations

import re
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from symem.pipeline import derive, generate_textbook, with_print_checked
from symem.render.document import DerivationDocument
from symem.storage.bundled import bundled_specs, description

ROOT = Path(__file__).resolve().parents[1]
HEADLINE = ("three_coin", "normal", "gmm_1d", "gmm_diag", "gmm", "hmm_categorical", "gmm_hmm")
INTRODUCTION = """\
# Gallery

`symem derive NAME` prints a bundled model's algorithm, and `symem fit NAME` runs it on
[example data](../specs/examples.toml). `python docs/rebuild.py` writes this page.

"""


def gallery() -> str:
    """Each spec with the first clause of its description. Those that have the same one share a line."""
    links: dict[str, list[str]] = {}
    for name, path in bundled_specs().items():
        title = re.split(r"[:.] |\.$|, (?:wh|as |each|by |for |in |some|from )", description(path))[0]
        title = re.sub(r" [EV][EVI]{2}$", ", in each of mclust's covariance types", title)
        links.setdefault(title, []).append(f"[{name}](../specs/{name}.em)")
    return INTRODUCTION + "".join(f"- {', '.join(each)}: {title}\n" for title, each in links.items())


def generated(name: str) -> dict[Path, str]:
    """The textbook module and the whole derivation of one model."""
    derivation = with_print_checked(derive((ROOT / "specs" / f"{name}.em").read_text("utf-8"), name, True))
    return {
        ROOT / "generated" / f"{name}.py": generate_textbook(derivation),
        ROOT / "generated" / f"{name}.tex": DerivationDocument(derivation).latex(steps=True, standalone=True),
    }


def write_gallery() -> None:
    (ROOT / "docs" / "gallery.md").write_text(gallery(), encoding="utf-8", newline="\n")


def write_generated() -> None:
    for name in HEADLINE:
        for path, text in generated(name).items():
            path.write_text(text, encoding="utf-8", newline="\n")


def write_pictures() -> None:
    """A page's picture is the file of that name that its examples save."""
    from examples import PAGES, run_examples

    for page in PAGES:
        if names := re.findall(r"!\[.*?\]\(pictures/(.*?)\)", page.read_text("utf-8")):
            with TemporaryDirectory() as folder, chdir(folder):
                shutil.copytree(ROOT / "specs", "specs")
                run_examples(page)
                for name in names:
                    shutil.copy(name, page.parent / "pictures")


PARTS = {"gallery": write_gallery, "generated": write_generated, "pictures": write_pictures}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
