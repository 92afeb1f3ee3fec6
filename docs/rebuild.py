"""Rebuilds generated/ and docs/gallery.md from specs/. Run it as `python docs/rebuild.py`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from symem.maximization.derivation import Derivation
from symem.pipeline import derive, generate_textbook, with_print_checked
from symem.render.document import DerivationDocument, updates_markdown

ROOT = Path(__file__).resolve().parents[1]
HEADLINE = ("three_coin", "normal", "gmm_1d", "gmm_diag", "gmm", "hmm_categorical", "gmm_hmm")
INTRODUCTION = """\
# Gallery

Each bundled model's spec, and the updates that symem derives from it. γ and ξ are posterior probabilities,
𝔼 is a posterior expectation, and indices count from 1. `symem derive NAME` adds the E-step that defines them,
and `--steps` gives the whole argument. [Derivations](derivations.md) explains the notation.

`python docs/rebuild.py` writes this page.
"""


def derived(name: str, check: bool) -> Derivation:
    return derive((ROOT / "specs" / f"{name}.em").read_text(encoding="utf-8"), name, check)


def bundled() -> list[str]:
    others = sorted(path.stem for path in (ROOT / "specs").glob("*.em") if path.stem not in HEADLINE)
    return [*HEADLINE, *others]


def gallery(derivations: Mapping[str, Derivation]) -> str:
    pages = [INTRODUCTION, " ·\n".join(f"[{name}](#{name})" for name in derivations) + "\n"]
    for name, derivation in derivations.items():
        spec = derivation.model.declarations.spec.source.text.strip()
        pages.append(f"## {name}\n\n```\n{spec}\n```\n\n{updates_markdown(derivation)}")
    return "\n".join(pages)


def generated(name: str) -> dict[Path, str]:
    """The textbook module and the whole derivation of one model."""
    derivation = with_print_checked(derived(name, check=True))
    return {
        ROOT / "generated" / f"{name}.py": generate_textbook(derivation),
        ROOT / "generated" / f"{name}.tex": DerivationDocument(derivation).latex(steps=True, standalone=True),
    }


def main() -> None:
    files = {ROOT / "docs" / "gallery.md": gallery({name: derived(name, check=False) for name in bundled()})}
    for name in HEADLINE:
        files |= generated(name)
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
