"""A Python name for each printed symbol. The spec's own names come first."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterable

from symem.algebra.nodes import Size, Tensor
from symem.render.formula import Letter, Symbol
from symem.render.greek import GREEK_NAMES


class Names:
    def __init__(self, reserved: Iterable[str], declared: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._names: dict[Hashable, str] = {}
        for name in declared:
            self.of(name)

    def of(self, key: Hashable, preferred: str = "") -> str:
        if key not in self._names:
            name = re.sub(r"\W", "_", unicodedata.normalize("NFKC", preferred or str(key)))
            name = name if name.isidentifier() else "_" + name.encode("ascii", "ignore").decode()
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def of_symbol(self, symbol: Symbol, prefix: str = "") -> str:
        if not isinstance(symbol.meaning, Tensor | Size):
            return self.of(symbol.letter, spelled(symbol.letter))
        name = symbol.meaning.name
        return self.of(name, prefix + spelled(symbol.letter) if name.startswith("#") else name)


def spelled(letter: Letter) -> str:
    stem = (
        (GREEK_NAMES | {"𝒩": "normal", "ϖ": "pi"}).get(letter.text, letter.text)
        + letter.suffix
        + "2" * letter.squared
    )
    return stem + "_tilde" * letter.tilde + "_hat" * letter.hat + "_prime" * letter.primes
