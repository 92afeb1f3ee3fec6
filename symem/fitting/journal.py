"""How far a search has come, for whoever keeps a record from which it can go on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from symem.runtime.layout import Arrays


@dataclass(frozen=True)
class Stage:
    """Of the start that has won the race."""

    params: Arrays
    history: list[float]
    converged: bool
    n_passes: int
    starts: int
    reached: int
    dropped: int
    earlier: list[Arrays]  # with a trace, the parameters at each entry of `history` but the last


class Journal(Protocol):
    saved: Stage | None  # by an earlier run

    def record(self, stage: Stage, is_last: bool) -> None: ...
