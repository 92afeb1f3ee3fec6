"""On d × d covariances, the density is proportional to |U|^(−(ν + d + 1)/2) exp(−tr(Ψ U⁻¹)/2)."""

from __future__ import annotations

from sympy import Expr, S, pi

from symem.algebra.construct import bind, size_value, substitute, total
from symem.algebra.nodes import Index, call
from symem.posteriors.conjugate.family import ArrayArgument, ArrayFamily, digamma, lgamma, log

Event = tuple[Index, ...]


def written(u: Expr, event: Event) -> tuple[Expr, Expr]:
    matrix = bind("matrix", u, event)
    return call("logdet", matrix), call("inv", matrix, *event)


def from_coefficients(event: Event, of_logdet: Expr, of_inverse: Expr) -> tuple[Expr, Expr]:
    transposed = substitute(of_inverse, dict(zip(event, event[::-1], strict=True)))
    return -2 * of_logdet - size_value(event[0].size) - 1, -of_inverse - transposed


def log_normaliser(event: Event, df: Expr, scale: Expr) -> Expr:
    row, d = event[0], size_value(event[0].size)
    gammas = total(lgamma(df / 2 - row / 2), row) + d * (d - 1) * log(pi) / 4
    return gammas + df * d * log(S(2)) / 2 - df * written(scale, event)[0] / 2


def means(event: Event, df: Expr, scale: Expr) -> tuple[Expr, Expr]:
    row, (logdet, inverse) = event[0], written(scale, event)
    return logdet - size_value(row.size) * log(S(2)) - total(digamma(df / 2 - row / 2), row), df * inverse


def mean_and_variance(event: Event, df: Expr, scale: Expr) -> tuple[Expr, Expr]:
    """They are infinite up to ν = d + 1 and d + 3."""
    (row, column), spare = event, df - size_value(event[0].size)
    diagonals = substitute(scale, {column: row}) * substitute(scale, {row: column})
    less_one, less_three = (call("fmax", spare - count, S.Zero) for count in (1, 3))
    spread = call("group", (spare + 1) * scale**2 + (spare - 1) * diagonals)
    return scale / less_one, spread / (call("group", spare) * less_one**2 * less_three)


INVERSE_WISHART = ArrayFamily(
    "InverseWishart",
    domain="covariance",
    features={"logdet": False, "inv": True},
    written=written,
    arguments=(
        ArrayArgument("ν N", "df", has_event=False, above=lambda event: size_value(event[0].size) - 1),
        ArrayArgument("Ψ S W", "scale", has_event=True),
    ),
    from_coefficients=from_coefficients,
    log_normaliser=log_normaliser,
    means=means,
    mean_and_variance=mean_and_variance,
    in_scipy=lambda stats, m, v: stats.invwishart(
        (spare := 2 * m[0, 0] ** 2 / v[0, 0] + 2) + len(m) + 1, m * spare
    ),
)
