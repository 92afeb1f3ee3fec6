"""Every copy of some continuous latents in one normal posterior, whose precision is sparse."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

from sympy import Add, Expr, Rational, pi

from symem.algebra.calculus import degree, generic
from symem.algebra.construct import apply, rewrite
from symem.algebra.nodes import Element, Tensor, call, calls, find_calls, is_call, tensors
from symem.algebra.partials import partials
from symem.algebra.terms import Term
from symem.errors import SpecError
from symem.expectation.complete import known, row_mark, seen
from symem.expectation.forms import is_constraint
from symem.expectation.planner import Planner, row_weights
from symem.posteriors.family import Family
from symem.posteriors.integrands import is_concave
from symem.posteriors.marginal import in_closed_form
from symem.posteriors.triplets import Triplets, coordinates
from symem.program.tree import Posterior, Tree
from symem.program.values import Value, runtime
from symem.render.posterior.mixed import henderson
from symem.render.posterior.stages import Definitions, Stage
from symem.runtime.layout import LAPLACE


@dataclass(frozen=True)
class SparseGaussian(Family):
    """`log_joint` is in the `unknowns`: the latents on the real line, and then a multiplier for each
    exact observation. `squares` are half the squared gaps of those observations.
    """

    is_joint = is_normal = True

    unknowns: tuple[Tensor, ...] = ()
    log_joint: tuple[Term, ...] = ()
    squares: tuple[Term, ...] = ()

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        if planner.remaining or not planner.joint:
            return
        model, latents = planner.model, tuple(planner.joint)
        is_exact = model.layout.approximation != LAPLACE
        terms = tuple(
            Term(t.body * row_weights(t.body, (), model), t.indices) for t in planner.tied_to_joint()
        )
        if is_exact and any("message" in calls(term.body) for term in terms):
            raise _refusal(planner, "other latents depend on them")
        unknowns = [coordinates(t.name, t.shape) for t in latents]
        log_joint: list[Term] = []
        squares: list[Term] = []
        for term in terms:
            term = Term(_on_the_line(in_closed_form(term.body, planner), latents), term.indices)
            if is_constraint(term):
                unknowns.append(coordinates(f"constraint {len(squares)}", [i.size for i in term.indices]))
                own, square = _with_multiplier(term, unknowns, planner)
                log_joint, squares = log_joint + own, [*squares, square]
            else:
                log_joint.append(term)
        log_joint += [term for tensor in latents for term in _of_the_change(tensor, planner)]
        if is_exact and any(degree(term.body, unknowns) > 2 for term in log_joint):
            raise _refusal(planner, "they are not jointly Gaussian given the data")
        for term in log_joint:
            if any(tensors(found) & set(unknowns) for found in find_calls(term.body, "abs", "require")):
                raise _refusal(planner, "Laplace's method needs a density with no kink or bound")
        family = SparseGaussian if is_exact else Laplace
        yield family(
            latents, (), terms, (), (0,) * len(latents), {}, tuple(unknowns), tuple(log_joint), tuple(squares)
        )

    @property
    def is_concave(self) -> bool:
        return True

    def rank(self, planner: Planner) -> int:
        return 0

    def define(self, stage: Stage) -> Definitions:
        return henderson(stage)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler = tree.compiler
        posterior.triplets = triplets = Triplets(compiler, self.unknowns, self.log_joint, self.squares)
        posterior.solver = compiler.held(f"posterior_{posterior.name}", self.solver(triplets).in_pass())
        triplets.bind(posterior.solver.attribute("mean"))
        for tensor in self.latents:
            tree.lookups[tensor, 0] = lambda _, own, tensor=tensor: _value_of(tensor[own])  # type: ignore[misc]
        at_mean = compiler.named(tree.array(self.log_joint))
        message = compiler.array(at_mean + compiler.named(posterior.solver.attribute("correction")))
        posterior.message = compiler.named(compiler.held(f"log_total_{posterior.name}", message))
        if tree.describes:
            tree.up(self.terms)

    def solver(self, triplets: Triplets) -> Value:
        slopes = triplets.function("slopes", triplets.slopes)
        return runtime("sparse_normal", triplets.system, slopes, triplets.hessian(), triplets.of_squares())

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        at_mean = Term(tree.concrete(term.body), term.indices)
        traces = posterior.triplets.traces(posterior.solver, partials([at_mean], self.unknowns, 2))
        return Add(*(each.expr for each in (at_mean, *traces)))

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        """Of a latent that is bounded: its value at the mode, and the variance by the delta method."""
        cell, axes = tree.cell(posterior, (self.latents[place], 0))
        variance = tree.compiler.named(posterior.solver.method("variance", place).on(axes))
        slope = Add(*(each.term.body for each in partials([Term(_value_of(cell))], self.unknowns, 1)))
        return _value_of(cell), slope**2 * variance

    def shares(self, tree: Tree, posterior: Posterior) -> list[Term]:
        """The message, as terms that each lie in one row, group or sequence."""
        corrections, terms = posterior.solver.attribute("corrections"), list(self.log_joint)
        for place, cell in enumerate(map(generic, self.unknowns)):
            terms.append(Term(tree.compiler.named(corrections[place].on(cell.indices)), cell.indices))
        return terms


class Laplace(SparseGaussian):
    """The normal posterior stands at the mode. It has no expectations: the fit climbs its normaliser."""

    is_normal = False

    @property
    def is_concave(self) -> bool:
        return all(is_concave(self.log_joint, tensor) for tensor in self.unknowns)

    def define(self, stage: Stage) -> Definitions:
        """It has a document of its own, which reads `log_joint`."""
        return Definitions([], [], stage.density("h g H", ()))

    def solver(self, triplets: Triplets) -> Value:
        def log_joint() -> Value:
            return triplets.compiler.array(Add(*(term.expr for term in self.log_joint)))

        functions = {"log_joint": log_joint, "slopes": triplets.slopes, "hessian": triplets.hessian}
        written = [triplets.function(hint, write) for hint, write in functions.items()]
        return runtime("normal_at_mode", triplets.system, *written, triplets.of_squares())

    def surrogate(self, posterior: Posterior) -> list[Term]:
        """Terms whose derivatives by the parameters, at the mode, are those of the approximation.

        With f the log joint and V the covariance, they are f + ½ V : f″ + s · f′, where s = V ∂(½ V : f″)/∂u
        carries the change of the log determinant as the mode moves.
        """
        triplets, solver = posterior.triplets, posterior.solver
        traces = triplets.traces(solver, triplets.second)
        shifts = solver.method("solved", triplets.entries(partials(traces, self.unknowns, 1)))
        return [*self.log_joint, *traces, *triplets.along(triplets.compiler.held("shift", shifts))]


def _refusal(planner: Planner, why: str) -> SpecError:
    names = [tensor.name for tensor in planner.joint if tensor.role == "latent"]
    cause = f"the joint posterior of {' and '.join(names)} cannot be computed: {why}"
    remedy = "write a model that is smooth in them, and give a latent's bounds in its domain"
    return SpecError(cause, remedy, planner.model.declarations.spans[names[0]])


def _value_of(cell: Element) -> Expr:
    """A latent in its coordinate on the real line. That of a cell of data counts only if it is missing."""
    domain, free = cell.tensor.domain, coordinates(cell.tensor.name, cell.tensor.shape)[cell.indices]
    if cell.tensor.role == "data":
        return call("if", seen(cell), known(cell), free)
    low, high = (Rational(repr(end)) if isfinite(end) else None for end in (domain.low, domain.high))
    if low is None:
        return free if high is None else high - call("exp", free)
    return low + (call("exp", free) if high is None else (high - low) * call("sigmoid", free))


def _on_the_line(expr: Expr, latents: Sequence[Tensor]) -> Expr:
    def change(node: Expr) -> Expr:
        return _value_of(node) if isinstance(node, Element) and node.tensor in latents else node

    return rewrite(expr, change, lambda node: not tensors(node).isdisjoint(latents))


def _of_the_change(tensor: Tensor, planner: Planner) -> list[Term]:
    """The log Jacobian of `_value_of`, or a standard normal density for a coordinate that does not count."""
    cell, domain = generic(tensor), tensor.domain
    free, mark = coordinates(tensor.name, tensor.shape)[cell.indices], row_mark(cell.indices, planner.model)
    mark *= row_weights(mark, (), planner.model)
    if tensor.role == "data":
        parts = [seen(cell) * part for part in _standard_normal(free)]
    elif isfinite(domain.high - domain.low):
        parts = [free, -2 * call("softplus", free), apply("log", Rational(repr(domain.high - domain.low)))]
    else:
        parts = [free] * (isfinite(domain.low) or isfinite(domain.high))
    return [Term(mark * part, cell.indices) for part in parts if part != 0]


def _standard_normal(value: Expr) -> list[Expr]:
    return [-(value**2) / 2, -call("log", 2 * pi) / 2]


def _with_multiplier(term: Term, unknowns: Sequence[Tensor], planner: Planner) -> tuple[list[Term], Term]:
    """δ(gap) = ∫ exp(i λ gap) dλ / 2π. Where the equation does not apply, λ is a standard normal."""
    required, rest = term.split(lambda factor: is_call(factor, "require"))
    mark, guard = Term(rest).split(lambda factor: is_call(factor, "row", "weight"))
    condition, multiplier = required.operands[0], unknowns[-1][term.indices]
    if not is_call(condition, "eq") or tensors(guard) & set(unknowns):
        raise _refusal(planner, "a condition bounds them")
    gap = call("group", condition.operands[0] - condition.operands[1])
    if degree(gap, unknowns) != 1:
        raise _refusal(planner, "an exact observation of them is not linear")
    parts = [guard * multiplier * gap, -guard * call("log", 2 * pi)]
    parts += [apply("eq", guard, 0) * part for part in _standard_normal(multiplier)]
    return [Term(mark * p, term.indices) for p in parts if p != 0], Term(rest * gap**2 / 2, term.indices)
