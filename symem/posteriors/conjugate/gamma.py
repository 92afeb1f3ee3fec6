"""The density is proportional to uᵃ⁻¹ exp(−b u)."""

from math import inf

from symem.algebra.construct import apply
from symem.posteriors.conjugate.family import Argument, ExponentialFamily, digamma, lgamma, log

GAMMA = ExponentialFamily(
    "Gamma",
    support=(0, inf),
    features=lambda u: (u, apply("log", u)),
    needed=2,
    arguments=(
        Argument("a A c", "shape", feature=1, scale=1, offset=1),
        Argument("b B c", "rate", feature=0, scale=-1),
    ),
    log_normaliser=lambda a, b: lgamma(a) - a * log(b),
    means=lambda a, b: (a / b, digamma(a) - log(b)),
    mean_and_variance=lambda a, b: (a / b, a / b**2),
    in_scipy=lambda stats, m, v: stats.gamma(m * m / v, scale=v / m),
)
