"""Building and rebuilding expressions, so that equal sums are equal trees and no index is captured."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cmp_to_key
from itertools import groupby, permutations, product

from sympy import Basic, Expr, Integer, Mul, S

from symem.algebra.nodes import (
    SYMMETRIC,
    Binder,
    Call,
    Element,
    Index,
    Serial,
    Size,
    call,
    free_indices,
    fresh_indices,
    in_order,
    is_call,
    is_condition,
    label,
    range_of,
    remembered,
)
from symem.runtime.axes import size_and_offset
from symem.runtime.layout import Axis

# A rule gives the simpler form of a call, or None. The modules beside this one fill the table.
Rule = Callable[..., Expr | None]
RULES: dict[str, Rule] = {}
MOST_PERMUTED = 4


def rule(name: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES[name] = function
        return function

    return register


@remembered
def apply(name: str, *operands: Expr | int) -> Expr:
    arguments = [Integer(operand) if isinstance(operand, int) else operand for operand in operands]
    simpler = RULES[name](*arguments) if name in RULES else None
    return call(name, *arguments) if simpler is None else simpler


def size_value(size: Axis) -> Expr:
    if not isinstance(size, str):
        return Integer(size)
    name, offset = size_and_offset(size)
    return Size(name) + offset


def part_of_product(factors: Sequence[Expr]) -> Expr:
    """Some factors of one product, in its order. They need none of the merging that makes SymPy slow."""
    return Mul._from_args(factors, True) if len(factors) > 2 else Mul(*factors)


def multiple(number: Expr, body: Expr) -> Expr:
    """number * body, likewise."""
    if number is S.One:
        return body
    if body.is_Mul and number.is_Rational and number and not any(factor.is_number for factor in body.args):
        return Mul._from_args((number, *body.args), True)
    return number * body


def rename(expr: Expr, names: Mapping[Index, Index]) -> Expr:
    """Free indices under other names, with no simplification."""
    return _renamed(expr, tuple((old, new) for old, new in names.items() if old != new))


@remembered
def _renamed(expr: Expr, pairs: tuple[tuple[Index, Index], ...]) -> Expr:
    free = free_indices(expr)
    pairs = tuple(pair for pair in pairs if pair[0] in free)
    if not pairs:
        return expr
    if isinstance(expr, Index):
        return pairs[0][1]
    arguments = [_renamed(argument, pairs) for argument in expr.args]
    if isinstance(expr, Element) and expr.tensor.domain.kind == SYMMETRIC:
        return element(expr, arguments[1:])
    return apply(expr.name, *arguments[1:]) if is_call(expr, "eq", "inv") else expr.func(*arguments)


def opened(binder: Binder, avoid: Iterable[Index] = ()) -> tuple[Expr, tuple[Index, ...]]:
    """The body, with free indices in place of the bound ones."""
    indices = fresh_indices((index.size for index in binder.indices), [*free_indices(binder), *avoid])
    return rename(binder.body, dict(zip(binder.indices, indices, strict=True))), indices


@remembered
def _next_serial(expr: Expr) -> int:
    if isinstance(expr, Index):
        return max(Serial.BOUND, expr.serial + 1)
    return max(map(_next_serial, expr.args), default=Serial.BOUND)


def _closed(name: str, body: Expr, indices: Sequence[Index]) -> Binder:
    first = _next_serial(body)
    bound = [Index(index.size, first + place) for place, index in enumerate(indices)]
    return Binder(label(name), rename(body, dict(zip(indices, bound, strict=True))), *bound)


def bind(name: str, body: Expr, indices: Sequence[Index]) -> Expr:
    return total(body, *indices) if name == "total" else _closed(name, body, indices)


def orderings(indices: Iterable[Index], expr: Expr) -> Iterable[tuple[Index, ...]]:
    """The indices sorted by size and by their uses in `expr`, in every order of those that are tied."""

    def rank(index: Index) -> tuple[str, list[tuple[str, int]]]:
        return str(index.size), sorted((name, axis) for used, name, axis in _uses(expr) if used == index)

    runs = [tuple(run) for _, run in groupby(sorted(in_order(indices), key=rank), key=rank)]
    choices = [permutations(run) if len(run) <= MOST_PERMUTED else [run] for run in runs]
    return (sum(choice, ()) for choice in product(*choices))


@remembered
def _uses(expr: Expr) -> tuple[tuple[Index, str, int], ...]:
    """Each index that stands directly on an axis of a tensor, with the tensor's name and that axis."""
    own = list(enumerate(expr.indices)) if isinstance(expr, Element) else []
    if own and expr.tensor.domain.kind == SYMMETRIC:  # the order of its last two says nothing
        own[-1] = own[-2][0], own[-1][1]
    direct = tuple((index, expr.tensor.name, axis) for axis, index in own if isinstance(index, Index))
    return direct + sum(map(_uses, expr.args), ())


def least(candidates: Iterable[Expr]) -> Expr:
    return min(candidates, key=cmp_to_key(Basic.compare))


@remembered
def total(body: Expr, *indices: Index) -> Expr:
    """The sum of `body` over `indices`."""
    body, indices = without_deltas(body, indices)
    number, body = body.as_coeff_Mul()
    if not indices or number == 0:
        return multiple(number, body)
    return multiple(number, least(_closed("total", body, order) for order in orderings(indices, body)))


def without_deltas(body: Expr, indices: Sequence[Index]) -> tuple[Expr, tuple[Index, ...]]:
    """Carry out the sums that need no arithmetic: over a Kronecker delta, or over an unused index."""
    return _without_deltas(body, tuple(indices))


@remembered
def _without_deltas(body: Expr, indices: tuple[Index, ...]) -> tuple[Expr, tuple[Index, ...]]:
    factors = [_plain(factor) for factor in Mul.make_args(body)]
    for factor in factors:
        for index, other in _equated(factor):
            if index not in indices or index in free_indices(other):
                continue
            rest = Mul(*(kept for kept in factors if kept != factor))
            if _may_stand_for(index, other, rest):
                return without_deltas(substitute(rest, {index: other}), [i for i in indices if i != index])
    used = free_indices(body)
    repeats = [size_value(index.size) for index in indices if index not in used]
    is_as_given = not repeats and tuple(factors) == Mul.make_args(body)
    product = part_of_product(factors) if is_as_given else Mul(*factors, *repeats)
    return product, tuple(index for index in indices if index in used)


def _may_stand_for(index: Index, other: Expr, rest: Expr) -> bool:
    """`other` must lie on the axis. If it is data or a latent, it stays out of `rest`: that is indexing."""
    if other.is_Integer:
        return isinstance(index.size, str) or other < index.size  # the layout's limits see to a named size
    return range_of(other) == index.size and (isinstance(other, Index) or index not in free_indices(rest))


def _plain(factor: Expr) -> Expr:
    """A power of a condition is the condition."""
    base, exponent = factor.as_base_exp()
    return base if exponent.is_Integer and exponent.p > 1 and is_condition(base) else factor


def _equated(factor: Expr) -> list[tuple[Expr, Expr]]:
    return [factor.operands, factor.operands[::-1]] if is_call(factor, "eq") else []


def rebuilt(expr: Expr, change: Callable[[Expr], Expr], avoid: Iterable[Index] = ()) -> Expr:
    """`expr` with `change` applied to each child, simplified again."""
    if isinstance(expr, Binder):
        body, indices = opened(expr, avoid)
        changed = change(body)
        return expr if changed == body else bind(expr.name, changed, indices)
    head = 1 if isinstance(expr, Call | Element) else 0
    children = tuple(map(change, expr.args[head:]))
    if children == expr.args[head:]:
        return expr
    if isinstance(expr, Call):
        return apply(expr.name, *children)
    return element(expr, children) if isinstance(expr, Element) else expr.func(*children)


def element(like: Element, indices: Sequence[Expr]) -> Expr:
    """Another element of the same tensor; a table read at numbers is a number."""
    entry = like.tensor.values
    if like.tensor.domain.kind == SYMMETRIC and indices[-2].compare(indices[-1]) > 0:
        indices = (*indices[:-2], indices[-1], indices[-2])
    if entry is not None and all(index.is_Integer for index in indices):
        for index in indices:
            entry = entry[min(max(int(index), 0), len(entry) - 1)]  # a guard excludes what is out of range
        return entry
    return Element(like.tensor, *indices)


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replace free indices, or whole subexpressions, all at once."""
    taken = frozenset().union(*map(free_indices, [*values, *values.values()]))
    only_indices = all(isinstance(key, Index) for key in values)

    def visit(node: Expr) -> Expr:
        if node in values:
            return values[node]
        if not node.args or (only_indices and free_indices(node).isdisjoint(values)):
            return node
        return rebuilt(node, visit, taken)

    return visit(expr)


def rewrite(
    expr: Expr, change: Callable[[Expr], Expr], within: Callable[[Expr], object], brings: Iterable[Index] = ()
) -> Expr:
    """Apply `change`, which may bring in indices, to every node for which `within` holds, children first."""
    taken = [*free_indices(expr), *brings]

    def visit(node: Expr) -> Expr:
        return change(rebuilt(node, visit, taken)) if node.args and within(node) else node

    return visit(expr)


@remembered
def canonical(expr: Expr) -> tuple[Expr, tuple[Index, ...]]:
    """A form shared by all that differ only in the names of free indices; and those indices, in its order."""
    forms: dict[Expr, tuple[Index, ...]] = {}
    for order in orderings(free_indices(expr), expr):
        standard = fresh_indices(index.size for index in order)
        forms.setdefault(rename(expr, dict(zip(order, standard, strict=True))), order)
    form = least(forms)
    return form, forms[form]
