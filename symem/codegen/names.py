"""Python names for what a spec names. A spec's own name is kept wherever Python and the runtime allow."""

from __future__ import annotations

import builtins
import keyword
import unicodedata
from collections.abc import Iterable

from symem.codegen.bundling import runtime_namespace

ARGUMENTS = ("data", "params", "anchor", "stats", "free", "block", "saved", "kind", "softness")
PUBLIC = ("DOMAINS", "FITTER", "LAYOUT", "NOTES", "e_step", "m_step", "fit", "prepare", "held")


def identifier(name: str) -> str:
    letters = (
        letter if f"a{letter}".isidentifier() else "_" for letter in unicodedata.normalize("NFKC", name)
    )
    plain = "_".join(filter(None, "".join(letters).split("_")))
    return plain if plain.isidentifier() else f"v{plain}"


class Names:
    """The names of one scope. `wanted` are served first, so that no temporary takes one."""

    def __init__(self, wanted: Iterable[str] = ()) -> None:
        self.taken = {*ARGUMENTS, *PUBLIC, *runtime_namespace(), *keyword.kwlist, *vars(builtins)}
        self.reserved = {name: self.new(name) for name in wanted}

    def new(self, hint: str) -> str:
        base = identifier(hint)
        candidates = (base if n == 1 else f"{base}_{n}" for n in range(1, len(self.taken) + 2))
        if keyword.iskeyword(base) and f"{base}_" not in self.taken:
            candidates = (f"{base}_" for _ in range(1))
        name = next(candidate for candidate in candidates if candidate not in self.taken)
        self.taken.add(name)
        return name
