"""What a user can ask of a fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Integral, Real

from symem.errors import SymemError
from symem.fitting.callbacks import Callback
from symem.runtime.em.driver import DEFAULT_MAX_ITER, STOPPING_RULES
from symem.runtime.layout import Arrays

MOST_RESTARTS = 100_000


@dataclass(frozen=True)
class Options:
    init: Arrays = field(default_factory=dict)  # already checked; may cover only some parameters
    fixed: Arrays = field(default_factory=dict)  # already checked; NaN where free
    max_iter: int | None = None
    tol: float | None = None
    stop: str = "loglik"
    accelerate: bool = True
    restarts: int | None = None  # how many starts; None leaves it to the search
    seed: int | None = 0  # None is the default seed too
    progress: bool = False
    trace: bool = False
    callback: Callback | None = None  # needs `trace`
    batch_size: int | None = None  # rows, for online EM

    def __post_init__(self) -> None:
        _check_whole("max_iter", self.max_iter, 0)
        _check_whole("restarts", self.restarts, 0)
        _check_whole("batch_size", self.batch_size, 1)
        _check_whole("seed", self.seed, 0)
        if self.restarts is not None and self.restarts > MOST_RESTARTS:
            raise SymemError(f"{self.restarts} restarts are too many", f"ask for at most {MOST_RESTARTS}")
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < math.inf):
            raise SymemError(
                f"tol must be a number that is 0 or more, not {self.tol!r}",
                "leave it out, and the fit ends within 0.01 of the maximum",
            )
        if self.stop not in STOPPING_RULES:
            raise SymemError(f"there is no stopping rule {self.stop!r}", f"use {', '.join(STOPPING_RULES)}")

    @property
    def cap(self) -> int:
        return DEFAULT_MAX_ITER if self.max_iter is None else int(self.max_iter)


def _check_whole(name: str, value: object, least: int) -> None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least
    ):
        raise SymemError(
            f"{name} must be a whole number that is {least} or more, not {value!r}",
            "leave it out for the default",
        )
