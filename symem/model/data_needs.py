"""What the factors ask of the data and of the sizes, for the layout to pass on to those who bind data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isfinite

from sympy import Expr, Mul, S

from symem.algebra.bounds import bounds
from symem.algebra.nodes import Element, Size, Tensor, find, find_calls, is_call, is_local, range_of, roles
from symem.model.factors import Factor
from symem.runtime.axes import size_and_offset
from symem.runtime.layout import SEQUENCES, Axis


def first_drawn_row(tensor: Tensor, factors: Sequence[Factor]) -> Axis:
    """Where all its draws begin after the start of a sequence, as those of an autoregression do."""
    starts = {_first_row(factor.guard) for factor in factors if factor.draws(tensor)}
    return starts.pop() if len(starts) == 1 else 0


def _first_row(guard: Expr) -> Axis:
    limits = [part.operands for part in Mul.make_args(guard) if is_call(part, "le")]
    first = next((low for low, high in limits if is_call(high, "position")), S.Zero)
    if isinstance(first, Size):
        return first.name
    return int(first) if first.is_Integer else 0


def drawn_from_later(factors: Sequence[Factor], rows: Axis | None) -> tuple[str, ...]:
    """The variables that some draw defines at a row before its own."""
    names = [
        factor.target.tensor.name
        for factor in factors
        if factor.kind == "draw" and factor.target is not None and factor.target.tensor.shape[:1] == (rows,)
        if (step := factor.plate_over(rows)) is not None and (factor.target.indices[0] - step).is_negative
    ]
    return tuple(dict.fromkeys(names))


def only_bounds(tensor: Tensor, factors: Sequence[Factor]) -> bool:
    """Whether it is continuous data that only conditions read, so that it may be infinite."""
    uses = [factor for factor in factors if factor.reads(tensor)]
    is_plain_data = tensor.role in ("data", "constant") and not tensor.domain.discrete
    return is_plain_data and bool(uses) and all(factor.kind in ("constraint", "given") for factor in uses)


def size_limits(factors: Sequence[Factor]) -> dict[str, tuple[int, int | None]]:
    """A named size must be large enough for every position that the spec names on it."""
    least: dict[str, int] = {}
    for factor in factors:
        for size, place in _named_positions(factor):
            if isinstance(size, str):
                (name, offset), highest = size_and_offset(size), bounds(place)[1]
                least[name] = max(least.get(name, 1), (int(highest) if isfinite(highest) else 0) + 1 - offset)
    return {size: (count, None) for size, count in least.items() if count > 1}


def _named_positions(factor: Factor) -> Iterator[tuple[Axis | None, Expr]]:
    """Places that no data decides, as in `x[j, 2]` or `k == 2`, each with the size of its axis."""
    for found in factor.elements:
        for size, place in zip(found.tensor.shape, found.indices, strict=True):
            yield size, S.Zero if is_local(place) else place
    for part in factor.parts:
        for comparison in find_calls(part, "eq", "ne"):
            left, right = comparison.operands
            if right.is_Integer and ("latent" in roles(left) or not roles(left)):
                yield range_of(left), right


def numbered(factors: Sequence[Factor]) -> tuple[str, ...]:
    """The category data whose codes are used as numbers, and not just to tell its labels apart."""
    return tuple(dict.fromkeys(tensor.name for tensor, _, _ in _uses_of_codes(factors)))


def ranked(factors: Sequence[Factor]) -> dict[str, int | None]:
    """Those of `numbered` that count only by their order, each with the length of any list it indexes."""
    uses = list(_uses_of_codes(factors))
    constraints = list(_uses_of_codes([factor for factor in factors if factor.kind == "constraint"]))
    found: dict[str, int | None] = {}
    for tensor in dict.fromkeys(tensor for tensor, _, _ in uses):
        own = [use for use in uses if use[0] == tensor]
        length = next(filter(None, (_list_length(node, place) for _, node, place in own)), None)
        # An index that could overrun its list has a constraint against the list's length.
        checks = [use for use in constraints if is_call(use[1], "le") and use[1].operands[0] == length]
        if all(_is_by_order(*use, length) or use in checks for use in own):
            found[tensor.name] = length
    return found | {f.target.tensor.name: None for f in factors if f.ordinal and f.target is not None}


def _list_length(node: Expr, place: int) -> int | None:
    """Of the list or the numbered axis that the argument at `place` indexes."""
    if isinstance(node, Element):
        return length if isinstance(length := node.tensor.shape[place - 1], int) else None
    return len(node.operands) - 1 if is_call(node, "pick") and place == 1 else None


def _is_by_order(tensor: Tensor, node: Expr, place: int, length: int | None) -> bool:
    if is_call(node, "lt", "le"):
        return _meets_own_size(node, tensor.domain.size)
    return length is not None and _list_length(node, place) == length


def _uses_of_codes(factors: Sequence[Factor]) -> Iterator[tuple[Tensor, Expr, int]]:
    """Each use that does more than tell labels apart: the data, the node, and which argument it is."""
    for part in (part for factor in factors for part in (factor.guard, factor.value)):
        for node in find(part, lambda node: bool(node.args)):
            for place, child in enumerate(node.args):
                if _has_unlisted_codes(child) and not _tells_apart(node, place, child.tensor.domain.size):
                    yield child.tensor, node, place


def _has_unlisted_codes(expr: Expr) -> bool:
    if not isinstance(expr, Element) or expr.tensor.role not in ("data", "constant"):
        return False
    domain = expr.tensor.domain
    return domain.kind == "category" and not domain.labels and expr.tensor.name != SEQUENCES


def _tells_apart(node: Expr, place: int, size: Axis | None) -> bool:
    """Whether the argument at `place` selects along an axis of its own size, or meets codes of that size."""
    if isinstance(node, Element):
        return node.tensor.role != "table" and node.tensor.shape[place - 1] == size
    return is_call(node, "eq", "ne") and _meets_own_size(node, size)


def _meets_own_size(comparison: Expr, size: Axis | None) -> bool:
    return all(range_of(side) == size for side in comparison.operands)
