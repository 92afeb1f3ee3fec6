"""A generated module knows nothing of symem, so its complaints are built-in exceptions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from symem.errors import DataError, NoFitError, SymemError


@contextmanager
def running_module() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except ValueError as error:
        raise DataError(str(error)) from error
    except ArithmeticError as error:
        raise NoFitError(str(error)) from error
    except MemoryError as error:
        raise out_of_memory(error) from error


def out_of_memory(error: MemoryError) -> SymemError:
    return SymemError(
        f"there is not enough memory{f': {error}' if str(error) else ''}",
        "check the sizes, and that no column of identifiers or measurements is read as a category",
    )
