"""Functions of the parameters: the `report` lines of a spec, and expressions that are asked about later."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.language.limits import MAX_UNROLLED
from symem.language.mistakes import suggest
from symem.model.declare import Declarations
from symem.model.interpret_expressions import Bound, Environment, Evaluator, OutsideAxis, TooLong
from symem.model.interpret_program import children, descendants
from symem.runtime.axes import extent, size_name
from symem.runtime.layout import Array, Arrays, Axis

Labels = Callable[[str, int], Sequence[object]]  # along an axis of a parameter


class Formula:
    """An expression, with the top-level lets and the report lines that it needs."""

    def __init__(
        self, declarations: Declarations, node: syntax.Expression, labels: Labels | None = None
    ) -> None:
        self.node, spec, needed = node, declarations.spec, _names(node)
        lines: list[syntax.Let | syntax.Report] = [
            each for each in spec.statements if isinstance(each, syntax.Let)
        ]
        lines += spec.reports
        self.lines: list[syntax.Let | syntax.Report] = []
        for line in reversed(lines):
            is_later = line.span.source is node.span.source and line.span.end > node.span.start
            if line.name.name in needed and not (is_later and isinstance(line, syntax.Report)):
                self.lines.insert(0, line)
                needed = _names(line.value) | needed
        for name, variable in declarations.variables.items():
            if name in needed and variable.role != "param":
                kind = "data" if variable.role == "data" else "a latent"
                cause = f"only a function of the parameters can be estimated, and {name} is {kind}"
                raise SpecError(cause, "write a number in its place", needed[name].span)
            if name in needed and variable.domain.sparse:
                cause = f"{name} is sparse, and which of its cells exist depends on the data"
                raise SpecError(
                    cause, "leave out `sparse`, or read its cells from the fit", needed[name].span
                )
        self.params = [name for name in declarations.variables if name in needed]
        self.codes = dict(_label_codes(declarations, [node, *self.lines], labels))

    @np.errstate(all="ignore")
    def __call__(self, sizes: Mapping[str, int], params: Arrays) -> Array:
        evaluator = Evaluator(self.codes)
        scope: Environment = {name: Bound(np.float64(size)) for name, size in sizes.items()}
        scope |= {"PI": Bound(np.float64(np.pi))} | {name: np.asarray(each) for name, each in params.items()}
        try:
            for line in self.lines:
                scope[line.name.name] = evaluator.bind(line.value, scope)
            return np.array(evaluator.value(self.node, scope), float)
        except OutsideAxis as fault:
            cause = (
                f"{fault.subscript.base.span.text} has no place {fault.place:g} on an axis of {fault.length}"
            )
            raise SpecError(cause, "indices run from 0, and nothing wraps round", fault.span) from None
        except TooLong:
            cause = f"this is past the limit of {MAX_UNROLLED:,} turns of its sums"
            raise SpecError(cause, "use sum(v) and @ in place of for clauses", self.node.span) from None

    def check_shapes(self, declarations: Declarations, sizes: Mapping[Any, int]) -> None:
        """The `sizes` that are known match by value, so that a list can multiply a vector."""
        from sympy import Integer

        from symem.model.lowering import StatementLowering
        from symem.model.values import Value

        def known(axis: Axis) -> Axis:
            return extent(axis, sizes) if size_name(axis) in sizes else axis

        variables = {
            name: replace(each, shape=tuple(map(known, each.shape)))
            for name, each in declarations.variables.items()
        }
        lowering = StatementLowering(replace(declarations, variables=variables))
        scope = lowering.top().scope | {name: Value(Integer(size)) for name, size in sizes.items()}
        for line in self.lines:
            scope[line.name.name] = lowering.value(self._coded(line.value), scope)
        lowering.value(self._coded(self.node), scope)

    def _coded(self, node: syntax.Expression) -> syntax.Expression:
        """With a number for each label."""

        def visit(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(visit, part))
            if isinstance(part, syntax.Label):
                return syntax.Number(part.span, Fraction(self.codes[id(part)]))
            if isinstance(part, syntax.Node):
                return replace(part, **{key: visit(each) for key, each in vars(part).items()})
            return part

        return visit(node)


def check_reports(declarations: Declarations) -> None:
    for line in declarations.spec.reports:
        Formula(declarations, line.value).check_shapes(declarations, {})


def _names(node: syntax.Node) -> dict[str, syntax.Name]:
    """Those that it reads from outside."""
    if isinstance(node, syntax.Name):
        return {node.name: node}
    parts = node.arguments if isinstance(node, syntax.Call) else children(node)
    found = {name: place for part in parts for name, place in _names(part).items()}
    if isinstance(node, syntax.Reduction):
        del found[node.over.index.name]
    return found


def _label_codes(
    declarations: Declarations, nodes: list[syntax.Node], labels: Labels | None
) -> dict[int, int]:
    """A label is one along the axis that it indexes, or else one that a category lists."""
    listed = [each.domain.labels for each in declarations.variables.values() if each.domain.labels]
    along: dict[int, Sequence[object]] = {}
    codes = {}
    for node in descendants(*nodes):
        if labels and isinstance(node, syntax.Subscript) and node.base.span.text in declarations.variables:
            along |= {id(index): labels(node.base.span.text, axis) for axis, index in enumerate(node.indices)}
        if isinstance(node, syntax.Label):
            lists = [list(map(str, each)) for each in (along.get(id(node), ()), *listed)]
            if (own := next((each for each in lists if node.value in each), None)) is None:
                known = [label for each in lists for label in each]
                remedy = suggest(node.value, known) if known else "write its place, from 0"
                raise SpecError(f"there is no label {node.span.text} here", remedy, node.span)
            codes[id(node)] = own.index(node.value)
    return codes
