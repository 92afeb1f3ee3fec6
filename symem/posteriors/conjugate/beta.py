"""The density is proportional to uᵃ⁻¹ (1 − u)ᵇ⁻¹."""

from symem.algebra.construct import apply
from symem.posteriors.conjugate.family import Argument, ExponentialFamily, digamma, lgamma

BETA = ExponentialFamily(
    "Beta",
    support=(0, 1),
    features=lambda u: (apply("log", u), apply("log", 1 - u)),
    needed=0,
    arguments=(
        Argument("a A c", "", feature=0, scale=1, offset=1),
        Argument("b B c", "", feature=1, scale=1, offset=1),
    ),
    log_normaliser=lambda a, b: lgamma(a) + lgamma(b) - lgamma(a + b),
    means=lambda a, b: (digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)),
    mean_and_variance=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
    in_scipy=lambda stats, m, v: stats.beta(*(share * (m * (1 - m) / v - 1) for share in (m, 1 - m))),
)
