"""The random functions from which a distribution's `draw` line is written."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from symem.runtime.layout import Array
from symem.simulation.functions import FUNCTIONS, operate
from symem.simulation.sparsity import from_cells, normalized
from symem.simulation.terms import Frame, Term, Value, apply, as_whole, constant, with_rank


def random_functions(rng: np.random.Generator) -> dict[str, Callable[..., Term]]:
    def coded(method: str, *arguments: Term, whole: bool = False) -> Term:
        code = f"{{}}.{method}({', '.join(['argument({})'] * len(arguments))})"
        return _elementwise(getattr(rng, method), *arguments, whole=whole).coded(code, rng, *arguments)

    return {
        "uniform": partial(_standard, rng, "random"),
        "normal": partial(_standard, rng, "standard_normal"),
        "exponential": partial(_standard, rng, "standard_exponential"),
        "gamma": lambda shape: coded("standard_gamma", shape),
        "beta": lambda a, b: coded("beta", a, b),
        "wald": lambda shape: coded("wald", constant(1.0), shape),
        "von_mises": lambda kappa: _elementwise(rng.vonmises, constant(0.0), kappa),
        "poisson": lambda rate: coded("poisson", rate, whole=True),
        "binomial": partial(_binomial, rng),
        "choice": partial(_choice, rng),
        "multinomial": partial(_multinomial, rng),
        "dirichlet": partial(_dirichlet, rng),
        "wishart": partial(_wishart, rng),
    }


def _standard(rng: np.random.Generator, method: str, *sizes: Term) -> Term:
    draw, shape = getattr(rng, method), tuple(int(size.value) for size in sizes)
    term = Term(lambda frame: draw(frame.shape + shape or None), shape, False, prod(shape))
    return term.coded(f"{{}}.{method}({shape or ''})", rng)


def _elementwise(draw: Callable[..., Value], *arguments: Term, whole: bool = False) -> Term:
    shape = np.broadcast_shapes(*(argument.shape for argument in arguments))
    runs = [with_rank(argument, len(shape)).run for argument in arguments]
    width = max(prod(shape), *(argument.width for argument in arguments))
    return Term(
        lambda frame: draw(*[run(frame) for run in runs], frame.shape + shape or None), shape, whole, width
    )


def _binomial(rng: np.random.Generator, trials: Term, p: Term) -> Term:
    """A mixture of probabilities may pass 1 by rounding."""
    return _elementwise(rng.binomial, as_whole(trials), apply(lambda p: np.minimum(p, 1), p), whole=True)


def first_above(table: Array, rows: tuple[Array, ...], levels: Array) -> Array:
    """For each level, the first place in its row of `table` whose entry is higher, or else the last place."""
    low, high = np.zeros(len(levels), np.intp), np.full(len(levels), table.shape[-1] - 1)
    for _ in range((table.shape[-1] - 1).bit_length()):
        middle = (low + high) >> 1
        above = table[(*rows, middle)] > levels
        low, high = np.where(above, low, np.minimum(middle + 1, high)), np.where(above, middle, high)
    return low


def _choice(rng: np.random.Generator, shares: Term) -> Term:
    cumulative = apply(lambda p: (sums := p.cumsum(-1)) / sums[..., -1:], shares, code="normalize({}, True)")
    table, indices = cumulative.table, cumulative.view.indices if cumulative.view else []
    row = cumulative.run

    def run(frame: Frame) -> Value:
        if not frame.shape:
            return row(frame).searchsorted(rng.random(), "right")
        if table is None:
            return first_above(cumulative.each(frame), (np.arange(frame.turns),), rng.random(frame.turns))
        return first_above(table, tuple(index.run(frame) for index in indices), rng.random(frame.turns))

    def among_cells(matrix: Any, rows: Array) -> Array:
        sums = np.append(0, matrix.data.cumsum())
        first, stop = matrix.indptr[rows], matrix.indptr[rows + 1]
        levels = sums[first] + rng.random(len(rows)) * (sums[stop] - sums[first])
        return matrix.indices[np.minimum(sums.searchsorted(levels, "right"), stop) - 1].astype(np.intp)

    dense = Term(run, (), True, shares.width).coded("first_above({}, {}.random())", cumulative, rng)
    return from_cells(dense, shares.filled and normalized(shares.filled), among_cells)


def _multinomial(rng: np.random.Generator, total: Term, shares: Term) -> Term:
    trials, exact = as_whole(total), apply(lambda p: p / p.sum(-1, keepdims=True), shares)
    return Term(
        lambda frame: rng.multinomial(trials.each(frame), exact.run(frame)),
        shares.shape,
        True,
        max(prod(shares.shape), shares.width),
    )


def _dirichlet(rng: np.random.Generator, alpha: Term) -> Term:
    def log_gamma(shape: Array, size: tuple[int, ...]) -> Array:
        """A gamma variate of a small shape would itself underflow."""
        return np.log(rng.standard_gamma(shape + 1, size)) - rng.standard_exponential(size) / shape

    return FUNCTIONS["softmax"](_elementwise(log_gamma, alpha))


def _wishart(rng: np.random.Generator, df: Term, size: Term) -> Term:
    """With the identity as its scale, by Bartlett's decomposition."""
    squares = _elementwise(rng.chisquare, operate("-", df, constant(np.arange(int(size.value)))))
    below = apply(partial(np.tril, k=-1), _standard(rng, "standard_normal", size, size))
    root = operate("+", below, FUNCTIONS["diag"](FUNCTIONS["sqrt"](squares)))
    return apply(lambda lower: lower @ lower.mT, root)
