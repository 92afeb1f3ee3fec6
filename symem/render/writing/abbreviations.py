"""Letters for the parts that long formulas repeat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from sympy import Expr

from symem.algebra.construct import canonical
from symem.algebra.nodes import Binder, Element, Tensor, call, calls, elements, is_call, node_count, range_of
from symem.algebra.terms import Term
from symem.render.writing.notation import Notation
from symem.runtime.layout import Domain, Variable

LEAST_SAVING = 12  # nodes, for a letter to be worth its definition
LETTERS = "a b c d e h k p q A B D H R S"


def abbreviated(
    sums: Sequence[Sequence[Term]], notation: Notation
) -> tuple[list[tuple[Element, Expr]], list[list[Term]]]:
    """Definitions, each after those that it reads, and the sums in their letters."""
    definitions: list[tuple[Element, Expr]] = []
    bodies = [term.body for terms in sums for term in terms]
    while form := _most_repeated([*bodies, *(value for _, value in definitions)]):
        indices = canonical(form)[1]
        shape = tuple(index.size for index in indices)
        tensor = Tensor(Variable(f"#part {len(definitions)}", "scalar", shape, Domain("real")))

        def named(expr: Expr) -> Expr:
            own = ((part, *canonical(_bracketed(part))) for part in _parts(expr))
            return expr.xreplace({part: tensor[at] for part, other, at in own if other == form})  # noqa: B023

        bodies = list(map(named, bodies))
        definitions = [(symbol, named(value)) for symbol, value in definitions]
        definitions.insert(0, (tensor[indices], form.operands[0] if is_call(form, "group") else form))
    definitions = _in_order(definitions)
    letters = {
        s.tensor: notation.invent(("part", s, value), s.tensor.shape, LETTERS) for s, value in definitions
    }
    rest = (body.xreplace(letters) for body in bodies)
    lettered = [(symbol.xreplace(letters), value.xreplace(letters)) for symbol, value in definitions]
    return lettered, [[Term(next(rest), term.indices) for term in terms] for terms in sums]


def _most_repeated(formulas: Sequence[Expr]) -> Expr | None:
    uses = Counter(canonical(_bracketed(part))[0] for formula in formulas for part in _parts(formula))
    savings = {form: (count - 1) * node_count(form) for form, count in uses.items()}
    worthwhile = (form for form in savings if savings[form] >= LEAST_SAVING)
    return max(worthwhile, key=savings.__getitem__, default=None)


def _bracketed(part: Expr) -> Expr:
    return call("group", part) if part.is_Add else part


def _parts(expr: Expr) -> Iterator[Expr]:
    """Exponentials and brackets that have a value at every index, whatever guards them."""
    if isinstance(expr, Binder | Element):
        return
    is_a_base = expr.is_Pow and expr.base.is_Add
    if (is_call(expr, "exp", "sigmoid", "group") or is_a_base) and _is_always_defined(expr):
        yield expr.base if is_a_base else expr
    for child in expr.args:
        yield from _parts(child)


def _is_always_defined(expr: Expr) -> bool:
    places = (pair for cell in elements(expr) for pair in zip(cell.indices, cell.tensor.shape, strict=True))
    return "eq" not in calls(expr) and all(
        place.is_Integer or range_of(place) == axis for place, axis in places
    )


def _in_order(definitions: list[tuple[Element, Expr]]) -> list[tuple[Element, Expr]]:
    values = {symbol.tensor: value for symbol, value in definitions}

    def depth(value: Expr) -> int:
        return 1 + max(
            (depth(values[cell.tensor]) for cell in elements(value, values.__contains__)), default=0
        )

    return sorted(definitions, key=lambda pair: depth(pair[1]))
