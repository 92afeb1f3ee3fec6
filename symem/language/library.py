"""The built-in distributions, which are written in the spec language."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from symem.language import syntax
from symem.language.parser import parse_spec


@cache
def builtin_distributions() -> tuple[syntax.Distribution, ...]:
    path = Path(__file__).with_name("distributions.em")
    return parse_spec(path.read_text(encoding="utf-8"), path.name).distributions
