"""The latents that `factor log(a sum)` implies: which of its terms a row came from, each by its share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from symem.data.sparse import SparseMatrix
from symem.errors import DataError
from symem.language import syntax
from symem.model.interpret_program import Program
from symem.model.sites import Site
from symem.prediction.quantities import Known, Turns, without_latents
from symem.runtime.layout import Array
from symem.simulation.filters import signed
from symem.simulation.functions import operate
from symem.simulation.sparsity import by_turn
from symem.simulation.terms import Frame, Term, constant

TERM, SOURCE = "term", "source"  # the choice among the parts that + joins, and an index that has no name


@dataclass(frozen=True)
class Part:
    """`node`, times or over each of `factors`."""

    node: syntax.Expression
    factors: tuple[tuple[str, syntax.Expression], ...] = ()

    @property
    def index(self) -> str | None:
        """If it is itself a sum."""
        match self.node:
            case syntax.Reduction(operator="sum", over=over):
                return over.index.name
            case syntax.Binary(operator="@") | syntax.Call(function=syntax.Name(name="sum")):
                return SOURCE
        return None


@dataclass(frozen=True)
class Choice:
    """The index of one of the `parts`, or with None the part itself."""

    site: Site
    parts: list[Part]
    part: int | None


class Shares(NamedTuple):
    matrix: Any  # sparse (turns, values); a row lacks the share of the other parts
    best: Array  # the likeliest value of each turn, or -1 where another part is likelier than any
    shape: tuple[int, ...]  # of the turns
    of_rows: bool  # whether the turns are the rows
    among_rows: bool  # whether the values are


def implied_latents(program: Program) -> dict[str, Choice]:
    """By name. The indices of sums come first."""
    found: dict[str, Choice] = {}
    for factor in without_latents(program, syntax.Factor):
        assert isinstance(factor.statement, syntax.Factor)
        for site, whole in _logarithms(factor, factor.statement.value, 1):
            parts = _parts(program, site, whole)
            names: list[tuple[int | None, str | None]] = [*enumerate(part.index for part in parts)]
            for place, name in [*names, (None, TERM if parts[1:] else None)]:
                if name:
                    spellings = (f"{name}_{n}" if n > 1 else name for n in count(1))
                    name = next(s for s in spellings if s not in found and s not in program.variables)
                    found[name] = Choice(site, parts, place)
    return found


def _written_out(site: Site, node: syntax.Expression) -> syntax.Expression:
    lets = {step.name.name: step.value for step in site.path if isinstance(step, syntax.Let)}
    while isinstance(node, syntax.Name) and node.name in lets:
        node = lets.pop(node.name)
    return node


def _logarithms(site: Site, node: syntax.Expression, sign: int) -> Iterator[tuple[Site, syntax.Expression]]:
    """The arguments of those that it adds, and not of those that it subtracts."""
    for own, part in signed(_written_out(site, node), sign):
        match _written_out(site, part):
            case syntax.Call(function=syntax.Name(name="log"), arguments=(argument,)) if own > 0:
                yield site, argument.value
            case syntax.Binary(operator="*" | "/" as operator, left=left, right=right):
                for side, other in [(left, right), (right, left)][: 1 + (operator == "*")]:
                    is_negated = isinstance(other, syntax.Unary) and other.operator == "-"
                    yield from _logarithms(site, side, -own if is_negated else own)
            case syntax.Reduction(operator="sum", body=body, over=over):
                yield from _logarithms(Site(site.statement, (*site.path, over)), body, own)
            case syntax.Binary(operator="+" | "-") as inner:
                yield from _logarithms(site, inner, own)


def _parts(program: Program, site: Site, node: syntax.Expression) -> list[Part]:
    """A product is multiplied out through its first factor that is a sum with parameters."""
    node = _written_out(site, node)
    if isinstance(node, syntax.Binary) and node.operator == "+":
        return _parts(program, site, node.left) + _parts(program, site, node.right)
    if isinstance(node, syntax.Binary) and node.operator in ("*", "/"):
        sides = [(node.left, node.right), (node.right, node.left)][: 1 + (node.operator == "*")]
        for side, other in sorted(sides, key=lambda pair: not _has_params(program, pair[0])):
            parts = _parts(program, site, side)
            if parts[0].index or (parts[1:] and _has_params(program, side)):
                return [Part(each.node, (*each.factors, (node.operator, other))) for each in parts]
    return [Part(node)]


def _has_params(program: Program, node: syntax.Expression) -> bool:
    return bool(program.having_role(program.mentions(node).anywhere, "param"))


@np.errstate(all="ignore")
def shares_of(world: Known, choice: Choice) -> Shares:
    turns = Turns(world, choice.site)
    tables = [_table(turns, part) for part in choice.parts]
    if any((table.data < 0).any() for table in tables):
        cause = "a term of the sum in this logarithm is negative, so the terms have no shares"
        raise DataError(cause, "name a `let` of the spec, or score the data", choice.site.statement.span)
    totals = np.column_stack([table.sum(1) for table in tables])
    own, rivals = csr_array(totals), 0.0
    if choice.part is not None:
        own = tables.pop(choice.part)
        rivals = np.max([0 * totals[:, 0], *(table.max(1).toarray().ravel() for table in tables)], 0)
    node = choice.parts[choice.part or 0].node
    among_rows = (
        choice.part is not None and isinstance(node, syntax.Reduction) and bool(world.axis_of(node.over))
    )
    size, cells = prod(turns.shape), own.tocoo()
    values, width = cells.col, own.shape[1]
    if among_rows:
        starts = world.of_sequence(world.lengths.cumsum() - world.lengths).each(turns.frame)
        values, width = values + starts[cells.row], int(world.lengths.sum())
        values = values if world.order is None else world.order[values]
    matrix = SparseMatrix(
        (cells.data / totals.sum(1)[cells.row], (turns.cells[cells.row], values)), (size, width)
    )
    peaks, is_chosen = own.max(1).toarray().ravel(), np.zeros(size, bool)
    is_chosen[turns.cells] = (peaks > 0) & (peaks >= rivals)
    return Shares(matrix, np.where(is_chosen, _argmax(matrix), -1), turns.shape, turns.are_rows, among_rows)


def _argmax(matrix: Any) -> Array:
    """Of each row's filled cells. SciPy's own loops over the rows in Python."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    peaks = np.flatnonzero(matrix.data == matrix.max(1).toarray().ravel()[rows])[::-1]
    best = np.zeros(matrix.shape[0], np.intp)
    best[rows[peaks]] = matrix.indices[peaks]
    return best


def _table(turns: Turns, part: Part) -> Any:
    """Sparse (turns, terms of the part)."""
    context, frame, node, scale = turns.context, turns.frame, part.node, constant(1.0)
    for operator, factor in part.factors:
        scale = operate(operator, scale, context.term(factor))
    if isinstance(node, syntax.Reduction) and part.index:
        loop, body = context.translator.loop(node, context.scope)
        cells = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        for owners, inner in loop.batches(frame, body.width):
            filled = np.flatnonzero(values := body.each(inner))
            cells.append((values[filled], owners[filled], inner[loop.key][filled]))
        values, *places = map(np.concatenate, zip(*cells, strict=True))
        table = csr_array((values, places), (frame.turns, int(np.max(loop.stop.run(frame), initial=1))))
    elif isinstance(node, syntax.Binary) and part.index:
        table = _by_turn(operate("*", context.term(node.left), context.term(node.right)), frame)
    elif isinstance(node, syntax.Call) and part.index:
        table = _by_turn(context.term(node.arguments[0].value), frame)
    else:
        table = _by_turn(context.term(node), frame)
    return csr_array(table.multiply(_by_turn(scale, frame).toarray()))


def _by_turn(term: Term, frame: Frame) -> Any:
    parts = (
        by_turn(term.filled, batch) if term.filled else csr_array(term.each(batch).reshape(batch.turns, -1))
        for batch in frame.batches((term.filled or term).width)
    )
    return vstack([csr_array((0, prod(term.shape))), *parts], "csr", float)
