"""The steps of the M-step. Their formulas hold complete-data sums, of which the expectation is meant."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from sympy import Expr, S

from symem.algebra.nodes import Index, Tensor
from symem.maximization.blocks import Block, Terms, without_common_factors


@dataclass(frozen=True)
class Step:
    block: Block

    @property
    def formulas(self) -> Terms:
        """All that the solution depends on."""
        return self.block.terms

    def kind(self, param: Tensor) -> str:
        return "closed"


@dataclass(frozen=True)
class LinearStep(Step):
    """Q is quadratic in the block. `reduced` has the same maximum, with a common precision cancelled."""

    reduced: Block

    @property
    def formulas(self) -> Terms:
        return self.reduced.terms

    def kind(self, param: Tensor) -> str:
        bounded = any(tensor.domain.kind != "real" for tensor in self.block.params)
        return "numeric" if bounded and not self.reduced.is_scalar else "closed"


@dataclass(frozen=True)
class SimplexStep(Step):
    """Q = Σ counts · log p, so p is proportional to the counts."""

    counts: Terms

    @property
    def formulas(self) -> Terms:
        return self.counts


@dataclass(frozen=True)
class CovarianceStep(Step):
    """Q = -count/2 · logdet Σ - tr(Σ⁻¹ scatter)/2, so Σ = scatter / count."""

    scatter: Terms
    count: Terms

    @property
    def formulas(self) -> Terms:
        return self.scatter + self.count


class Sum(NamedTuple):
    terms: Terms
    axes: tuple[Index, ...]


@dataclass(frozen=True)
class ConstrainedStep(Step):
    """A maximum on a curved domain, or over correlations. The runtime's `solver` takes the `sums`.

    | solver | Q | maximum |
    | --- | --- | --- |
    | with_unit_product | -Σ weights · θ**rate | by a geometric mean |
    | procrustes | tr(crossᵀ D) | by a singular value decomposition |
    | principal_axes | -Σ weights[m] dₘᵀ scatter dₘ | eigenvectors |
    | common_axes | -Σ dₘᵀ scatters[m] dₘ | by Jacobi's method |
    | as_correlation | as for a covariance | by Newton's method |
    """

    solver: str
    sums: dict[str, Sum] = field(hash=False)
    rate: Expr = S.One
    intercept: Tensor | None = None  # with one, `cross` is less residuals · regressorsᵀ / count

    @property
    def formulas(self) -> Terms:
        return sum((own.terms for own in self.sums.values()), ())

    def kind(self, param: Tensor) -> str:
        return "numeric" if self.solver in ("common_axes", "as_correlation") else "closed"


@dataclass(frozen=True)
class ScalarStep(Step):
    """∂Q/∂θ has the sign of c₀ + c₁u (+ c₂u²), where u is θ**rate, log θ or exp(rate θ) as `kernel` says.

    With the kernel `angle`, Q = c₀ sin θ + c₁ cos θ.
    """

    kernel: str  # power, log, exp or angle
    rate: Expr
    coefficients: tuple[Terms, ...]

    @property
    def formulas(self) -> Terms:
        return sum(self.coefficients, ())


@dataclass(frozen=True)
class NumericStep(Step):
    """Newton's method on the block. `partners` have closed forms given the rest, and are solved with it.

    `margins` are the terms that keep the arguments of distributions inside their domains.
    """

    partners: tuple[Step, ...] = ()
    margins: Terms = ()

    @property
    def formulas(self) -> Terms:
        return without_common_factors(self.block).terms + self.margins

    def kind(self, param: Tensor) -> str:
        return next((step.kind(param) for step in self.partners if param in step.block.params), "numeric")
