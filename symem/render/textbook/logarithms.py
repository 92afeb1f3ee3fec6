"""Densities as their logarithms, so that a long product neither underflows nor overflows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from sympy import pi

from symem.algebra.nodes import Tensor
from symem.render.formula import (
    INFINITY,
    ONE,
    ZERO,
    Big,
    Formula,
    Number,
    Op,
    Symbol,
    all_of,
    descend,
    is_negative,
    is_op,
    minus,
    number,
    op,
    over,
    parts,
    plus,
    times,
)
from symem.render.textbook.trees import SCALAR, mapped, shape_of, tensor_of, with_conditions_apart

HALF = number(Fraction(1, 2))
POSITIVE = ("exp", "sqrt", "factorial", "indicator", "det", "abs", "norm", "sigmoid")
OWN_LOGARITHM = ("gamma", "Phi", "phi", "besseli", "besselk")  # special functions that code has one for


@dataclass(frozen=True)
class Logarithms:
    densities: Collection[Tensor]  # code holds the logarithm of each
    has_bounds: bool = False  # a sum inside a logarithm then becomes 0 wherever its count is

    def stable(self, formula: Formula) -> Formula:
        """The same value, with what could leave the range of a float inside a logarithm."""
        if is_op(formula, "logged"):
            return formula
        if is_op(formula, "log"):
            (argument,) = parts(formula, "log")
            if self._is_extreme(argument) or _ends_of_mass(argument):
                return self.log(argument)
        elif ends := _ends_of_mass(formula):  # it may be negative here
            return op("normal_mass", *map(self.stable, ends))
        elif self._is_density(formula):
            return op("exp", self.log(formula))
        elif is_op(formula, "times", "over"):
            return self._product(formula)
        return mapped(formula, self.stable)

    def _product(self, formula: Formula) -> Formula:
        """A probability or a binary factor of 0 silences what may then have no value."""
        conditions, rest = with_conditions_apart(formula)
        top, bottom = _factors(rest)
        if self.has_bounds and not (conditions or bottom) and (counted := self._count_times_log(top)):
            return counted
        if any(map(self._is_density, bottom)) and (total := next(filter(_has_tails, top), None)):
            top.remove(total)
            others = (self.stable(part) for part in (*(op("indicator", c) for c in conditions), *top))
            return times(*others, plus(*(self._share(term, bottom) for term in parts(total, "plus"))))
        plain = [part for part in top + bottom if not any(map(self._is_weight, descend(part)))]
        is_ratio = shape_of(rest) == SCALAR and (
            any(map(self._has_density, plain)) or any(self._may_go_inside(p) for p in bottom if p in plain)
        )
        if is_ratio or any(map(_may_be_undefined, descend(rest))):
            factors = top if len(top) > 1 else parts(rest, "times")
            own = (part for part in factors if self._is_weight(_complemented(part)) or _is_binary(part))
            conditions += [op("≠", part, ZERO) for part in own]
        if is_ratio:
            inside = [part for part in plain if self._may_go_inside(part) or self._is_positive(part)]
            ratio = over(*(times(*(part for part in side if part in inside)) for side in (top, bottom)))
            others = (times(*(self.stable(p) for p in side if p not in inside)) for side in (top, bottom))
            rest = times(over(*others), op("exp", self.log(ratio)))
        else:
            rest = mapped(rest, self.stable) if is_op(rest, "times", "over") else self.stable(rest)
        return times(*(op("indicator", self.stable(each)) for each in dict.fromkeys(conditions)), rest)

    def _count_times_log(self, factors: list[Formula]) -> Formula | None:
        logs = [part for part in factors if is_op(part, "log")]
        if not len(logs) == 1 < len(factors):
            return None
        (argument,), count = parts(logs[0], "log"), times(*(part for part in factors if part is not logs[0]))
        if isinstance(argument, Number) or self._is_extreme(argument) or shape_of(count) != SCALAR:
            return None
        return op("xlogy", self.stable(count), self.stable(argument))

    def _share(self, term: Formula, bottom: list[Formula]) -> Formula:
        """Far in a tail, a term and the mass both underflow, so they meet inside one exponential."""
        if is_negative(term):
            return minus(self._share(minus(term), bottom))
        return self.stable(over(term, times(*bottom)))

    def log(self, formula: Formula) -> Formula:
        """That of a formula which is not negative."""
        conditions, formula = with_conditions_apart(formula)
        if conditions:
            return op("if", self.log(formula), all_of(conditions), minus(INFINITY))
        if formula in (ONE, ZERO):
            return ZERO if formula == ONE else minus(INFINITY)
        if self._is_density(formula):
            return op("logged", mapped(formula, lambda part: part if tensor_of(part) else self.stable(part)))
        if isinstance(formula, Big) and (formula.name == "product" or self._may_go_inside(formula)):
            name = "sum" if formula.name == "product" else "logsumexp"
            return replace(formula, name=name, body=self.log(formula.body))
        found = self._of_operation(formula) if isinstance(formula, Op) else None
        return found or op("log", mapped(formula, self.stable))

    def _of_operation(self, formula: Op) -> Formula | None:
        name, (first, *others) = formula.name, formula.operands
        if name in ("times", "over") and all(shape_of(part) == SCALAR for part in formula.operands):
            return self._of_product(*_factors(formula))
        if ends := _ends_of_mass(formula):
            return op("log_normal_mass", *map(self.stable, ends))
        if name == "plus" and self._may_go_inside(formula):
            return reduce(lambda a, b: op("logaddexp", a, b), map(self.log, formula.operands))
        if name == "power":
            return self._of_power(first, others[0])
        if name == "sqrt":
            return times(HALF, self.log(first)) if self._is_extreme(first) else times(HALF, op("log", first))
        if name == "if":
            return op("if", self.log(first), others[0], self.log(others[1]))
        if name == "apply" and isinstance(first, Symbol) and first.meaning in OWN_LOGARITHM:
            return op(f"log_{first.meaning}", *map(self.stable, (*first.subscripts, *others)))
        if name == "factorial":
            return op("log_gamma", plus(self.stable(first), ONE))
        if name in ("exp", "det", "sigmoid"):
            return self.stable(first) if name == "exp" else op(f"log_{name}", self.stable(first))
        return None

    def _of_product(self, top: list[Formula], bottom: list[Formula]) -> Formula:
        """Factors whose sign does not show stay together."""
        terms, doubtful = [], []
        for side in (top, bottom):
            own = [part for part in side if self._is_extreme(part) or self._is_positive(part)]
            terms += [self.log(part) if side is top else minus(self.log(part)) for part in own]
            doubtful.append(times(*(self.stable(part) for part in side if part not in own)))
        return plus(*terms, *[op("log", over(*doubtful))] * (doubtful != [ONE, ONE]))

    def _of_power(self, base: Formula, exponent: Formula) -> Formula | None:
        conditions, exponent = with_conditions_apart(exponent)
        if conditions:
            inner = self.log(base if exponent == ONE else op("power", base, exponent))
            return times(*(op("indicator", each) for each in conditions), inner)
        if self._is_extreme(base) and self._may_go_inside(base):
            return times(self.stable(exponent), self.log(base))
        if isinstance(exponent, Number) and exponent.value.denominator == 1 and not self._is_positive(base):
            return None
        if all(_is_a_positive_constant(part) for part in parts(base, "times")):
            return times(self.stable(exponent), op("log", base))
        declared = [tensor for tensor in map(tensor_of, descend(base)) if tensor and tensor.role == "param"]
        is_signed = not self._is_positive(base) and any(tensor.domain.low < 0 for tensor in declared)
        return op("xlogy", self.stable(exponent), self.stable(op("abs", base) if is_signed else base))

    def _is_density(self, formula: Formula) -> bool:
        return tensor_of(parts(formula, "apply")[0]) in self.densities

    def _has_density(self, formula: Formula) -> bool:
        """Outside every logarithm and expectation."""
        if isinstance(formula, Big):
            return self._has_density(formula.body)
        if isinstance(formula, Op) and is_op(formula, "times", "over", "plus", "power", "sqrt"):
            return any(map(self._has_density, formula.operands))
        return self._is_density(formula)

    def _is_weight(self, formula: Formula) -> bool:
        tensor = tensor_of(formula)
        return bool(tensor and tensor.role == "weight" and tensor not in self.densities)

    def _is_extreme(self, formula: Formula) -> bool:
        """Whether ordinary data can take it out of the range of a float."""
        if isinstance(formula, Big):
            return formula.name == "product" or self._is_extreme(formula.body)
        if not isinstance(formula, Op) or self._is_density(formula):
            return self._is_density(formula)
        first, *others = formula.operands
        if formula.name == "power" and not isinstance(others[0], Number) and not _is_binary(others[0]):
            return True
        if formula.name in ("times", "over", "plus", "power", "sqrt"):
            return any(map(self._is_extreme, formula.operands))
        is_special = formula.name == "apply" and getattr(first, "meaning", None) in OWN_LOGARITHM
        return is_special or formula.name in ("exp", "factorial", "det", "sigmoid")

    def _may_go_inside(self, formula: Formula) -> bool:
        is_a_sum_of_densities = self._has_density(formula) and not any(
            map(is_negative, parts(formula, "plus"))
        )
        return is_a_sum_of_densities or (self._is_extreme(formula) and self._is_positive(formula))

    def _is_positive(self, formula: Formula) -> bool:
        """Whether its form shows that it is not negative."""
        if isinstance(formula, Number):
            return formula.value >= 0
        if isinstance(formula, Big):
            return self._is_positive(formula.body)
        if not isinstance(formula, Op) or self._is_density(formula):
            tensor = tensor_of(parts(formula, "apply")[0])
            return (
                not tensor
                or tensor in self.densities
                or (tensor.domain.low >= 0 and shape_of(formula) == SCALAR)
            )
        name, (first, *others) = formula.name, formula.operands
        if name == "plus" and first == ONE and len(others) == 1 and is_op(others[0], "minus"):
            tensor = tensor_of(minus(others[0]))
            return tensor.domain.high <= 1 if tensor else is_op(minus(others[0]), "sigmoid")
        if name == "power":  # only a positive base has every power
            return self._is_positive(first) or not isinstance(others[0], Number) or others[0].value % 2 != 1
        if name in ("times", "over", "plus"):
            return all(map(self._is_positive, formula.operands))
        return name in POSITIVE or (name == "apply" and getattr(first, "meaning", None) in OWN_LOGARITHM)


def _factors(formula: Formula) -> tuple[list[Formula], list[Formula]]:
    """Those above the line and those below it."""
    if not isinstance(formula, Op) or not is_op(formula, "times", "over"):
        return [formula] * (formula != ONE), []
    if any(shape_of(part) != SCALAR for part in formula.operands):
        return [formula], []
    split = list(map(_factors, formula.operands))
    if formula.name == "over":
        split[1] = split[1][1], split[1][0]
    return [part for top, _ in split for part in top], [part for _, bottom in split for part in bottom]


def _has_tails(formula: Formula) -> bool:
    """Whether it is a sum with the normal density in it."""
    return is_op(formula, "plus") and any(
        getattr(part, "meaning", None) == "phi" for part in descend(formula)
    )


def _complemented(formula: Formula) -> Formula:
    """y, if it is y or 1 − y."""
    first, *others = parts(formula, "plus")
    return minus(others[0]) if first == ONE and len(others) == 1 else formula


def _is_binary(formula: Formula) -> bool:
    """A sum of indicators counts as one."""
    if is_op(formula, "plus") and all(with_conditions_apart(part)[0] for part in parts(formula, "plus")):
        return all(with_conditions_apart(part)[1] == ONE for part in parts(formula, "plus"))
    tensor = tensor_of(_complemented(formula))
    return bool(tensor and tensor.domain.kind == "binary" and shape_of(formula) == SCALAR)


def _may_be_undefined(formula: Formula) -> bool:
    """A logarithm of a sum, or a division by one. What is declared positive needs no care."""
    if not isinstance(formula, Op) or formula.name not in ("log", "over"):
        return False
    tensors = map(tensor_of, descend(formula.operands[-1]))
    has_sums = any(is_op(part, "plus") for part in descend(formula.operands[-1]))
    return has_sums or any(t and t.domain.kind != "positive" and t.role != "weight" for t in tensors)


def _ends_of_mass(formula: Formula) -> tuple[Formula, Formula] | None:
    """a and b, if it is Φ(b) − Φ(a) or 1 − Φ(a). As written, those lose the upper tail."""

    def argument(term: Formula) -> Formula | None:
        head, *rest = parts(term, "apply")
        return rest[0] if rest and getattr(head, "meaning", None) == "Phi" else None

    first, *others = parts(formula, "plus")
    low = argument(minus(others[0])) if len(others) == 1 and is_negative(others[0]) else None
    high = INFINITY if first == ONE else argument(first)
    return (low, high) if low and high else None


def _is_a_positive_constant(formula: Formula) -> bool:
    return formula.value > 0 if isinstance(formula, Number) else getattr(formula, "meaning", None) == pi
