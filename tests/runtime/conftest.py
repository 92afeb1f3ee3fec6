import numpy as np
import pytest
from numba.core.registry import cpu_target

cpu_target.target_context.refresh()  # or Numba could later take the stand-in below for np.empty


@pytest.fixture(autouse=True)
def fresh_memory_holds_nan(monkeypatch):
    """So that reading it fails every time, and not just now and then."""
    empty = np.empty

    def poisoned(*arguments, **options):
        array = empty(*arguments, **options)
        if array.dtype.kind == "f":
            array.fill(np.nan)
        return array

    monkeypatch.setattr(np, "empty", poisoned)
