"""On the simplex, the density is proportional to the product of uₖ^(aₖ − 1)."""

from __future__ import annotations

from sympy import Expr, S

from symem.algebra.construct import total
from symem.algebra.nodes import Index, call
from symem.posteriors.conjugate.family import ArrayArgument, ArrayFamily, digamma, lgamma, log


def mean_and_variance(event: tuple[Index, ...], a: Expr) -> tuple[Expr, Expr]:
    mean = a / total(a, *event)
    return mean, mean * call("group", 1 - mean) / call("group", 1 + total(a, *event))


DIRICHLET = ArrayFamily(
    "Dirichlet",
    domain="simplex",
    features={"log": True},
    written=lambda u, event: (log(u),),
    arguments=(ArrayArgument("a λ A c", "", has_event=True, above=lambda event: S.Zero),),
    from_coefficients=lambda event, of_log: (1 + of_log,),
    log_normaliser=lambda event, a: total(lgamma(a), *event) - lgamma(total(a, *event)),
    means=lambda event, a: (digamma(a) - digamma(total(a, *event)),),
    mean_and_variance=mean_and_variance,
    in_scipy=lambda stats, m, v: stats.dirichlet(m * (m[0] * (1 - m[0]) / v[0] - 1)),
)
