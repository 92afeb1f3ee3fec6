"""Compiled stand-ins for the innermost functions of the runtime. They know no model."""

from collections.abc import Callable
from typing import Any


def replacements() -> dict[str, Callable[..., Any]]:
    """Map names in the runtime to compiled functions that give the same numbers, to rounding."""
    return {}
