"""Arithmetic on the arrays of a generated function: broadcasts, products and contractions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from string import ascii_letters

from symem.algebra.nodes import Index
from symem.codegen.program import Operand
from symem.codegen.routine import Routine
from symem.model.factors import Model

Factor = tuple[Operand, bool]  # an array, and whether it divides


class Products(Routine):
    def __init__(self, model: Model, data: str = "data") -> None:
        super().__init__(model, data)
        self.written: dict[str, Operand] = {}
        self.remembered.append(self.written)

    def broadcast(self, hint: str, template: str, operands: Sequence[Operand]) -> Operand:
        axes = self.ordered(axis for operand in operands for axis in operand.axes)
        code = template.format(*(self.aligned(operand, axes).code for operand in operands))
        if code not in self.written:
            self.written[code] = self.emit(hint, code, operands, axes)
        return replace(self.written[code], axes=axes)

    def multiplied(self, factors: Sequence[Factor], hint: str) -> Operand:
        """What is known earlier, or is smaller, is multiplied first."""
        factors = sorted(factors, key=lambda item: (item[0].depth, item[1], len(item[0].axes)))
        early = [item for item in factors if item[0].depth == 0]
        if 1 < len(early) < len(factors):
            factors = [(self.multiplied(early, hint), False), *factors[len(early) :]]
        if not factors or (len(factors) == 1 and not factors[0][1]):
            return factors[0][0] if factors else Operand("1")
        template = " ".join("/ {}" if divides else "* {}" for _, divides in factors)
        operands = [operand for operand, _ in factors]
        if operands[0].code == "(-1)" and not factors[1][1]:
            return self.broadcast(hint, "-" + template[7:], operands[1:])
        return self.broadcast(hint, template[2:] if template[0] == "*" else f"1 {template}", operands)

    def contracted(self, factors: list[Factor], summed: Sequence[Index], hint: str) -> Operand:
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
            if home := next((group for group in groups if _joins(item[0], group[0][0])), None):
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

    def _is_one_vector(self, first: Operand, second: Operand) -> bool:
        """Whether they are two cells of the same vector, which each row has and each pass computes."""
        if first.code != second.code or not first.varies or len(first.axes) < 2:
            return False
        *differ, rows_differ = (one != other for one, other in zip(first.axes, second.axes, strict=True))
        return sum(differ) == 1 and not rows_differ and first.axes[-1].size in self.model.split_axes

    def _squared(
        self, vector: Operand, twin: Operand, factors: list[Factor], summed: Sequence[Index], hint: str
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

    def _merged(self, operands: list[Operand]) -> list[Operand]:
        """Multiplies row arrays that fit one in another, oldest first, so that sums share the work."""
        age = {name: place for place, name in enumerate(self.program.hints)}
        while len(operands) > 2:
            operands = sorted(operands, key=lambda operand: (len(operand.axes), age.get(operand.code, 0)))
            pairs = (
                (first, second)
                for second in range(len(operands))
                for first in range(second)
                if operands[first].depth and set(operands[first].axes) <= set(operands[second].axes)
            )
            if (pair := next(pairs, None)) is None:
                break
            product = self.broadcast("factor", "{} * {}", [operands[place] for place in pair])
            operands = [product, *(operand for place, operand in enumerate(operands) if place not in pair)]
        return operands

    def _einsum(self, operands: Sequence[Operand], summed: Sequence[Index], hint: str) -> Operand:
        every = self.ordered(axis for operand in operands for axis in operand.axes)
        axes = tuple(axis for axis in every if axis not in summed)
        if len(operands) == 1:
            (only,) = operands
            over = tuple(place for place, axis in enumerate(only.axes) if axis in summed)
            which = "" if not axes else str(over[0] if len(over) == 1 else over)
            return self.emit(hint, f"{only.code}.sum({which})", operands, [a for a in only.axes if a in axes])
        if len(operands) == 2 and len(every) == len(axes) + 1 and all(len(o.axes) <= 2 for o in operands):
            left, right = sorted(operands, key=lambda operand: not set(operand.axes) & set(axes[:1]))
            shared = [axis for axis in left.axes if axis in right.axes]
            if len(shared) == 1 and shared[0] in summed:
                left = self.aligned(left, [axis for axis in axes if axis in left.axes] + shared)
                right = self.aligned(right, shared + [axis for axis in axes if axis in right.axes])
                return self.emit(hint, f"{left.code} @ {right.code}", operands, axes)
        letters = self.letters(every)
        spelt = [
            "".join(letters[axis] for axis in own) for own in (*(operand.axes for operand in operands), axes)
        ]
        return self.call(
            hint, "contract", [Operand(repr(f"{','.join(spelt[:-1])}->{spelt[-1]}")), *operands], axes
        )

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


def _joins(operand: Operand, other: Operand) -> bool:
    """Whether to multiply two factors before they are contracted: it is then not done in every pass."""
    is_hoisted = operand.depth == other.depth and not (operand.depth and (operand.varies or other.varies))
    return is_hoisted and set(operand.axes) <= set(other.axes)
