"""Derive the EM algorithm for a latent-variable model, print it, and run it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from symem.errors import DataError, NoFitError, SpecError, SymemError

if TYPE_CHECKING:
    from symem.api.comparison import compare
    from symem.api.fit import Fit
    from symem.api.loading import load_fit
    from symem.api.model import Model, load, parse
    from symem.api.selection import Selection, select

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "Fit",
    "Model",
    "NoFitError",
    "Selection",
    "SpecError",
    "SymemError",
    "compare",
    "load",
    "load_fit",
    "parse",
    "select",
]

# These need NumPy, so they are imported on first use.
_HOMES = {
    "compare": "comparison",
    "Fit": "fit",
    "load_fit": "loading",
    "Model": "model",
    "load": "model",
    "parse": "model",
    "Selection": "selection",
    "select": "selection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'symem' has no attribute {name!r}")
    return getattr(import_module(f"symem.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
