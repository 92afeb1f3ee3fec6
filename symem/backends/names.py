"""Python names for what a spec names. A spec's own name is kept wherever Python and the runtime allow."""

from __future__ import annotations

import builtins
import keyword
import unicodedata
from collections.abc import Iterable, Set
from itertools import chain, count

from symem.backends.bundling import runtime_namespace

ARGUMENTS = (
    "data",
    "params",
    "anchor",
    "stats",
    "free",
    "block",
    "saved",
    "recall",
    "kind",
    "softness",
    "penalty",
)
PUBLIC = (
    "DOMAINS",
    "FITTER",
    "LAYOUT",
    "e_step",
    "m_step",
    "fit",
    "prepare",
    "held",
    "in_one_loop",
    "compact",
    "LOOP_LIMITS",
)


def identifier(name: str) -> str:
    normal = unicodedata.normalize("NFKC", name)
    letters = (letter if f"a{letter}".isidentifier() else "_" for letter in normal)
    plain = "_".join(filter(None, "".join(letters).split("_")))
    return plain if plain.isidentifier() else f"v{plain}"


class Names:
    """The names of one scope. `wanted` are served first, so that no temporary takes one."""

    def __init__(self, wanted: Iterable[str] = ()) -> None:
        self.taken = {*ARGUMENTS, *PUBLIC, *runtime_namespace(), *keyword.kwlist, *vars(builtins)}
        self.reserved = {name: self.new(name) for name in wanted}

    def new(self, hint: str) -> str:
        base = identifier(hint)
        first = f"{base}_" if keyword.iskeyword(base) else base
        candidates = chain([first], (f"{base}_{number}" for number in count(2)))
        name = next(candidate for candidate in candidates if candidate not in self.taken)
        self.taken.add(name)
        return name

    def avoid(self, names: Set[str]) -> None:
        """Give out none of these, even if it was wanted: the scope reads them from outside."""
        self.taken |= names
        self.reserved = {wanted: name for wanted, name in self.reserved.items() if name not in names}
