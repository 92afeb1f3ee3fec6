"""Which axis is the table's rows, and how rows hang together: by group, by sequence or in time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import rewrite
from symem.algebra.nodes import (
    Binder,
    Element,
    Index,
    Size,
    Tensor,
    free_indices,
    is_local,
    range_of,
    tensors,
    walk,
)
from symem.errors import SpecError
from symem.model import data_needs
from symem.model.approximation import approximation_of
from symem.model.declare import Declarations
from symem.model.factors import Factor, Model
from symem.model.locations import find_locations
from symem.model.parents import not_on_itself, parent_columns, refuse_lags
from symem.model.positions import anchored, is_ordered, row_plate, sequence_of, with_positions
from symem.model.summed_rows import axis_of_terms, key_of_terms
from symem.runtime.axes import size_name
from symem.runtime.layout import SEQUENCES, VARIATIONAL, Axis, Layout, Variable


def arrange(declarations: Declarations, factors: Sequence[Factor], absent: frozenset[str]) -> Model:
    variables = declarations.variables
    drawn = [f.target.tensor for f in factors if f.kind == "draw" and f.target is not None]
    observed = tuple(dict.fromkeys(tensor.name for tensor in drawn if tensor.role == "data"))
    rows = _row_axis(variables, observed)
    random = [v for v in variables.values() if v.role == "latent" or v.name in observed]
    groupings = [variable for variable in variables.values() if _groups_rows(variable, rows, random)]
    plated = {(rows,), *((v.domain.size,) for v in groupings)}

    arguments = [anchored(factor, rows) for factor in factors if factor.kind == "argument"]
    factors = [anchored(factor, rows) for factor in factors if factor.kind != "argument"]
    parents = parent_columns(factors)
    arguments += not_on_itself(factors, parents)
    linked = {variables[name].domain.size for name in parents}
    refuse_lags(factors, linked)
    steps = None if rows in linked else rows  # the rows of a forest come in any order, and have no position
    sequential = any(is_ordered(factor, steps) for factor in factors)
    by_row = [factor for factor in factors if row_plate(factor, rows) is not None]
    shared = [v.name for v in random if v.shape[:1] not in plated]
    in_rows = {found.tensor.name for factor in by_row for found in factor.elements}
    own = [name for name in shared if name not in declarations.restricted]
    own = own if in_rows.intersection(own) and not groupings and steps == rows else []
    asked = approximation_of(declarations)
    is_product = bool(asked and asked.method == VARIATIONAL)
    if is_product and not sequential:
        own = []  # all the rows share them, so that their statistics add over blocks
    if own or sequential:
        own += [v.name for v in variables.values() if v.role == "data" and not v.shape and v.name not in own]

    known = {
        name: _tensor(v, name in own, v.shape[:1] in plated or v in random) for name, v in variables.items()
    }
    factors = [_finished(factor, known, steps, sequential) for factor in factors]
    arguments = [_finished(factor, known, steps, sequential) for factor in arguments]
    levels = (SEQUENCES if own else None, groupings[0].domain.size if groupings else None, rows)
    split = tuple(filter(None, levels))
    _refuse_offsets(declarations, split)
    whole = (
        len(groupings) > 1
        or not linked.isdisjoint(split)
        or bool(groupings and (sequential or own))
        or any(name not in own and not (is_product and variables[name].role == "latent") for name in shared)
        or any(_needs_all_rows(f, split) for f in factors if not (is_product and _is_shared(f, split)))
        or any(_has_inner_axis(variable, split) for variable in variables.values())
    )
    first_rows = {name: data_needs.first_drawn_row(known[name], factors) for name in observed}
    layout = Layout(
        variables,
        {name: default for name, default in declarations.sizes.items() if default is not None},
        rows,
        observed,
        group=groupings[0].name if groupings else None,
        outer_groups=_outer_groups(groupings[0], variables, random) if groupings else (),
        sequential=sequential,
        parents=parents,
        per_sequence=tuple(own),
        whole=whole,
        rows_in_sums=whole and not any(f.plate_over(rows) or f.target for f in factors if f.kind != "prior"),
        terms=(terms := axis_of_terms(factors, rows)),
        term_key=key_of_terms(factors, variables, rows, terms),
        restricted=declarations.restricted,
        approximation=asked.method if asked else None,
        conditioned={name: first for name, first in first_rows.items() if first},
        drawn_from_later=data_needs.drawn_from_later(factors, rows),
        open_ended=tuple(name for name, tensor in known.items() if data_needs.only_bounds(tensor, factors)),
        sometimes_undrawn=tuple(name for name in observed if name in absent),
        truncated=any(factor.kind == "given" for factor in factors),
        requirements=tuple(factor.note for factor in arguments),
        size_limits=data_needs.size_limits(factors),
        numbered=data_needs.numbered(factors),
        ranked=data_needs.ranked(factors),
        locations=find_locations(factors),
    )
    layout = replace(layout, bare_sizes=tuple(s for s in declarations.sizes if s not in layout.size_names))
    absent = absent.difference(observed)
    return Model(
        declarations, layout, known, tuple(factors), split, absent, tuple(arguments), approximation=asked
    )


def has_params_by_row(model: Model) -> bool:
    """Whether all that keeps the rows together is that they have parameters of their own."""
    layout, split = model.layout, model.split_axes
    is_plain = (
        layout.whole and split == (layout.rows,) and not layout.of_role("latent") and not layout.sequential
    )
    own = (
        v.shape.count(layout.rows) == 1 and v.role == "param"
        for v in layout.variables.values()
        if _has_inner_axis(v, split)
    )
    draws_rows = all(layout.variables[name].shape[:1] == split for name in layout.observed)
    return is_plain and draws_rows and all(own) and not any(_needs_all_rows(f, split) for f in model.factors)


def _refuse_offsets(declarations: Declarations, split: Sequence[Axis]) -> None:
    for name, variable in declarations.variables.items():
        for axis in (*variable.shape, variable.domain.size):
            if (size := size_name(axis)) and size != axis and (size in split or axis in split):
                cause = f"{name} cannot have the size {axis}, because that counts rows or their groups"
                remedy = f"declare it with {size}, and leave out an element, as in range(1, {size})"
                raise SpecError(cause, remedy, declarations.spans[name])


def _row_axis(variables: dict[str, Variable], observed: Sequence[str]) -> Axis | None:
    data = [variables[name] for name in observed] + [v for v in variables.values() if v.role == "data"]
    levels = {v.domain.size for v in data if v.domain.kind == "category" and v.shape[:1] != (v.domain.size,)}
    axes = [v.shape[0] for v in data if v.shape]
    return next((axis for axis in axes if axis not in levels), axes[0] if axes else None)


def _groups_rows(variable: Variable, rows: Axis | None, random: Sequence[Variable]) -> bool:
    """Whether it is a column of categories, each of which has random variables of its own."""
    is_column = variable.role == "data" and variable.shape == (rows,)
    size = variable.domain.size
    if not is_column or variable.domain.kind != "category" or size == rows:
        return False
    return any(other.shape[:1] == (size,) for other in random)


def _outer_groups(
    inner: Variable, variables: dict[str, Variable], random: Sequence[Variable]
) -> tuple[str, ...]:
    others = {name: v for name, v in variables.items() if v.domain.size != inner.shape[0]}
    outer = next((v for v in others.values() if _groups_rows(v, inner.domain.size, random)), None)
    return (outer.name, *_outer_groups(outer, others, random)) if outer else ()


def _tensor(variable: Variable, per_sequence: bool, local: bool) -> Tensor:
    if per_sequence:
        return Tensor(replace(variable, shape=(SEQUENCES, *variable.shape)))
    return Tensor(replace(variable, role="constant") if variable.role == "data" and not local else variable)


def _finished(factor: Factor, known: dict[str, Tensor], rows: Axis | None, sequential: bool) -> Factor:
    """The factor on the final tensors, with its sequence as an index where it needs one."""
    step = row_plate(factor, rows)
    sequence = Index(SEQUENCES, 0) if step is None else sequence_of(step)
    if step is not None:
        factor = factor.mapped(lambda expr: with_positions(expr, step, sequential))

    def is_stale(tensor: Tensor) -> bool:
        return tensor.role != "table" and known.get(tensor.name, tensor) != tensor

    def final(node: Expr) -> Expr:
        if not isinstance(node, Element) or not is_stale(node.tensor):
            return node
        tensor = known[node.tensor.name]
        return tensor[(sequence, *node.indices) if tensor.shape != node.tensor.shape else node.indices]

    factor = factor.mapped(lambda expr: rewrite(expr, final, lambda node: any(map(is_stale, tensors(node)))))
    if any(sequence in free_indices(part) for part in factor.parts):
        factor = replace(factor, plates=(sequence, *factor.plates))
    if factor.kind == "prior" and any(map(is_local, factor.parts)):
        remedy = "give the values as data without the axis of the rows, or write the term with `factor`"
        raise SpecError("a prior cannot depend on the rows of the data", remedy, factor.span)
    return factor


def _has_inner_axis(variable: Variable, split: Sequence[Axis | None]) -> bool:
    return any(size in split for size in variable.shape[0 if variable.role == "param" else 1 :])


def _is_shared(factor: Factor, split: Sequence[Axis | None]) -> bool:
    """Whether it says nothing of any row, group or sequence, or of their number."""
    nodes = (node for part in (*factor.plates, *factor.parts) for node in walk(part))
    return not any(
        (isinstance(node, Size) and node.name in split)
        or (isinstance(node, Index) and node.size in split)
        or (isinstance(node, Element) and not set(node.tensor.shape).isdisjoint(split))
        for node in nodes
    )


def _needs_all_rows(factor: Factor, split: Sequence[Axis | None]) -> bool:
    if factor.kind in ("prior", "fix"):
        return False
    plates = [plate for plate in factor.plates if plate.size in split]
    nodes = [node for part in factor.parts for node in walk(part)]
    grouped = [found for found in factor.elements if found.indices and found.tensor.shape[0] in split]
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
