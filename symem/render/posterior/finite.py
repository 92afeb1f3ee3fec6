"""The posterior of finite latents: Bayes' rule for a table, and forward and backward sums for a chain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply, size_value, substitute, total
from symem.algebra.nodes import Element, Index, Serial, call, calls, free_indices, is_call, node_count
from symem.algebra.terms import Term, sum_of
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.branches import branches
from symem.render.posterior.stages import Posterior, Stage, codes, exponential, states_of
from symem.render.writing.writer import Writer

MOST_INLINED = 100  # nodes in the terms of a binary latent whose posterior is one fraction


@dataclass(frozen=True)
class FinitePosterior(Posterior):
    """`chance` gives the probability of the states of some cells, each at its own row, or None."""

    chance: Callable[[dict[Element, Expr]], Expr | None]


def sum_over(expr: Expr, cells: Sequence[Element]) -> Expr:
    states = states_of(cells, Serial.SUMMED_STATE + len(free_indices(expr)))
    return total(substitute(expr, states), *states.values())


def table(stage: Stage) -> FinitePosterior:
    (cell,) = stage.cells
    is_listed = cell.tensor.domain.kind == "binary" and len(stage.cases([cell])) == 2
    whole = sum_of(stage.terms)
    blocks: list[Block] = []
    if is_listed and not stage.context and node_count(whole) <= MOST_INLINED and _is_a_plain_product(stage):
        joints = {state: exponential(stage.at({cell: state})) for state in codes(cell)}
        joint = call("if", apply("eq", cell, 1), *joints.values())
        normaliser = Add(*joints.values())
    else:
        joint = stage.density("f g h F", stage.plates, [cell])
        normaliser = (
            Add(*(substitute(joint, {cell: s}) for s in codes(cell)))
            if is_listed
            else sum_over(joint, [cell])
        )
        blocks = [
            say("For each value of {}, multiply the factors of the model that hold it:", stage.written(cell)),
            show(*stage.definitions(joint, [cell], stage.terms)),
        ]

    def chance(states: dict[Element, Expr]) -> Expr | None:
        (own, state), *others = states.items()
        moved = dict(zip(stage.plates, own.indices, strict=True))
        return None if others else substitute(substitute(joint, {cell: state}) / normaliser, moved)

    return FinitePosterior(blocks, [], normaliser, chance)


def _is_a_plain_product(stage: Stage) -> bool:
    is_product = all(not term.indices and "log" in calls(term.body) for term in stage.terms)
    return is_product and len(branches(stage.terms, stage.notation)) == 1


class Chain:
    """The state at a step holds each latent at as many steps as the next one depends on."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.step = stage, stage.plates[-1]
        lags = dict(zip(stage.cells, stage.node.lags, strict=True))
        self.window = [self._before(cell, lag) for cell in lags for lag in range(lags[cell], -1, -1)]
        self.oldest = [self._before(cell, lag) for cell, lag in lags.items()]
        self.state = [cell for cell in self.window if cell not in self.oldest]
        self.last = size_value(self.step.size) - 1
        self.defined: list[Formula] = []
        self.reads_before_the_start = False
        opening, later, always = self._split()
        self.start = self._factor("π s p", opening, stage.cells, ())
        self.move = self._factor("a A g", later, self.window, stage.plates)
        self.emit = self._factor("b e g", always, stage.cells, stage.plates)
        self.forward = stage.density("α", stage.plates, self.state, "weight")
        self.backward = stage.density("β", stage.plates, self.state)
        self.normaliser = substitute(sum_over(self.forward, self.state), {self.step: self.last})

    def _before(self, expr: Expr, lag: int = 1) -> Element:
        return substitute(expr, {self.step: self.step - lag})

    def _split(self) -> tuple[list[Term], list[Term], list[Term]]:
        """The terms of the first step alone, of every later step, and of all steps."""
        is_first = apply("eq", self.step, 0)
        is_later = {apply("le", 1, self.step): S.One, apply("ne", self.step, 0): S.One}
        is_later[apply("le", 2, self.step)] = apply("ne", self.step, 1)
        earlier = [cell for cell in self.window if cell not in self.stage.cells]
        opening, later, always = [], [], []
        for term in self.stage.terms:
            if is_first in term.factors:
                opening.append(Term(term.body / is_first, term.indices))
            elif substitute(term.body, {self.step: S.Zero}) == 0:
                later.append(Term(substitute(term.body, is_later), term.indices))
            elif term.body.has(*earlier):
                opening.append(Term(substitute(term.body, dict.fromkeys(earlier, S.Zero)), term.indices))
                later.append(term)
                self.reads_before_the_start = True
            else:
                always.append(term)
        return opening, later, always

    def _factor(
        self, preferred: str, terms: list[Term], cells: Sequence[Element], places: Sequence[Index]
    ) -> Expr:
        """The exponential of some terms: a parameter, where it is no more, or a symbol that is defined."""
        states = states_of([*self.stage.switches, *cells])
        whole = sum_of(self.stage.at(states, terms))
        if whole == 0:
            return S.One
        if is_call(whole, "log") and isinstance(whole.operands[0], Element):
            return substitute(whole.operands[0], {state: cell for cell, state in states.items()})
        symbol = self.stage.density(
            preferred, places or [p for p in self.stage.plates if p in free_indices(whole)], cells
        )
        self.defined += self.stage.definitions(symbol, cells, terms)
        return symbol

    def _line(self, left: Expr, right: Expr, at: Expr | None = None, steps: Sequence[Expr] = ()) -> Formula:
        cells = [cell for cell in (*self.stage.switches, *self.window) if left.has(cell)]
        states = states_of(cells)
        writer = Writer(self.stage.notation).binding(*self.stage.plates)
        sides = [
            substitute(substitute(side, states), {self.step: self.step if at is None else at})
            for side in (left, right)
        ]
        equation = writer.binding(*states.values()).equation(*sides)
        return self.stage.running(equation, *steps) if steps else equation

    def recursions(self) -> list[Block]:
        before_the_start = Mul(*(apply("eq", cell, 0) for cell in self.state if cell not in self.stage.cells))
        arrival = self.emit * sum_over(self._before(self.forward) * self.move, self.oldest)
        onward = sum_over(self.move * self.emit * self.backward, self.stage.cells)
        states = states_of([*self.stage.switches, *self.state])
        forward, backward = (
            self.stage.written(substitute(symbol, states)) for symbol in (self.forward, self.backward)
        )
        blocks: list[Block] = [say("The chain is made of these factors:"), show(*self.defined)]
        return [
            *[say("Before the first step, a latent is taken to have its first value.")]
            * self.reads_before_the_start,
            *(blocks if self.defined else []),
            say(
                "The forward variable {} is {}the joint probability of a state and the data up to its step. "
                "The backward variable {} is the probability of the later data, given that state:",
                forward,
                "proportional to " * (self.start == 1 or len(self.stage.plates) > 1),
                backward,
            ),
            show(
                self._line(self.forward, self.start * self.emit * before_the_start, at=S.Zero),
                self._line(self.forward, arrival, steps=(S.One, self.last)),
                self._line(self.backward, S.One, at=self.last),
                self._line(self._before(self.backward), onward, steps=(self.last, S.One)),
            ),
        ]

    def chance(self, states: dict[Element, Expr]) -> Expr | None:
        *rows, _ = self.stage.plates
        *row, step = max((cell.indices for cell in states), key=lambda places: places[-1].as_coeff_Add()[0])
        own = {
            cell.tensor[(*rows, self.step + cell.indices[-1] - step)]: state for cell, state in states.items()
        }
        if all(cell in self.state for cell in own):
            joint, cells = self.forward * self.backward, self.state
        elif all(cell in self.window for cell in own):
            joint, cells = self._before(self.forward) * self.move * self.emit * self.backward, self.window
            if self.reads_before_the_start:
                is_first = Mul(*(apply("eq", part, 0) for part in (self.step, *self.oldest)))
                joint = apply("le", 1, self.step) * joint + is_first * self.forward * self.backward
        else:
            return None
        marginal = sum_over(substitute(joint, own), [cell for cell in cells if cell not in own])
        return substitute(marginal / self.normaliser, dict(zip(self.stage.plates, (*row, step), strict=True)))


def chain(stage: Stage) -> FinitePosterior:
    found = Chain(stage)
    return FinitePosterior(found.recursions(), [], found.normaliser, found.chance)
