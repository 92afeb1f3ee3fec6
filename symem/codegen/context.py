"""What all the functions of one module share: the terms as they are computed, and the names of statistics."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

from symem.algebra.nodes import Tensor
from symem.algebra.terms import Term
from symem.backends.names import Names
from symem.backends.source import function_source
from symem.expectation.complete import log_joint_terms
from symem.expectation.statistics import Statistics
from symem.maximization.derivation import Derivation
from symem.model.factors import Model
from symem.program.compiler import Compiler
from symem.program.pairs import PairCompiler
from symem.program.values import (
    DATA,
    Value,
)
from symem.program.wording import statistic_name
from symem.runtime.layout import LAPLACE


class Context:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.model, self.expectation = derivation, derivation.model, derivation.expectation
        self.plates = self.expectation.plan.plates
        # Laplace's method takes statistics only of complete data, which gives the values of its latents.
        given = self.model.layout.joint if self.model.layout.approximation == LAPLACE else ()
        hidden = {tensor: count for tensor, count in self.plates.items() if tensor.name not in given}
        self.statistics = Statistics(
            self.model, hidden, self.expectation.promoted, self.expectation.saves_by_window
        )
        self.labels: dict[Tensor, str] = {}  # of each statistic, anchor and centre that some function reads
        self.keeps_rows = False  # whether some function passes over the rows after the E-step
        self.cuts_rows = False  # whether blocks divide parameters that have the axis of the rows
        self.compilers: list[PairCompiler] = []
        self.margins: list[str] = []  # the functions that give the margins of an update
        self._label_names = Names()
        self.function_names = Names()

    @cached_property
    def joint(self) -> list[Term]:
        """The complete-data log-likelihood, with its covariates centred."""
        known = self.expectation
        return log_joint_terms(known.factors, self.model, self.plates, known.masked, self.statistics.centred)

    @cached_property
    def terms(self) -> list[Term]:
        """Those of Q, likewise."""
        if not self.expectation.bounds:
            return self.joint
        return [Term(self.statistics.centred(term.body), term.indices) for term in self.expectation.terms]

    def label(self, tensor: Tensor) -> str:
        if tensor not in self.labels:
            meaning = self.statistics.definitions[tensor].expr
            self.labels[tensor] = self._label_names.new(statistic_name(tensor, meaning))
        return self.labels[tensor]

    def labelled(self, role: str) -> list[Tensor]:
        return [tensor for tensor in self.labels if tensor.role == role]

    def compiler(self, data: Value = DATA) -> PairCompiler:
        """One that finds the data there."""
        compiler = PairCompiler(self.model, data)
        compiler.loaders["centre"] = partial(self.entry, compiler, data.attribute("centres"))
        compiler.cuts_rows = self.cuts_rows
        self.compilers.append(compiler)
        return compiler

    def entry(self, compiler: Compiler, mapping: Value, tensor: Tensor) -> Value:
        return compiler.held(self.label(tensor), mapping[self.label(tensor)])

    def stored(self, compiler: Compiler, tensor: Tensor, operand: Value) -> Value:
        """An array over the indices of the tensor's definition, as readers of the tensor expect it."""
        indices = self.statistics.definitions[tensor].indices
        return compiler.full(operand, [indices[axis] for axis in compiler.storage(tensor)])


def function_of(
    compiler: Compiler, name: str, arguments: Sequence[Value], summary: str, result: object
) -> str:
    return function_source(compiler.finished(name, arguments, result), summary, spec_names(compiler.model))


def spec_names(model: Model) -> list[str]:
    return [*model.tensors, *model.declarations.sizes]
