"""Indexed expressions to arrays: functions broadcast, sums contract, indicators gather or scatter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import canonical, opened
from symem.algebra.nodes import (
    Binder,
    Call,
    Element,
    Index,
    Size,
    Tensor,
    call,
    free_indices,
    fresh_indices,
    is_a_vector,
    is_call,
    range_of,
)
from symem.model.factors import Model
from symem.program.products import Factor, Products
from symem.program.scalars import (
    BRACKETS,
    MARKS,
    MIRRORED,
    TESTS,
    guarded,
    is_integer_array,
    number,
)
from symem.program.values import (
    DATA,
    ONE,
    Op,
    Value,
    as_value,
    folded,
    mapped,
    operation,
    runtime,
)
from symem.program.wording import indicator_name, sum_name, temporary
from symem.runtime.layout import SEQUENCES, Domain, Variable

LONGEST_SUM = 32  # terms on one line; Python's own parser nests a level for each


class Compiler(Products):
    def __init__(self, model: Model, data: Value = DATA) -> None:
        super().__init__(model, data)
        self.values: dict[Expr, Value] = {}
        self.variants: dict[str, str] = {}  # functions that stand in for others
        self.factorised: dict[Expr, Value] = {}
        self.remembered += [self.values, self.factorised]

    def array(self, expr: Expr) -> Value:
        """The value, with an axis for each free index on which it depends."""
        if expr.is_number:
            return number(expr)
        if is_call(expr, *BRACKETS):
            return self.array(expr.operands[0])
        if is_call(expr, *MARKS):
            return ONE
        form, indices = canonical(expr)
        if form not in self.values:
            self.values[form] = _relabelled(self._compiled(expr), indices, _standard(indices))
        return _relabelled(self.values[form], _standard(indices), indices)

    def _compiled(self, expr: Expr) -> Value:
        if isinstance(expr, Index):
            return self.call(f"range_{expr.size}", "np.arange", [self.size(expr.size)], [expr])
        if isinstance(expr, Size):
            return self.size(expr.name)
        if isinstance(expr, Element):
            return self._element(expr)
        if isinstance(expr, Binder):
            return self._bound(expr)
        if isinstance(expr, Call):
            return self._called(expr)
        if expr.is_Add:
            return self._sum(expr)
        if expr.is_Mul or (expr.exp.is_number and expr.exp < 0):
            return self._product(expr)
        if expr.exp == S.Half:
            return self.broadcast("root", "sqrt", [self.array(expr.base)])
        power = "whole_power" if expr.exp.is_Integer else "power"
        return self.broadcast("power", power, [self._floating(expr.base), self.array(expr.exp)])

    def _floating(self, expr: Expr) -> Value:
        array = self.array(expr)
        return (
            self.broadcast("number", "multiply", [as_value(1.0), array]) if is_integer_array(expr) else array
        )

    def _divided(self, expr: Expr) -> Value:
        """With a division where the algebra has a fraction, for what jumps: 49 * (1/49) is less than 1."""
        top, bottom = expr.as_numer_denom()
        if expr.is_number or bottom == 1 or not bottom.is_Integer:
            return self.array(expr)
        return self.broadcast("quotient", "divide", [self.array(top), self.array(bottom)])

    def condition(self, expr: Expr) -> Value:
        if expr.is_Mul:
            return self.broadcast(
                "holds", lambda *parts: folded("and", parts), [*map(self.condition, expr.args)]
            )
        if not is_call(expr, *TESTS):
            return self.broadcast("holds", "ne", [self.array(expr), as_value(0)])
        operands = [*map(self.condition if expr.name in ("not", "or") else self._divided, expr.operands)]
        if expr.name in MIRRORED and expr.operands[0].is_number:
            return self.broadcast("holds", MIRRORED[expr.name], operands[::-1])
        return self.broadcast("holds", expr.name, operands)

    def _called(self, expr: Call) -> Value:
        name, operands = expr.name, expr.operands
        if name in TESTS:
            return self.broadcast(indicator_name(expr), "multiply", [as_value(1.0), self.condition(expr)])
        if name == "position" and (
            operands[0].is_number or range_of(operands[0]) not in (None, self.model.layout.rows)
        ):
            return self.array(operands[0])  # of a step within a row
        if name in ("position", "length", "weight"):
            size = range_of(operands[0]) or self.model.layout.rows or 0
            attribute = "#sequence_weight" if size == SEQUENCES else f"#{name}"
            return self._element(Tensor(Variable(attribute, "data", (size,), Domain("real")))[operands])
        if name in ("inv", "logdet"):
            return self._of_matrix(expr)
        if is_a_vector(expr):
            options = [*map(self.array, operands[1:])]
            axes = self.ordered(axis for option in options for axis in option.axes)
            return self.call(
                "vector", "side_by_side", [self.aligned(o, axes) for o in options], (operands[0], *axes)
            )
        if name == "pick":
            return self.broadcast("picked", "pick", [*map(self.array, operands)])
        if name == "log" and operands[0].as_coeff_Add()[0] == 1:
            name, operands = "log1p", (operands[0] - 1,)
        if name == "log" and operands[0].is_number and operands[0] > 0:
            return runtime("math.log", number(operands[0]))
        if name == "polygamma" and operands[0] == 0:
            name, operands = "digamma", operands[1:]
        if name in ("if", "only_if", "require"):
            arrays = [self.condition(operands[0]), *map(self.array, operands[1:])]
        else:
            arrays = [*map(self._divided if name in ("floor", "mod") else self.array, operands)]
        return self.broadcast(temporary(name, expr), self.variants.get(name, name), arrays)

    def _of_matrix(self, expr: Call) -> Value:
        matrix = expr.operands[0]
        form, indices = canonical(matrix)
        body, axes = opened(matrix)
        if form not in self.factorised:
            batch = self.ordered(indices)
            full = self.full(self.array(body), (*batch, *axes))
            hints = [temporary("inv", matrix), temporary("logdet", matrix)]
            inverse, logdet = self.program.assign(hints, runtime("inverse_and_logdet", full))
            for key, result in ((form, inverse), (call("logdet", form), logdet)):
                self.factorised[key] = _relabelled(replace(result, axes=batch), indices, _standard(indices))
        known = self.factorised[form if expr.name == "inv" else call("logdet", form)]
        batch = _relabelled(known, _standard(indices), indices).axes
        if expr.name == "logdet":
            return replace(known, axes=batch)
        return self.array(self.named(replace(known, axes=batch + axes)).tensor[(*batch, *expr.operands[1:])])

    def _element(self, element: Element) -> Value:
        array, order = self.source(element.tensor), self.storage(element.tensor)
        places = [element.indices[axis] for axis in order]
        slots = tuple(int(place) if place.is_Integer and place >= 0 else None for place in places)
        sizes = [element.tensor.shape[axis] for axis, slot in zip(order, slots, strict=True) if slot is None]
        places = [place for place, slot in zip(places, slots, strict=True) if slot is None]
        array = operation(Op.SLICE, slots, array) if len(places) < len(slots) else array
        computed = [
            axis
            for axis, place in enumerate(places)
            if not isinstance(place, Index) or place.size != sizes[axis] or place in places[:axis]
        ]
        if not computed:
            return replace(array, axes=tuple(places))
        hint, axis = temporary("at", element), computed[0]
        if all(isinstance(p, Index) and p.size == size for p, size in zip(places, sizes, strict=True)):
            return self.einsum(temporary("diagonal", element), [array.on(places)], self.ordered(places))
        if len(computed) == 1 and free_indices(places[axis]).isdisjoint(places[:axis] + places[axis + 1 :]):
            index = self.array(places[axis])
            axes = (*places[:axis], *index.axes, *places[axis + 1 :])
            return self.emit(hint, operation(Op.GATHER, axis, array, index), axes)
        is_whole = [isinstance(p, Index) and p.size == size for p, size in zip(places, sizes, strict=True)]

        def gathered(*indices: Value) -> Value:
            marked = (mapped("whole_axis", i) if own else i for i, own in zip(indices, is_whole, strict=True))
            return operation(Op.GATHER, None, array, *marked)

        return self.broadcast(hint, gathered, [*map(self.array, places)])

    def _sum(self, expr: Add) -> Value:
        if len(expr.args) > LONGEST_SUM:
            halves = (Add(*expr.args[first::2]) for first in (0, 1))
            return self.broadcast(sum_name(expr), "add", [*map(self.array, halves)])
        added: list[Value] = []
        taken: list[Value] = []
        early = []  # the parts that need no rows
        for part in expr.args:
            is_negative = part.as_coeff_Mul()[0] < 0
            operand = self.array(-part if is_negative else part)
            side = taken if is_negative else added
            side.append(operand)
            if operand.depth == 0:
                early.append(part)
        if 1 < len(early) < len(expr.args):
            return self.array(self.named(self.array(Add(*early))) + expr - Add(*early))
        for operands in (added, taken):
            operands.sort(key=lambda operand: -len(operand.axes))

        def signed(*parts: Value) -> Value:
            first = folded("add", parts[: len(added)]) if added else mapped("negative", parts[0])
            return folded("subtract", [first, *parts[len(added) or 1 :]])

        return self.broadcast(sum_name(expr), signed, added + taken)

    def _product(self, expr: Expr) -> Value:
        factors = guarded([factor for factor in Mul.make_args(expr) if not is_call(factor, *MARKS)])
        return self.multiplied([self._factor(factor) for factor in factors], temporary("term", expr))

    def _factor(self, factor: Expr) -> Factor:
        base, exponent = factor.as_base_exp()
        divides = not factor.is_number and exponent.is_number and exponent < 0
        return self._floating(base**-exponent if divides else factor), bool(divides)

    def _bound(self, expr: Binder) -> Value:
        body, indices = opened(expr)
        if expr.name == "total":
            return self._total(body, indices)
        operand = self.array(body)
        rest = self.ordered(axis for axis in operand.axes if axis not in indices)
        if expr.name == "mean":
            return self.call("centre", "typical", [self.full(operand, (*rest, *indices))], rest)
        return self.call("log_total", "log_sum_exp", [self.full(operand, (*indices, *rest))], rest)

    def _total(self, body: Expr, indices: tuple[Index, ...]) -> Value:
        factors = [factor for factor in Mul.make_args(body) if not is_call(factor, *MARKS)]
        return self.contracted([*map(self._factor, guarded(factors))], indices, temporary("total", body))


def _standard(indices: Sequence[Index]) -> tuple[Index, ...]:
    """The names that a canonical form has for the indices."""
    return fresh_indices(index.size for index in indices)


def _relabelled(operand: Value, old: Sequence[Index], new: Sequence[Index]) -> Value:
    return replace(operand, axes=tuple(new[old.index(axis)] for axis in operand.axes))
