"""Generated loops in plain Python, so that a test of many need not compile each."""

from inspect import unwrap
from types import FunctionType

import numpy as np

from symem.kernels import loops, scalars
from symem.runtime import functions
from symem.runtime.quadrature.conjugate import as_positive


def add_scores(coefficients, tile, score, adds):
    score[:] = coefficients @ tile + (score if adds else 0.0)


def add_totals(posterior, first, count, tile, totals):
    totals += posterior @ tile.T


STAND_INS = {
    **{name: unwrap(getattr(functions, name)) for name in ("safe_log", "safe_log1p", "sigmoid", "softplus")},
    "exp": np.exp,
    "any_exp": np.exp,
    "log": np.log,
    "larger": np.fmax,
    "floored": functions.floored,
    "finite": functions.finite,
    "as_positive": as_positive,
    "is_odd": scalars.is_odd.py_func,
    "TILE": 16,
    "SPAN": 16,
    "add_scores": add_scores,
    "add_totals": add_totals,
    "pointer_to": np.ravel,
    "on_stack": lambda: np.full(16, np.nan),
    "places_on_stack": lambda: np.full(16, 1 << 40),
    "has_runs": lambda places, count: places[0] == places[count // 2],
    "add_runs": lambda table, places, values, count: np.add.at(table, places[:count], values[:count]),
    "prefetch": lambda array, place: None,
    "one_by_one": lambda table, place: table[place],
    "add_in_any_order": lambda total, term: total + term,
    "select": lambda holds, first, second: np.float64(first if holds else second),
    "clipped": scalars.clipped.py_func,
    "in_a_line": lambda array: 8,
    "clipped_number": lambda index, size: int(min(index, size - 1)) if index > 0 else 0,
}


def interpret_loops(patch):
    patch.setattr(scalars, "SPAN", STAND_INS["SPAN"])
    patch.setattr(loops, "Kernel", lambda own, _: FunctionType(own.__code__, vars(scalars) | STAND_INS))
    patch.setattr(loops, "_kernel", loops._kernel.__wrapped__)
    patch.setattr(loops, "_call", loops.lru_cache(loops.Call))
