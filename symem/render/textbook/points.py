"""A posterior that is printed as a ratio to an integral. Code keeps it as weighted points."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan

from sympy import S

from symem.algebra.nodes import Tensor
from symem.render.formula import (
    INFINITY,
    ONE,
    OPEN,
    ZERO,
    Big,
    Formula,
    Op,
    Symbol,
    Words,
    descend,
    is_op,
    minus,
    number,
    op,
    plus,
    times,
)
from symem.render.names import spelled
from symem.render.posterior.vectors import is_one_scalar
from symem.render.textbook.expressions import ELEMENTWISE, helper
from symem.render.textbook.places import Place, Places, Stated, offset
from symem.render.textbook.trees import (
    SCALAR,
    NotCovered,
    bare,
    from_zero,
    mapped,
    new_symbol,
    shape_of,
    subscripted,
    substituted,
    symbols_in,
    tensor_of,
)
from symem.render.writing.plain import unmarked
from symem.render.writing.writer import Writer

# Points on each axis: of a normal posterior, of any other, and of one that limits make skew.
EXACT_ORDER, ORDER, SKEW_ORDER = 2, 15, 27
MIXTURE_ORDER = 61  # in the plane, where a sum over other latents can make peaks of several widths
ARITHMETIC = ("plus", "minus", "times", "over", "power", "mod", "logged", *ELEMENTWISE)


class Points:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.symbols: dict[int, Symbol] = {}  # by stage
        self.one_at_a_time: set[Tensor] = set()  # functions that cannot take an array of values

    def define(self, at: int) -> None:
        stage = self.places.stages[at]
        if any(stage.node.lags):
            self.places.whole_chains.add(at)
        name = "_".join(["posterior", *(spelled(cell.letter) for cell in self._cells(at))])
        self.symbols[at] = self.places.new_quantity(name, at, (), "points")

    def placed(self, log_f: Formula, at: int, subscripts: Place, limits: Sequence[Formula]) -> Formula:
        """The subscripts are the place and the switches."""
        stage = self.places.stages[at]
        place, states = subscripts[: (count := len(self.places.plates(at)))], subscripts[count:]
        is_cut = any(own.lower or own.upper or own.known for own in stage.node.limits.values())
        domains = [cell.tensor.domain for cell in stage.cells]
        counts = [self.places.size(domain.size) for domain in domains]
        if at in self.places.whole_chains:
            assert isinstance(log_f, Big)
            body, *variables = as_function(log_f.body, self._cells(at)).operands
            lags = [Writer(self.places.notation).formula(S(lag)) for lag in dict.fromkeys(stage.node.lags)]
            chain = op("function", body, log_f.index, *variables), op("max", *lags) if lags[1:] else lags[0]
            if not stage.node.is_normal:
                return helper("finite_chain", *chain, op("stack", *counts), *self._shapes(at))
            known = self._ends(at, states, "known") if is_cut else Words("None")
            return helper("normal_chain", *chain, known, *self._shapes(at))
        function = self._of_points(log_f, at, place)
        shapes = (filter(None, shape_of(cell)) for cell in self._cells(at))
        sizes = [times(*map(self.places.size, shape)) for shape in shapes]
        if all(domain.finite for domain in domains):
            codes = (c if n == ONE else op("repeated", c, n) for c, n in zip(counts, sizes, strict=True))
            return helper("sum_over_codes", function, *codes)
        if self._are_scalars(at):
            name = "sum_over_counts" if domains[0].discrete else "integrate"
            return helper(name, function, *(limits or (minus(INFINITY), INFINITY)))
        is_cut |= any(domain.kind != "real" for domain in domains)
        order = number(EXACT_ORDER if stage.node.is_normal else SKEW_ORDER if is_cut else ORDER)
        if not (stage.node.is_normal or is_cut) and stage.messages and plus(*sizes) == number(2):
            order = number(MIXTURE_ORDER)
        if is_cut:
            return helper(
                "integrate_box", function, *(self._ends(at, states, end) for end in ("lower", "upper")), order
            )
        return helper("integrate_vector", function, plus(*sizes), order)

    def _ends(self, at: int, states: Place, which: str) -> Formula:
        """A limit for each cell of a point, or NaN for `known`. A known value takes their place."""
        stage, notation, pieces = self.places.stages[at], self.places.notation, []
        for cell, tensor in zip(stage.cells, stage.node.latents, strict=True):
            limits = stage.node.limits[tensor]
            writer = stage.writer({}).binding(*limits.event)
            found = dict.fromkeys([*getattr(limits, which), *limits.known])
            ends = [from_zero(writer.formula(unmarked(end, notation))) for end in found]
            edge = {"lower": tensor.domain.low, "upper": tensor.domain.high}.get(which, nan)
            end: Formula = Words(f"float('{edge}')")
            for other in ends:
                end = op("fmin" if which == "upper" else "fmax", end, other)
            switches = (bare(writer.variable(each)) for each in stage.switches)
            end = substituted(end, dict(zip(switches, states, strict=True)))
            for axis in reversed((*cell.indices[len(self.places.plates(at)) :], *limits.event)):
                end = op("vector", end, bare(writer.letters[axis]))
            pieces.append(helper("np.ravel", end))
        return op("stack", *pieces)

    def mean(self, value: Formula, at: int, stated: Stated) -> Formula:
        place, _ = self.places.lags(cells := self.places.cells(value, at), at)
        posterior = self.places.quantity(self.symbols[at], at, place, stated)
        if at in self.places.whole_chains and not self.places.stages[at].node.is_normal:
            step = max((cell.subscripts[len(place)] for cell in cells), key=offset)
            posterior = helper("at_step", posterior, step)
        return helper("average", self._of_points(value, at, place), posterior)

    def _cells(self, at: int) -> list[Symbol]:
        stage = self.places.stages[at]
        cells = (cell.tensor[self.places.plates(at)] for cell in stage.cells)
        return [bare(stage.writer({}).variable(cell)) for cell in cells]

    def _shapes(self, at: int) -> list[Formula]:
        shapes = (map(self.places.size, filter(None, shape_of(cell))) for cell in self._cells(at))
        return [op("shape", ZERO, *sizes) for sizes in shapes]

    def _are_scalars(self, at: int) -> bool:
        stage = self.places.stages[at]
        return is_one_scalar(stage) and not (stage.node.is_normal or stage.node.is_table)

    def _of_points(self, body: Formula, at: int, place: Place) -> Formula:
        """`body` as a function of an array of points. Several latents lie side by side in a point."""
        cells = [subscripted(cell, *place) for cell in self._cells(at)]
        stage, has_matrix = self.places.stages[at], any(shape_of(cell)[1] for cell in cells)
        is_small = all(len(cell.tensor.shape) - len(place) <= 2 for cell in stage.cells)
        takes_matrix = at in self.places.whole_chains or (stage.node.is_normal and is_small)
        if OPEN in place or (has_matrix and not takes_matrix):
            raise NotCovered("an integral over a matrix")
        function = as_function(body, cells)
        body, *variables = function.operands
        is_elementwise = shape_of(body) == SCALAR and self.takes_arrays(body, variables)
        if at in self.places.whole_chains:
            on_all = helper("on_sequences", function, *self._shapes(at))
            return (
                on_all if is_elementwise else helper("each", helper("on_parts", function, *self._shapes(at)))
            )
        if self._are_scalars(at):
            return function if is_elementwise else helper("each", function)
        if cells[0].bold and not (cells[1:] or has_matrix):
            return helper("each", function)
        return helper("each", helper("on_parts", function, *self._shapes(at)))

    def takes_arrays(self, formula: Formula, variables: Sequence[Formula]) -> bool:
        """Whether its code gives an array of values for an array of values of some scalars."""

        def is_steady(*formulas: Formula) -> bool:
            return tensors.isdisjoint(map(tensor_of, symbols_in(op("list", *formulas))))

        tensors = set(map(tensor_of, variables))
        if is_steady(formula):
            return True
        if isinstance(formula, Symbol):
            return not formula.bold and is_steady(ZERO, *formula.subscripts)
        if isinstance(formula, Big):
            is_ragged = formula.name != "sum" and any(is_op(p, "indicator", "if") for p in descend(formula))
            is_regular = not is_ragged and is_steady(formula.low or ZERO, formula.high or ZERO)
            return is_regular and self.takes_arrays(formula.body, variables)
        if not isinstance(formula, Op) or shape_of(formula) != SCALAR:
            return False
        is_plain = formula.name == "apply" and tensor_of(formula.operands[0]) not in self.one_at_a_time
        is_plain |= formula.name in ARITHMETIC or (formula.name == "if" and is_steady(formula.operands[1]))
        return is_plain and all(self.takes_arrays(part, variables) for part in formula.operands)


def as_function(body: Formula, cells: Sequence[Symbol]) -> Op:
    """`body` as a function of some latents, each of which is a local variable in it."""
    variables: list[Symbol] = []
    for cell in cells:
        is_earlier = any(other.meaning == cell.meaning for other in cells[: len(variables)])
        name = spelled(cell.letter) + "_before" * is_earlier
        variables.append(new_symbol(name, tuple(filter(None, shape_of(cell)))))
        body = _with_variable(body, cell, variables[-1])
    return op("function", body, *variables)


def _with_variable(formula: Formula, cell: Symbol, variable: Symbol) -> Formula:
    """With a local variable in place of a latent, and of each of its entries."""
    formula = mapped(formula, lambda part: _with_variable(part, cell, variable))
    tensor = tensor_of(formula)
    if not isinstance(formula, Symbol) or tensor is None or tensor != cell.meaning:
        return formula
    own, found = ((*symbol.subscripts, *[OPEN] * len(tensor.shape)) for symbol in (cell, formula))
    pairs = list(zip(own[: len(tensor.shape)], found, strict=False))
    if any(wanted not in (OPEN, place) for wanted, place in pairs):
        return formula
    rest = [place for wanted, place in pairs if wanted == OPEN]
    return subscripted(variable, *rest) if set(rest) - {OPEN} else variable
