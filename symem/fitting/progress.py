"""A progress bar on standard error, for long fits at a terminal."""

from __future__ import annotations

import sys
import time
from typing import Any

from symem.runtime.layout import Arrays

PATIENCE_S = 2.0


class Progress:
    """An observer of iterations. It shows nothing, and imports nothing, until a fit proves long."""

    def __init__(self, wanted: bool, patience: float = PATIENCE_S) -> None:
        self.due = time.monotonic() + patience if wanted and sys.stderr and sys.stderr.isatty() else None
        self.count = 0
        self.bar: Any = None

    def __call__(self, iteration: int, params: Arrays, objective: float) -> None:
        self.count += 1
        if self.bar is not None:
            self.bar.set_postfix_str(
                f"objective {objective:.3f}; Ctrl-C keeps the best so far", refresh=False
            )
            self.bar.update()
        elif self.due is not None and time.monotonic() >= self.due:
            from tqdm import tqdm

            self.bar = tqdm(desc="fitting", unit=" iterations", initial=self.count, leave=False)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()
