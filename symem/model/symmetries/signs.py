"""Which parameters must change sign with a continuous latent, as equations modulo 2.

The sign of a product is that of its factors together, the parts of a sum must all change sign or all keep
it, and a log density must keep it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from sympy import Expr, Mul

from symem.algebra.construct import apply, opened, substitute
from symem.algebra.nodes import (
    Binder,
    Element,
    Index,
    Tensor,
    elements,
    free_indices,
    has_unknowns,
    is_call,
    is_condition,
    is_local,
    range_of,
    remembered,
    tensors,
    walk,
)
from symem.model.factors import Factor, Model
from symem.model.formulas import formula_of
from symem.runtime.layout import Axis
from symem.runtime.symmetries import Parity, Symmetries

MOST_CASES = 64


class Sign(NamedTuple):
    """Where the conditions hold, an expression changes sign if an odd number of the cells do."""

    cells: frozenset[Element] = frozenset()
    conditions: frozenset[Expr] = frozenset()

    def __xor__(self, other: Sign) -> Sign:
        return Sign(self.cells ^ other.cells, self.conditions | other.conditions)


def find_signs(model: Model, factors: Sequence[Factor]) -> Symmetries:
    latents = [latent for latent in model.of_role("latent") if _is_signed(latent)]
    if not latents:
        return Symmetries()
    contexts = {latent: _context(model, factors, latent) for latent in latents}
    found = [parity for factor in factors for parity in _parities(model, factor, contexts)]
    shapes = {
        latent.name: (
            *(each.domain.size or 0 for each in contexts[latent]),
            *(size for size in latent.shape if size not in model.split_axes),
        )
        for latent in latents
    }
    parities, even = _without_even(found)
    signs = {name: shape for name, shape in shapes.items() if name not in even}
    slopes = _slopes(factors, even)
    return Symmetries(signs=signs, parities=parities, slopes=slopes) if signs and slopes else Symmetries()


def _is_signed(tensor: Tensor) -> bool:
    return tensor.role in ("param", "latent") and tensor.domain.low < 0 < tensor.domain.high


@remembered
def _has_signed(expr: Expr) -> bool:
    return any(map(_is_signed, tensors(expr)))


class Equations:
    """Those of one factor. Each is a Sign that must not change."""

    def __init__(self, factor: Factor) -> None:
        self.found: list[Sign] = []
        self.taken: list[Index] = list(factor.plates)
        self.keep(factor.value, _conditions(factor.guard))

    def keep(self, expr: Expr, where: frozenset[Expr]) -> list[Sign]:
        for part in expr.args if expr.is_Add else [expr]:
            self.found += self.cases(part, where)
        return [Sign(conditions=where)]

    def cases(self, expr: Expr, where: frozenset[Expr]) -> list[Sign]:
        """The sign of `expr`. It is 0 where the conditions of no case hold."""
        if not _has_signed(expr):
            return [] if expr == 0 else [Sign(conditions=where | _conditions(expr))]
        if isinstance(expr, Element):
            return [Sign(frozenset([expr]), where)]
        if expr.is_Add:
            return self._alike([case for part in expr.args for case in self.cases(part, where)], where)
        if expr.is_Mul:
            where |= _conditions(expr)
            cases = [Sign(conditions=where)]
            for factor in expr.args:
                own = self.cases(factor, where)
                own = own if len(own) * len(cases) <= MOST_CASES else self.keep(factor, where)
                cases = [first ^ second for first, second in product(cases, own)]
            return cases
        if is_call(expr, "if", "pick"):
            selector, *options = expr.operands
            tests = [apply("eq", selector, place) for place in range(len(options))]
            tests = [selector, apply("not", selector)] if expr.name == "if" else tests
            pairs = zip(tests, options, strict=True)
            return [case for test, option in pairs for case in self.cases(option, where | _conditions(test))]
        if is_call(expr, "inv"):
            body, axes = self._opened(expr.operands[0])
            return self.cases(substitute(body, dict(zip(axes, expr.operands[1:], strict=True))), where)
        if is_call(expr, "total", "matrix"):
            return self.cases(self._opened(expr)[0], where)
        is_power = expr.is_Pow and expr.exp.is_Integer
        if is_power or is_call(expr, "sin", "sign", "cos", "abs", "logdet"):
            cases = self.cases(expr.base if is_power else expr.operands[0], where)
            is_odd = expr.exp.is_odd if is_power else expr.name in ("sin", "sign")
            return cases if is_odd else [Sign(conditions=where)]
        for part in [self._opened(expr)[0]] if isinstance(expr, Binder) else expr.args:
            self.keep(part, where)
        return [Sign(conditions=where)]

    def _opened(self, binder: Binder) -> tuple[Expr, tuple[Index, ...]]:
        body, indices = opened(binder, self.taken)
        self.taken += indices
        return body, indices

    def _alike(self, cases: list[Sign], where: frozenset[Expr]) -> list[Sign]:
        cases = list(dict.fromkeys(cases))
        if always := [case for case in cases if case.conditions == where]:
            simplest = min(always, key=lambda case: len(case.cells))
            self.found += [case ^ simplest for case in cases]
            return [simplest]
        self.found += [first ^ second for first, second in combinations(cases, 2)]
        return cases


def _conditions(expr: Expr) -> frozenset[Expr]:
    """Where a product is not 0, as far as its conditions and its tables of numbers tell."""
    factors = [factor for factor in Mul.make_args(expr) if not (factor.is_number or has_unknowns(factor))]
    return frozenset(
        factor
        for factor in factors
        if is_condition(factor) or (isinstance(factor, Element) and not is_local(factor))
    )


def _context(model: Model, factors: Sequence[Factor], latent: Tensor) -> list[Tensor]:
    """The finite variables, such as a row's component, for each value of which a latent has its own sign."""
    levels: list[tuple[Axis, ...]] = [(axis,) for axis in model.split_axes]
    if latent.shape[:1] not in levels:
        return []
    depth, found = levels.index(latent.shape[:1]), []
    for factor in factors:
        rows = {cell.indices[0] for cell in factor.elements if cell.tensor == latent}
        if len(rows) > 1:  # the steps of a chain share their sign
            depth = levels.index(latent.shape[:1]) - 1
        if rows:
            choosing = [factor.guard, *elements(factor.value, _is_signed)]
            found += [cell.tensor for expr in choosing for cell in elements(expr)]
            found += [cell.tensor for cell in factor.elements if cell.tensor.role == "latent"]
    return [each for each in dict.fromkeys(found) if each.domain.finite and each.shape in levels[: depth + 1]]


def _parities(model: Model, factor: Factor, contexts: dict[Tensor, list[Tensor]]) -> Iterator[Parity]:
    def places(cell: Element) -> tuple[Expr, ...]:
        if cell.tensor not in contexts:
            return cell.indices
        read = {found.tensor: found for found in factor.elements}
        outer = [read.get(each, each[Index(each.shape[0], 0)]) for each in contexts[cell.tensor]]
        pairs = zip(cell.indices, cell.tensor.shape, strict=True)
        return (*outer, *(place for place, size in pairs if size not in model.split_axes))

    for sign in dict.fromkeys(Equations(factor).found):
        cells: set[tuple[Tensor, tuple[Expr, ...]]] = set()
        for cell in sign.cells:
            cells ^= {(cell.tensor, places(cell))}
        if not cells:
            continue
        ordered = sorted(cells, key=str)
        # What the rows choose may take any value.
        variables: dict[Expr, Axis] = {}
        for tensor, own in ordered:
            for axis, place in enumerate(own):
                sizes = {leaf: range_of(leaf) for leaf in _leaves(place)}
                is_known = None not in sizes.values() and formula_of(place, list(sizes)) is not None
                variables |= sizes if is_known else {place: tensor.shape[axis - len(own)]}
        conditions = sorted(sign.conditions, key=str)
        for condition in conditions:
            inner = [index for index in free_indices(condition) if index.size not in model.split_axes]
            variables |= {index: index.size for index in sorted(inner, key=str) if not is_local(condition)}
        indices = list(variables)
        known = [test for each in conditions if (test := formula_of(each, indices)) is not None]
        yield Parity(
            tuple(variables.values()),
            tuple(
                ("element", tensor.name, *(formula_of(place, indices) for place in own))
                for tensor, own in ordered
            ),
            ("*", *known) if known else 1,
        )


def _leaves(place: Expr) -> Iterator[Expr]:
    if isinstance(place, Index) or (isinstance(place, Element) and place.tensor.role in ("data", "latent")):
        yield place
    else:
        for part in place.args:
            yield from _leaves(part)


def _without_even(parities: Sequence[Parity]) -> tuple[tuple[Parity, ...], set[str]]:
    """Leaves out the variables of which no element can change sign, and names them."""
    even: set[str] = set()
    while True:
        parities = [
            Parity(parity.sizes, cells, parity.where)
            for parity in parities
            if (cells := tuple(cell for cell in parity.cells if cell[1] not in even))
        ]
        alone = [parity.cells[0] for parity in parities if len(parity.cells) == 1 and parity.where == 1]
        whole = {name for _, name, *places in alone if places == [("index", k) for k in range(len(places))]}
        if not whole:
            return tuple(dict.fromkeys(parities)), even
        even |= whole


def _slopes(factors: Sequence[Factor], even: set[str]) -> tuple[tuple[str, ...], ...]:
    """In the distributions of data, then of other latents, then of the latent itself."""
    ranks: tuple[dict[str, None], ...] = ({}, {}, {})
    for factor in factors:
        drawn = (
            None if factor.target is None or factor.target.tensor.role != "latent" else factor.target.tensor
        )
        for node in filter(lambda node: node.is_Mul, walk(factor.value)):
            latents = {t for t in tensors(node) if t.role == "latent" and _is_signed(t)}
            coefficient = Mul(*(part for part in node.args if latents.isdisjoint(tensors(part))))
            for cell in elements(coefficient, _is_signed) if latents else ():
                if not cell.tensor.domain.symmetric and cell.tensor.name not in even:
                    ranks[0 if drawn is None else 1 if latents != {drawn} else 2][cell.tensor.name] = None
    return tuple(tuple(rank) for rank in ranks if rank)
