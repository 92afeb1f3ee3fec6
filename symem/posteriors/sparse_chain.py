"""Finite chains that visit only the moves which their `Point`s allow, and draw one latent at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from math import prod
from typing import NamedTuple

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply, substitute, total, without_deltas
from symem.algebra.nodes import (
    Index,
    Tensor,
    call,
    calls,
    elements,
    free_indices,
    is_call,
    is_condition,
    is_local,
    tensors,
)
from symem.algebra.terms import Term
from symem.expectation.latents import OnATree, Plates, occurrence, occurrences
from symem.expectation.planner import Planner
from symem.posteriors.chain import FiniteChain
from symem.posteriors.family import Family
from symem.posteriors.table import score_of
from symem.program.tree import Posterior, Tree
from symem.program.values import BLOCK, POSITION, Value, if_asked, runtime
from symem.runtime.layout import Domain, Variable

FEW_STATES = 16  # whose full matrix of transitions is as fast as any list of moves


class Layer(NamedTuple):
    """The partial moves after one more draw. They know the states in `held`, and score the `terms`."""

    name: str
    held: tuple[Index, ...]
    terms: list[Term]

    @property
    def move(self) -> Index:
        return Index(f"#moves {self.name}", 0)

    def _column(self, place: int) -> Tensor:
        domain = Domain("category", 0, size=self.held[place].size)
        return Tensor(Variable(f"#array {self.name} {place}", "saved", (self.move.size,), domain))

    def at_move(self, expr: Expr) -> Expr:
        return substitute(
            expr, {state: self._column(place)[self.move] for place, state in enumerate(self.held)}
        )

    def bound(self, tree: Tree, hint: str, listed: Value) -> Value:
        """Names the runtime's `MoveLayer`, from which the program then reads the states."""
        listed = tree.compiler.held(hint, listed)
        tree.compiler.sizes[self.move.size] = runtime("len", listed)
        for place in range(len(self.held)):
            tree.compiler.arrays[self._column(place)] = listed.attribute("values")[place].on([self.move])
        return listed


class SparseChain(FiniteChain):
    """A finite latent between two steps, such as the length of a jump, is part of the state."""

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        plates, steps = planner.plates, (planner.model.layout.rows,)
        finite = [tensor for tensor in planner.remaining if tensor.domain.finite and tensor.shape == steps]
        moves = [term for term in planner.pending if _is_lagged(term, plates)]
        finite = [
            t
            for t in finite
            if not isinstance(plates[t], OnATree) and any(t in tensors(m.body) for m in moves)
        ]
        for group in dict.fromkeys(planner.linked(tensor, finite) for tensor in finite):
            for node in planner.gathered(_in_order_of_draws(group, planner)):
                chain = node.as_a(cls, lags=(1,) * len(group))
                if set(node.lags) <= {0, 1} and 1 in node.lags and chain.gains(plates, all(node.lags)):
                    yield chain

    def gains(self, plates: Plates, are_all_chains: bool) -> bool:
        """Whether the moves are the same at every step, and fewer than all pairs of states."""
        sizes = [tensor.domain.size or 0 for tensor in self.latents]
        if (
            len(self.plates) != 1
            or prod(s if isinstance(s, int) else FEW_STATES + 1 for s in sizes) <= FEW_STATES
        ):
            return False
        moves = [term for term in self.terms if _is_lagged(term, plates)]
        has_points = any(
            _pin(self.later(term), tensor[self.plates]) for term in moves for tensor in self.latents
        )
        is_steady = all(self.is_steady(term, plates) for term in moves)
        return is_steady and (has_points or (len(sizes) > 1 and are_all_chains))

    def later(self, term: Term) -> Term:
        """At any step but the first."""
        position = call("position", *self.plates)
        known = {
            apply("le", 1, position): S.One,
            apply("ne", position, 0): S.One,
            apply("eq", position, 0): S.Zero,
        }
        return Term(substitute(term.without("row"), known), term.indices)

    def first(self, term: Term) -> Term:
        """Before the first step, a latent has its first value."""
        earlier = {tensor[self.plates[0] - 1]: S.Zero for tensor in self.latents}
        return Term(
            substitute(term.without("row"), earlier | {call("position", *self.plates): S.Zero}), term.indices
        )

    def is_steady(self, term: Term, plates: Plates) -> bool:
        """Whether it knows of the step only whether that is the first, and the states of finite latents."""
        body = Add(self.first(term).body, call("group", self.later(term).body))
        states = elements(body, lambda t: t.domain.finite and plates.get(t) == len(t.shape))
        body = body.xreplace(
            {cell: Index(cell.tensor.domain.size or 0, -n) for n, cell in enumerate(states, 1)}
        )
        return not is_local(body) and self.plates[0] not in free_indices(body)

    def is_of_moves(self, term: Term, plates: Plates) -> bool:
        """Whether it scores the first state and the moves, and not each step's state."""
        return (_is_lagged(term, plates) or "position" in calls(term.body)) and self.is_steady(term, plates)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, context, every = tree.compiler, posterior.context, posterior.own
        moves = [term for term in self.terms if self.is_of_moves(term, tree.plan.plates)]
        tree.up(own := [term for term in self.terms if term not in moves])
        used = frozenset().union(*(free_indices(tree.concrete(term.body)) for term in own))
        posterior.own = tuple(state for state in every if state in used or tree.describes)
        emission = score_of(tree, posterior, own)
        first = compiler.aligned(tree.array(list(map(self.first, moves))), (*every, *context))
        layers = self._layers(tree, posterior)
        emitting = tuple(map(every.index, posterior.own))
        transient = tuple(axis for axis, state in enumerate(posterior.lagged) if state not in layers[0].held)
        arguments = (
            *self._listed(tree, posterior, layers),
            POSITION,
            compiler.shape(every),
            emitting,
            transient,
        )
        options = {"only_smooths": if_asked("smoothed", True, False)} if tree.describes else {}
        posterior.solver = solver = compiler.held(
            f"chain_{posterior.name}", runtime("SparseChain", emission, first, *arguments, **options)
        )
        posterior.conditional = compiler.named(solver.attribute("posterior").on(emission.axes))
        posterior.message = compiler.named(solver.attribute("log_total").on(posterior.batch))

    def _layers(self, tree: Tree, posterior: Posterior) -> list[Layer]:
        """The earlier step's states, and a layer for each draw. A term is scored as soon as it can be."""
        own = [tree.state(tensor, 0) for tensor in self.latents]
        terms = [_on_states(tree, self.later(t)) for t in self.terms if self.is_of_moves(t, tree.plan.plates)]
        read = frozenset().union(*(free_indices(term.body) for term in terms))
        carried = tuple(
            old for old, new in zip(posterior.lagged, own, strict=True) if new in posterior.own or old in read
        )
        layers = [Layer(f"{posterior.name} 0", carried, [])]
        for number, state in enumerate(own, 1):
            needed = frozenset(own).union(*(free_indices(term.body) for term in terms))
            now = [term for term in terms if free_indices(term.body).isdisjoint(own[number:])]
            terms, kept = (
                [term for term in terms if term not in now],
                filter(needed.__contains__, layers[-1].held),
            )
            layers.append(Layer(f"{posterior.name} {number}", (*kept, state), now))
        return layers

    def _listed(self, tree: Tree, posterior: Posterior, layers: Sequence[Layer]) -> tuple[Value, list[Value]]:
        """The runtime's last layer, and the scores of each."""
        compiler, scores = tree.compiler, []
        listed = layers[0].bound(tree, "states", runtime("every_state", compiler.shape(layers[0].held)))
        for (earlier, layer), tensor in zip(pairwise(layers), self.latents, strict=True):
            *kept, state = layer.held
            pins = [earlier.at_move(pin) for term in layer.terms if (pin := _pin(term, state))]
            only = [compiler.array(reduce(partial(call, "fmax"), pins))] if pins else []
            listed = listed.method(
                "then", tuple(map(earlier.held.index, kept)), compiler.size(state.size), *only
            )
            listed = layer.bound(tree, f"moves_{tensor.name}", listed)
            score = compiler.array(Add(*(layer.at_move(term.expr) for term in layer.terms)))
            scores.append(compiler.aligned(score, (*posterior.context, layer.move)))
        return listed, scores

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        if not self.is_of_moves(term, tree.plan.plates):
            return Family.expect(self, tree, posterior, term)
        compiler, context, later = tree.compiler, posterior.context, _on_states(tree, self.later(term))
        own = [tree.state(tensor, 0) for tensor in self.latents]
        weight = BLOCK.attribute("weights")
        if posterior.weight != call("weight", *self.plates):
            weight = compiler.aligned(compiler.array(posterior.weight), posterior.batch)
        counts = compiler.source(
            tree.ask(posterior, "counts", posterior.solver.method("counts", weight)).tensor
        )
        first = self.first(term)
        at_first = tree.ask(posterior, "firsts", counts[0].on((*own, *context))) * tree.concrete(first.body)
        states = free_indices(later.body).intersection([*own, *posterior.lagged])
        layers = self._layers(tree, posterior)
        layer = next(layer for layer in layers[1:] if states <= set(layer.held))
        made = tree.ask(posterior, "moves", counts[layers.index(layer)].on((*context, layer.move)))
        on_moves = total(made * layer.at_move(later.body), *later.indices, *context, layer.move)
        return total(at_first, *first.indices, *own, *context) + on_moves


def _is_lagged(term: Term, plates: Plates) -> bool:
    return any(found.lag and found.tensor.domain.finite for found in occurrences(term.body, plates))


def _in_order_of_draws(group: Sequence[Tensor], planner: Planner) -> tuple[Tensor, ...]:
    """Each after those that it reads within its own step, at the steps after the first."""
    waiting, order = list(group), []

    def is_ready(tensor: Tensor) -> bool:
        draws = [draw for draw in planner.draws_of([tensor]) if not _is_only_first(draw.guard)]
        cells = (cell for draw in draws for cell in draw.elements if cell.tensor in waiting)
        return all(cell.tensor == tensor or occurrence(cell, planner.plates).lag for cell in cells)

    while waiting:
        order.append(next(filter(is_ready, waiting), waiting[0]))
        waiting.remove(order[-1])
    return tuple(order)


def _is_only_first(guard: Expr) -> bool:
    equations = (part.operands for part in Mul.make_args(guard) if is_call(part, "eq"))
    return any(is_call(left, "position") and right == 0 for left, right in equations)


def _pin(term: Term, state: Expr) -> Expr | None:
    """The one value that a term lets the state have, where it is not NaN."""
    required, guard = term.split(lambda factor: is_call(factor, "require"))
    if term.indices or not (is_call(required, "require") and is_condition(guard)) or guard.has(state):
        return None
    (condition,) = required.operands
    if not is_call(condition, "eq") or state not in condition.operands:
        return None
    value = condition.operands[1 - condition.operands.index(state)]
    return None if value.has(state) else call("only_if", guard, value)


def _on_states(tree: Tree, term: Term) -> Term:
    return Term(*without_deltas(tree.concrete(term.body), term.indices))
