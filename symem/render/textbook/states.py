"""The expectation over finite latents, as a sum with their printed probabilities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from symem.algebra.nodes import Index, Tensor
from symem.render.formula import (
    ONE,
    ZERO,
    Big,
    Formula,
    Letter,
    Symbol,
    minus,
    op,
    over,
    plus,
    shifted,
    times,
)
from symem.render.textbook.places import Place, Places, Stated, Template, offset
from symem.render.textbook.trees import NotCovered, axis_of, bare, substituted, symbols_in, tensor_of
from symem.render.writing.notation import Weight
from symem.render.writing.writer import Writer


class States:
    def __init__(self, places: Places) -> None:
        self.places, self.notation = places, places.notation
        # The probabilities that have a formula. If it is the mean of a function of continuous latents, that.
        self.printed: dict[Tensor, Template | None] = {}

    def mean(self, value: Formula, stated: Stated) -> Formula:
        weight, place, cells = self._weight_with([*stated, *self.places.latents(value)])
        indices: dict[Formula, Formula] = {}
        for cell in (cell for cell in cells if cell not in stated):
            indices[cell] = _new_index(cell, op("list", value, *indices.values()))
        chance = self._probability(weight, place, [{**stated, **indices}[cell] for cell in cells])
        total = self._summed(
            _if_possible(chance, times(chance, substituted(value, indices))), *indices.values()
        )
        given = self._summed(chance, *indices.values())
        return _if_possible(given, over(total, given)) if stated else total

    def mean_under_a_continuous_latent(
        self, value: Formula, stated: Stated, cell: Formula, mean: Callable[[Formula], Formula]
    ) -> Formula:
        """`cell` goes out by its probabilities given the latents above it, and those go out by `mean`."""
        weight, place, cells = self._weight_with([cell])
        conditional = self.printed[weight.tensor]
        if conditional is None or len(cells) > 1 or set(stated) - {cell}:
            raise NotCovered("a joint probability given a continuous latent")
        state = stated.get(cell) or _new_index(cell, op("list", value, conditional.value))
        chance = conditional.at([*place, state])
        chance = _of_state(chance, state) if weight.is_bare else chance
        total, given = (
            mean(times(chance, substituted(value, {cell: state}))),
            self._probability(weight, place, [state]),
        )
        return _if_possible(given, over(total, given)) if stated else self._summed(total, state)

    def _weight_with(self, cells: Sequence[Formula]) -> tuple[Weight, Place, list[Formula]]:
        """The least printed probability that is about these cells, its place, and all its cells there."""
        printed = (weight for weight in self.notation.weights.values() if weight.tensor in self.printed)
        for weight in sorted(printed, key=lambda weight: len(weight.cells)):
            writer = Writer(self.notation).binding(*weight.places)
            letters = tuple(bare(writer.letters[place]) for place in weight.places)
            own = [bare(writer.variable(cell)) for cell in weight.cells]
            for place in product(*(_matches(letter, own, cells) for letter in letters)):
                moved = [Template(letters, cell).at(place) for cell in own]
                if set(cells) <= set(moved):
                    return weight, place, moved
        raise NotCovered("a joint posterior probability")

    def _probability(self, weight: Weight, place: Place, states: Sequence[Formula]) -> Formula:
        symbol = Symbol(self.notation.letter(weight.tensor.name), weight.tensor, place)
        return (
            _of_state(symbol, states[0]) if weight.is_bare else replace(symbol, subscripts=(*place, *states))
        )

    def _summed(self, body: Formula, *indices: Formula) -> Formula:
        for index in reversed(indices):
            body = Big("sum", bare(index), body, ZERO, shifted(self.places.size(axis_of(index)), -1))
        return body


def _new_index(cell: Formula, beside: Formula) -> Symbol:
    tensor, taken = tensor_of(cell), {symbol.letter for symbol in symbols_in(beside)}
    assert tensor is not None and tensor.domain.size is not None
    letters = (Letter("state", str(number or "")) for number in range(len(taken) + 1))
    return Symbol(next(letter for letter in letters if letter not in taken), Index(tensor.domain.size, 0))


def _of_state(chance: Formula, state: Formula) -> Formula:
    """From the probability that a binary latent is 1."""
    cases: dict[Formula, Formula] = {ONE: chance, ZERO: plus(ONE, minus(chance))}
    return cases.get(state) or op("if", chance, op("=", state, ONE), cases[ZERO])


def _if_possible(chance: Formula, value: Formula) -> Formula:
    return times(op("indicator", op("≠", chance, ZERO)), value)


def _matches(letter: Symbol, own: Sequence[Symbol], cells: Sequence[Formula]) -> list[Formula]:
    """The values of a letter at which one of the `own` cells lies where one of `cells` does."""
    found = [
        shifted(place, -offset(subscript))
        for mine in own
        for cell in cells
        if isinstance(cell, Symbol) and cell.meaning == mine.meaning
        for subscript, place in zip(mine.subscripts, cell.subscripts, strict=False)
        if shifted(subscript, -offset(subscript)) == letter
    ]
    return list(dict.fromkeys(found))
