"""The seed that a user gives."""

from typing import Any

import numpy as np

from symem.fitting.options import Options


def checked_seed(seed: Any) -> int:
    return Options(seed=seed).seed or 0


def generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, np.random.Generator | np.random.SeedSequence):
        return np.random.default_rng(seed)
    return np.random.default_rng(checked_seed(seed))
