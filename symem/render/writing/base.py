"""What the writers of sums and products need: the letters in use, and a way to write their operands."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from sympy import Expr, Mul, S

from symem.algebra.nodes import Index, Tensor, find_calls
from symem.algebra.terms import Term
from symem.render.formula import Formula, Symbol, descend, is_op, op, shifted, times
from symem.render.writing.matrices import Axes
from symem.render.writing.notation import Notation
from symem.render.writing.weights import in_time_order, weight_of
from symem.runtime.layout import Axis


@dataclass(frozen=True)
class BaseWriter(ABC):
    notation: Notation
    letters: Mapping[Index, Symbol] = field(default_factory=dict)
    iterations: Mapping[str, Formula] = field(default_factory=dict)  # the superscripts of parameters
    expects: bool = False  # latents stand for their posterior expectations
    given: Expr = S.One  # the event on which expectations are conditional

    def binding(self, *indices: Index) -> Self:
        """With a letter for each index that has none."""
        letters = dict(self.letters)
        for index in indices:
            if index not in letters:
                in_use = [symbol.letter for symbol in letters.values()]
                letters[index] = Symbol(self.notation.index_letter(index.size, in_use), index)
        return replace(self, letters=letters)

    def given_that(self, event: Expr) -> Self:
        return replace(self, given=self.given * event)

    def subscript(self, place: Expr, axis: Axis | None) -> Formula:
        return shifted(self.formula(place), self.notation.origin(axis))

    def event(self, event: Expr) -> Formula:
        """A product of indicators of latents, or its expectation."""
        if self.expects:
            return self.formula(weight_of(event, self.notation))
        return times(*map(self.atom, in_time_order(Mul.make_args(event), self.notation)))

    def expectation(self, value: Formula) -> Formula:
        """A function of latents that are all given is its own expectation."""
        known = {each.operands[0].tensor for each in find_calls(self.given, "known")}
        meanings = (part.meaning for part in descend(value) if isinstance(part, Symbol))
        held = {tensor for tensor in meanings if isinstance(tensor, Tensor) and tensor.role == "latent"}
        if known and held <= known:
            return op("tuple", value) if is_op(value, "times") else value
        return op("expect", value, *([] if self.given == 1 else [self.condition(self.given, "list")]))

    @abstractmethod
    def formula(self, expr: Expr, axes: Axes = ()) -> Formula: ...

    @abstractmethod
    def terms(self, terms: Iterable[Term], axes: Axes = ()) -> Formula: ...

    @abstractmethod
    def atom(self, expr: Expr, axes: Axes = ()) -> Formula: ...

    @abstractmethod
    def condition(self, expr: Expr, conjunction: str = "and") -> Formula: ...
