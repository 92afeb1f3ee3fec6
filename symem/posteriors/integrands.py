"""What the algebra of a log joint tells a quadrature, which otherwise sees only its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative, is_positive
from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import opened, substitute
from symem.algebra.functions import named
from symem.algebra.nodes import (
    Binder,
    Call,
    Element,
    Index,
    Tensor,
    call,
    elements,
    find,
    find_calls,
    free_indices,
    is_call,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.expectation.forms import limit_in
from symem.expectation.plan import Node, Plan
from symem.program.scalars import MARKS

SMOOTH = {*named(lambda function: function.slope), "total", "logsumexp"} - {"abs", "sign"}


def is_smooth(terms: Sequence[Term], latent: Tensor) -> bool:
    """Whether the latent meets only functions that have no kink and no jump."""

    def may_kink(expr: Expr) -> bool:
        is_root = expr.is_Pow and not expr.exp.is_Integer and not is_positive(expr.base)
        is_rough = is_root or (isinstance(expr, Call | Binder) and expr.name not in SMOOTH)
        return is_rough and latent in tensors(expr)

    return not any(find(term.without(*MARKS), may_kink) for term in terms)


def smooth_in_count(node: Node, plan: Plan) -> list[Term]:
    """The terms of a node that neither jump nor swing from one count to the next, between its limits."""
    (latent,) = node.latents
    limits = node.limits[latent]
    bounds = {side: [bound.operands for bound in getattr(limits, side)] for side in ("lower", "upper")}

    def is_a_limit(factor: Expr, term: Term) -> bool:
        limit = limit_in(factor, latent)
        return limit is not None and any(
            value == limit.value and set(Mul.make_args(guard)) <= {S.One, *term.factors}
            for guard, value in bounds.get(limit.side, ())
        )

    def is_smooth_term(term: Term) -> bool:
        inside = Mul(*(factor for factor in term.factors if not is_a_limit(factor, term)))
        return not _jumps(inside, latent, plan)

    return list(filter(is_smooth_term, node.terms))


def _jumps(expr: Expr, count: Tensor, plan: Plan) -> bool:
    if count not in tensors(expr) or is_call(expr, *MARKS):
        return False
    if is_call(expr, "message"):
        child = plan.nodes[int(expr.operands[0])]
        ends = (end for own in child.limits.values() for end in (*own.lower, *own.upper, *own.known))
        return any(count in tensors(end) for end in ends) or any(
            _jumps(t.body, count, plan) for t in child.terms
        )
    if isinstance(expr, Element):
        return expr.tensor != count  # it is an index
    is_rough = isinstance(expr, Call | Binder) and expr.name not in SMOOTH - {"sin", "cos"}
    alternates = expr.is_Pow and count in tensors(expr.exp) and not is_nonnegative(expr.base)
    return is_rough or alternates or any(_jumps(part, count, plan) for part in expr.args)


def is_concave(terms: Sequence[Term], latent: Tensor) -> bool:
    """Whether the form of each term shows that it is smooth and concave in the latent."""
    return all(degree(term.without(*MARKS), [latent]) <= 1 or _bends_down(term, latent) for term in terms)


def _bends_down(term: Term, latent: Tensor) -> bool:
    number, rest = term.without(*MARKS, "weight").as_coeff_Mul()
    varying, steady = Term(rest).split(lambda factor: latent in tensors(factor))
    factors = [factor for factor in Mul.make_args(steady) if not _is_inverse_between(factor, term, latent)]
    guarded = [guard.operands[1] - guard.operands[0] for guard in factors if is_call(guard, "le")]
    if not all(is_nonnegative(factor) or factor in guarded for factor in factors):
        return False
    if is_call(varying, "log_Phi"):
        return bool(number > 0) and degree(varying.operands[0], [latent]) == 1
    return bool(number < 0) and (Mul(*factors) != steady or _is_convex(varying, latent))


def _is_inverse_between(factor: Expr, term: Term, latent: Tensor) -> bool:
    """Whether the factor is the inverse in a quadratic form, Σ r[a] inv(M)[a, b] r[b], with r linear."""
    if not is_call(factor, "inv") or not set(factor.operands[1:]) <= set(term.indices):
        return False
    first, second = factor.operands[1:]
    others = Term(term.body / factor)
    left, right = (others.split(lambda f, i=i: i in free_indices(f))[0] for i in (first, second))  # type: ignore[misc]
    is_linear = degree(left, [latent]) == 1 and degree(term.without(*MARKS), [latent]) == 2
    return is_linear and second not in free_indices(left) and substitute(left, {first: second}) == right


def _is_convex(expr: Expr, latent: Tensor) -> bool:
    if is_call(expr, "softplus", "logsumexp"):
        return degree(expr.body if isinstance(expr, Binder) else expr.operands[0], [latent]) == 1
    if is_call(expr, "log"):
        return all(_is_exponential(part, latent) for part in Add.make_args(expr.operands[0]))
    return (_is_even_power(expr) and degree(expr.base, [latent]) == 1) or _is_exponential(expr, latent)


def _is_exponential(expr: Expr, latent: Tensor) -> bool:
    """Whether it is a factor that is not negative, times exp of a linear function."""
    if latent not in tensors(expr):
        return is_nonnegative(expr)
    if expr.is_Mul:
        return all(_is_exponential(factor, latent) for factor in expr.args)
    if expr.is_Pow:
        return latent not in tensors(expr.exp) and _is_exponential(expr.base, latent)
    return is_call(expr, "exp") and degree(expr.operands[0], [latent]) == 1


def _is_even_power(expr: Expr) -> bool:
    return bool(expr.is_Pow and expr.exp.is_Integer and expr.exp.is_even and expr.exp > 0)


def power_coefficients(terms: Sequence[Term], u: Element) -> tuple[Expr, Expr, Expr] | None:
    """The a, b and s of a log joint a log u - b uˢ, in a scalar that is not negative."""
    logs, powers, exponents = [], [], set()
    for term in (term for term in terms if u.tensor in tensors(term.body)):
        own, rest = Term(term.without(*MARKS)).split(lambda factor: u.tensor in tensors(factor))
        base, exponent = own.as_base_exp()
        if own == call("log", u):
            logs.append(Term(rest, term.indices))
        elif u.tensor not in tensors(base / u) | tensors(exponent) and free_indices(exponent).isdisjoint(
            term.indices
        ):
            powers.append(Term(-rest * (base / u) ** exponent, term.indices))
            exponents.add(exponent)
        else:
            return None
    if len(exponents) != 1 or u.tensor.domain.low < 0:
        return None
    (power,) = exponents
    return None if power == 1 else (sum_of(logs), sum_of(powers), power)


def bump_centres(terms: Sequence[Term], latent: Tensor) -> list[Expr]:
    """Each c in a bump such as exp(-(u - c)²) or exp(-|log u - c|), as a value of the scalar latent u.

    A bump that is added to something else leaves no trace a few widths away, so no search can find it.
    """
    found = (root for term in terms for root in _centres_in(term.body, latent, term.indices, False))
    return list(dict.fromkeys(found))


def _centres_in(expr: Expr, latent: Tensor, taken: Sequence[Index], in_exponent: bool) -> Iterator[Expr]:
    if latent not in tensors(expr):
        return
    if in_exponent and (_is_even_power(expr) or is_call(expr, "abs")):
        yield from _roots(expr.base if expr.is_Pow else expr.operands[0], latent)
    parts = expr.args
    if isinstance(expr, Binder):
        body, indices = opened(expr, [*taken, *free_indices(expr)])
        parts, taken = (body,), (*taken, *indices)
    for part in parts:
        yield from _centres_in(
            part, latent, taken, in_exponent or is_call(expr, "exp", "softplus", "logsumexp")
        )


def _roots(expr: Expr, latent: Tensor) -> Iterator[Expr]:
    """Where an expression that is linear in u, or in log u, is 0."""
    for value in elements(expr, lambda tensor: tensor == latent):
        in_logs = call("log", value) in find_calls(expr, "log")
        line = expr.xreplace({call("log", value): value})
        if degree(line, [latent]) == 1:
            root = -substitute(line, {value: S.Zero}) / call(
                "group", sum_of(differentiate([Term(line)], value))
            )
            yield call("exp", root) if in_logs else root
