"""The E-step's tree as code. A node sends its log normaliser up, and takes its weight down."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply, rewrite, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Serial,
    Tensor,
    call,
    calls,
    find_calls,
    fresh_indices,
    is_call,
    own_indices,
    tensors,
)
from symem.algebra.terms import Term
from symem.codegen.compiler import Compiler
from symem.codegen.program import Operand
from symem.codegen.routine import NODES
from symem.codegen.stacking import Stack
from symem.expectation.complete import row_mark
from symem.expectation.latents import occurrence, occurrences
from symem.expectation.plan import ENUMERATED, Node, Plan
from symem.expectation.planner import localised, row_weights
from symem.expectation.windows import under_two_steps

Key = tuple[Tensor, Any]  # a hidden variable, and how many rows back
Lookup = Callable[[tuple[Expr, ...], tuple[Expr, ...]], Expr]  # its plates and its own indices, to its value


@dataclass
class Posterior:
    """What the code has for one node. Expressions are in the node's plates and in state indices."""

    node: Node
    own: tuple[Index, ...]  # the states that it enumerates
    context: tuple[Index, ...]  # those that it is conditional on
    lagged: tuple[Index, ...]  # of a finite chain, its states at earlier steps
    message: Expr = S.Zero
    conditional: Expr = S.One
    weight: Expr = S.One  # of the context
    joint: Expr = S.One
    stack: Stack | None = None
    solver: Operand = Operand("")  # the runtime's object
    asked: dict[str, Expr] = field(default_factory=dict)  # by code, what the solver has given
    varying: bool = False  # a chain whose transitions differ from step to step
    in_windows: bool = False  # a node that hangs on two steps of such a chain
    parts: list[Key] = field(default_factory=list)
    moments: dict[Expr, Expr] = field(default_factory=dict)  # functions of a scalar latent, and their means
    mean_and_variance: tuple[Expr, ...] = ()  # of a conjugate latent
    variance: Expr | None = None

    @property
    def batch(self) -> tuple[Index, ...]:
        return (*self.context, *self.node.plates)

    @property
    def name(self) -> str:
        return "_".join(tensor.name for tensor in self.node.latents)


class Tree:
    """`integrators` has, for each kind of node, the function that writes the code of its upward pass."""

    def __init__(
        self, compiler: Compiler, plan: Plan, integrators: Mapping[str, Callable[[Tree, Posterior], None]]
    ) -> None:
        self.compiler, self.plan, self.integrators = compiler, plan, integrators
        self.window = Operand("")  # its rows, in the tree of a window
        self.is_on_trial = False  # inside a quadrature's search, which asks for no moment
        self.searches_far = False  # inside one that also looks for other peaks
        self.describes = False  # whether the function reports posteriors, and has the argument `kind`
        self.lookups: dict[Key, Lookup] = {}
        self.states: dict[Key, Index] = {}
        self.posteriors: dict[int, Posterior] = {}
        in_windows = under_two_steps(plan)
        for number, node in reversed(list(enumerate(plan.nodes))):
            own = tuple(self.state(tensor, 0) for tensor in node.latents if node.kind in ENUMERATED)
            lagged = self._lagged_states(node) if node.kind == "chain" else ()
            context = [axis for other in node.context for axis in self.axes_of(other.tensor, other.lag)]
            self.posteriors[number] = Posterior(
                node, own, compiler.ordered(context), lagged, in_windows=node.latents[0] in in_windows
            )

    @property
    def computed(self) -> list[Posterior]:
        """The nodes whose arrays this tree's code holds, parents first."""
        return [posterior for posterior in self.posteriors.values() if not posterior.in_windows]

    @property
    def row(self) -> Index:
        """The first plate of any node that has a copy in each row."""
        return own_indices([self.compiler.model.layout.rows or 0], 0)[0]

    def moved(self, expr: Expr) -> Expr:
        """An expression at `row`, in the plates that this tree's arrays have."""
        return expr

    def needs_windows(self, expr: Expr) -> bool:
        posterior = self.first(expr)
        if posterior is None:
            return False
        return posterior.in_windows or (posterior.varying and self.is_lagged(Term(expr)))

    def home(self, tensor: Tensor) -> Posterior:
        return next(p for p in self.posteriors.values() if tensor in p.node.latents)

    def first(self, expr: Expr) -> Posterior | None:
        """The innermost node that has a latent of `expr`."""
        leaves_first = reversed(self.posteriors.values())
        return next((p for p in leaves_first if not tensors(expr).isdisjoint(p.node.latents)), None)

    def event(self, tensor: Tensor) -> tuple[str | int, ...]:
        return tensor.shape[self.plan.plates[tensor] :]

    def axes_of(self, tensor: Tensor, lag: int) -> tuple[Index, ...]:
        """The state axes on which the value of an enumerated latent depends."""
        return (self.state(tensor, lag), *(() if tensor.domain.finite else self.home(tensor).context))

    def state(self, tensor: Tensor, lag: int) -> Index:
        if (tensor, lag) not in self.states:
            is_plain = tensor.domain.finite and not self.event(tensor)
            size = tensor.domain.size if is_plain else NODES + tensor.name
            self.states[tensor, lag] = state = Index(size or 0, Serial.STATE + len(self.states))
            if tensor.domain.finite:
                values = state if is_plain else self.joint_states(tensor, state)
                self.lookups[tensor, lag] = lambda places, own: values.tensor[(state, *own)] if own else state
        return self.states[tensor, lag]

    def joint_states(self, tensor: Tensor, state: Index) -> Element:
        compiler, event = self.compiler, fresh_indices(self.event(tensor))
        count = compiler.size(tensor.domain.size or 0)
        arguments = [Operand(repr(tensor.name)), count, compiler.shape(event)]
        values = compiler.call("values", "joint_states", arguments, (state, *event))
        table = compiler.held(f"{tensor.name}_values", values)
        compiler.sizes[state.size] = Operand(f"len({table.code})")
        return compiler.named(table)

    def concrete(self, expr: Expr) -> Expr:
        """With arrays and state indices in place of hidden variables and messages."""

        def is_hidden(node: Expr) -> bool:
            return not tensors(node).isdisjoint(self.plan.plates) or "message" in calls(node)

        def change(node: Expr) -> Expr:
            if is_call(node, "message"):
                child = self.posteriors[int(node.operands[0])]
                places = dict(zip(child.node.plates, node.operands[1:], strict=False))
                return substitute(child.message, places)
            if not isinstance(node, Element) or node.tensor not in self.plan.plates:
                return node
            found = occurrence(node, self.plan.plates)
            copy, own = node.indices[: len(found.places)], node.indices[len(found.places) :]
            if (node.tensor, found.lag) in self.lookups:
                return self.lookups[node.tensor, found.lag](found.places, own)
            return self.lookups[node.tensor, 0](copy, own)  # the mean of a Gaussian chain, at that step

        def without_context(node: Expr) -> Expr:
            plates = len(self.plan.nodes[int(node.operands[0])].plates)
            return call("message", *node.operands[: 1 + plates])

        messages = {node: without_context(node) for node in find_calls(expr, "message")}
        return rewrite(expr.xreplace(messages), change, is_hidden)

    def array(self, terms: Sequence[Term]) -> Operand:
        return self.compiler.array(Add(*(total(self.concrete(term.body), *term.indices) for term in terms)))

    def bind(self, key: Key, values: Operand, posterior: Posterior, own: Sequence[Index]) -> None:
        """The latent takes `values`, whose axes are `own`, some states and the node's plates."""
        element = self.compiler.named(values)

        def lookup(places: tuple[Expr, ...], event: tuple[Expr, ...]) -> Expr:
            axes = (*posterior.node.plates, *own)
            return substitute(element, dict(zip(axes, (*places, *event), strict=True)))

        self.lookups[key] = lookup

    def children(self, terms: Sequence[Term]) -> list[Posterior]:
        messages = [found for term in terms for found in find_calls(term.body, "message")]
        return [self.posteriors[int(message.operands[0])] for message in messages]

    def up(self, terms: Sequence[Term]) -> None:
        """Integrate out the nodes whose messages are among the terms."""
        for child in self.children(terms):
            self.integrators[child.node.kind](self, child)

    def down(self, weighted: bool, adjust: Callable[[Tree, Posterior], None] | None = None) -> None:
        """`adjust` may change a node's posterior and weight before its children take theirs from it."""
        model = self.compiler.model
        for posterior in self.computed:
            posterior.weight, places = self._weight_of_context(posterior)
            if weighted:
                posterior.weight *= row_weights(row_mark(posterior.node.plates, model), places, model)
            if adjust:
                adjust(self, posterior)
            posterior.joint = self.weighted(posterior)

    def _weight_of_context(self, posterior: Posterior) -> tuple[Expr, tuple[Expr, ...]]:
        """The joint weight of the latents on which a node is conditional, and where its parent stands."""
        context = posterior.node.context
        parent = self.first(Mul(*(other.element for other in context)))
        if parent is None:
            return S.One, ()
        above = [other for other in context if other.tensor in parent.node.latents]
        lagged = parent.lagged if any(other.lag for other in above) else ()
        joint = self.pairs_by_step(parent) if lagged else parent.joint
        unused = [axis for axis in (*lagged, *parent.own, *parent.context) if axis not in posterior.context]
        places = above[0].places
        return substitute(total(joint, *unused), dict(zip(parent.node.plates, places, strict=True))), places

    def weighted(self, posterior: Posterior) -> Expr:
        compiler, plates = self.compiler, posterior.node.plates
        if not posterior.own or posterior.weight == 1:
            return posterior.conditional * posterior.weight
        is_by_row = plates and plates[-1].size == compiler.model.layout.rows
        if is_by_row and posterior.weight == call("weight", plates[-1]):
            conditional = compiler.array(posterior.conditional)
            joint = compiler.call("weighted", "block.weighted", [conditional], conditional.axes)
        else:
            joint = compiler.array(posterior.conditional * posterior.weight)
        return compiler.named(compiler.held(f"weight_{posterior.name}", joint))

    def _lagged_states(self, node: Node) -> tuple[Index, ...]:
        return tuple(
            self.state(t, lag)
            for t, most in zip(node.latents, node.lags, strict=True)
            for lag in range(most, 0, -1)
        )

    def is_lagged(self, term: Term) -> bool:
        return any(found.lag for found in occurrences(term.body, self.plan.plates))

    def moves(self, chain: Posterior) -> list[Term]:
        """A chain's terms that hold an earlier step."""
        return [term for term in chain.node.terms if self.is_lagged(term)]

    def pairs_by_step(self, chain: Posterior) -> Expr:
        """Weighted. A chain along the rows has them only for a window."""
        rows = self.window
        code = f"{chain.solver.code}.pairs({rows.code})"
        if self.describes:
            code = f"{chain.solver.code}.filtered_pairs({rows.code}) if kind == 'filtered' else {code}"
        return self._pairs(chain, code, rows, chain.batch) * chain.weight

    def pairs(self, chain: Posterior) -> Expr:
        """Weighted, and summed over the steps."""
        weight = Operand("block.weights")
        if chain.weight != call("weight", *chain.node.plates):
            weight = self.compiler.aligned(self.compiler.array(chain.weight), chain.batch)
        return self._pairs(chain, f"{chain.solver.code}.pairs({weight.code})", weight, chain.context)

    def _pairs(self, chain: Posterior, code: str, argument: Operand, batch: Sequence[Index]) -> Expr:
        if code not in chain.asked:
            axes = (*chain.lagged, *chain.own, *batch)
            pairs = self.compiler.emit("xi", code, [chain.solver, argument], axes, inline=False)
            chain.asked[code] = self.compiler.named(pairs)
        return chain.asked[code]

    def local(self, term: Term, posterior: Posterior) -> Term:
        node = posterior.node
        found = localised(term, node.latents, node.plates, self.plan.plates, self.compiler.model)
        assert found is not None, "a statistic holds no more latents than the term that it comes from"
        return found


def after_first_step(term: Term, step: Index) -> Term:
    """A term of a chain's transitions, without the marks and the guard that every one of them has."""
    guard = apply("le", 1, call("position", step))
    rest = term.split(lambda factor: factor == guard or is_call(factor, "row"))[1]
    return Term(rest if guard in term.factors else term.body, term.indices)
