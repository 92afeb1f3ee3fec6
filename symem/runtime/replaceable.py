"""Functions that a compiled kernel may stand in for, during a pass over the blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

Kernels = Mapping[str, Callable[..., Any]]  # by the name of the function that each stands in for
ACTIVE_KERNELS: ContextVar[Kernels | None] = ContextVar("kernels", default=None)


def replaceable(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__

    @wraps(function)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        kernels = ACTIVE_KERNELS.get()
        return (kernels.get(name, function) if kernels else function)(*arguments, **options)

    return dispatch


def with_kernels(kernels: Kernels | None, function: Callable[..., Any], *arguments: Any) -> Any:
    token = ACTIVE_KERNELS.set(kernels)
    try:
        return function(*arguments)
    finally:
        ACTIVE_KERNELS.reset(token)
