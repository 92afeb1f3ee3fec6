"""A distribution at given arguments."""

from __future__ import annotations

import numpy as np

from symem.language import syntax
from symem.model.interpret_expressions import Bound, Evaluator, Value
from symem.model.interpret_program import Law
from symem.runtime.axes import extent
from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Domain

ROUNDING = 1e-9


def lies_in(value: Value, domain: Domain) -> bool:
    """Whether every element is a member of the domain, allowing for rounding in a sum or a matrix."""
    low, high = (value.min(), value.max()) if value.ndim else (value, value)
    slack = ROUNDING if domain.kind == "probability" or domain.trailing_axes else 0.0
    if not (domain.low - slack <= low and high <= domain.high + slack and high - low < np.inf):
        return False
    if domain.discrete:
        return bool(np.all(value % 1 == 0))
    if domain.kind == "simplex":
        return bool(np.all(np.abs(value.sum(axis=-1) - 1) <= ROUNDING))
    if domain.kind in ("ordered", "unit_product", "correlation", "orthogonal"):
        return bool(space_of(domain).contains(np.atleast_1d(value)).all())
    if domain.kind == "covariance":
        scales = np.sqrt(np.abs(value.diagonal(axis1=-2, axis2=-1)))
        correlation = value / scales[..., None] / scales[..., None, :]
        is_symmetric = np.all(np.abs(correlation - correlation.mT) <= ROUNDING)
        return bool(is_symmetric and np.linalg.eigvalsh(correlation).min() > ROUNDING**1.5)
    return bool(domain.kind != "positive" or low > 0)


class Density:
    """One distribution with one set of arguments, each in the shape that its signature declares."""

    def __init__(self, law: Law, arguments: dict[str, Value], sizes: dict[str, int]) -> None:
        self.law, self.arguments, self.sizes = law, arguments, sizes
        self.shape = tuple(extent(axis, sizes) for axis in law.value.shape)

    @property
    def categories(self) -> int:
        return extent(self.law.value.domain.size or 0, self.sizes)

    def stray_arguments(self) -> list[str]:
        formals = self.law.formals
        return [name for name, value in self.arguments.items() if not lies_in(value, formals[name].domain)]

    def admits(self, value: Value) -> bool:
        """Whether a value is in the domain of the signature and in the support."""
        domain, support = self.law.value.domain, self.law.form.support
        if not lies_in(value, domain) or (domain.finite and np.any(value >= self.categories)):
            return False
        return support is None or bool(np.all(self.evaluate(support, value)))

    def log(self, value: Value) -> float:
        """The log density: -inf outside the support, and NaN for invalid arguments."""
        if self.stray_arguments():
            return np.nan
        if not self.admits(value):
            return -np.inf
        written = self.evaluate(self.law.form.density, value)
        return float(written if self.law.form.is_log else np.log(written))

    def evaluate(self, node: syntax.Expression, value: Value) -> Value:
        """An expression of the distribution's body, at a value."""
        evaluator = Evaluator({})
        local = self.arguments | {name: np.float64(size) for name, size in self.sizes.items()}
        scope = {name: Bound(item) for name, item in {"PI": np.float64(np.pi), **local}.items()}
        scope[self.law.value.name] = Bound(value)
        for let in self.law.form.lets:
            scope[let.name.name] = evaluator.bind(let.value, scope)
        return evaluator.value(node, scope)
