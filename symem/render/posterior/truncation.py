"""Truncation in print: what is drawn again, the chance of the condition, and the draws that fail it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sympy import Expr, Mul, S

from symem.algebra.conditions import truth
from symem.algebra.construct import apply, rewrite, substitute, total
from symem.algebra.nodes import Element, Index, call, free_indices, is_call, is_local, tensors
from symem.algebra.tautology import implies
from symem.expectation.plan import Node
from symem.expectation.truncation import UNSEEN, is_trial, truncation_numbers, truncation_of
from symem.model.factors import Factor
from symem.model.lower_truncation import any_of
from symem.render.formula import ONE, Formula, minus, op, over, plus
from symem.render.outline import Block, say, show
from symem.render.posterior.stages import (
    Definitions,
    Stage,
    exponential,
    has_one_state,
    is_switch,
    old_parameters,
    probability,
    states_of,
)
from symem.render.writing.notation import Notation
from symem.render.writing.plain import rejected, unmarked, with_standing_latents
from symem.render.writing.writer import Writer


class Truncation:
    """Of a whole row, or of one branch."""

    def __init__(self, node: Node, notation: Notation) -> None:
        self.notation, self.trial = notation, node.latents[0][node.plates]
        self.branch, conditions = truncation_of(node.latents[0], notation.model)
        self.plates = node.plates
        # One probability for each row can stand in the formulas as it is. Any other gets a letter.
        self.is_plain = self.branch is None and not node.context
        conditions = list(map(self._at_plates, conditions))
        guards = [unmarked(condition.guard, notation) for condition in conditions]
        self.taken = S.One if self.branch is None else _shared(guards)
        self.condition = _together(conditions, self.taken, notation)

    def _at_plates(self, condition: Factor) -> Factor:
        assert condition.target is not None
        names = dict(zip(condition.target.indices, self.plates, strict=False))
        twins = {
            t.name: t for factor in self.notation.factors for part in factor.parts for t in tensors(part)
        }

        def twin(node: Expr) -> Expr:
            """Inside a draw that is itself thrown away, the condition is about that draw."""
            for number in (
                reversed(truncation_numbers(self.trial.tensor)[:-1]) if isinstance(node, Element) else ()
            ):
                node = twins.get(f"{UNSEEN}{number} {node.tensor.name}", node.tensor)[node.indices]
            return node

        return condition.mapped(lambda expr: rewrite(substitute(expr, names), twin, is_local))

    @property
    def chance(self) -> Element:
        return with_standing_latents(self.trial, "κ ρ c", "scalar", self.notation)

    @property
    def normaliser(self) -> Expr:
        at_any_turn = truth(total(self.taken, *free_indices(self.taken).difference(self.plates)))
        return S.One if self.is_plain else apply("if", at_any_turn, 1 / self.chance, 1)

    @property
    def writer(self) -> Writer:
        return Writer(self.notation).binding(*self.plates)

    def _written(self, condition: Expr) -> Formula:
        return self.writer.opening(S.One, condition)[0].condition(condition, "list")

    def probability(self, params: Formula) -> Formula:
        """That of the condition, given the branch and the latents that are not drawn again."""
        states = self._states()
        writer = self.writer.binding(*states.values())
        standing = [cell for cell in self.chance.indices[len(self.plates) :] if cell not in states]
        event = Mul(*{*Mul.make_args(self.taken), *(apply("eq", *pair) for pair in states.items())})
        known = [
            *([writer.opening(S.One, event)[0].condition(event, "list")] if event != 1 else ()),
            *map(writer.variable, standing),
        ]
        given = op("list", *known, params) if known else params
        return probability(op("given", self._written(self.condition), given), self.notation)

    def _states(self) -> dict[Expr, Expr]:
        """An index for each finite latent that stands: that of the branch's own loop, if it has one."""
        states = states_of(filter(is_switch, self.chance.indices[len(self.plates) :]))
        equations = (part.operands for part in Mul.make_args(self.taken) if is_call(part, "eq"))
        return states | {
            cell: state for cell, state in equations if cell in states and isinstance(state, Index)
        }

    def _symbol(self, symbol: Element) -> Formula:
        states = self._states()
        return self.writer.binding(*states.values()).formula(substitute(symbol, states))

    def in_words(self) -> Iterator[Block]:
        condition = self._written(self.condition)
        if self.branch is None:
            yield say("A row was recorded only if {}. Otherwise the whole row was drawn again.", condition)
        else:
            yield say(
                "In the branch where {}, what the branch draws is drawn again until {}. The choice of the "
                "branch stands.",
                self._written(self.taken),
                condition,
            )
        if not self.is_plain:
            yield say("So that density is divided by")
            yield show(
                op("=", self._symbol(self.chance), self.probability(self.notation.named("parameters")))
            )

    def two_kinds_of_draw(self) -> Iterator[Block]:
        if not has_one_state(self.trial.tensor):
            yield say(
                "The draws that fail are all draws ({}) less those that meet the condition ({}). So the "
                "weight of each kind among them, given below, is negative for the second.",
                *(self.writer.condition(call("eq", self.trial, S(state))) for state in (0, 1)),
            )

    def definitions(self, stage: Stage) -> Definitions:
        chance, is_certain = self._symbol(self.chance), has_one_state(self.trial.tensor)
        equations = (part.operands for part in Mul.make_args(self.taken) if is_call(part, "eq"))
        states = {cell: state for cell, state in equations if cell in stage.switches} | self._states()
        # The draws of a branch are alike in each kind of draw of its row.
        states |= {cell: S.Zero for cell in stage.switches if is_trial(cell.tensor)}
        mass = exponential(stage.at(states | {self.trial: S.Zero if is_certain else S.One}))
        value = self.writer.binding(*self._states().values()).formula(1 - mass if is_certain else mass)
        stated = chance, self.probability(old_parameters(self.notation)), value
        count = op(
            "=", self._symbol(rejected(self.trial, self.notation)), over(plus(ONE, minus(chance)), chance)
        )
        is_inner = len(truncation_numbers(self.trial.tensor)) > 1
        blocks: list[Block] = [
            say(
                "The probability of the condition gives the expected number of draws thrown away before "
                "each {}:",
                "row"
                if self.branch is None
                else "draw of the branch" + " in a row that is thrown away" * is_inner,
            ),
            show(op("=", *stated), count),
        ]
        return Definitions(blocks, [], self.normaliser, chance=self._share)

    def _share(self, states: dict[Element, Expr]) -> Expr:
        """Of each kind of draw among those that fail. It is 0 where none fails."""
        ((trial, state),) = states.items()
        chance = substitute(self.chance, dict(zip(self.plates, trial.indices, strict=True)))
        signed = call("group", apply("eq", state, 0) - chance * apply("eq", state, 1))
        return apply("lt", chance, 1) * signed / call("group", 1 - chance)


def _shared(guards: Sequence[Expr]) -> Expr:
    """The condition of the branch, from those of its statements."""
    return Mul(*(part for part in Mul.make_args(guards[0]) if all(implies(guard, part) for guard in guards)))


def _together(conditions: Sequence[Factor], taken: Expr, notation: Notation) -> Expr:
    """All the conditions as one. A condition that every inner branch has stands once."""
    alike: dict[Expr, list[Factor]] = {}
    for condition in conditions:
        alike.setdefault(condition.value, []).append(condition)
    parts = []
    for value, own in alike.items():
        reached = unmarked(any_of(own, free_indices(value) | free_indices(own[0].target)), notation)
        value = unmarked(value, notation)
        parts.append(value if implies(taken, reached) else apply("or", apply("not", reached), value))
    return Mul(*parts)
