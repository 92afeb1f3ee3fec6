"""Finite latents that depend on their own earlier values: forward and backward sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, size_value, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    call,
    free_indices,
    is_call,
    is_local,
)
from symem.algebra.terms import Term, sum_of
from symem.expectation.planner import Planner
from symem.posteriors.family import Family
from symem.posteriors.table import score_of
from symem.program.tree import AtOnce, Posterior, Tree
from symem.program.values import BLOCK, NONE, ONE, POSITION, Value, if_asked, runtime
from symem.program.windows import window_function
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.general import in_general
from symem.render.posterior.stages import (
    Definitions,
    Stage,
    is_switch,
    states_of,
    sum_over,
)
from symem.render.writing.writer import Writer


class FiniteChain(Family):
    enumerates = True

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        chains = [tensor for tensor in planner.remaining if tensor.domain.finite and planner.lag(tensor)]
        for group in dict.fromkeys(planner.linked(tensor, chains) for tensor in chains):
            yield from (node.as_a(cls) for node in planner.gathered(group))

    def define(self, stage: Stage) -> Definitions:
        if not all(map(is_switch, stage.cells)):
            return in_general(stage)
        found = Recursions(stage)
        return Definitions(
            found.recursions(), [], found.normaliser, chance=found.chance, scaled=copy(found).scaled()
        )

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, step, moves = tree.compiler, self.plates[-1], tree.moves(posterior)
        tree.up(own := [term for term in self.terms if term not in moves])
        emission = score_of(tree, posterior, own)
        steady = [after_first_step(term, step) for term in moves]
        orders = {"orders": self.lags} if self.lags != (1,) else {}
        transitions = NONE
        if len(self.plates) > 1:
            tree.up(moves)
            solver = runtime("RowChains", emission, _transitions(tree, posterior, moves), **orders)
            states = (*posterior.lagged, *posterior.own, *posterior.context, step)
            compiler.widths.add(tuple(axis.size for axis in states))
        elif (
            max(self.lags) > 1
            or tree.children(moves)
            or any(_differs(tree.concrete(term.body), step) for term in steady)
        ):
            posterior.varying = True
            varying = _varying_transitions(tree, posterior)
            solver = runtime("VaryingChain", emission, varying, POSITION, compiler.windows, **orders)
        else:
            chains = {"chains": len(self.lags)} if len(self.lags) > 1 else {}
            transitions = _transitions(tree, posterior, steady)
            solver = runtime("forward_backward", emission, transitions, POSITION, **chains)
        posterior.solver = solver = compiler.held(f"chain_{posterior.name}", solver)
        posterior.conditional = compiler.named(solver.attribute("posterior").on(emission.axes))
        posterior.message = compiler.named(solver.attribute("log_total").on(posterior.batch))
        if transitions != NONE:
            weights = BLOCK.attribute("weights")
            pairs = solver.method("pairs", weights).on((*posterior.lagged, *posterior.own))
            posterior.at_once = AtOnce("chain_totals", (transitions, POSITION, weights), pairs)

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        if not tree.is_lagged(term):
            return super().expect(tree, posterior, term)
        states = (*posterior.lagged, *posterior.own, *posterior.context)
        if posterior.varying or len(self.plates) > 1:
            pairs = self.joint_with_earlier(tree, posterior)
            return total(pairs * tree.concrete(term.body), *term.indices, *states, *self.plates)
        weight = BLOCK.attribute("weights")
        if posterior.weight != call("weight", *self.plates):
            weight = tree.compiler.aligned(tree.compiler.array(posterior.weight), posterior.batch)
        over_steps = tree.ask(posterior, "xi", posterior.solver.method("pairs", weight).on(states))
        steady = after_first_step(term, *self.plates)
        return total(over_steps * tree.concrete(steady.body), *term.indices, *states)

    def joint_with_earlier(self, tree: Tree, posterior: Posterior) -> Expr:
        """A chain along the rows has it only for a window."""
        window = [tree.window] * (tree.window != NONE)
        pairs = posterior.solver.method("pairs", *window)
        if tree.describes:
            pairs = if_asked("filtered", posterior.solver.method("filtered_pairs", *window), pairs)
        axes = (*posterior.lagged, *posterior.own, *posterior.batch)
        return tree.ask(posterior, "xi", pairs.on(axes)) * posterior.weight

    def path(self, tree: Tree, posterior: Posterior, place: int) -> Value:
        compiler, tensor, solver = tree.compiler, self.latents[place], posterior.solver
        context = (
            compiler.full(compiler.array(posterior.weight), posterior.batch) if posterior.context else ONE
        )
        path = runtime("likeliest_path", solver.method("path"), context)[place]
        if len(self.plates) > 1:
            path = solver.method("likeliest_path", context)[place]
        if not tree.event(tensor):
            return path
        table = tree.concrete(tree.cell(posterior, (tensor, 0))[0]).tensor
        return runtime("np.moveaxis", compiler.source(table)[path], len(self.plates) - 1, -1)

    def filtered(self, posterior: Posterior) -> Value:
        return posterior.solver.method("filtered").on((*posterior.own, *posterior.batch))

    def evidence(self, tree: Tree, posterior: Posterior) -> Expr:
        return tree.compiler.named(
            tree.compiler.emit("evidence", posterior.solver.method("evidence"), posterior.batch)
        )


def after_first_step(term: Term, step: Index) -> Term:
    """A term of a chain's transitions, without the marks and the guard that every one of them has."""
    guard = apply("le", 1, call("position", step))
    rest = term.split(lambda factor: factor == guard or is_call(factor, "row"))[1]
    return Term(rest if guard in term.factors else term.body, term.indices)


def _differs(expr: Expr, step: Index) -> bool:
    return is_local(expr) or step in free_indices(expr)


def _transitions(tree: Tree, chain: Posterior, terms: Sequence[Term]) -> Value:
    return tree.compiler.aligned(tree.array(terms), (*chain.lagged, *chain.own, *chain.batch), exact=True)


def _varying_transitions(tree: Tree, chain: Posterior) -> Value:
    """The function that gives them for a window."""
    with window_function(tree, f"transitions_{chain.name}") as (region, window):
        inner = window.home(chain.node.latents[0])
        window.up(moves := window.moves(inner))
        region.result = _transitions(window, inner, moves)
    tree.compiler.window_widths.add(tuple(axis.size for axis in (*2 * chain.lagged, *chain.context)))
    return region.name


class Recursions:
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
        self.scale: Expr = S.One

    def _before(self, expr: Expr, lag: int = 1) -> Element:
        return substitute(expr, {self.step: self.step - lag})

    def _split(self) -> tuple[list[Term], list[Term], list[Term]]:
        """The terms of the first step alone, of every later step, and of all steps."""
        is_first = apply("eq", self.step, 0)
        is_later = {apply("le", 1, self.step): S.One, apply("ne", self.step, 0): S.One}
        is_later[apply("le", 2, self.step)] = apply("ne", self.step, 1)
        earlier = [cell for cell in self.window if cell not in self.stage.cells]
        opening, later, always = [], [], []
        for term in self.stage.joint:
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

    def _lines(self) -> list[Formula]:
        before_the_start = Mul(*(apply("eq", cell, 0) for cell in self.state if cell not in self.stage.cells))
        first = self.start * self.emit * before_the_start
        arrival = self.emit * sum_over(self._before(self.forward) * self.move, self.oldest)
        onward = sum_over(self.move * self.emit * self.backward, self.stage.cells)
        lines = []
        for value, where in ((first, {"at": S.Zero}), (arrival, {"steps": (S.One, self.last)})):
            if self.scale != 1:
                lines.append(self._line(self.scale, sum_over(value, self.state), **where))
            lines.append(self._line(self.forward, value / self.scale, **where))
        return [
            *lines,
            self._line(self.backward, S.One, at=self.last),
            self._line(self._before(self.backward), onward / self.scale, steps=(self.last, S.One)),
        ]

    def scaled(self) -> Definitions:
        """It turns this into the scaled recursions."""
        stage, unscaled = self.stage, (self.forward, self.backward)
        self.forward, self.backward = (
            stage.symbol(
                replace(stage.notation.letter(each.tensor.name), hat=True),
                stage.plates,
                self.state,
                each.tensor.role,
            )
            for each in unscaled
        )
        self.scale, self.normaliser = stage.symbol("c C ρ", stage.plates), S.One
        states = states_of([*stage.switches, *self.state])
        sentence = (
            "On a long sequence {} and {} underflow. Keep their logarithms, or divide each step by {}, "
            "so that {} sums to 1. The product of these scales is {}."
        )
        total = substitute(sum_over(unscaled[0], self.state), {self.step: self.last})
        told = (
            stage.written(substitute(each, states)) for each in (*unscaled, self.scale, self.forward, total)
        )
        whole = [] if stage.context else [Term(call("log", self.scale), stage.plates)]
        return Definitions(
            [say(sentence, *told), show(*self._lines())], [], S.One, chance=self.chance, log_likelihood=whole
        )

    def recursions(self) -> list[Block]:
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
            show(*self._lines()),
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
            joint /= self.scale
            if self.reads_before_the_start:
                is_first = Mul(*(apply("eq", part, 0) for part in (self.step, *self.oldest)))
                joint = apply("le", 1, self.step) * joint + is_first * self.forward * self.backward
        else:
            return None
        marginal = sum_over(substitute(joint, own), [cell for cell in cells if cell not in own])
        return substitute(marginal / self.normaliser, dict(zip(self.stage.plates, (*row, step), strict=True)))
