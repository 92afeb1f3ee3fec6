"""The E-step's tree as code. A node sends its log normaliser up, and takes its weight down."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import rewrite, substitute, total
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
from symem.expectation.complete import row_mark
from symem.expectation.latents import occurrence, occurrences
from symem.expectation.plan import Node, Plan
from symem.expectation.planner import localised, row_weights
from symem.expectation.windows import under_two_steps
from symem.language.limits import MAX_AXES
from symem.program.pairs import PairCompiler
from symem.program.routine import NODES
from symem.program.stacking import Stack
from symem.program.values import (
    BLOCK,
    NONE,
    Value,
    runtime,
)

LAGS = "#lags "
Key = tuple[Tensor, Any]  # a hidden variable, and how many rows back
Lookup = Callable[[tuple[Expr, ...], tuple[Expr, ...]], Expr]  # its plates and its own indices, to its value


class Integrable(Node):
    """What a family of posteriors does in a program. The defaults serve one that enumerates its latents."""

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        """The upward pass. It sets the posterior's `message`, and whatever `expect` needs."""
        raise NotImplementedError

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        """The expectation of a term of one copy, summed over the copies."""
        return total(
            posterior.joint * tree.concrete(term.body), *term.indices, *posterior.own, *posterior.batch
        )

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        """Of the latent at that place, given the states of the node and of its context."""
        return tree.concrete(tree.cell(posterior, (self.latents[place], 0))[0]), S.Zero

    def joint_with_earlier(self, tree: Tree, posterior: Posterior) -> Expr:
        """The weight of its states together with the earlier ones on which they depend."""
        raise NotImplementedError

    def path(self, tree: Tree, posterior: Posterior, place: int) -> Value | None:
        """The jointly most probable values of the latent at that place, where copies depend on each other."""
        return None

    def filtered(self, posterior: Posterior) -> Value | None:
        """The probabilities of its states given no later data, where those differ."""
        return None

    def shares(self, tree: Tree, posterior: Posterior) -> list[Term]:
        """Of a node with no plates: terms that sum to its message, each in one row, group or sequence."""
        raise NotImplementedError

    def evidence(self, tree: Tree, posterior: Posterior) -> Expr:
        """The log probability of each step given the past. A chain's message is right only in its sum."""
        return posterior.message


@dataclass(frozen=True)
class AtOnce:
    """A function of the runtime that goes from a stack's coefficients and features to the log-likelihood and
    the stack's totals, with no array of posteriors in between. It takes `arguments` after those two.
    """

    function: str
    arguments: tuple[Value, ...]
    pairs: Value | None = None  # what the solver would be asked for, which the function also returns


@dataclass
class Posterior:
    """What the code has for one node. Expressions are in the node's plates and in state indices."""

    node: Integrable
    own: tuple[Index, ...]  # the states that it enumerates
    context: tuple[Index, ...]  # those that it is conditional on
    lagged: tuple[Index, ...]  # of a finite chain, its states at earlier steps
    message: Expr = S.Zero
    conditional: Expr = S.One
    weight: Expr = S.One  # of the context
    joint: Expr = S.One
    stack: Stack | None = None
    at_once: AtOnce | None = None
    solver: Value = NONE  # the runtime's object
    asked: dict[Value, Expr] = field(default_factory=dict)  # what the solver has given
    is_factored: bool = False  # `conditional` is a product of tables, which is never multiplied out
    triplets: Any = None  # of a sparse precision
    varying: bool = False  # a chain whose transitions differ from step to step
    in_windows: bool = False  # a node that hangs on two steps of such a chain
    parts: list[Key] = field(default_factory=list)
    moments: dict[Expr, Expr] = field(default_factory=dict)  # functions of a scalar latent, and their means
    mean: Expr = S.Zero  # of a scalar latent
    variance: Expr = S.Zero

    @property
    def batch(self) -> tuple[Index, ...]:
        return (*self.context, *self.node.plates)

    @property
    def name(self) -> str:
        return "_".join(tensor.name for tensor in self.node.latents)


class Tree:
    def __init__(self, compiler: PairCompiler, plan: Plan) -> None:
        self.compiler, self.plan = compiler, plan
        self.window = NONE  # its rows, in the tree of a window
        self.is_on_trial = False  # inside a quadrature's search, which asks for no moment
        self.searches_far = False  # inside one that also looks for other peaks
        self.describes = False  # whether the function reports posteriors, and has the argument `kind`
        self.lookups: dict[Key, Lookup] = {}
        self.states: dict[Key, Index] = {}
        self.posteriors: dict[int, Posterior] = {}
        in_windows = under_two_steps(plan)
        for number, node in reversed(list(enumerate(plan.nodes))):
            self.posteriors[number] = self._posterior(node, node.latents[0] in in_windows)

    def _posterior(self, node: Node, in_windows: bool = False) -> Posterior:
        assert isinstance(node, Integrable)
        own = tuple(self.state(tensor, 0) for tensor in node.latents if node.enumerates)
        lagged = self._lagged_states(node) if node.is_finite_chain else ()
        context = [axis for other in node.context for axis in self.axes_of(other.tensor, other.lag)]
        return Posterior(node, own, self.compiler.ordered(context), lagged, in_windows=in_windows)

    def predicted(self, outcome: Node) -> Posterior:
        """After both passes. From here on, the outcome is hidden."""
        self.plan = replace(self.plan, plates={**self.plan.plates, outcome.latents[0]: len(outcome.plates)})
        self.posteriors[len(self.posteriors)] = posterior = self._posterior(outcome)
        posterior.node.integrate(self, posterior)
        posterior.weight = self._weight_of_context(posterior)[0]
        posterior.joint = self.weighted(posterior)
        return posterior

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
        arguments = [tensor.name, count, compiler.shape(event)]
        values = compiler.call("values", "joint_states", arguments, (state, *event))
        table = compiler.held(f"{tensor.name}_values", values)
        compiler.sizes[state.size] = runtime("len", table)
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

    def array(self, terms: Sequence[Term]) -> Value:
        return self.compiler.array(Add(*(total(self.concrete(term.body), *term.indices) for term in terms)))

    def bind(self, key: Key, values: Value, posterior: Posterior, own: Sequence[Index]) -> None:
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
            child.node.integrate(self, child)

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
        joint = parent.node.joint_with_earlier(self, parent) if lagged else parent.joint
        unused = [axis for axis in (*lagged, *parent.own, *parent.context) if axis not in posterior.context]
        places = above[0].places
        return substitute(total(joint, *unused), dict(zip(parent.node.plates, places, strict=True))), places

    def weighted(self, posterior: Posterior) -> Expr:
        compiler, plates = self.compiler, posterior.node.plates
        is_stored = not (posterior.node.is_sparse or posterior.is_factored)
        if not posterior.own or posterior.weight == 1 or not is_stored:
            return posterior.conditional * posterior.weight
        is_by_row = plates and plates[-1].size == compiler.model.layout.rows
        if is_by_row and posterior.weight == call("weight", plates[-1]):
            conditional = compiler.array(posterior.conditional)
            joint = compiler.emit("weighted", BLOCK.method("weighted", conditional), conditional.axes)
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

    def ask(self, posterior: Posterior, hint: str, array: Value) -> Expr:
        """An array that the node's solver gives. It is asked for once."""
        if array not in posterior.asked:
            posterior.asked[array] = self.compiler.named(self.compiler.held(hint, array))
        return posterior.asked[array]

    def cell(self, posterior: Posterior, key: Key, second: bool = False) -> tuple[Element, tuple[Index, ...]]:
        """A generic cell of a latent, and its own indices. The `second` has other ones.

        A key with a lag above 1 stands for all the steps back to that one. The first index runs over them.
        """
        (tensor, lag), plates = key, posterior.node.plates
        steps = () if lag in (0, 1) else (LAGS + tensor.name,)
        axes = own_indices((*steps, *self.event(tensor)), len(plates) + (MAX_AXES if second else 0))
        places = (plates[0] - 1 - sum(axes[: len(steps)]), *plates[1:]) if lag else plates
        return tensor[(*places, *axes[len(steps) :])], axes

    def known(self, posterior: Posterior, key: Key) -> Value | None:
        """The value at which a continuous latent is certain, or NaN."""
        values = () if key[1] else posterior.node.limits[key[0]].known
        return self.array([Term(reduce(partial(call, "fmax"), values))]) if values else None

    def local(self, term: Term, posterior: Posterior) -> Term:
        node = posterior.node
        found = localised(term, node.latents, node.plates, self.plan.plates, self.compiler.model)
        assert found is not None, "a statistic holds no more latents than the term that it comes from"
        return found
