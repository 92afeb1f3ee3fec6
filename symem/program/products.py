"""Arithmetic on the arrays of a generated function: broadcasts, products and contractions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from string import ascii_letters

from symem.algebra.nodes import Index
from symem.model.factors import Model
from symem.program.routine import Routine
from symem.program.values import (
    DATA,
    ONE,
    Op,
    Value,
    as_value,
    mapped,
    operation,
)

Factor = tuple[Value, bool]  # an array, and whether it divides


class Products(Routine):
    def __init__(self, model: Model, data: Value = DATA) -> None:
        super().__init__(model, data)
        self.written: dict[Value, Value] = {}
        self.remembered.append(self.written)
        self.may_repeat: set[Value] = set()  # arrays that can be views of one line

    def broadcast(self, hint: str, function: str | Callable[..., Value], operands: Sequence[Value]) -> Value:
        """`function` is the name of one function of scalars, or composes several."""
        axes = self.ordered(axis for operand in operands for axis in operand.axes)
        compose = partial(mapped, function) if isinstance(function, str) else function
        return self.once(hint, compose(*(self.aligned(operand, axes) for operand in operands)), axes)

    def once(self, hint: str, value: Value, axes: Sequence[Index]) -> Value:
        if value not in self.written:
            self.written[value] = self.emit(hint, value, axes)
        return self.written[value].on(axes)

    def multiplied(self, factors: Sequence[Factor], hint: str) -> Value:
        """What is known earlier, or is smaller, is multiplied first."""
        factors = [item for item in factors if item[0] != ONE]
        factors.sort(key=lambda item: (item[0].depth, item[1], len(item[0].axes)))
        early = [item for item in factors if item[0].depth == 0]
        if 1 < len(early) < len(factors):
            factors = [(self.multiplied(early, hint), False), *factors[len(early) :]]
        if not factors or (len(factors) == 1 and not factors[0][1]):
            return factors[0][0] if factors else ONE
        is_negated = factors[0][0] == as_value(-1) and not factors[1][1]
        factors = factors[is_negated:]

        def product(first: Value, *others: Value) -> Value:
            first = mapped("divide", 1, first) if factors[0][1] else first
            result = mapped("negative", first) if is_negated else first
            for other, (_, divides) in zip(others, factors[1:], strict=True):
                result = mapped("divide" if divides else "multiply", result, other)
            return result

        return self.broadcast(hint, product, [operand for operand, _ in factors])

    def contracted(self, factors: list[Factor], summed: Sequence[Index], hint: str) -> Value:
        for first, second in combinations([operand for operand, divides in factors if not divides], 2):
            if self._is_one_vector(first, second) and (
                rest := self._squared(first, second, factors, summed, hint)
            ):
                return self.contracted(*rest, hint)
        inner = [item for item in factors if not set(item[0].axes).isdisjoint(summed)]
        outer = [item for item in factors if item not in inner]
        outer += [(self.size(i.size), False) for i in summed if not any(i in item[0].axes for item in inner)]
        groups: list[list[Factor]] = []
        for item in sorted(inner, key=lambda item: -len(item[0].axes)):
            # What varies along the same axes takes it in, so that no copy of a larger array is made.
            has_partner = any(
                other.varies and other.axes == item[0].axes for other, _ in inner if other.depth
            )
            homes = (group for group in groups if not has_partner or group[0][0].axes == item[0].axes)
            if home := next((group for group in homes if _joins(item[0], group[0][0])), None):
                home.append(item)
            else:
                groups.append([item])
        early = [group for group in groups if group[0][0].depth == 0]
        if early and any(group[0][0].depth for group in groups):
            moved = [i for i in outer if i[0].depth == 0 and set(i[0].axes) <= set(early[0][0][0].axes)]
            early[0] += moved
            outer = [item for item in outer if item not in moved]
        operands = self._merged([self.multiplied(group, "factor") for group in groups])
        return self.multiplied([(self._einsum(operands, summed, hint), False)] * bool(operands) + outer, hint)

    def _is_one_vector(self, first: Value, second: Value) -> bool:
        """Whether they are two cells of the same vector, which each row has and each pass computes."""
        if first.on(()) != second.on(()) or not first.varies or len(first.axes) < 2:
            return False
        *differ, rows_differ = (one != other for one, other in zip(first.axes, second.axes, strict=True))
        return sum(differ) == 1 and not rows_differ and first.axes[-1].size in self.model.split_axes

    def _squared(
        self, vector: Value, twin: Value, factors: list[Factor], summed: Sequence[Index], hint: str
    ) -> tuple[list[Factor], list[Index]] | None:
        """Sums over both cells, or else over the rows, in one call. Gives what is left of the sum."""
        (cell,), cells = set(vector.axes) - set(twin.axes), self.ordered(set(vector.axes) ^ set(twin.axes))
        *batch, row = (axis for axis in vector.axes if axis != cell)
        is_form = set(cells) <= set(summed)
        over, left = (cells, (row,)) if is_form else ((row,), cells)
        others = factors.copy()
        others.remove((vector, False))
        others.remove((twin, False))
        taken = [item for item in others if not set(item[0].axes).isdisjoint(over)]
        reached = {axis for operand, _ in taken for axis in operand.axes}
        if not (set(over) <= reached.intersection(summed) and reached <= {*batch, *over}):
            return None
        coefficient = self.aligned(self.multiplied(taken, "factor"), (*batch, *over))
        arguments = [coefficient, self.aligned(vector, (*batch, cell, row))]
        result = self.call(
            hint, "quadratic_form" if is_form else "weighted_products", arguments, (*batch, *left)
        )
        rest = [item for item in others if item not in taken]
        return [(result, False), *rest], [axis for axis in summed if axis not in over]

    def _merged(self, operands: list[Value]) -> list[Value]:
        """Multiplies row arrays that fit one in another, oldest first, so that sums share the work."""
        while len(operands) > 2:
            operands = sorted(
                operands, key=lambda operand: (len(operand.axes), getattr(operand.detail, "serial", 0))
            )
            pairs = (
                (first, second)
                for second in range(len(operands))
                for first in range(second)
                if operands[first].depth and set(operands[first].axes) <= set(operands[second].axes)
            )
            if (pair := next(pairs, None)) is None:
                break
            product = self.broadcast("factor", "multiply", [operands[place] for place in pair])
            operands = [product, *(operand for place, operand in enumerate(operands) if place not in pair)]
        return operands

    def _einsum(self, operands: Sequence[Value], summed: Sequence[Index], hint: str) -> Value:
        every = self.ordered(axis for operand in operands for axis in operand.axes)
        axes = tuple(axis for axis in every if axis not in summed)
        if len(operands) == 1:
            axes = tuple(axis for axis in operands[0].axes if axis in axes)
        return self.einsum(hint, operands, axes)

    def einsum(self, hint: str, operands: Sequence[Value], axes: Sequence[Index]) -> Value:
        letters = self.letters(self.ordered(axis for operand in operands for axis in operand.axes))
        *spelt, result = (
            "".join(map(letters.__getitem__, own)) for own in (*(o.axes for o in operands), axes)
        )
        subscripts = f"{','.join(spelt)}->{result}"
        if any(operand.on(()) in self.may_repeat for operand in operands):
            return self.call(hint, "contract_repeated", [subscripts, *operands], axes)
        return self.emit(hint, operation(Op.CONTRACT, subscripts, *operands), axes)

    def letters(self, axes: Sequence[Index]) -> dict[Index, str]:
        letters: dict[Index, str] = {}
        for axis in axes:
            initial = str(axis.size)[0].lower()
            preferred = (
                "j" * (axis.size == self.model.layout.rows)
                + initial * (initial in ascii_letters)
                + ascii_letters
            )
            letters[axis] = next(letter for letter in preferred if letter not in letters.values())
        return letters


def _joins(operand: Value, other: Value) -> bool:
    """Whether to multiply two factors before they are contracted: it is then not done in every pass."""
    is_hoisted = operand.depth == other.depth and not (operand.depth and (operand.varies or other.varies))
    return is_hoisted and set(operand.axes) <= set(other.axes)
