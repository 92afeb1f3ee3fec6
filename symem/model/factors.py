"""A model as the engine sees it: variables, and factors whose logarithms add up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, Index, Tensor, elements, fresh_indices, tensors
from symem.errors import Span
from symem.model.approximation import Approximation
from symem.model.declare import Declarations
from symem.runtime.layout import Axis, Layout


@dataclass(frozen=True)
class Factor:
    """One statement, which holds for every value of `plates` at which `guard` is 1.

    | kind | value |
    | --- | --- |
    | draw | the log density of `target`, which is data or a latent |
    | prior | a log density, or a penalty, of parameters alone |
    | term | any other term of the complete-data log-likelihood |
    | mass | a log probability that weighs the posterior, and cancels out of Q |
    | constraint | a condition that must hold: a support, or what `observe` says |
    | given | the condition that a row, or what its `branch` draws, was drawn again to meet |
    | fix | the value at which `target` is held |
    | argument | how many entries of an argument do not meet what `note` says that they must |
    """

    kind: str
    plates: tuple[Index, ...]
    guard: Expr
    value: Expr
    span: Span
    target: Element | None = None  # a vector or a matrix is named by its first cell
    joint: bool = False  # the cells of the target are not independent
    support: Expr = S.One  # outside it, `value` need not be a number
    note: str = ""
    branch: Span | None = None  # of a `given`: the statements that are drawn again, if not the whole row
    ordinal: bool = False  # of a draw: only the order of the target's categories counts
    log_margins: Expr = S.Zero  # Σ log of how far each argument that holds data lies inside its domain
    arguments: Expr = S.Zero  # for the printer: a `list` of what is drawn and the distribution's arguments

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.guard, self.value, self.support, *([] if self.target is None else [self.target])

    @property
    def elements(self) -> list[Element]:
        return [element for part in self.parts for element in elements(part)]

    def reads(self, tensor: Tensor) -> bool:
        return any(tensor in tensors(part) for part in self.parts)

    def is_about(self, tensor: Tensor) -> bool:
        return self.target is not None and self.target.tensor.name == tensor.name

    def draws(self, tensor: Tensor) -> bool:
        return self.kind == "draw" and self.is_about(tensor)

    def plate_over(self, axis: Axis | None) -> Index | None:
        return next((plate for plate in self.plates if plate.size == axis), None)

    def mapped(self, change: Callable[[Expr], Expr]) -> Factor:
        guard, value, support, *target = map(change, self.parts)
        moved = replace(self, guard=guard, value=value, support=support, target=target[0] if target else None)
        log_margins, arguments = (
            change(part) if part else part for part in (self.log_margins, self.arguments)
        )
        return replace(moved, log_margins=log_margins, arguments=arguments)

    def at_cell(self, cell: Element) -> Factor:
        """The same on other plates than the cell's indices, with a guard that its target is that cell."""
        plates = fresh_indices((plate.size for plate in self.plates), cell.indices)
        moved = self.mapped(lambda expr: substitute(expr, dict(zip(self.plates, plates, strict=True))))
        pairs = zip(moved.target.indices, cell.indices, strict=True) if moved.target is not None else ()
        matches = [apply("eq", own, other) for own, other in pairs if not (self.joint and own == 0)]
        return replace(moved, plates=plates, guard=Mul(moved.guard, *matches))


@dataclass(frozen=True)
class Model:
    declarations: Declarations
    layout: Layout
    tensors: dict[str, Tensor]
    factors: tuple[Factor, ...]
    split_axes: tuple[Axis, ...]  # those that blocks divide among them: sequences, groups, rows
    sometimes_absent: frozenset[str]  # latents that some branch of an `if` does not define
    arguments: tuple[Factor, ...] = ()  # they are no part of the likelihood
    # With truncation, the factors again, where each variable has the domain of its distribution.
    unrestricted: tuple[Factor, ...] = ()
    approximation: Approximation | None = None
    joined_axes: tuple[Axis, ...] = ()  # of tables of which each part of the data has its own rows

    @property
    def block_axes(self) -> tuple[Axis, ...]:
        """Those whose length a block has for itself. Streamed parts each have their own terms."""
        terms = [self.layout.terms] if self.layout.terms and self.layout.term_key else []
        return *self.split_axes, *terms, *self.joined_axes

    def of_kind(self, *kinds: str) -> list[Factor]:
        return [factor for factor in self.factors if factor.kind in kinds]

    @property
    def truncations(self) -> dict[Span | None, list[Factor]]:
        """The conditions of each branch that is drawn again, innermost first. None is the whole row."""
        conditions: dict[Span | None, list[Factor]] = {}
        for factor in self.unrestricted:
            if factor.kind == "given":
                conditions.setdefault(factor.branch, []).append(factor)
        return dict(sorted(conditions.items(), key=lambda item: len(item[0].text) if item[0] else inf))

    def of_role(self, role: str) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if tensor.role == role]

    def members(self, param: Tensor) -> tuple[str, ...]:
        """The names that the spec has for it."""
        return self.layout.packed.get(param.name, (param.name,))

    def draws_of(self, tensor: Tensor) -> list[Factor]:
        return [factor for factor in self.factors if factor.draws(tensor)]

    def with_sizes_at_most(self, most: Mapping[str, int]) -> Model:
        limits = self.layout.size_limits
        capped = {size: (limits.get(size, (1, None))[0], count) for size, count in most.items()}
        return replace(self, layout=replace(self.layout, size_limits={**limits, **capped}))
