"""The printed M-step as statements. Each update overwrites its parameter, which later ones then read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf, isfinite
from typing import NamedTuple

from sympy import S

from symem.algebra.calculus import differentiate
from symem.algebra.construct import apply
from symem.algebra.nodes import Element, Tensor, call, find_calls
from symem.algebra.terms import Term
from symem.maximization.blocks import holding
from symem.maximization.steps import (
    ConstrainedStep,
    CovarianceStep,
    LinearStep,
    NumericStep,
    ScalarStep,
    Step,
)
from symem.render.chapters.m_step import may_leave_its_domain
from symem.render.chapters.sections import Sections
from symem.render.chapters.updates import Update
from symem.render.formula import Formula, Letter, Symbol, minus, op, parts, plus
from symem.render.textbook.definitions import INDENT, Definition, loop, statements
from symem.render.textbook.e_step import Posteriors
from symem.render.textbook.expressions import Expressions
from symem.render.textbook.places import Template
from symem.render.textbook.trees import (
    NotCovered,
    bare,
    from_zero,
    new_symbol,
    subscripted,
    substituted,
    tensor_of,
)
from symem.render.writing.linear import Stack
from symem.render.writing.plain import plain, unmarked
from symem.render.writing.writer import Writer

LONGEST_DERIVATIVES = 3000  # characters of code. Longer ones give way to differences of Q
BARRIERS = "(1e-2, 1e-4, 1e-6, 1e-8)"


class Coordinates(NamedTuple):
    """How a parameter that is no box comes from one that is. {0} is the parameter, and {1} the box."""

    start: str
    value: str
    slope: str  # {2} is the derivative by the parameter
    ends: tuple[float | str, float]  # of the box
    has_elements: bool = False  # the box has the parameter's own, so it can hold some


class Box(NamedTuple):
    """Some parameters as `maximise` takes them."""

    arguments: str
    lists: str  # of the starts, the lower ends and the upper ends
    entering: list[str]  # statements that give the parameters from the arguments
    slopes: list[str]  # by each argument, where {0} is that by its parameter


COORDINATES = {
    "simplex": Coordinates(
        "{0}",
        "{1} / {1}.sum(axis=-1, keepdims=True)",
        "({2} - ({2} * {0}).sum(axis=-1, keepdims=True)) / {1}.sum(axis=-1, keepdims=True)",
        (0, inf),
    ),
    "covariance": Coordinates("np.linalg.cholesky({0})", "{1} @ {1}.mT", "({2} + {2}.mT) @ {1}", (-inf, inf)),
    "correlation": Coordinates(
        "{0}", "correlation({1})", "({2} + {2}.mT) / 2 * ({0} < 1)", (-1, 1), has_elements=True
    ),
    "orthogonal": Coordinates("{0}", "polar({1})", "polar_slope({1}, {2})", (-inf, inf)),
    "unit_product": Coordinates(
        "np.log({0})",
        "np.exp({1} - {1}.mean(axis=-1, keepdims=True))",
        "{2} * {0} - ({2} * {0}).mean(axis=-1, keepdims=True)",
        (-inf, inf),
    ),
    "ordered": Coordinates(
        "np.diff({0}, prepend=0)",
        "{1}.cumsum(axis=-1)",
        "{2}[..., ::-1].cumsum(axis=-1)[..., ::-1]",
        ("np.where(np.arange({0}.shape[-1]), 0, -np.inf)", inf),
    ),
}


class Updates:
    def __init__(self, sections: Sections, posteriors: Posteriors, code: Expressions) -> None:
        self.m_step, self.model, self.notation = sections.m_step, sections.model, sections.notation
        self.posteriors, self.code = posteriors, code
        self.held = {
            factor.target.tensor for factor in self.model.of_kind("fix") if factor.target is not None
        }

    def name(self, tensor: Tensor, suffix: str = "") -> str:
        own = self.code.name(Symbol(self.notation.letter(tensor.name), tensor))
        return self.code.names.of((tensor, suffix), own + suffix) if suffix else own

    def fixing(self) -> Iterator[str]:
        """For each parameter with fixed elements, an array that is NaN at the others."""
        for tensor in (tensor for tensor in self.model.of_role("param") if tensor in self.held):
            name = self.name(tensor, "_fixed")
            yield f"{name} = np.full({self.code.dimensions(tensor.shape)}, np.nan)"
            for factor in (factor for factor in self.model.of_kind("fix") if factor.is_about(tensor)):
                writer = Writer(self.notation).binding(*factor.plates)
                target, guard, value = (
                    unmarked(e, self.notation) for e in (factor.target, factor.guard, factor.value)
                )
                places = ", ".join(map(self.code.whole, bare(writer.formula(target)).subscripts)) or "()"
                body = [f"{name}[{places}] = {self.code(from_zero(writer.formula(value)))}"]
                if guard != 1:
                    body = [f"if {self.code(from_zero(writer.condition(guard)))}:", INDENT + body[0]]
                yield from loop([bare(writer.letters[plate]) for plate in factor.plates], body, self.code)
            yield from [f"{name} = np.fmax({name}, {name}.mT)"] * tensor.domain.symmetric
            yield self._with_fixed(tensor)

    def _with_fixed(self, tensor: Tensor) -> str:
        name, fixed = self.name(tensor), self.name(tensor, "_fixed")
        if tensor.domain.kind == "simplex":
            return f"{name} = share({name}, {fixed})"
        return f"{name} = np.where(np.isnan({fixed}), {name}, {fixed})"

    def is_numeric(self, number: int) -> bool:
        step = self.m_step.derivation.steps[number]
        if self.m_step.is_fixed(number):
            return False
        is_held = not self.held.isdisjoint(step.block.params)
        if isinstance(step, LinearStep):
            return not step.reduced.is_scalar and (is_held or step.kind(step.block.params[0]) == "numeric")
        if isinstance(step, ScalarStep):  # the root may be outside, or a minimum
            return may_leave_its_domain(step)
        if isinstance(step, ConstrainedStep):
            return is_held or step.kind(step.block.params[0]) == "numeric"
        return isinstance(step, NumericStep) or (isinstance(step, CovarianceStep) and is_held)

    def counts(self) -> list[str]:
        return statements([self._definition(*parts(each, "=")) for each in self.m_step.counts()], self.code)

    def step(self, number: int) -> Iterator[str]:
        step, updates = self.m_step.derivation.steps[number], self.m_step.updates[number]
        if self.m_step.is_fixed(number):
            return
        param = step.block.params[0]
        if isinstance(step, ConstrainedStep) and param.domain.kind == "orthogonal" and param not in self.held:
            yield from self._decomposed(number, step)
        elif self.is_numeric(number):
            yield from self._maximised(step)
        elif not updates[0].is_solved:
            yield from self._solved(number, updates)
        else:
            yield from self._closed(number, updates[0])
            for tensor in step.block.params:
                name, domain = self.name(tensor), tensor.domain
                if isinstance(step, LinearStep) and domain.kind != "real":
                    yield f"{name} = np.clip({name}, {_bound(domain.low)}, {_bound(domain.high)})"
                yield from [self._with_fixed(tensor)] * (tensor in self.held)

    def _definition(self, left: Formula, right: Formula) -> Definition:
        return Definition(bare(left), self.posteriors.value(right))

    def _closed(self, number: int, update: Update) -> Iterator[str]:
        where, moments = [], {}
        for left, right in (parts(each, "=") for each in self.m_step.definitions(number, update)):
            if (tensor := tensor_of(left)) is None:
                moments[left] = right
            elif tensor.role == "latent":
                self.posteriors.expectations.designs[tensor] = Template(
                    bare(left).subscripts, from_zero(right)
                )
            elif tensor.role != "param":
                where.append(self._definition(left, right))
        left, right = parts(self.m_step.equation(number, update), "=")
        yield from statements([*where, self._definition(left, substituted(right, moments))], self.code)
        yield from [self._unstacked(update.stack)] if update.stack else []

    def _decomposed(self, number: int, step: ConstrainedStep) -> Iterator[str]:
        sides = (parts(each, "=") for each in self.m_step.definitions(number, self.m_step.updates[number][0]))
        where, name = [self._definition(*each) for each in sides], self.name(step.block.params[0])
        yield from statements(where, self.code)
        sums = ", ".join(self.code.name(each.left) for each in where)
        yield (
            f"{name} = polar({sums})"
            if step.solver == "procrustes"
            else f"{name} = {step.solver}({sums}, {name})"
        )

    def _unstacked(self, stack: Stack) -> str:
        *batch, _ = stack.coefficients.indices
        whole = f"{self.name(stack.coefficients.tensor)}[{'..., ' * bool(batch)}"
        pieces, start = [], S.Zero
        for unknown, axis in zip(stack.unknowns, stack.axes, strict=True):
            stop = start + (self.notation.size(axis.size) if axis else 1)
            low, high = (self.code(Writer(self.notation).formula(end)) for end in (start, stop))
            piece = f"{whole}{low}:{high}]" if axis else f"{whole}{low}]"
            order = tuple([*batch, axis].index(index) for index in unknown.indices)
            pieces.append(piece + f".transpose{order}" * (order != tuple(range(len(order)))))
            start = stop
        return f"{', '.join(self.name(unknown.tensor) for unknown in stack.unknowns)} = {', '.join(pieces)}"

    def _arrays(
        self, prefix: str, lefts: Sequence[Formula], rights: Sequence[Formula]
    ) -> tuple[list[str], list[str]]:
        """An array like each of some parameters: the statements, and the names."""
        own = []
        for left, right in zip(map(bare, lefts), rights, strict=True):
            tensor = tensor_of(left)
            assert tensor is not None
            symbol = subscripted(new_symbol(prefix + self.name(tensor), tensor.shape), *left.subscripts)
            own.append(Definition(symbol, self.posteriors.value(right)))
        return statements(own, self.code), [self.code.name(each.left) for each in own]

    def derivatives(
        self, elements: Sequence[Element], barrier: Sequence[Term] = ()
    ) -> tuple[list[str], list[str]]:
        printed = (self.m_step.derivative(e, *map(_logarithmic, differentiate(barrier, e))) for e in elements)
        sides = [parts(formula, "=") for formula in printed]
        return self._arrays(
            "dQ_d", [parts(left, "derivative")[1] for left, _ in sides], [right for _, right in sides]
        )

    def _solved(self, number: int, updates: Sequence[Update]) -> Iterator[str]:
        lefts, rights = [], []
        for update in updates:
            writer, axes = self.m_step.writer(number, update).opening(
                *update.unknowns, update.left, update.right
            )
            lefts.append(writer.formula(update.unknowns[0], axes))
            left, right = parts(self.m_step.equation(number, update), "=")
            rights.append(plus(left, minus(op("tuple", right))))
        lines, results = self._arrays("residual_", lefts, rights)
        names = ", ".join(self.name(update.params[0]) for update in updates)
        function = self.code.names.of(("residuals", number), "residuals")
        yield from function_lines(function, names, lines, f"[{', '.join(results)}]")
        yield f"[{names}] = solve({function}, [{names}])"

    def box(self, params: Sequence[Tensor]) -> Box:
        free, starts, lows, highs, entering, slopes = (list[str]() for _ in range(6))
        for tensor in params:
            name, domain, own = self.name(tensor), tensor.domain, COORDINATES.get(tensor.domain.kind)
            if domain.kind == "ordered" and tensor in self.held:
                own = Coordinates("{0}", "increasing({1})", "{2}", (-inf, inf), has_elements=True)
            if own and tensor in self.held and not own.has_elements:
                raise NotCovered(f"a numeric update of the {domain.kind} with fixed elements")
            free.append(self.name(tensor, "_free") if own else name)
            starts.append(own.start.format(name) if own else name)
            entering += [f"{name} = {own.value.format(name, free[-1])}"] if own else []
            slopes.append(own.slope.format(name, free[-1], "{0}") if own else "{0}")
            limits = own.ends if own else (domain.low, domain.high)
            fixed = self.name(tensor, "_fixed")
            for ends, end in zip((lows, highs), (_bound(end).format(name) for end in limits), strict=True):
                ends.append(f"np.where(np.isnan({fixed}), {end}, {fixed})" if tensor in self.held else end)
        lists = ", ".join(f"[{', '.join(items)}]" for items in (starts, lows, highs))
        return Box(", ".join(free), lists, entering, slopes)

    def _maximised(self, step: Step) -> Iterator[str]:
        params, writer = (
            [element.tensor for element in step.block.elements],
            Writer(self.notation, expects=True),
        )
        strength = self.notation.invent("barrier", (), Letter("barrier"))
        margins = step.margins if isinstance(step, NumericStep) else ()
        barrier = [Term(strength[()] * term.without("row", "seen"), term.indices) for term in margins]
        terms = [*holding(self.m_step.derivation.expectation.terms, params), *map(_logarithmic, barrier)]
        terms = plain(terms, self.notation)
        lines, slopes = self.derivatives(step.block.elements, barrier)
        box = self.box(params)
        slopes = [form.format(slope) for form, slope in zip(box.slopes, slopes, strict=True)]
        arguments, entering = box.arguments, box.entering
        q, slope = (self.code.names.of((word, step), word) for word in ("Q", "derivatives"))
        falls_apart = all(element.indices == step.block.batch for element in step.block.elements)
        if sum(map(len, lines)) > LONGEST_DERIVATIVES and falls_apart and not (barrier or entering):
            within = writer.binding(*step.block.batch)
            each = within.terms(plain(step.block.terms, self.notation))
            lines, (result,) = self._arrays("Q_", [within.formula(step.block.elements[0])], [each])
            direct = [] if lines[1:] else [lines.pop().removeprefix(f"{result} = ")]
            yield from function_lines(q, arguments, lines, *direct or [result])
            q, slope = f"lambda *at: np.sum({q}(*at))", f"lambda *at: differences({q}, *at)"
        else:
            yield from function_lines(
                q, arguments, entering, self.code(self.posteriors.value(writer.terms(terms)))
            )
            yield from function_lines(slope, arguments, entering + lines, f"[{', '.join(slopes)}]")
        if barrier:
            yield f"for {self.name(strength)} in {BARRIERS}:  # it keeps each argument in its domain"
        yield INDENT * bool(barrier) + f"[{arguments}] = maximise({q}, {slope}, {box.lists})"
        yield from entering


def _logarithmic(term: Term) -> Term:
    """With the logarithm for the penalty of a margin. One that is exactly 0 may be so at any parameters."""
    (penalty,) = find_calls(term.body, "penalty")
    order, margin = penalty.operands
    value = 1 / call("group", margin) if order else call("log", margin)
    return Term(term.body / penalty * apply("ne", margin, 0) * value, term.indices)


def function_lines(name: str, arguments: str, lines: Sequence[str], result: str) -> list[str]:
    return [f"def {name}({arguments}):", *(INDENT + line for line in (*lines, f"return {result}"))]


def _bound(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.15g}" if isfinite(value) else "np.inf" if value > 0 else "-np.inf"
