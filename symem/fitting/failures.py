"""A generated module knows nothing of symem, so its complaints are built-in exceptions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from symem.errors import DataError, NoFitError, SymemError
from symem.fitting.memory import memory_limit


@contextmanager
def running_module(way_to_save_memory: Callable[[], str] | None = None) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except ValueError as error:
        raise DataError(str(error)) from error
    except ArithmeticError as error:
        raise NoFitError(str(error)) from error
    except MemoryError as error:
        raise out_of_memory(error, way_to_save_memory() if way_to_save_memory else "") from error


def out_of_memory(error: MemoryError, remedy: str = "") -> SymemError:
    limit = memory_limit()
    return SymemError(
        f"there is not enough memory ({limit}){f': {error}' if str(error) else ''}",
        f"{remedy or 'work on less at a time'}, or {limit.remedy}",
    )
