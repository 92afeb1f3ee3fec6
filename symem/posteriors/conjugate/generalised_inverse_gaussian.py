"""The density is proportional to uᵖ⁻¹ exp(−(a u + b/u)/2).

It is that of the scale of a normal whose mean moves with its variance, as in normal-inverse-Gaussian and
variance-gamma models. Where a or b is 0, it is the limit: an inverse Gamma or a Gamma.
"""

from math import inf

from sympy import Expr, S, sqrt

from symem.algebra.construct import apply
from symem.algebra.nodes import call
from symem.posteriors.conjugate.family import Argument, ExponentialFamily, log


def log_normaliser(p: Expr, a: Expr, b: Expr) -> Expr:
    return log(S(2)) + p * log(b) / 2 - p * log(a) / 2 + call("log_besselk", p, sqrt(a * b))


def means(p: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr, Expr]:
    return (
        sqrt(b / a) * call("besselk_ratio", p, sqrt(a * b)),
        sqrt(a / b) / call("besselk_ratio", p - 1, sqrt(a * b)),
        log(b / a) / 2 + call("besselk_by_order", p, sqrt(a * b)),
    )


def mean_and_variance(p: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    mean = means(p, a, b)[0]
    return mean, mean * call("group", means(p + 1, a, b)[0] - mean)


GENERALISED_INVERSE_GAUSSIAN = ExponentialFamily(
    "GIG",
    support=(0, inf),
    features=lambda u: (u, 1 / u, apply("log", u)),
    needed=2,
    arguments=(
        Argument("p λ c", "", feature=2, scale=1, offset=1, kind="real"),
        Argument("a A c", "", feature=0, scale=-2, kind="nonnegative"),
        Argument("b B c", "", feature=1, scale=-2, kind="nonnegative"),
    ),
    log_normaliser=log_normaliser,
    means=means,
    mean_and_variance=mean_and_variance,
    is_well_known=False,
)
