"""A model with joins, restated for data in parts."""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import opened, rebuilt, rewrite, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    free_indices,
    is_local,
    tensors,
)
from symem.model.factors import Factor, Model
from symem.model.joins import binds, by_row
from symem.runtime.layout import MEMBERS, ROW_SHARE, Domain, Join, Variable

SHARE = Variable(ROW_SHARE, "data", (), Domain("positive", 0.0))


def in_parts(model: Model, joins: tuple[Join, ...]) -> Model:
    """The same likelihood as a sum over independent rows, beside tables of the rows that they read.

    A join of the rows with themselves reads a copy, along `MEMBERS`. The rows share a term that has none.
    """
    rows = model.layout.rows
    added: dict[str, Variable] = {}
    assert rows is not None
    own_tables = {
        tensor: Tensor(model.layout.variables[name])
        for name, tensor in model.tensors.items()
        if tensor.role == "constant" and tensor.shape[:1] in {(join.axis,) for join in joins}
    }

    def copy_of(tensor: Tensor) -> Tensor:
        variable = Variable(MEMBERS + tensor.name, "data", (MEMBERS, *tensor.shape[1:]), tensor.domain)
        return Tensor(added.setdefault(variable.name, variable))

    def visit(node: Expr, taken: frozenset[Index]) -> Expr:
        if isinstance(node, Element) and node.tensor in own_tables:
            node = own_tables[node.tensor][node.indices]
        if not binds(node, rows):
            return rebuilt(node, lambda child: visit(child, taken | free_indices(child)), taken)
        body, indices = opened(node, taken)
        members = {index: Index(MEMBERS, index.serial) for index in indices if index.size == rows}

        def moved(read: Expr) -> Expr:
            if isinstance(read, Element) and read.indices[:1] and read.indices[0] in members:
                return copy_of(read.tensor)[(members[read.indices[0]], *read.indices[1:])]
            return read

        body = rewrite(visit(body, taken | {*indices}), moved, is_local, members.values())
        return total(body, *(members.get(index, index) for index in indices))

    def changed(factor: Factor) -> Factor:
        if factor.kind == "term" and not factor.plate_over(rows):
            share = Tensor(replace(added.setdefault(ROW_SHARE, SHARE), role="constant"))[()]
            factor = replace(factor, plates=(Index(rows, 0), *factor.plates), value=factor.value * share)
        return factor.mapped(lambda expr: visit(expr, frozenset(factor.plates)))

    factors, arguments = tuple(map(changed, by_row(model))), tuple(map(changed, model.arguments))
    used = {t.name: t for f in (*factors, *arguments) for part in f.parts for t in tensors(part)}
    layout = replace(model.layout, variables=model.layout.variables | added, whole=False, rows_in_sums=False)
    return replace(
        model,
        layout=layout,
        tensors=model.tensors
        | {t.name: t for t in own_tables.values()}
        | {n: used[n] for n in added if n in used},
        factors=factors,
        arguments=arguments,
        joined_axes=(MEMBERS, *(join.axis for join in joins)),
    )
