"""A node of the E-step's plan, made ready to print: what all kinds of posterior share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from sympy import Expr, Integer, Mul, S

from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import Element, Index, Serial, Tensor, call, find, free_indices, is_call, range_of
from symem.algebra.terms import Term, sum_of
from symem.expectation.latents import Occurrence
from symem.expectation.plan import Node
from symem.expectation.truncation import is_trial
from symem.render.formula import DOTS, Formula, Letter, Op, all_of, op
from symem.render.outline import Block
from symem.render.posterior.branches import branches
from symem.render.writing.notation import Notation
from symem.render.writing.plain import in_one_sequence, plain, unmarked
from symem.render.writing.tidying import with_codes_settled
from symem.render.writing.writer import Writer
from symem.runtime.layout import SEQUENCES

MOST_CASES = 12  # that are written out one by one
States = Mapping[Expr, Expr]  # a number or an index for each of some cells


@dataclass(frozen=True)
class Definitions:
    """How some latents are integrated out. In `normaliser`, those of later stages stand as themselves."""

    upward: Sequence[Block]  # what later stages need
    downward: Sequence[Block]
    normaliser: Expr
    log_likelihood: Sequence[Term] = field(default=(), kw_only=True)  # if it gives that of the whole model
    # For finite latents: the probability of the states of some cells, each at its own row, or None.
    chance: Callable[[dict[Element, Expr]], Expr | None] = field(default=lambda states: None, kw_only=True)
    scaled: Definitions | None = field(
        default=None, kw_only=True
    )  # the same, in a form that cannot underflow


class Printable(Node):
    """What a family of posteriors does in print."""

    def define(self, stage: Stage) -> Definitions:
        raise NotImplementedError


@dataclass(frozen=True)
class Stage:
    node: Node
    notation: Notation
    own_terms: tuple[Term, ...] = ()
    messages: tuple[Term, ...] = ()  # the log normalisers of earlier stages
    named_terms: tuple[Term, ...] = ()  # the same sum as `own_terms`, with long densities under their names

    @property
    def terms(self) -> tuple[Term, ...]:
        """The log joint at `plates`."""
        return self.own_terms + self.messages

    @property
    def joint(self) -> tuple[Term, ...]:
        """The same, for where it is printed whole."""
        return (self.named_terms or self.own_terms) + self.messages

    @property
    def plates(self) -> tuple[Index, ...]:
        return tuple(plate for plate in self.node.plates if plate.size != SEQUENCES)

    @property
    def cells(self) -> list[Element]:
        """The node's own latents. One that is a vector has fewer indices than axes."""
        return [in_one_sequence(tensor)[self.plates] for tensor in self.node.latents]

    @property
    def context(self) -> list[Element]:
        return [self.copy(other) for other in self.node.context if not has_one_state(other.tensor)]

    @property
    def switches(self) -> list[Element]:
        """The finite latents of the context, which are subscripts. The others are arguments."""
        return [cell for cell in self.context if is_switch(cell)]

    @property
    def is_thrown_away(self) -> bool:
        return self.node.latents[0].name.startswith("#")

    def copy(self, occurrence: Occurrence) -> Element:
        whole = unmarked(occurrence.element, self.notation)
        open_axes = len(occurrence.tensor.shape) - len(occurrence.places)
        return whole.tensor[whole.indices[: len(whole.indices) - open_axes]]

    def symbol(
        self, preferred: str | Letter, places: Sequence[Expr], own: Sequence[Expr] = (), role: str = "scalar"
    ) -> Element:
        """A quantity of this stage: its subscripts are `places`, the switches, and then `own`."""
        subscripts = [*places, *self.switches, *(index for index in own if is_switch(index))]
        arguments = [cell for cell in (*own, *self.context) if not is_switch(cell)]
        shape = [range_of(subscript) or 0 for subscript in subscripts]
        tensor = self.notation.invent((self.node.latents, preferred), shape, preferred, role)
        return tensor[(*subscripts, *arguments)]

    def density(
        self, preferred: str, places: Sequence[Expr], own: Sequence[Expr] = (), role: str = "scalar"
    ) -> Element:
        symbol = self.symbol(preferred, places, own, role)
        self.notation.densities.add(symbol.tensor)
        return symbol

    def at(self, states: States, terms: Iterable[Term] | None = None) -> list[Term]:
        chosen = (
            Term(substitute(t.body, states), t.indices) for t in (self.terms if terms is None else terms)
        )
        return plain(chosen, self.notation)

    def cases(self, cells: Sequence[Element], terms: Iterable[Term] | None = None) -> list[States]:
        """An index for each cell, but each value in turn for those that the terms compare with numbers."""
        bodies = [term.body for term in (self.terms if terms is None else terms)]
        bodies += [
            unmarked(pin, self.notation) for limits in self.node.limits.values() for pin in limits.known
        ]
        compared = {eq.operands[0] for body in bodies for eq in find(body, _is_comparison_with_number)}
        listed = {
            cell: size for cell in cells if cell in compared and isinstance(size := range_of(cell), int)
        }
        listed = listed if prod(listed.values()) <= MOST_CASES else {}
        choices = [codes(cell) if cell in listed else [state] for cell, state in states_of(cells).items()]
        return [dict(zip(cells, choice, strict=True)) for choice in product(*choices)]

    def equation(self, states: States, *sides: Expr, shape: Expr | None = None) -> Op:
        """An equation in which expectations are given the states of the switches."""
        event = Mul(*(apply("eq", cell, states[cell]) for cell in self.switches if cell in states))
        event *= Mul(*(call("known", cell) for cell in self.context if not is_switch(cell)))
        writer = replace(self.writer(states), given=event)
        at = [substitute(side, states) for side in sides]
        return writer.equation(*at, shape=None if shape is None else substitute(shape, states))

    def writer(self, states: States) -> Writer:
        indices = (state for state in states.values() if isinstance(state, Index))
        return Writer(self.notation).binding(*self.plates, *indices)

    def running(self, equation: Formula, first: Expr, last: Expr) -> Formula:
        """An equation of a chain, with the steps for which it holds."""
        step, writer = self.plates[-1], self.writer({})
        ends = [writer.subscript(end, step.size) for end in (first, last)]
        return op("remark", equation, op("=", writer.letters[step], op("list", ends[0], DOTS, ends[1])))

    def definitions(self, symbol: Element, cells: Sequence[Element], terms: Sequence[Term]) -> list[Formula]:
        """`symbol` as the exponential of some terms."""
        formulas: list[Formula] = []
        for states in self.cases([*self.switches, *cells], terms):
            writer = self.writer(states)
            for conditions, own in branches(self.at(states, terms), self.notation):
                equation = self.equation(states, symbol, exponential(own))
                where = [writer.condition(condition) for condition in conditions]
                formulas.append(
                    op("remark", equation, op("phrase", "if", all_of(where))) if where else equation
                )
        return formulas

    def pins(self, states: States) -> list[tuple[Expr, Expr]]:
        """The values at which a scalar latent is certain, each after its condition."""
        limits = self.node.limits.get(self.node.latents[0])
        if limits is None or limits.event or len(self.cells) > 1:
            return []
        pins = (substitute(unmarked(pin, self.notation), states).operands for pin in limits.known)
        settled = ((with_codes_settled(guard), value) for guard, value in pins)
        return [(guard, value) for guard, value in dict.fromkeys(settled) if guard != 0]

    def pinned(self, states: States) -> Expr | None:
        """The value to which those states of the switches alone hold it."""
        return next((value for guard, value in self.pins(states) if guard == 1), None)

    def written(self, expr: Expr) -> Formula:
        writer, _ = Writer(self.notation).binding(*self.plates).opening(S.One, expr)
        return writer.variable(expr)

    def owns(self, tensor: Tensor) -> bool:
        return any(cell.tensor == tensor for cell in self.cells)


def is_switch(expr: Expr) -> bool:
    if isinstance(expr, Element):
        return expr.tensor.domain.finite and len(expr.indices) == len(expr.tensor.shape)
    return isinstance(expr, Index)


def has_one_state(tensor: Tensor) -> bool:
    """Whether it is the trial of a truncation that only a count of 0 fails."""
    return is_trial(tensor) and tensor.domain.size == 1


def _is_comparison_with_number(node: Expr) -> bool:
    return is_call(node, "eq", "ne") and bool(node.operands[1].is_Integer)


def codes(cell: Element) -> list[Expr]:
    return (
        [S.One, S.Zero]
        if cell.tensor.domain.kind == "binary"
        else list(map(Integer, range(int(range_of(cell) or 0))))
    )


def states_of(cells: Iterable[Element], first: int = Serial.PRINTED_STATE) -> dict[Expr, Expr]:
    return {cell: Index(range_of(cell) or 0, serial) for serial, cell in enumerate(cells, first)}


def sum_over(expr: Expr, cells: Sequence[Element]) -> Expr:
    states = states_of(cells, Serial.SUMMED_STATE + len(free_indices(expr)))
    return total(substitute(expr, states), *states.values())


def exponential(terms: Iterable[Term]) -> Expr:
    return call("exponential", sum_of(terms))


def old_parameters(notation: Notation) -> Formula:
    return replace(notation.named("parameters"), iteration=notation.named("iteration"))


def given_data(event: Formula, notation: Notation, *also: Formula) -> Formula:
    return op("given", event, op("list", *also, notation.named("data"), old_parameters(notation)))


def probability(argument: Formula, notation: Notation) -> Formula:
    return op("apply", notation.named("probability"), argument)
