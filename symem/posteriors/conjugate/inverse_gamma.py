"""The density is proportional to u⁻ᵃ⁻¹ exp(−b/u)."""

from math import inf

from sympy import Expr, S

from symem.algebra.construct import apply
from symem.algebra.nodes import call
from symem.posteriors.conjugate.family import Argument, ExponentialFamily, digamma, lgamma, log


def mean_and_variance(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """They are infinite up to a shape of 1 and of 2."""
    mean = b / call("fmax", a - 1, S.Zero)
    return mean, mean**2 / call("fmax", a - 2, S.Zero)


INVERSE_GAMMA = ExponentialFamily(
    "InverseGamma",
    support=(0, inf),
    features=lambda u: (1 / u, apply("log", u)),
    needed=2,
    arguments=(
        Argument("a A c", "shape", feature=1, scale=-1, offset=-1),
        Argument("b B c", "scale", feature=0, scale=-1),
    ),
    log_normaliser=lambda a, b: lgamma(a) - a * log(b),
    means=lambda a, b: (a / b, log(b) - digamma(a)),
    mean_and_variance=mean_and_variance,
    in_scipy=lambda stats, m, v: stats.invgamma(m * m / v + 2, scale=m * (m * m / v + 1)),
)
