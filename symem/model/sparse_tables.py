"""A `sparse simplex` as the vector of the cells that the data reaches: t[p, q] = has(p, q) t[cell(p, q)]."""

from __future__ import annotations

from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import apply, rewrite, size_value
from symem.algebra.nodes import Element, Tensor, call, has_params
from symem.errors import SpecError
from symem.model.factors import Model
from symem.runtime.layout import CELLS, Domain, Variable


def sparse_tables(model: Model) -> list[Tensor]:
    return [tensor for tensor in model.tensors.values() if tensor.domain.sparse]


def check_sparse_tables(model: Model) -> None:
    for table in sparse_tables(model):
        if table.role != "param" or len(table.shape) != 2:
            remedy = "declare it as in `param t[E]: sparse simplex(F)`, or leave out `sparse`"
            span = model.declarations.spans[table.name]
            raise SpecError("only a parameter with one axis of rows can be a sparse simplex", remedy, span)
        if model.approximation:
            cause = f"{table.name} is sparse, which an approximate fit does not support"
            raise SpecError(cause, "leave out `sparse`", model.approximation.span)
        for factor in (factor for factor in model.of_kind("prior", "fix") if factor.reads(table)):
            cause = f"{table.name} is sparse, so it can have no prior and no fixed cell"
            raise SpecError(cause, "leave out `sparse`, or remove this line", factor.span)


def on_reached_cells(model: Model) -> Model:
    vectors = {
        table: Tensor(Variable(table.name, "param", (CELLS + table.name,), Domain("simplex", 0.0, 1.0)))
        for table in sparse_tables(model)
    }

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor not in vectors:
            return node
        (row, column), (size,) = node.indices, vectors[node.tensor].shape
        keys = Tensor(Variable(str(size), "constant", (), Domain("category", 0.0, size=size)))[()]
        key = row * size_value(node.tensor.shape[1]) + column
        return apply("ne", call("has_cell", key, keys), 0) * vectors[node.tensor][call("cell_of", key, keys)]

    variables = dict(model.layout.variables)
    for name, size in ((table.name, CELLS + table.name) for table in vectors):
        variables[name] = Variable(name, "param", (size,), Domain("sparse_simplex", 0.0, 1.0))
        variables[size] = Variable(size, "cells", (size,), Domain("count", 0.0))
    tables = {table.name: model.layout.variables[table.name] for table in vectors}
    return replace(
        model,
        layout=replace(model.layout, variables=variables, tables=tables),
        tensors=model.tensors | {vector.name: vector for vector in vectors.values()},
        factors=tuple(
            factor.mapped(lambda expr: rewrite(expr, change, has_params)) for factor in model.factors
        ),
    )
