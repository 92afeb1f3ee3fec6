"""Which axis is the table's rows, and how rows hang together: by group, by sequence or in time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Expr, Integer, Mul, S

from symem.algebra.construct import apply, rebuilt, rewrite, size_value, substitute
from symem.algebra.nodes import (
    Binder,
    Element,
    Index,
    Size,
    Tensor,
    call,
    calls,
    elements,
    find,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
    range_of,
    tensors,
    walk,
)
from symem.errors import SpecError
from symem.model.declare import Declarations
from symem.model.factors import Factor, Model
from symem.runtime.layout import SEQUENCES, Axis, Domain, Layout, Variable


def arrange(declarations: Declarations, factors: Sequence[Factor], absent: frozenset[str]) -> Model:
    variables = declarations.variables
    drawn = [f.target.tensor for f in factors if f.kind == "draw" and f.target is not None]
    observed = tuple(dict.fromkeys(tensor.name for tensor in drawn if tensor.role == "data"))
    rows = _row_axis(variables, observed)
    random = [v for v in variables.values() if v.role == "latent" or v.name in observed]
    groupings = [
        v
        for v in variables.values()
        if v.role == "data" and v.shape == (rows,) and v.domain.kind == "category" and v.domain.size != rows
        if any(other.shape[:1] == (v.domain.size,) for other in random)
    ]
    plated = {(rows,), *((v.domain.size,) for v in groupings)}

    factors = [f if f.kind in ("prior", "fix") else _anchored(f, rows) for f in factors]
    sequential = any(_is_ordered(factor, rows) for factor in factors)
    by_row = [f for f in factors if f.kind not in ("prior", "fix") and _row_plate(f, rows) is not None]
    shared = [v.name for v in random if v.shape[:1] not in plated]
    in_rows = {tensor.name for factor in by_row for part in factor.parts for tensor in tensors(part)}
    own = shared if in_rows.intersection(shared) and not groupings else []
    if own or sequential:
        own += [v.name for v in variables.values() if v.role == "data" and not v.shape and v.name not in own]

    known = {
        name: _tensor(v, name in own, v.shape[:1] in plated or v in random) for name, v in variables.items()
    }
    factors = [_finished(factor, known, rows, sequential) for factor in factors]
    split = [SEQUENCES] * bool(own) + [v.domain.size for v in groupings[:1]] + [rows] * (rows is not None)
    whole = (
        len(groupings) > 1
        or bool(groupings and (sequential or own))
        or any(name not in own for name in shared)
        or any(_needs_all_rows(factor, split) for factor in factors)
        or any(_has_inner_axis(variable, split) for variable in variables.values())
    )
    layout = Layout(
        variables,
        {name: default for name, default in declarations.sizes.items() if default is not None},
        rows,
        observed,
        group=groupings[0].name if groupings else None,
        sequential=sequential,
        per_sequence=tuple(own),
        whole=whole,
        conditioned={name: first for name in observed if (first := _first_drawn_row(known[name], factors))},
        open_ended=tuple(name for name, tensor in known.items() if _only_bounds(tensor, factors)),
        truncated=any(factor.kind == "given" for factor in factors),
        size_limits=_least_sizes(factors),
        numbered=tuple(
            dict.fromkeys(name for f in factors for part in f.parts[:2] for name in _numbered(part))
        ),
    )
    return Model(declarations, layout, known, tuple(factors), tuple(filter(None, split)), absent)


def _row_axis(variables: dict[str, Variable], observed: Sequence[str]) -> Axis | None:
    data = [variables[name] for name in observed] + [v for v in variables.values() if v.role == "data"]
    levels = {v.domain.size for v in data if v.domain.kind == "category" and v.shape[:1] != (v.domain.size,)}
    axes = [v.shape[0] for v in data if v.shape]
    return next((axis for axis in axes if axis not in levels), axes[0] if axes else None)


def _row_plate(factor: Factor, rows: Axis | None) -> Index | None:
    return next((plate for plate in factor.plates if plate.size == rows), None)


def _on_rows(element: Element, rows: Axis | None) -> bool:
    return element.tensor.role in ("data", "latent") and element.tensor.shape[:1] == (rows,)


def _row_elements(factor: Factor, rows: Axis | None) -> list[Element]:
    return [found for part in factor.parts for found in elements(part, bool) if _on_rows(found, rows)]


def _anchored(factor: Factor, rows: Axis | None) -> Factor:
    """The factor as one about the latest row that it draws: `z[t]` given `z[t-1]`, with a guard on t."""
    found = _row_elements(factor, rows)
    places = [e.indices[0] for e in found if e.tensor.role == "latent" or e == factor.target]
    places = places or [e.indices[0] for e in found]
    step = _row_plate(factor, rows)
    if rows is None or not places:
        return factor
    if step is not None:
        ahead = max((place - step for place in places if (place - step).is_Integer), default=S.Zero)
        moved = factor.mapped(lambda expr: substitute(expr, {step: step - ahead})) if ahead > 0 else factor
        return replace(moved, guard=moved.guard * apply("le", ahead, step))
    if not all(substitute(e.indices[0], {size_value(rows): S.Zero}).is_number for e in found):
        return factor
    latest = max(places, key=lambda place: substitute(place, {size_value(rows): Integer(10**9)}))
    (step,) = fresh_indices([rows], factor.plates)

    def relative(node: Expr) -> Expr:
        if isinstance(node, Element) and _on_rows(node, rows):
            return node.tensor[(step + node.indices[0] - latest, *node.indices[1:])]
        return node

    moved = factor.mapped(lambda expr: rewrite(expr, relative, is_local))
    at_latest = apply("eq", call("position", step), latest)
    return replace(moved, plates=(step, *factor.plates), guard=moved.guard * at_latest)


def _with_positions(expr: Expr, step: Index, sequential: bool) -> Expr:
    """Where the row index serves as a number it is a place in the sequence, and the size is its length."""
    position = call("position", step)

    def visit(node: Expr) -> Expr:
        if node == step:
            return position
        if sequential and isinstance(node, Size) and node.name == step.size:
            return call("length", step)
        if isinstance(node, Element) and step.size in node.tensor.shape:
            places = [
                row(place) if size == step.size else visit(place)
                for place, size in zip(node.indices, node.tensor.shape, strict=True)
            ]
            return node.tensor[tuple(places)]
        return rebuilt(node, visit, [step]) if node.args and node != position else node

    def row(place: Expr) -> Expr:
        summed = any(index.size == step.size for index in free_indices(place) - {step})
        return place if summed else visit(place) - position + step

    return visit(expr)


def _is_ordered(factor: Factor, rows: Axis | None) -> bool:
    step = _row_plate(factor, rows)
    if step is None or factor.kind in ("prior", "fix"):
        return False
    return any("position" in calls(_with_positions(part, step, False)) for part in factor.parts) or any(
        found.indices[0] != step and step in free_indices(found.indices[0])
        for found in _row_elements(factor, rows)
    )


def _tensor(variable: Variable, per_sequence: bool, local: bool) -> Tensor:
    if per_sequence:
        return Tensor(replace(variable, shape=(SEQUENCES, *variable.shape)))
    return Tensor(replace(variable, role="constant") if variable.role == "data" and not local else variable)


def _finished(factor: Factor, known: dict[str, Tensor], rows: Axis | None, sequential: bool) -> Factor:
    """The factor on the final tensors, with its sequence as an index where it needs one."""
    step = None if factor.kind in ("prior", "fix") else _row_plate(factor, rows)
    sequence: Expr = Index(SEQUENCES, 0)
    if step is not None:
        factor = factor.mapped(lambda expr: _with_positions(expr, step, sequential))
        sequence = Tensor(Variable(SEQUENCES, "data", (step.size,), Domain("category", 0, size=SEQUENCES)))[
            step
        ]

    def final(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor.role == "table":
            return node
        tensor = known[node.tensor.name]
        return tensor[(*[sequence] * (len(tensor.shape) - len(node.indices)), *node.indices)]

    def changes(node: Expr) -> bool:
        return any(tensor.role != "table" and known[tensor.name] != tensor for tensor in tensors(node))

    factor = factor.mapped(lambda expr: rewrite(expr, final, changes))
    if any(sequence in free_indices(part) for part in factor.parts):
        factor = replace(factor, plates=(sequence, *factor.plates))
    if factor.kind == "prior" and any(map(is_local, factor.parts)):
        remedy = "give the values as data without the axis of the rows, or write the term with `factor`"
        raise SpecError("a prior cannot depend on the rows of the data", remedy, factor.span)
    return factor


def _first_drawn_row(tensor: Tensor, factors: Sequence[Factor]) -> Axis:
    """Where all its draws begin after the start of a sequence, as those of an autoregression do."""
    starts = set()
    for draw in (
        f for f in factors if f.kind == "draw" and f.target is not None and f.target.tensor == tensor
    ):
        bounds = [part.operands for part in Mul.make_args(draw.guard) if is_call(part, "le")]
        first = next((low for low, high in bounds if is_call(high, "position")), S.Zero)
        starts.add(first.name if isinstance(first, Size) else int(first) if first.is_Integer else 0)
    return starts.pop() if len(starts) == 1 else 0


def _only_bounds(tensor: Tensor, factors: Sequence[Factor]) -> bool:
    uses = [factor for factor in factors if any(tensor in tensors(part) for part in factor.parts)]
    is_plain_data = tensor.role in ("data", "constant") and not tensor.domain.discrete
    return is_plain_data and bool(uses) and all(factor.kind in ("constraint", "given") for factor in uses)


def _least_sizes(factors: Sequence[Factor]) -> dict[str, tuple[int, int | None]]:
    least: dict[str, int] = {}
    for found in (found for factor in factors for part in factor.parts for found in elements(part, bool)):
        for place, size in zip(found.indices, found.tensor.shape, strict=True):
            if isinstance(size, str) and place.is_Integer and place > 0:
                least[size] = max(least.get(size, 0), int(place) + 1)
    return {size: (count, None) for size, count in least.items()}


def _has_inner_axis(variable: Variable, split: Sequence[Axis | None]) -> bool:
    return any(size in split for size in variable.shape[0 if variable.role == "param" else 1 :])


def _needs_all_rows(factor: Factor, split: Sequence[Axis | None]) -> bool:
    if factor.kind in ("prior", "fix"):
        return False
    plates = [plate for plate in factor.plates if plate.size in split]
    nodes = [node for part in factor.parts for node in walk(part)]
    grouped = [
        n for n in nodes if isinstance(n, Element) and n.tensor.shape[:1] and n.tensor.shape[0] in split
    ]
    return (
        len(plates) != 1
        or any(isinstance(node, Size) and node.name in split for node in nodes)
        or any(isinstance(node, Binder) and any(i.size in split for i in node.indices) for node in nodes)
        or any(_strays(found, split) for found in grouped)
        or (plates[0].size != split[-1] and _is_used_as_number(factor, plates[0]))
    )


def _strays(found: Element, split: Sequence[Axis | None]) -> bool:
    """Whether an element could lie in another block than its factor."""
    place, size = found.indices[0], found.tensor.shape[0]
    return bool(tensors(place)) if size == split[-1] else range_of(place) != size


def _is_used_as_number(factor: Factor, plate: Index) -> bool:
    return any(
        plate in node.args for part in factor.parts for node in walk(part) if not isinstance(node, Element)
    )


def _numbered(expr: Expr) -> Iterator[str]:
    """The category data whose codes are used as numbers, and not just to tell its labels apart."""
    for node in find(expr, lambda node: bool(node.args)):
        for place, child in enumerate(node.args):
            if not isinstance(child, Element) or child.tensor.role not in ("data", "constant"):
                continue
            domain = child.tensor.domain
            if domain.kind != "category" or domain.labels or child.tensor.name == SEQUENCES:
                continue
            indexes = isinstance(node, Element) and node.tensor.role != "table"
            indexes = indexes and node.tensor.shape[place - 1] == domain.size
            matches = is_call(node, "eq", "ne") and all(
                range_of(side) == domain.size for side in node.operands
            )
            if not (indexes or matches):
                yield child.tensor.name
