"""The printed E-step, as definitions that code can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from symem.algebra.nodes import Tensor
from symem.render.chapters.sections import Sections
from symem.render.formula import ZERO, Big, Formula, Symbol, is_op, op, parts, shifted
from symem.render.outline import formulas_in
from symem.render.textbook.definitions import Definition, aside_of
from symem.render.textbook.expectations import Expectations
from symem.render.textbook.expressions import helper
from symem.render.textbook.joint import solved
from symem.render.textbook.logarithms import Logarithms
from symem.render.textbook.places import Places, Template
from symem.render.textbook.points import as_function
from symem.render.textbook.trees import NotCovered, axis_of, bare, from_zero, subscripted, tensor_of
from symem.render.writing.plain import unmarked


class Posteriors:
    def __init__(self, sections: Sections) -> None:
        self.notation, self.places = sections.notation, Places(sections.e_step.stages, sections.notation)
        bounds = sections.derivation.expectation.bounds
        shares = (share for each in bounds if not each.is_tangent for share, _ in each.shares)
        self._shares = {unmarked(share, self.notation).tensor for share in shares}
        self.expectations = Expectations(self.places)
        self.logarithms = Logarithms(self.notation.densities, bool(bounds))
        self.points = self.expectations.points
        self._integrals: dict[Tensor, int] = {}  # the stage of each
        formulas = formulas_in(sections.posterior, with_methods=False)
        named = self.notation.densities_in([*formulas, sections.e_step.log_likelihood])
        self.definitions = self.defined([*named, *formulas])
        if sections.model.layout.joint and not sections.model.approximation:
            self.definitions += solved(self.points, len(self.places.stages) - 1)

    def defined(self, formulas: Iterable[Formula]) -> list[Definition]:
        printed = [self._read(each) for each in formulas if not is_op(each, "∼")]
        return [self._runnable(part) for each in printed for part in self._with_points(each)]

    def value(self, formula: Formula) -> Formula:
        """A printed formula, ready for code."""
        return self.logarithms.stable(self.expectations.reduced(from_zero(formula)))

    def _read(self, formula: Formula) -> Definition:
        """What expectations may use is noted: moments, integrals and probabilities."""
        equation, condition, steps = aside_of(formula)
        left, *_, right = map(from_zero, parts(equation, "="))
        left = self.expectations.moments.define(left) if is_op(left, "expect") else left
        head, *arguments = parts(left, "apply")
        assert isinstance(head, Symbol)
        definition = Definition(head, right, tuple(arguments), condition and from_zero(condition))
        if len(steps) == 2:
            return replace(definition, steps=(bare(steps[0]), steps[1]))
        if steps:
            first, last = (
                shifted(from_zero(end), -self.notation.origin(axis_of(steps[0]))) for end in steps[1:]
            )
            definition = replace(definition, steps=(bare(steps[0]), first, last))
        if found := _integral(right):
            self._integrals[definition.tensor] = at = self.places.latents(found[1])[found[1]]
            self.points.define(at)
        elif definition.tensor.role == "weight" and not _event(right):
            value, *given = parts(right, "expect")
            conditional = Template(head.subscripts, value) if is_op(right, "expect") and not given else None
            self.expectations.states.printed[definition.tensor] = conditional
        return definition

    def _with_points(self, definition: Definition) -> Iterator[Definition]:
        """An integral gives the posterior as weighted points, and its own value from them."""
        if event := _event(definition.right):
            if self.points.symbols.keys().isdisjoint(self.places.latents(event).values()):
                raise NotCovered("a posterior probability")
            yield replace(definition, right=op("expect", op("indicator", event)))
        elif (at := self._integrals.get(definition.tensor)) is not None:
            points = subscripted(self.points.symbols[at], *definition.left.subscripts)
            yield replace(definition, left=points, right=self._placed(definition, at))
            own = op("apply", points, *definition.arguments) if definition.arguments else points
            yield replace(definition, right=op("exp", helper("log_normaliser", own)), condition=None)
        else:
            yield definition

    def _placed(self, definition: Definition, at: int) -> Formula:
        if found := _integral(definition.right):
            return self.points.placed(self.logarithms.log(found[0]), at, definition.left.subscripts, found[2])
        _, value, *_ = *parts(definition.right, "apply"), ZERO  # the latent is certain, or absent
        return helper("weighted", op("stack", value), op("stack", op("log", definition.right)))

    def _runnable(self, definition: Definition) -> Definition:
        is_logged = definition.tensor in self.notation.densities
        right = self.expectations.reduced(definition.right)
        right = self.logarithms.log(right) if is_logged else self.logarithms.stable(right)
        if definition.tensor in self._shares and is_op(right, "over"):  # a sum of 0 has nothing to share out
            right = op("or_zero", right)
        if not definition.arguments:
            return replace(definition, right=right)
        if definition.tensor.role == "density":  # its arguments are its own variables already
            if not self.points.takes_arrays(right, definition.arguments):
                self.points.one_at_a_time.add(definition.tensor)
            return replace(definition, right=right)
        choice = op("if", right, definition.condition or ZERO, ZERO)
        body, *variables = as_function(choice, list(map(bare, definition.arguments))).operands
        if definition.steps or not self.points.takes_arrays(body, variables):
            self.points.one_at_a_time.add(definition.tensor)
        right, condition, _ = parts(body, "if")
        return Definition(
            definition.left, right, tuple(variables), definition.condition and condition, definition.steps
        )


def _integral(formula: Formula) -> tuple[Formula, Symbol, list[Formula]] | None:
    """The integrand, and the outermost of the latents that are summed or integrated out, with its limits."""
    if isinstance(formula, Big) and tensor_of(formula.index):
        ends = [formula.low, formula.high] if formula.low and formula.high else []
        formula = op("integral", formula.body, formula.index, *ends)
    if not is_op(formula, "integral"):
        return None
    body, variable, *limits = parts(formula, "integral")
    assert isinstance(variable, Symbol)
    return (_integral(body) or [body])[0], variable, limits


def _event(formula: Formula) -> Formula | None:
    """If it is a probability with no formula."""
    _, *arguments = parts(formula, "apply")
    return parts(arguments[0], "given")[0] if arguments and is_op(arguments[0], "given") else None
