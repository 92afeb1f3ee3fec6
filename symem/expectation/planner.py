"""Variable elimination over the terms of the log joint, innermost latents first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

from sympy import Expr, Integer, Mul, S

from symem.algebra.calculus import apart_from
from symem.algebra.construct import apply, substitute, without_deltas
from symem.algebra.nodes import (
    Index,
    Tensor,
    call,
    calls,
    find_calls,
    free_indices,
    is_call,
    own_indices,
    range_of,
    tensors,
)
from symem.algebra.terms import Term
from symem.errors import SpecError
from symem.expectation.complete import known, row_mark
from symem.expectation.forms import (
    goes_round_for_ever,
    is_constraint,
    jacobians,
    limits_of,
)
from symem.expectation.latents import Occurrence, Plates, is_joint, longest, occurrences, open_lag, step_axis
from symem.expectation.plan import Node, Plan
from symem.expectation.truncation import is_part_of, is_trial, is_twin, recorded_name
from symem.model.factors import Factor, Model
from symem.runtime.layout import LAPLACE, SEQUENCES, WINDOW, Axis

MOST_QUADRATURE_AXES, MOST_JOINT_LATENTS = 3, 16
NO_BOUND = "a condition on it is not a simple bound", "compare the latent itself with data or a number"


class Recognisable(Node):
    """What a family of posteriors does for the planner."""

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Recognisable]:
        """The nodes of this family that could be eliminated next."""
        raise NotImplementedError

    def rank(self, planner: Planner) -> int:
        """Within a tier, the lowest goes first."""
        return planner.remaining.index(self.latents[0])


Tiers = Sequence[Sequence[type[Recognisable]]]  # the families, best first


def plan(planner: Planner, tiers: Tiers) -> Plan:
    model, plates = planner.model, planner.plates
    while planner.remaining or planner.joint:
        if not (node := best_node(planner, tiers)):
            raise planner.refusal()
        planner.eliminate(node)
    rest = [Term(term.body * row_weights(term.body, (), model), term.indices) for term in planner.pending]
    return Plan(tuple(planner.nodes), tuple(rest), plates)


def best_node(planner: Planner, tiers: Tiers) -> Node | None:
    found = ([node for family in tier for node in family.match(planner)] for tier in tiers)
    return min(next(filter(None, found), []), key=lambda node: node.rank(planner), default=None)


def row_weights(body: Expr, within: Sequence[Expr], model: Model) -> Expr:
    """The weights that a term takes on its way up to a node whose plates are `within`."""
    weighted = (model.layout.rows, SEQUENCES) if model.layout.sequential else (model.layout.rows,)
    if any(range_of(place) in (*weighted, WINDOW) for place in within):
        return S.One
    marked = [index for mark in find_calls(body, "row") for index in mark.operands]
    return Mul(*(call("weight", index) for index in marked if range_of(index) in weighted))


def localised(
    term: Term, group: Sequence[Tensor], at: tuple[Index, ...], plates: Plates, model: Model
) -> Term | None:
    """The part of a term that belongs to one copy of a group of latents; None if it holds several copies."""
    term = apart_from(term, at)
    copies = {found.places for found in occurrences(term.body, plates) if found.tensor in group}
    if len(copies) > 1:
        return None
    places = copies.pop()
    weights = row_weights(term.body, places, model)
    computed = {place: plate for place, plate in zip(places, at, strict=True) if place not in term.indices}
    selector = Mul(*(apply("eq", place, plate) for place, plate in zip(places, at, strict=True)))
    return Term(*without_deltas(selector * weights * substitute(term.body, computed), term.indices))


def _may_come_before(inner: Tensor, outer: Tensor) -> bool:
    """A trial has the probability of its condition: after what it draws, and given all that stands."""
    return is_part_of(inner, outer) if is_trial(outer) else not is_part_of(outer, inner)


class Planner:
    """Missing data is integrated exactly or not at all, unless `by_any_means`."""

    def __init__(
        self,
        terms: Sequence[Term],
        factors: Sequence[Factor],
        model: Model,
        plates: Plates,
        by_any_means: bool,
    ) -> None:
        self.model, self.plates, self.by_any_means = model, plates, by_any_means
        self.factors = factors
        self.predicts_outcome = False
        self.pending = list(terms)
        # These come last, and the nodes before them take their values as given.
        self.joint = [tensor for tensor in plates if is_joint(tensor, model.layout) and not plates[tensor]]
        self.remaining = [tensor for tensor in plates if tensor not in self.joint]
        self.nodes: list[Node] = []
        self._unlisted: list[Node] | None = None

    def touching(self, group: Sequence[Tensor]) -> list[Term]:
        return [term for term in self.pending if not tensors(term.body).isdisjoint(group)]

    def tied_to_joint(self) -> list[Term]:
        def is_tied(term: Term) -> bool:
            inner = (each for child in self.children(Node((), (), (term,), (), ())) for each in child.terms)
            is_named = not tensors(term.body).isdisjoint(self.joint)
            return is_named or ("message" in calls(term.body) and (takes_all or any(map(is_tied, inner))))

        takes_all = self.model.layout.approximation == LAPLACE  # since its score comes from one formula
        return list(filter(is_tied, self.pending))

    def lag(self, tensor: Tensor) -> int | Expr:
        """The largest."""
        found = (o for term in self.touching([tensor]) for o in occurrences(term.body, self.plates))
        lags = dict.fromkeys(longest(o.lag) for o in found if o.tensor == tensor)
        fixed = max((int(lag) for lag in lags if lag.is_number), default=0)
        by_size = [lag for lag in lags if not lag.is_number]
        return reduce(partial(call, "fmax"), by_size, Integer(max(fixed, 1))) if by_size else fixed

    def level(self, tensor: Tensor) -> tuple[Axis, ...]:
        return tensor.shape[: self.plates[tensor]]

    def linked(self, first: Tensor, among: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The latents of one level that share terms with `first`, directly or through one another."""
        group = [first]
        for member in group:
            near = frozenset().union(*(tensors(term.body) for term in self.touching([member])))
            group += [t for t in among if t in near and t not in group and self.level(t) == self.level(first)]
        return tuple(tensor for tensor in among if tensor in group)

    def gathered(self, group: tuple[Tensor, ...]) -> Iterator[Node]:
        """The node for a group, if every other latent of its terms has one value for each copy of it."""
        plates = own_indices(self.level(group[0]), 0)
        terms = [localised(term, group, plates, self.plates, self.model) for term in self.touching(group)]
        context: dict[tuple[Tensor, int], Occurrence] = {}
        for term in terms:
            if term is None:
                return
            for other in occurrences(term.body, self.plates):
                if other.tensor in self.joint:
                    continue
                outside = any(not free_indices(place) <= set(plates) for place in other.places)
                if outside or context.setdefault((other.tensor, other.lag), other) != other:
                    return
        others = tuple(other for other in context.values() if other.tensor not in group)
        lags = tuple(map(self.lag, group))
        steps = [plates[step_axis(group[0], self.plates)]] if any(lags) else []
        if not all(self.serves_every_step(other, step) for step in steps for other in others):
            return
        if not all(_may_come_before(tensor, other.tensor) for tensor in group for other in others):
            return
        yield Node(group, plates, tuple(term for term in terms if term), others, lags)

    def serves_every_step(self, other: Occurrence, step: Index) -> bool:
        """Whether a latent has one value throughout a chain or a tree."""
        return self.level(other.tensor) == (SEQUENCES,) or step not in free_indices(other.element)

    def with_limits(self, node: Node) -> tuple[Node, list[Term]]:
        """The node with its constraints turned into limits, and the constraints that are none."""
        limits, stray = {}, []
        terms = [term for term in node.terms if not is_constraint(term)]
        for tensor in node.latents:
            event = own_indices(tensor.shape[len(node.plates) :], len(node.plates))
            cell = tensor[(*node.plates, *event)]
            own = [term for term in node.terms if is_constraint(term) and tensor in tensors(term.body)]
            limits[tensor], others = limits_of(cell, event, own)
            if tensor.role == "data":
                limits[tensor] = replace(limits[tensor], known=(known(cell), *limits[tensor].known))
            stray += others
            for first, second in combinations(limits[tensor].known, 2):
                consistent = call("or", call("agrees", first, second), call("agrees", second, first))
                terms.append(Term(call("require", consistent), event))
        return replace(node, terms=tuple(terms), limits=limits), stray

    def draws_of(self, group: Sequence[Tensor]) -> list[Factor]:
        return [factor for factor in self.factors if any(map(factor.draws, group))]

    def unlisted(self) -> list[Node]:
        """A node, with its limits, for each single latent that is not finite and could be integrated next."""
        if self._unlisted is None:
            wanted = (t for t in self.remaining if not t.domain.finite and not t.domain.trailing_axes)
            self._unlisted = []
            for tensor in (tensor for tensor in wanted if tensor.role == "latent" or self.by_any_means):
                for node, stray in map(self.with_limits, self.gathered((tensor,))):
                    is_endless = goes_round_for_ever(tensor, self.draws_of([tensor]), node.limits[tensor])
                    if not (any(node.lags) or is_endless or (stray and not tensor.domain.discrete)):
                        self._unlisted.append(replace(node, terms=node.terms + tuple(stray)))
        return self._unlisted

    def scalars(self) -> Iterator[Node]:
        """Those of them that are one continuous number."""
        for node in self.unlisted():
            if not (node.limits[node.latents[0]].event or node.latents[0].domain.discrete):
                yield node

    def children(self, node: Node) -> list[Node]:
        messages = [found for term in node.terms for found in find_calls(term.body, "message")]
        return [self.nodes[int(message.operands[0])] for message in messages]

    def subtree(self, node: Node) -> list[Node]:
        """The node, and then all those inside it."""
        return [node, *(member for child in self.children(node) for member in self.subtree(child))]

    def numerical_axes(self, node: Node) -> float:
        """The most dimensions that are integrated numerically, one inside another, from this node down."""
        below = max(map(self.numerical_axes, self.children(node)), default=0)
        if not node.enumerates or node.latents[0].domain.finite:
            return below
        sizes = [axis.size for axis in node.limits[node.latents[0]].event]
        if len(sizes) > 1 or any(size in self.model.split_axes for size in sizes):
            return float("inf")
        if not node.is_numerical:
            return below
        return below + (sizes[0] if sizes and isinstance(sizes[0], int) else 1)

    def eliminate(self, node: Node) -> None:
        if node.is_joint:
            tied, self.joint = self.tied_to_joint(), []
            self.pending = [term for term in self.pending if term not in tied]
        self._unlisted = None
        self.remaining = [tensor for tensor in self.remaining if tensor not in node.latents]
        couples_rows = any(
            size in self.model.split_axes
            for tensor in node.latents
            for size in tensor.shape[len(node.plates) :]
        )
        if (couples_rows and node.latents[0].domain.finite) or len(node.context) > MOST_JOINT_LATENTS:
            self.remaining = [*node.latents, *(other.tensor for other in node.context)]
            raise self.refusal()
        scales = [term for tensor in node.latents for term in jacobians(tensor, self.touching([tensor]))]
        self.pending = [term for term in self.pending if tensors(term.body).isdisjoint(node.latents)] + scales
        message = call("message", Integer(len(self.nodes)), *node.plates, *(o.element for o in node.context))
        self.pending.append(Term(row_mark(node.plates, self.model) * message, node.plates))
        self.nodes.append(node)

    def refusal(self) -> SpecError:
        stuck = [tensor for tensor in self.remaining if not is_trial(tensor)]
        names = list(dict.fromkeys(recorded_name(tensor.name) for tensor in stuck))
        why, remedy = self.obstacle(stuck)
        if (why, remedy) == NO_BOUND and (given := self.unbounded_truncation(stuck)):
            cause = "the probability of this condition cannot be computed: it is not a simple bound"
            remedy = "compare the variable itself with data or a number, as in given 1 < y[j] < 5"
            return SpecError(cause, remedy, given.span)
        cause = f"the posterior of {' and '.join(names)} cannot be computed: {why}"
        return SpecError(cause, remedy, self.model.declarations.spans[names[0]])

    def unbounded_truncation(self, stuck: Sequence[Tensor]) -> Factor | None:
        """The `given` on continuous data whose twin has a condition that is no limit."""
        for twin in (tensor for tensor in stuck if is_twin(tensor.name) and not tensor.domain.finite):
            if any(self.with_limits(node)[1] for node in self.gathered((twin,))):
                tensor = self.model.tensors[recorded_name(twin.name)]
                if found := [given for given in self.model.of_kind("given") if given.reads(tensor)]:
                    return found[0]
        return None

    def obstacle(self, stuck: Sequence[Tensor]) -> tuple[str, str]:
        continuous = [tensor for tensor in stuck if not tensor.domain.finite]
        if any(tensor.domain.trailing_axes for tensor in stuck):
            why = "a latent simplex or covariance has no exact posterior"
            return why, "declare it as a param with a prior"
        found = [e for factor in self.factors for e in factor.elements if e.tensor in stuck and e.indices]
        named_by = {
            other.name for element in found if element.tensor.domain.finite for other in tensors(element)
        }
        if not named_by.isdisjoint(self.model.layout.parents):
            why = "a finite latent on a tree is exact only if each copy meets no other than its one parent"
            return why, "use one column of parents, and no grandparents; a Gaussian latent may have several"
        if any(element.tensor.domain.finite and open_lag(element) for element in found):
            why = "it looks back a number of steps that the spec leaves open"
            return why, "write the number of lags as a number, as in range(4)"
        if any(is_call(draw.support, "eq") for draw in self.draws_of(continuous)):
            why = "a continuous latent that is a Point has no density"
            return why, "write its value where it is used, with `let` or a longer lag such as x[t-2]"
        if any(map(self.lag, continuous)):
            why = "a continuous chain is exact only if it is linear and Gaussian, and nothing switches it"
            return why, "make the state finite, or make all that depends on it linear and Gaussian"
        for node in (node for tensor in continuous for node in self.gathered((tensor,))):
            node, stray = self.with_limits(node)
            if goes_round_for_ever(
                node.latents[0], self.draws_of(node.latents), node.limits[node.latents[0]]
            ):
                why = "its density is periodic, and its domain holds more than one period"
                return why, "declare it on one period, as in interval(-PI, PI)"
            if stray:
                return NO_BOUND
            why = (
                "it has no conjugate form, and quadrature is limited to 2 dimensions, "
                f"or {MOST_QUADRATURE_AXES} in one vector"
            )
            return why, "use fewer latent dimensions, or Gaussian observations"
        why = "they are crossed or coupled, so every copy depends on all the others"
        return why, (
            "nest the groupings, as in `u[school[room[j]]]` with `data school[C]: category(S)`, "
            "or declare one as a param; give sequences as one long table"
        )
