"""The derivation of a model that is fitted by Laplace's method, which has no Q and no M-step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import starmap

from sympy import Add, Expr, S

from symem.algebra.construct import apply, opened, rewrite, substitute, total
from symem.algebra.nodes import Element, Index, call, calls, free_indices, is_call, node_count, tensors
from symem.algebra.terms import Term, expand, never, sum_of
from symem.maximization.derivation import Derivation
from symem.render.chapters.sections import Sections, with_symbols_explained
from symem.render.formula import ONE, ZERO, Formula, minus, number, op, over, plus, times, transposed
from symem.render.outline import Block, Display, heading, say, show
from symem.render.posterior.mixed import System, has_exact_observations
from symem.render.writing.abbreviations import abbreviated
from symem.render.writing.plain import in_one_sequence, plain
from symem.render.writing.style import Style
from symem.render.writing.writer import Writer

LONGEST_DIFFERENTIATED = 200  # nodes of a log joint whose derivatives are written out
LONGEST_IN_FULL = 1000  # nodes of derivatives that need no letters for their parts


class LaplaceSections(Sections):
    def __init__(self, derivation: Derivation, textbook: bool = True, style: Style | None = None) -> None:
        super().__init__(derivation, textbook, style)
        self.stage, notation = self.e_step.stages[-1], self.notation
        node = self.stage.node
        self.bounded = [tensor for tensor in node.latents if tensor.domain.kind != "real"]
        shown = {}
        for tensor, unknown in zip(node.latents, node.unknowns, strict=False):  # type: ignore[attr-defined]
            letter = replace(notation.letter(tensor.name), tilde=tensor in self.bounded)
            shown[unknown] = notation.invent(unknown, in_one_sequence(tensor).shape, letter)

        def change(found: Expr) -> Expr:
            if is_call(found, "logsumexp"):
                return call("log", _sum_of_masses(*opened(found)))
            if isinstance(found, Element) and found.tensor in shown:
                return shown[found.tensor][
                    found.indices[len(found.indices) - len(shown[found.tensor].shape) :]
                ]
            return found

        multipliers = set(node.unknowns) - shown.keys()  # type: ignore[attr-defined]
        own = [t for t in node.log_joint if multipliers.isdisjoint(tensors(t.body))]  # type: ignore[attr-defined]
        terms = (Term(rewrite(term.without("weight"), change, lambda _: True), term.indices) for term in own)
        self.system = System(notation, tuple(shown.values()), tuple(plain(terms, notation)))
        self.others = Writer(notation).terms(
            plain(
                [
                    t
                    for t in derivation.expectation.plan.rest
                    if calls(t.body).isdisjoint(["message", "require"])
                ],
                notation,
            )
        )
        self.posterior = list(self._mode())
        self.results = [Display((self.stationary,), is_method=True)]

    @cached_property
    def formulas(self) -> tuple[list[Formula], Formula, list[Formula]]:
        """The parts that long derivatives repeat, the log joint, and the blocks of its derivatives."""
        system, writer = self.system, Writer(self.notation)
        precisions = starmap(_by_its_diagonal, system.precisions())
        lefts, sums = zip(*system.slopes(at_origin=False), *precisions, strict=True)
        is_long = sum(node_count(term.body) for terms in sums for term in terms) > LONGEST_IN_FULL
        own = [system.terms, *sums]
        parts, (joint, *blocks) = abbreviated(own, self.notation) if is_long else ([], own)
        return [*starmap(writer.equation, parts)], writer.terms(joint), [*map(system.equation, lefts, blocks)]

    @property
    def _f(self) -> Formula:
        return self.notation.named("log joint", "f F G")

    @property
    def _stacked(self) -> Formula:
        return replace(self.notation.named("stacked", "w z x ξ"), bold=True)

    @property
    def _approximation(self) -> Formula:
        likelihood = self.notation.named("likelihood")
        return op(
            "apply", replace(likelihood, letter=replace(likelihood.letter, tilde=True)), self.argument.theta
        )

    @cached_property
    def approximation(self) -> Formula:
        at_mode = op("apply", self._f, self.system.whole("mean"))
        return op("=", self._approximation, plus(at_mode, self.system.log_volume, self.others))

    @property
    def stationary(self) -> Formula:
        return op("=", op("derivative", self._approximation, self.argument.theta), ZERO)

    def _mode(self) -> Iterator[Block]:
        system, f, stacked = self.system, op("apply", self._f, self._stacked), self._stacked
        precision, slope, mean, covariance = map(system.whole, ("precision", "slope", "mean", "covariance"))
        yield say(
            "Stack every element of {} in one vector {}. The terms of the log joint that contain it are",
            list(map(system.symbol, system.unknowns)),
            stacked,
        )
        is_short = node_count(sum_of(system.terms)) <= LONGEST_DIFFERENTIATED
        parts, log_joint, blocks = (
            self.formulas if is_short else ([], Writer(self.notation).terms(system.terms), [])
        )
        yield Display((op("=", f, log_joint),), is_method=True)
        if parts:
            yield from (say("where, here and below,"), Display(tuple(parts), is_method=True))
        if self.bounded:
            yield say(
                "A tilde marks the logarithm of a positive latent, or the logit of one between two bounds. "
                "The sum has their Jacobians."
            )
        if len(self.e_step.stages) > 1:
            yield say("The other latents are summed or integrated out in it, exactly.")
        if has_exact_observations(self.stage):
            yield say("All that follows is within the set of {} that the exact observations allow.", stacked)
        yield say("Let {} be its gradient, and {} minus its Hessian.", slope, precision)
        if blocks:
            yield from (
                say("Their blocks are as follows. Any entry that is not given is 0."),
                Display(tuple(blocks), is_method=True),
            )
        step = op("=", stacked, plus(stacked, times(op("inverse", precision), slope)))
        yield say(
            "Newton's method repeats {} until it reaches the mode {}. A normal with the covariance {} there "
            "stands in for the posterior.",
            replace(step, name="phrase", operands=(stacked, op("phrase", "←"), step.operands[1])),
            mean,
            op("=", covariance, op("inverse", precision)),
        )

    def _score(self) -> Iterator[Block]:
        system, theta, stacked = self.system, self.argument.theta, self._stacked
        precision, slope, mean, covariance = map(system.whole, ("precision", "slope", "mean", "covariance"))

        def half_trace(by: Formula) -> Formula:
            return times(over(ONE, number(2)), op("tr", times(covariance, op("derivative", precision, by))))

        shift = replace(self.notation.named("shift", "s δ"), bold=True)
        joint = plus(op("apply", self._f, stacked), self.others)
        direct = op("derivative", joint, theta)
        yield say(
            "The mode moves with the parameters, by {}, and the determinant with it. So at {} the exact "
            "gradient is",
            times(covariance, op("derivative", slope, theta)),
            op("=", stacked, mean),
        )
        yield show(
            op(
                "=",
                op("derivative", self._approximation, theta),
                plus(
                    direct, minus(half_trace(theta)), times(transposed(shift), op("derivative", slope, theta))
                ),
            ),
            op("=", shift, minus(times(covariance, half_trace(stacked)))),
        )
        prior = ", plus the log prior" * self.has_prior
        yield say(f"Quasi-Newton steps raise {{}}{prior}, until {{}}.", self._approximation, self.stationary)

    def document(self, steps: bool, route: str) -> list[Block]:
        body: list[Block] = [heading(2, "The mode"), *self.posterior, heading(2, "The approximation")]
        body += [
            say("Integrating that normal gives an approximation to the log-likelihood, which is not exact:"),
            show(self.approximation),
            heading(2, "Maximising it"),
            *self._score(),
        ]
        body += self._confirmed() if steps else []
        title = heading(1, "Laplace's approximation for {}", self.title)
        return list(with_symbols_explained([title, *self._model(), *body], self.notation))


def _by_its_diagonal(entry: Element, terms: list[Term]) -> tuple[Element, list[Term]]:
    """The entry (g, g) of a block in place of (g, t), if each term is 0 unless they are one."""

    def equal_to(index: Expr, term: Term) -> set[Expr]:
        equations = (factor.operands for factor in term.factors if is_call(factor, "eq"))
        return {side for sides in equations if index in sides for side in sides}

    if len(entry.indices) != 2 or not terms:
        return entry, terms
    row, column = entry.indices
    if row.size != column.size or not all(equal_to(row, term) & equal_to(column, term) for term in terms):
        return entry, terms
    on_diagonal = [Term(substitute(term.body, {column: row}), term.indices) for term in terms]
    return entry.tensor[row, row], expand(on_diagonal, inside=never, avoid=[row], unroll=False)


def _sum_of_masses(log_mass: Expr, states: Sequence[Index]) -> Expr:
    """The branches of an `if` are written out, and what one requires is a factor of it."""
    for state in states:
        if isinstance(state.size, int) and any(
            log_mass.has(apply("eq", state, k)) for k in range(state.size)
        ):
            others = [other for other in states if other != state]
            cases = (substitute(log_mass, {state: S(code)}) for code in range(state.size))
            return Add(*(_sum_of_masses(case, others) for case in cases))
    mass, rest = S.One, []
    for part in expand(
        log_mass, inside=lambda each: "require" in calls(each), avoid=free_indices(log_mass), unroll=False
    ):
        required, guard = Term(part.without("row")).split(lambda factor: is_call(factor, "require"))
        if not is_call(required, "require"):
            rest.append(part.expr)
        elif part.indices:
            mass *= apply("eq", total(guard * apply("not", required.operands[0]), *part.indices), 0)
        else:
            mass *= apply("or", apply("not", guard), required.operands[0])
    return total(mass * call("exp", Add(*rest)), *states)
