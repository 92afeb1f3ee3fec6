"""A scalar equation of degree 1 or 2 in a power, the logarithm or the exponential of its parameter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import tau

from sympy import Expr, Mul, Rational, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.calculus import differentiate
from symem.algebra.construct import apply
from symem.algebra.nodes import Element, free_indices, is_call, is_local, tensors
from symem.algebra.terms import Term, expand
from symem.maximization.blocks import Block, common_factors, scaled
from symem.maximization.steps import ScalarStep

KERNELS = ("power", "log", "exp", "sin", "cos")
MOST_DENOMINATORS = 3
Monomial = tuple[Expr, ...]  # an exponent for each kernel
SINE, COSINE = (0, 0, 0, 1, 0), (0, 0, 0, 0, 1)


def scalar_step(block: Block) -> ScalarStep | None:
    (theta,) = block.elements
    polynomial = _numerator(differentiate(block.terms, theta), block) if block.is_scalar else None
    parts = [monomial_of(term, theta) for term in polynomial or []]
    if not parts or None in parts:
        return None
    common = common_factors([part[1] for part in parts if part], block)
    by_monomial: dict[Monomial, list[Term]] = {}
    for monomial, term in filter(None, parts):
        by_monomial.setdefault(monomial, []).extend(scaled([term], 1 / common))
    domain = theta.tensor.domain
    if set(by_monomial) == {SINE, COSINE} and domain.high - domain.low > tau - 1e-9:
        # These are terms of the derivative, in which the sine has become the cosine.
        return ScalarStep(block, "angle", S.One, (tuple(by_monomial[COSINE]), scaled(by_monomial[SINE], -1)))
    return _root_step(block, by_monomial)


def _root_step(block: Block, by_monomial: dict[Monomial, list[Term]]) -> ScalarStep | None:
    """If just one kernel varies, and what divides out of the derivative leaves its sign as it is."""
    domain = block.params[0].domain
    varying = [place for place, own in enumerate(zip(*by_monomial, strict=True)) if len(set(own)) > 1]
    if len(varying) != 1 or KERNELS[varying[0]] in ("sin", "cos"):
        return None
    kernel = KERNELS[varying[0]]
    exponents = {monomial[varying[0]]: terms for monomial, terms in by_monomial.items()}
    lowest = min(exponents)
    rate = S.One if kernel == "log" else reduce(Rational.gcd, (e - lowest for e in exponents if e != lowest))
    power, *others = (exponent for place, exponent in enumerate(min(by_monomial)) if KERNELS[place] != "exp")
    keeps_sign = not any(others) and (domain.low >= 0 or (power == 0 and (kernel != "power" or rate == 1)))
    order = int((max(exponents) - lowest) / rate)
    if not keeps_sign or order > 2:
        return None
    coefficients = tuple(tuple(exponents.get(lowest + rate * place, ())) for place in range(order + 1))
    return ScalarStep(block, kernel, rate, coefficients)


def _numerator(gradient: Sequence[Term], block: Block) -> list[Term] | None:
    """The gradient times the positive sums that divide it, multiplied out."""

    def holds(expr: Expr) -> bool:
        return block.params[0] in tensors(expr)

    terms = expand(gradient, inside=holds, avoid=block.batch)
    powers: dict[Expr, Expr] = {}
    own = [factor for term in terms for factor in term.factors if holds(factor)]
    for base, exponent in (factor.as_base_exp() for factor in own):
        if (base.is_Add or is_call(base, "group")) and exponent.is_Integer and exponent < 0:
            if is_local(base) or not free_indices(base) <= set(block.batch) or not is_nonnegative(base):
                return None
            powers[base] = max(-exponent, powers.get(base, S.Zero))
    if sum(powers.values()) > MOST_DENOMINATORS:
        return None
    denominator = Mul(*(base**exponent for base, exponent in powers.items()))
    return expand(scaled(terms, denominator), inside=holds, avoid=block.batch)


def monomial_of(term: Term, theta: Element) -> tuple[Monomial, Term] | None:
    """The term as a product of kernels of θ, and its coefficient."""
    own, coefficient = term.split(lambda factor: theta.tensor in tensors(factor))
    exponents = dict.fromkeys(KERNELS, S.Zero)
    for base, exponent in (factor.as_base_exp() for factor in Mul.make_args(own) if factor != 1):
        if not exponent.is_Rational:
            return None
        if base == theta:
            exponents["power"] += exponent
        elif is_call(base, "log", "sin", "cos") and base.operands == (theta,) and exponent.is_Integer:
            exponents[base.name] += exponent
        elif is_call(base, "exp"):
            rate = base.operands[0].coeff(theta)
            rest = base.operands[0] - rate * theta
            if not rate.is_Rational or theta.tensor in tensors(rest):
                return None
            exponents["exp"] += rate * exponent
            coefficient *= apply("exp", rest) ** exponent
        else:
            return None
    return tuple(exponents.values()), Term(coefficient, term.indices)
