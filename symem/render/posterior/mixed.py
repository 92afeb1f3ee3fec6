"""A joint normal posterior in print: Henderson's mixed-model equations, block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, starmap

from sympy import Add, Expr

from symem.algebra.calculus import degree, generic
from symem.algebra.construct import rewrite, total
from symem.algebra.nodes import Element, Tensor, free_indices, tensors
from symem.algebra.partials import partials
from symem.algebra.terms import Term
from symem.expectation.forms import is_constraint
from symem.render.formula import Formula, Letter, Symbol, number, op, over, plus, times, transposed
from symem.render.outline import Block, Display, say, show
from symem.render.posterior.stages import Definitions, Stage
from symem.render.writing.linear import at_zero, curvature, derivative, slope_at_zero
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain
from symem.render.writing.writer import Writer


@dataclass(frozen=True)
class System:
    """The precision C, the slope r, the mean m and the covariance V of some arrays, laid end to end."""

    notation: Notation
    unknowns: tuple[Tensor, ...]
    terms: tuple[Term, ...]

    def whole(self, role: str) -> Symbol:
        preferred = {"precision": "C H Λ", "slope": "r g η", "mean": "m μ M", "covariance": "V W Σ"}[role]
        return replace(self.notation.named(f"joint {role}", preferred), bold=True)

    def block(self, role: str, *arrays: Tensor) -> Tensor:
        """With the letters of its arrays for a suffix."""
        letters = [self.notation.letter(array.name) for array in arrays]
        names = [letter.text + letter.suffix for letter in letters]
        suffix = ("" if max(map(len, names)) == 1 else "_").join(names)
        shape = [axis for array in arrays for axis in array.shape]
        return self.notation.invent((role, arrays), shape, Letter(self.whole(role).letter.text, suffix))

    def symbol(self, tensor: Tensor, bold: bool = True) -> Symbol:
        return Symbol(self.notation.letter(tensor.name), tensor, bold=bold)

    def equation(self, left: Element, terms: Sequence[Term]) -> Formula:
        writer = Writer(self.notation).binding(*dict.fromkeys(left.indices))
        return op("=", writer.formula(left), writer.terms(terms))

    @cached_property
    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(combinations_with_replacement(self.unknowns, 2))

    def precisions(self) -> Iterator[tuple[Element, list[Term]]]:
        for first, second in self.pairs:
            row = generic(first)
            column = generic(second, row.indices)
            left = self.block("precision", first, second)[(*row.indices, *column.indices)]
            yield left, plain(curvature(self.terms, row, column), self.notation)

    def slopes(self, at_origin: bool) -> Iterator[tuple[Element, list[Term]]]:
        for cell in map(generic, self.unknowns):
            terms = (
                slope_at_zero(self.terms, cell, self.unknowns) if at_origin else derivative(self.terms, cell)
            )
            yield self.block("slope", cell.tensor)[cell.indices], plain(terms, self.notation)

    def matrix(self, role: str) -> Formula:
        def entry(first: Tensor, second: Tensor) -> Formula:
            if (first, second) in self.pairs:
                return self.symbol(self.block(role, first, second))
            return transposed(self.symbol(self.block(role, second, first)))

        rows = [op("list", *(entry(first, second) for second in self.unknowns)) for first in self.unknowns]
        return op("blocks", *rows) if rows[1:] else entry(*self.pairs[0])

    def vector(self, role: str) -> Formula:
        parts = [self.symbol(self.block(role, array)) for array in self.unknowns]
        return op("blocks", *(op("list", part) for part in parts)) if parts[1:] else parts[0]

    @property
    def log_volume(self) -> Formula:
        scaled = times(number(2), Writer(self.notation).circle(), self.whole("covariance"))
        return times(over(number(1), number(2)), op("log", op("det", scaled)))

    @property
    def at_origin(self) -> Element:
        return self.notation.invent("joint at 0", (), "c k")[()]

    def expectations(self) -> Iterator[Formula]:
        """The means, and for each product of residuals its value at the means plus its trace term."""
        for cell in map(generic, self.unknowns):
            yield self._expectation(cell)
        products = (term.split(lambda f: not tensors(f).isdisjoint(self.unknowns))[0] for term in self.terms)
        squares = [each for each in products if degree(each, self.unknowns) == 2]
        # An update multiplies the residuals out, since they change with the parameters.
        crossed = [a * b for each in squares for (a, b), _ in self._pairs_in(each) if a != b]
        yield from map(self._expectation, dict.fromkeys(squares + crossed))

    def _pairs_in(self, product: Expr) -> Iterator[tuple[list[Element], Term]]:
        for cells, term in partials([Term(product)], self.unknowns, 2):
            yield sorted(cells, key=lambda cell: (self.unknowns.index(cell.tensor), str(cell))), term

    def _expectation(self, product: Expr) -> Formula:
        traces = []
        for (first, second), term in self._pairs_in(product):
            covariance = self.block("covariance", first.tensor, second.tensor)
            traces.append(total(term.body * covariance[(*first.indices, *second.indices)] / 2, *term.indices))
        writer = Writer(self.notation).binding(*sorted(free_indices(product), key=lambda index: index.key))
        parts = [self._at_means(product), *[Add(*traces)] * bool(traces)]
        return op("=", op("expect", writer.formula(product)), plus(*map(writer.formula, parts)))

    def _at_means(self, expr: Expr) -> Expr:
        def change(node: Expr) -> Expr:
            is_unknown = isinstance(node, Element) and node.tensor in self.unknowns
            return self.block("mean", node.tensor)[node.indices] if is_unknown else node

        return rewrite(expr, change, lambda node: not tensors(node).isdisjoint(self.unknowns))


def system_of(stage: Stage) -> System:
    terms = (term for term in stage.own_terms if not is_constraint(term))
    return System(stage.notation, tuple(cell.tensor for cell in stage.cells), tuple(terms))


def henderson(stage: Stage) -> Definitions:
    system, normaliser = system_of(stage), stage.density("h g H", ())
    precision, slope, mean, covariance = map(system.whole, ("precision", "slope", "mean", "covariance"))
    writer, latents = Writer(stage.notation), list(map(stage.written, stage.cells))
    constant = plain(
        [Term(at_zero(t.body, system.unknowns), t.indices) for t in system.terms], stage.notation
    )
    at_origin = writer.formula(system.at_origin)
    upward: list[Block] = [
        say(
            "The log joint is quadratic in {}, so all their elements have one normal posterior. At 0, "
            "the log joint has the value {} and the slope {}. Minus its Hessian is the precision {}:",
            latents,
            at_origin,
            slope,
            precision,
        ),
        show(
            *starmap(system.equation, [*system.precisions(), *system.slopes(at_origin=True)]),
            op("=", at_origin, writer.terms(constant)),
        ),
        say(
            "The posterior mean {} solves Henderson's mixed-model equations, {}:",
            mean,
            op("=", times(precision, mean), slope),
        ),
        Display(
            (op("=", times(system.matrix("precision"), system.vector("mean")), system.vector("slope")),),
            is_method=True,
        ),
        say("The posterior covariance, and the integral of the joint, are"),
        Display(
            (
                op("=", covariance, op("inverse", precision), system.matrix("covariance")),
                op(
                    "=",
                    op("log", writer.formula(normaliser)),
                    plus(at_origin, over(times(transposed(slope), mean), number(2)), system.log_volume),
                ),
            ),
            is_method=True,
        ),
    ]
    if has_exact_observations(stage):
        upward.append(
            say(
                "That holds before the exact observations, which are linear. The posterior is this normal "
                "conditioned on them, and {} is multiplied by their density under it.",
                writer.formula(normaliser),
            )
        )
    downward: list[Block] = [
        say(
            "A linear function of the latents has its value at {} for its expectation. A product has a trace "
            "term too, which reads {} only where {} is not 0:",
            mean,
            covariance,
            precision,
        ),
        Display(tuple(system.expectations()), is_method=True),
    ]
    return Definitions(upward, downward, normaliser)


def has_exact_observations(stage: Stage) -> bool:
    return any(map(is_constraint, stage.node.terms))
