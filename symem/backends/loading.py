"""Running the text of a generated module."""

from __future__ import annotations

import linecache
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from hashlib import sha256
from types import ModuleType
from typing import Any

from symem.runtime.axes import extent
from symem.runtime.fitter import Fitter

LOOPS_HEADING = (
    "\n\n# Some of those functions again, with compiled loops. The library takes these for large data.\n"
)


def load_module(source: str, with_loops: bool = False) -> ModuleType:
    source = source if with_loops else source.partition(LOOPS_HEADING)[0]
    name = f"symem_generated_{sha256(source.encode()).hexdigest()[:16]}"
    module, file = ModuleType(name), f"<{name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # for tracebacks
    sys.modules[name] = module  # dataclasses look their module up
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        del sys.modules[name]
    return module


def load_fitter(code: str) -> Fitter:
    fitter = load_module(code).FITTER
    return _kind_with_loops(fitter.__class__)(**vars(fitter), code=code) if LOOPS_HEADING in code else fitter


@dataclass(frozen=True)
class FitterWithLoops(Fitter):
    """That of a module which has a second version of its routines."""

    code: str = field(default="", repr=False)

    def in_loops(self, sizes: Mapping[Any, int]) -> Fitter:
        """The second version, unless these sizes favour matrix products. This imports Numba."""
        module = _with_loops(self.code)
        counts = (
            (math.prod(extent(axis, sizes) for axis in axes), most)
            for axes, most in module.LOOP_LIMITS.items()
        )
        return module.FITTER if all(count <= most for count, most in counts) else self


@cache
def _kind_with_loops(kind: Any) -> type[FitterWithLoops]:
    """A module's own kind of fitter keeps its methods."""
    return dataclass(frozen=True)(type(kind.__name__, (FitterWithLoops, kind), {}))


@lru_cache(maxsize=32)
def _with_loops(code: str) -> ModuleType:
    return load_module(code, with_loops=True)
