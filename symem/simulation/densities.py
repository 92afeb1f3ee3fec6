"""Drawing from a distribution that has no `draw` line, by its density alone."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.model.check_normalisation import landmark_nodes
from symem.model.interpret_expressions import OPERATORS
from symem.model.interpret_program import Law
from symem.runtime.layout import Array
from symem.simulation.inversion import LostMass, Problem, draw_continuous, draw_discrete
from symem.simulation.terms import Frame, Term, Value, apply, as_real, constant, either, elementwise, entry
from symem.simulation.translation import Translator
from symem.simulation.world import TermsByName, World

SETS_AT_ONCE = 512  # of distinct arguments
COMPARED = 20_000  # draws by a draw line, and as many by the density
LARGEST_GAP = 0.035  # between their distribution functions: by chance, in one comparison of 1e10
ADD_A_DRAW = "add a draw line to the distribution, as in draw scale*exponential()"


class _DensityTranslator(Translator):
    def combine(self, node: syntax.Binary, scope: TermsByName) -> Term:
        if node.operator != "*":
            return super().combine(node, scope)
        sides = (as_real(self.term(side, scope)) for side in (node.left, node.right))
        return elementwise(_times, *sides)


def _times(left: Value, right: Value) -> Value:
    """0 * log(0) is 0."""
    product = left * right
    return OPERATORS["*"](left, right) if np.isnan(product).any() else product


def from_density(law: Law, world: World, scope: TermsByName) -> Term:
    """`scope` has the distribution's sizes and arguments."""
    if law.value.shape:
        cause = f"{law.form.name.name} has several values at once, which cannot be drawn from a density alone"
        raise SpecError(cause, ADD_A_DRAW, law.form.name.span)
    density = Density(law, world, scope)

    def run(frame: Frame) -> Value:
        arguments, values = density.arguments(frame), np.empty(frame.turns)
        columns = (each.reshape(frame.turns, -1) for each in arguments.values())
        order, sets = _equal_rows(np.column_stack([np.zeros(frame.turns), *columns]))
        firsts = order[np.flatnonzero(np.diff(sets, prepend=-1))]
        for start in range(0, len(firsts), SETS_AT_ONCE):
            part = slice(*sets.searchsorted([start, stop := start + SETS_AT_ONCE]))
            values[order[part]] = density.draw(arguments.take(firsts[start:stop]), sets[part] - start)
        return values.reshape(frame.shape)[()]

    return Term(run, (), False, density.width)


def checked_by_density(drawn: Term, law: Law, world: World, scope: TermsByName) -> Term:
    """A user's draw line, compared with the density at the first arguments that it meets."""
    unchecked = [from_density(law, world, scope)]

    def run(frame: Frame) -> Value:
        while unchecked:
            first = frame.take(np.zeros(1, int)) if frame.shape else frame
            _compare(drawn, unchecked.pop(), first.looped("#copy", 0, COMPARED)[0], law)
        return drawn.run(frame)

    return Term(run, drawn.shape, drawn.whole, drawn.width)


def _compare(drawn: Term, expected: Term, copies: Frame, law: Law) -> None:
    try:
        samples = np.array([drawn.each(copies), expected.each(copies)])
    except SpecError:  # what cannot be drawn from its density is what a draw line is for
        return
    ranks = [np.sort(sample).searchsorted(samples, "right") for sample in samples]
    if np.abs(ranks[0] - ranks[1]).max() > LARGEST_GAP * COMPARED:
        raise SpecError(
            f"the draws of {law.form.name.name} do not follow its density",
            "correct this line, or remove it and the density alone is used",
            (law.form.draw or law.form).span,
        )


def _equal_rows(rows: Array) -> tuple[Array, Array]:
    """An order that brings equal rows together, and in that order the number of each row's set."""
    order = np.lexsort(rows.T)
    ordered = rows[order]
    return order, np.concatenate([[0], (ordered[1:] != ordered[:-1]).any(axis=1).cumsum()])


class Density:
    def __init__(self, law: Law, world: World, scope: TermsByName) -> None:
        self.law, self.rng = law, world.rng
        form, translator = law.form, _DensityTranslator(world)
        domain, self.name = law.value.domain, law.value.name
        self.varying = {name: scope[name] for name in law.arguments if scope[name].value is None}
        self.width = max([1, *(term.width for term in self.varying.values())])
        scope = scope | {name: entry(name, scope[name].shape) for name in (self.name, *self.varying)}
        scope = translator.with_lets(form, scope)
        self.log = as_real(translator.term(form.density, scope))
        self.log = self.log if form.is_log else apply(np.log, self.log)
        if form.support:
            self.log = either(translator.term(form.support, scope), self.log, constant(-np.inf))
        self.period = translator.term(form.period, scope) if form.period else None
        self.categories = int(scope[domain.size].value) if isinstance(domain.size, str) else domain.size
        self.marks = [constant(0.0), *(scope[name] for name in law.arguments if not scope[name].shape)]
        for sign, node in landmark_nodes(form):
            with suppress(SpecError):  # the index of a sum has no value here
                self.marks.append(elementwise(np.multiply, translator.term(node, scope), constant(sign)))

    def arguments(self, frame: Frame) -> Frame:
        """The values of those that vary."""
        found = {name: term.each(frame).reshape(-1, *term.shape) for name, term in self.varying.items()}
        return Frame({name: values.astype(float) for name, values in found.items()}, (frame.turns,))

    def log_at(self, arguments: Frame, values: Array) -> Array:
        """At values (points, turns)."""
        frame = (
            arguments.take(np.tile(np.arange(arguments.turns), len(values))) if values[1:].size else arguments
        )
        frame = Frame(frame | {self.name: values.ravel()}, frame.shape)
        logs = np.concatenate([self.log.each(batch) for batch in frame.batches(self.log.width)])
        return np.where(logs < np.inf, logs, -np.inf).reshape(values.shape)  # a tail may overflow

    def draw(self, arguments: Frame, sets: Array) -> Array:
        """A value for each entry of `sets`, which names a turn of `arguments`."""
        law, domain, count = self.law, self.law.value.domain, arguments.turns
        nowhere = Frame(arguments | {self.name: np.full(count, np.nan)}, arguments.shape)
        marks = np.column_stack([mark.each(nowhere).reshape(count, -1) for mark in self.marks])
        low, high = np.full(count, domain.low), np.full(count, domain.high)
        if self.period:
            low = np.maximum(low, 0) if np.isinf(domain.high) else low
            high = low + self.period.each(nowhere)
        problem = Problem(
            lambda sets, at: self.log_at(arguments.take(sets), at.T).T, marks, low, high, np.ones(count)
        )
        try:
            if domain.discrete:
                return draw_discrete(problem, sets, self.categories, self.rng)
            return draw_continuous(problem, sets, self.rng)
        except LostMass as lost:
            at = ", ".join(f"{name}={values[lost.place].tolist()}" for name, values in arguments.items())
            raise SpecError(
                f"{law.form.name.name} cannot be drawn from its density{f' at {at}' * bool(at)}: "
                f"the mass that could be found is {lost.mass:.6g}, not 1",
                f"check that it is normalised for these arguments, or {ADD_A_DRAW}",
                law.form.density.span,
            ) from None
