"""Finite latents that depend on a parent which the data names: upward and downward sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import Element, Index, Tensor, call, free_indices, fresh_indices, is_call, node_count
from symem.algebra.terms import Term
from symem.expectation.latents import OnATree
from symem.expectation.planner import Planner
from symem.posteriors.chain import Recursions
from symem.posteriors.family import Family
from symem.posteriors.table import score_of
from symem.program.tree import AtOnce, Posterior, Tree
from symem.program.values import BLOCK, DATA, ONE, Value, runtime
from symem.render.formula import FROM_LEAVES, FROM_ROOTS, Formula, op
from symem.render.outline import Block, say, show
from symem.render.posterior.general import in_general
from symem.render.posterior.stages import Definitions, Stage, is_switch, states_of, sum_over


@dataclass(frozen=True)
class FiniteTree(Family):
    enumerates = True

    parent: Tensor = field(kw_only=True)

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        counts = {tensor: planner.plates[tensor] for tensor in planner.remaining}
        parents = {tensor: count.parent for tensor, count in counts.items() if isinstance(count, OnATree)}
        for tensor, parent in parents.items():
            kin = [other for other in parents if parents[other] == parent and planner.lag(other)]
            if tensor in kin:
                yield from (
                    node.as_a(cls, parent=parent) for node in planner.gathered(planner.linked(tensor, kin))
                )

    @property
    def place(self) -> Index:
        """The plate of the nodes."""
        return next(plate for plate in self.plates if (plate.size,) == self.parent.shape)

    @property
    def has_parent(self) -> Expr:
        return apply("ne", self.parent[self.place], self.place)

    def define(self, stage: Stage) -> Definitions:
        if not all(map(is_switch, stage.cells)):
            return in_general(stage)
        found = Messages(stage, self)
        return Definitions(found.recursions(), [], found.normaliser, chance=found.chance)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, moves = tree.compiler, tree.moves(posterior)
        tree.up(self.terms)
        emission = score_of(tree, posterior, [term for term in self.terms if term not in moves], codes=True)
        options: dict[str, int] = {"latents": len(self.latents)} if len(self.latents) > 1 else {}
        if self.place != self.plates[-1]:
            options["axis"] = self.plates.index(self.place) - len(self.plates)
        if self._is_steady(tree, posterior):
            moves = list(map(self._on_an_edge, moves))
        else:
            options["at_roots"] = True
        axes = (*posterior.lagged, *posterior.own, *posterior.batch)
        transitions = compiler.aligned(tree.array(moves), axes, exact=True)
        data = BLOCK.attribute("data") if compiler.model.layout.rows_are_linked else DATA  # that of a part
        forest = compiler.held("forest", data.method("once", runtime("ForestIn", self.parent.name)))
        solver = runtime("UpwardDownward", emission, transitions, forest, **options)
        posterior.solver = solver = compiler.held(f"tree_{posterior.name}", solver)
        posterior.conditional = compiler.named(solver.attribute("posterior").on(emission.axes))
        message = solver.method("shares") if tree.describes else solver.attribute("log_total")
        posterior.message = compiler.named(compiler.emit("log_total", message, posterior.batch))
        if not options and not self.context:
            pairs = solver.method("pairs", ONE, (-1,)).on((*posterior.lagged, *posterior.own))
            posterior.at_once = AtOnce("forest_totals", (transitions, forest), pairs)

    def _on_an_edge(self, term: Term) -> Term:
        """Without the marks, and the guard that keeps it from the roots."""
        return Term(term.split(lambda f: f == self.has_parent or is_call(f, "row"))[1], term.indices)

    def _is_steady(self, tree: Tree, posterior: Posterior) -> bool:
        """Whether every edge has the same transitions, and no root has any."""
        return all(
            self.has_parent in term.factors
            and self.place not in free_indices(tree.concrete(self._on_an_edge(term).body))
            for term in tree.moves(posterior)
        )

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        if not tree.is_lagged(term):
            return super().expect(tree, posterior, term)
        body = tree.concrete(Term(term.without("row")).body)
        on_an_edge = tree.concrete(self._on_an_edge(term).body)
        if self._is_steady(tree, posterior) and self.place not in free_indices(on_an_edge):
            body = on_an_edge
        kept = tuple(plate for plate in self.plates if plate in free_indices(body))
        states = (*posterior.lagged, *posterior.own, *posterior.context)
        return total(self._pairs(tree, posterior, kept) * body, *term.indices, *states, *kept)

    def joint_with_earlier(self, tree: Tree, posterior: Posterior) -> Expr:
        return self._pairs(tree, posterior, self.plates)

    def _pairs(self, tree: Tree, posterior: Posterior, kept: Sequence[Index]) -> Expr:
        """The weights of a node's states with its parent's, added over all plates but those `kept`."""
        compiler, count = tree.compiler, len(self.plates)
        weight = ONE
        if posterior.weight not in (1, call("weight", self.place)):  # the nodes of a tree take no weights
            weight = compiler.aligned(compiler.array(posterior.weight), posterior.batch)
        summed = tuple(axis for axis, plate in enumerate(self.plates, -count) if plate not in kept)
        axes = (*posterior.lagged, *posterior.own, *posterior.context, *kept)
        return tree.ask(posterior, "xi", posterior.solver.method("pairs", weight, summed).on(axes))

    def path(self, tree: Tree, posterior: Posterior, place: int) -> Value:
        compiler, tensor = tree.compiler, self.latents[place]
        context = (
            compiler.aligned(compiler.array(posterior.weight), posterior.batch) if posterior.context else ONE
        )
        path = posterior.solver.method("likeliest", context, len(self.plates))[place]
        if tree.event(tensor):
            path = compiler.source(tree.concrete(tree.cell(posterior, (tensor, 0))[0]).tensor)[path]
        return runtime("np.moveaxis", path, 0, -1)


class Messages(Recursions):
    def __init__(self, stage: Stage, node: FiniteTree) -> None:
        self.stage, self.step, self.parent, self.has_parent = stage, node.place, node.parent, node.has_parent
        self.is_root = apply("not", self.has_parent)
        own, plates = stage.cells, stage.plates
        self.above = list(map(self._before, own))
        self.has_pairs_at_roots = any(
            term.body.has(*self.above) and self.has_parent not in term.factors for term in stage.terms
        )
        self.defined: list[Formula] = []
        opening, later, always = self._split()
        self.start = self._factor("π s p", opening, own, ())
        self.move = self._factor("a A g", later, [*self.above, *own], plates)
        self.emit = self._factor("b e g", always, own, plates)
        self.inside, self.outside = (stage.density(letter, plates, own) for letter in "βα")
        self.sent, self.received = (
            stage.density(letter, plates, self.above) for letter in ("m λ μ", "o ρ ω")
        )
        self.normaliser = call("if", self.is_root, sum_over(self.start * self.inside, own), S.One)

    def _before(self, expr: Expr, lag: int = 1) -> Element:
        return substitute(expr, {self.step: self.parent[self.step]})

    def _split(self) -> tuple[list[Term], list[Term], list[Term]]:
        """The terms of a root alone, of every other node, and of all nodes."""
        opening, later, always = [], [], []
        for term in self.stage.joint:
            if self.is_root in term.factors or (
                term.body.has(*self.above) and self.has_parent not in term.factors
            ):
                at_root = {self.is_root: S.One, **dict(zip(self.above, self.stage.cells, strict=True))}
                opening.append(Term(substitute(term.body, at_root), term.indices))
            if self.is_root in term.factors:
                continue
            if self.has_parent in term.factors or term.body.has(*self.above):
                later.append(Term(substitute(term.body, {self.has_parent: S.One}), term.indices))
            else:
                always.append(term)
        return opening, later, always

    def _from_children(self, of: Expr, states: Sequence[Element], besides: Sequence[Expr] = ()) -> Expr:
        """The product of the messages that a node receives, in those states."""
        (child,) = fresh_indices([self.step.size])
        message = substitute(self.sent, {self.step: child, **dict(zip(self.above, states, strict=True))})
        is_child = apply("eq", self.parent[child], of) * Mul(
            *(apply("ne", child, other) for other in (of, *besides))
        )
        return call("exponential", total(is_child * call("log", message), child))

    def _line(self, left: Expr, right: Expr, order: Formula) -> Formula:  # type: ignore[override]
        states = states_of([*self.stage.switches, *self.stage.cells, *self.above])
        writer = self.stage.writer(states)
        equation = writer.equation(*(substitute(side, states) for side in (left, right)))
        return op("remark", equation, op("list", writer.letters[self.step], order))

    def recursions(self) -> list[Block]:
        own, parent = self.stage.cells, self.parent[self.step]
        siblings = self._from_children(parent, self.above, [self.step])
        arrival = call("if", self.is_root, self.start, sum_over(self.received * self.move, self.above))
        states = states_of([*self.stage.switches, *own, *self.above])
        inside, sent, outside, received = (
            self.stage.written(substitute(symbol, states))
            for symbol in (self.inside, self.sent, self.outside, self.received)
        )
        only_below = say("A probability that involves a parent's state is needed only below the roots.")
        return [
            *((say("The tree is made of these factors:"), show(*self.defined)) if self.defined else ()),
            say(
                "The upward variable {} is the probability of the data in a node's subtree, given its state. "
                "The message {} is the same, given the state of its parent:",
                inside,
                sent,
            ),
            show(
                self._line(self.inside, self.emit * self._from_children(self.step, own), FROM_LEAVES),
                self._line(self.sent, sum_over(self.move * self.inside, own), FROM_LEAVES),
            ),
            say(
                "The downward variable {} is the joint probability of a node's state and the data outside "
                "its subtree, and {} is that of its parent's state and the same data:",
                outside,
                received,
            ),
            show(
                self._line(self.received, self._before(self.outside * self.emit) * siblings, FROM_ROOTS),
                self._line(self.outside, arrival, FROM_ROOTS),
            ),
            *([] if self.has_pairs_at_roots else [only_below]),
        ]

    def chance(self, states: dict[Element, Expr]) -> Expr | None:
        axis, own = self.stage.plates.index(self.step), self.stage.cells
        places = min((cell.indices for cell in states), key=lambda places: node_count(places[axis]))
        moved = dict(zip(self.stage.plates, places, strict=True))
        stated = {
            cell: states[at] for cell in (*self.above, *own) if (at := substitute(cell, moved)) in states
        }
        if len(stated) < len(states):
            return None
        joint, cells = self.outside * self.inside, own
        whole = sum_over(joint, own)
        if any(cell in stated for cell in self.above):
            at_root = Mul(*(apply("eq", *pair) for pair in zip(self.above, own, strict=True))) * joint
            joint, cells = self.received * self.move * self.inside, [*self.above, *own]
            if self.has_pairs_at_roots:
                joint = self.has_parent * joint + self.is_root * at_root
        marginal = sum_over(substitute(joint, stated), [cell for cell in cells if cell not in stated])
        return substitute(marginal / whole, moved)
