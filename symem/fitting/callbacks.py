"""Handing each iteration to the user's function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from symem.errors import SymemError
from symem.runtime.layout import Arrays


class CallbackError(Exception):
    """Carries the user's own exception past the handlers that explain those of a generated module."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def errors_of_callback() -> Iterator[None]:
    try:
        yield
    except CallbackError as carrier:
        raise carrier.error from None


@dataclass
class Callback:
    function: Callable[[int, dict[str, Any], float], object]
    calls: int = 0

    def __post_init__(self) -> None:
        if not callable(self.function):
            cause = f"callback must be a function, not {type(self.function).__name__}"
            raise SymemError(cause, "it is called as callback(iteration, params, objective)")

    def catch_up(self, trace: Sequence[Arrays], history: Sequence[float]) -> None:
        """Calls the function on a copy of each entry that it has not seen."""
        for iteration in range(self.calls, len(trace)):
            self.calls += 1
            params = {name: np.array(x) if np.ndim(x) else float(x) for name, x in trace[iteration].items()}
            try:
                self.function(iteration, params, history[iteration])
            except Exception as error:
                raise CallbackError(error) from None
