"""Running the text of a generated module."""

from __future__ import annotations

import linecache
import sys
from hashlib import sha256
from types import ModuleType

from symem.runtime.fitter import Fitter


def load_module(source: str) -> ModuleType:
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
    return load_module(code).FITTER
