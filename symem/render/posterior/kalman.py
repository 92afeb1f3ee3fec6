"""A linear Gaussian state-space model: the Kalman filter and the Rauch-Tung-Striebel smoother."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sympy import Expr, S

from symem.algebra.calculus import differentiate
from symem.algebra.construct import apply, bind, rewrite, size_value, substitute, total
from symem.algebra.nodes import Element, Index, Serial, call, elements, tensors
from symem.algebra.terms import Term, sum_of
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.densities import normal_density
from symem.render.posterior.normal_draws import NormalDraw, as_normal
from symem.render.posterior.stages import Definitions, Stage
from symem.render.posterior.vectors import array, at
from symem.render.writing.plain import unmarked

Axis = tuple[Index, ...]  # one index of a vector, and none of a scalar


def filter_and_smoother(stage: Stage) -> Definitions | None:
    """None unless the model has a start, a transition and one observation at every step, and no more."""
    (state,), (step,), notation = stage.cells, stage.plates, stage.notation
    own = [factor for factor in notation.factors if factor.kind not in ("prior", "fix")]
    is_plain = len(own) == 3 and all(f.kind == "draw" and f.reads(state.tensor) for f in own)
    if stage.context or stage.messages or not is_plain:
        return None
    found = {}
    for factor in own:
        if draw := as_normal(factor, step, notation):
            plates = {plate: step for plate in factor.plates if plate.size == step.size}
            guard = substitute(unmarked(factor.guard, notation), plates)
            reads = {cell.indices[0] for cell in elements(draw.own_mean, state.tensor.__eq__)}
            place = draw.target.indices[0]
            if guard == apply("eq", step, 0):
                place, guard = S.Zero, S.One
            guard = apply("le", 1, step) if guard == apply("ne", step, 0) else guard
            found[draw.target.tensor == state.tensor, place, guard, *reads] = draw
    wanted = [(True, 0, 1), (True, step, apply("le", 1, step), step - 1), (False, step, 1, step)]
    draws = [found[key] for key in wanted if key in found]
    return StateSpace(stage, *draws).posterior() if len(draws) == len(wanted) else None


@dataclass(frozen=True)
class StateSpace:
    stage: Stage
    start: NormalDraw
    move: NormalDraw
    emit: NormalDraw

    @property
    def step(self) -> Index:
        return self.stage.plates[0]

    @property
    def last(self) -> Expr:
        return size_value(self.step.size) - 1

    def _axes(self, draw: NormalDraw) -> list[Axis]:
        return [
            tuple(Index(axis.size, Serial.KALMAN + 5 * (draw is self.emit) + n) for axis in draw.axes[:1])
            for n in range(4)
        ]

    def _moments(self, mean: str, covariance: str) -> tuple[Element, Element]:
        r, s, *_ = self._axes(self.move)
        return array(self.stage, mean, [self.step], r), array(self.stage, covariance, [self.step], r + s)

    def _shifted(self, expr: Expr, by: int) -> Expr:
        return substitute(expr, {self.step: self.step + by})

    def _mean_at(self, draw: NormalDraw, row: Axis, estimate: Element) -> Expr:
        """The draw's mean, with an estimate in place of the state."""
        state = self.move.target.tensor

        def change(node: Expr) -> Expr:
            return (
                estimate.tensor[node.indices] if isinstance(node, Element) and node.tensor == state else node
            )

        return rewrite(draw.mean(*row), change, lambda node: state in tensors(node))

    def _slope(self, draw: NormalDraw, row: Axis, column: Axis) -> Expr:
        """The matrix by which the state enters the draw's mean."""
        read = elements(draw.own_mean, self.move.target.tensor.__eq__)[0]
        return sum_of(differentiate([Term(draw.mean(*row))], read.tensor[(read.indices[0], *column)]))

    def _line(self, left: Expr, right: Expr, step: Expr | None = None) -> Formula:
        sides = (substitute(side, {self.step: self.step if step is None else step}) for side in (left, right))
        return self.stage.equation({}, *sides)

    def posterior(self) -> Definitions:
        predicted, filtered = self._moments("a α", "P Π"), self._moments("f g", "F Φ")
        upward, downward = self._filter(predicted, filtered), self._smoother(predicted, filtered)
        return Definitions(upward, downward, S.One, log_likelihood=self._innovations(predicted[0]))

    def _innovations(self, predicted: Element) -> list[Term]:
        """Each observation is normal given the earlier ones."""
        p, q, *_ = self._axes(self.emit)
        spread = array(self.stage, "S Ω", [self.step], p + q)
        normal = NormalDraw(
            self.emit.cell(*p), p + q, self._mean_at(self.emit, p, predicted), at(spread, *p, *q)
        )
        return [Term(call("log", normal_density(normal, self.stage.notation)), (self.step,))]

    def _filter(self, predicted: Sequence[Element], filtered: Sequence[Element]) -> list[Block]:
        (a, P), (f, F), stage, move, emit = predicted, filtered, self.stage, self.move, self.emit
        (r, s, u, v), (p, q, *_) = self._axes(move), self._axes(emit)
        spread = array(stage, "S Ω", [self.step], p + q)
        gain = array(stage, "K G", [self.step], r + p)
        carried = self._slope(move, r, u) * at(self._shifted(F, -1), *u, *v) * self._slope(move, s, v)
        seen = self._slope(emit, p, u) * at(P, *u, *v) * self._slope(emit, q, v)
        surprise = apply("group", emit.cell(*p) - self._mean_at(emit, p, a))
        weighed = at(P, *r, *u) * self._slope(emit, q, u) * _inverse(spread, q, p)
        explained = at(gain, *r, *p) * self._slope(emit, p, u) * at(P, *u, *s)
        predictions = [
            (at(a, *r), self._mean_at(move, r, f)),
            (at(P, *r, *s), total(carried, *u, *v) + move.covariance(*r, *s)),
        ]
        return [
            say(
                "The posterior is normal. The Kalman filter runs forward. It predicts the mean {} and the "
                "covariance {} of {} from the earlier data:",
                *map(stage.written, (a, P, *stage.cells)),
            ),
            show(
                self._line(at(a, *r), self.start.mean(*r), S.Zero),
                self._line(at(P, *r, *s), self.start.covariance(*r, *s), S.Zero),
                *(stage.running(self._line(*sides), S.One, self.last) for sides in predictions),
            ),
            say("Then the gain {} corrects them by what is seen at that step:", stage.written(gain)),
            show(
                self._line(at(spread, *p, *q), total(seen, *u, *v) + emit.covariance(*p, *q)),
                self._line(at(gain, *r, *p), total(weighed, *u, *q)),
                self._line(at(f, *r), at(a, *r) + total(at(gain, *r, *p) * surprise, *p)),
                self._line(at(F, *r, *s), at(P, *r, *s) - total(explained, *p, *u)),
            ),
        ]

    def _smoother(self, predicted: Sequence[Element], filtered: Sequence[Element]) -> list[Block]:
        (f, F), (m, V), stage = filtered, self._moments("m μ", "V W"), self.stage
        r, s, u, v = self._axes(self.move)
        gain, last = array(stage, "J G", [self.step], r + s), self.last
        a, P, onward = (self._shifted(part, 1) for part in (*predicted, self._slope(self.move, v, u)))
        news = apply("group", at(self._shifted(m, 1), *u) - at(a, *u))
        shrinkage = apply("group", at(self._shifted(V, 1), *u, *v) - at(P, *u, *v))
        backward = [
            (at(gain, *r, *s), total(at(F, *r, *u) * onward * _inverse(P, v, s), *u, *v)),
            (at(m, *r), at(f, *r) + total(at(gain, *r, *u) * news, *u)),
            (at(V, *r, *s), at(F, *r, *s) + total(at(gain, *r, *u) * shrinkage * at(gain, *s, *v), *u, *v)),
        ]
        now, other = self.move.cell(*r), self.move.cell(*s)
        across = total(at(V, *r, *u) * at(self._shifted(gain, -1), *s, *u), *u)
        moments = {
            now: at(m, *r),
            now * other: at(V, *r, *s) + at(m, *r) * at(m, *s),
            now * self._shifted(other, -1): across + at(m, *r) * at(self._shifted(m, -1), *s),
        }
        return [
            say(
                "The Rauch-Tung-Striebel smoother runs backward, for the mean {} and the covariance {} "
                "given all the data:",
                *map(stage.written, (m, V)),
            ),
            show(
                self._line(at(m, *r), at(f, *r), last),
                self._line(at(V, *r, *s), at(F, *r, *s), last),
                *(stage.running(self._line(*sides), last - 1, S.Zero) for sides in backward),
            ),
            say("The moments of {} are", stage.written(stage.cells[0])),
            show(
                *(
                    stage.equation(
                        {}, call("expect", moment), value, shape=at(m, *r) if moment == now else at(V, *r, *s)
                    )
                    for moment, value in moments.items()
                )
            ),
        ]


def _inverse(matrix: Element, row: Axis, column: Axis) -> Expr:
    if not row:
        return 1 / matrix
    return apply("inv", bind("matrix", at(matrix, *row, *column), row + column), *row, *column)
