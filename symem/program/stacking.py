"""Terms that are a coefficient times a feature of the data, as one matrix product over all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import canonical, rename, total
from symem.algebra.nodes import (
    Element,
    Index,
    Serial,
    call,
    calls,
    free_indices,
    fresh_indices,
    has_params,
    is_call,
    is_local,
    roles,
    tensors,
)
from symem.algebra.terms import Term
from symem.expectation.sliding import sliding_cells
from symem.program.pairs import PairCompiler
from symem.program.scalars import MARKS
from symem.program.sliding import is_outside_a_window
from symem.program.values import (
    BLOCK,
    DATA,
    NONE,
    Value,
    as_value,
    runtime,
)


@dataclass
class Feature:
    expr: Expr
    axes: tuple[Index, ...]  # but for the row
    vector: Expr | None  # where it is vector[a] * vector[b]; this is at axes[0]
    coefficients: list[Expr] = field(default_factory=list)


class Stack:
    """The features of one node, whose score has the axes `states` and `row`."""

    def __init__(self, compiler: PairCompiler, states: Sequence[Index], row: Index, codes: bool) -> None:
        self.compiler, self.states, self.row = compiler, tuple(states), row
        self.takes_codes = codes  # whether the indicators of a category are features, never written out
        self.features: dict[Expr, Feature] = {}
        self.matrix = self.natural = NONE
        self.is_whole_score = False
        self.totals: dict[Expr, Element] = {}

    def split(self, term: Term) -> tuple[Expr, Term] | None:
        """The feature, and the coefficient with the indices that they share; None for another form."""
        feature, coefficient = term.split(is_local)
        feature = Mul(*(factor for factor in Mul.make_args(feature) if not is_call(factor, *MARKS)))
        others = free_indices(feature) - {self.row}
        private = [i for i in term.indices if i in others and i not in free_indices(coefficient)]
        code = _code_of(feature) if self.takes_codes else None
        is_safe = all(map(self.compiler.is_a_number, Mul.make_args(coefficient)))  # at codes that no row has
        if (
            has_params(feature)
            or sliding_cells(feature)
            or any(map(is_outside_a_window, Mul.make_args(coefficient)))
            and others
            or any(map(self.compiler.is_sparse, tensors(feature)))
            or roles(feature) & {"saved", "work", "anchor", "anchor value"}
            or "weight" in calls(feature)
            or self.row in free_indices(coefficient)
            or any(index in self.states or index.size in self.compiler.model.split_axes for index in others)
            or any(
                index.size in self.compiler.model.split_axes and index != self.row for index in term.indices
            )
            or any(map(is_a_selector, Mul.make_args(feature)))
            and not (code and code[1] in others and is_safe and not private)
        ):
            return None
        number, feature = total(feature, *private).as_coeff_Mul()
        return feature, Term(number * coefficient, tuple(i for i in term.indices if i not in private))

    def _matched(self, feature: Expr) -> tuple[Expr, tuple[Index, ...]]:
        form, indices = canonical(feature)
        axes = (index for index in indices if index != self.row)
        last = (_code_of(feature) or ())[1:]
        return form, tuple(sorted(axes, key=lambda axis: axis in last))

    def add(self, term: Term) -> bool:
        test = body.operands[0] if is_call(body := term.without(*MARKS), "require") else S.One
        if self.takes_codes and is_call(test, "agrees") and test.operands[0] in self.states:
            state, known = test.operands  # a known label is a code too
            (label,) = fresh_indices([state.size], free_indices(body))
            body = call("eq", known, label) * call("require", call("eq", state, label))
            term = Term(body, (*term.indices, label))
        parts = self.split(term)
        if parts is None:
            return False
        feature, coefficient = parts
        form, axes = self._matched(feature)
        own = tuple(Index(axis.size, Serial.FEATURE + place) for place, axis in enumerate(axes))
        names = dict(zip(axes, own, strict=True))
        if form not in self.features:
            self.features[form] = Feature(
                rename(feature, names), own, _as_products(rename(feature, names), own)
            )
        summed = (index for index in coefficient.indices if index not in axes)
        self.features[form].coefficients.append(total(rename(coefficient.body, names), *summed))
        return True

    def scores(self) -> Value:
        compiler, features, codes, coefficients = self.compiler, [], [], []
        if all(map(_code_of, self.features)):
            self.add(Term(S.Zero))
        self.features = dict(sorted(self.features.items(), key=lambda item: bool(_code_of(item[0]))))
        for feature in self.features.values():
            coefficient = compiler.array(Add(*feature.coefficients))
            axes = (*self.states, *feature.axes)
            if feature.axes:
                coefficient = compiler.full(coefficient, axes)
            coefficient = compiler.aligned(coefficient, axes)
            if code := _code_of(feature.expr):
                place = compiler.full(compiler.array(code[0]), (*feature.axes[:-1], self.row))
                codes.append((place, compiler.size(code[1].size)))
            elif feature.vector is None:
                base, power = feature.expr.as_base_exp()
                array = compiler.array(base if power == 2 else feature.expr)
                array = compiler.aligned(array, (*feature.axes, self.row), exact=bool(feature.axes))
                compiler.widths.add(tuple(axis.size for axis in feature.axes))
                features.append(compiler.call("squares", "Squares", [array]) if power == 2 else array)
            else:
                vector = compiler.aligned(compiler.array(feature.vector), (feature.axes[0], self.row))
                is_compiled = runtime("bool", DATA.attribute("kernels"))
                width = runtime("products_width", compiler.size(feature.axes[0].size), is_compiled)
                compiler.other_widths.append(width)
                features.append(compiler.call("products", "Products", [vector]))
                coefficient = compiler.call("quadratic", "folded", [coefficient])
            coefficients.append(coefficient)
        matrix = runtime("stack_features", BLOCK.attribute("rows"), *features)
        self.matrix = compiler.held("features", runtime("with_codes", matrix, *codes) if codes else matrix)
        natural = compiler.call("natural", "stack_coefficients", [compiler.shape(self.states), *coefficients])
        # The scores are overwritten, so they are never among the values that a block keeps.
        self.natural = replace(natural, varies=True)
        return compiler.call("score", "scores_of", [self.natural, self.matrix], (*self.states, self.row))

    def holds(self, term: Term) -> bool:
        parts = self.split(term)
        return parts is not None and self._matched(parts[0])[0] in self.features

    def unstack(self, totals: Value) -> None:
        """Name each feature's part of the totals, which have been added over the blocks."""
        compiler, shapes = self.compiler, []
        for feature in self.features.values():
            is_folded = feature.vector is not None
            size = runtime("count_pairs", compiler.size(feature.axes[0].size)) if is_folded else NONE
            shapes.append(as_value((size,)) if is_folded else compiler.shape(feature.axes))
        hints = [f"total_{place}" for place in range(len(shapes))]
        parts = compiler.program.parts(hints, runtime("unstack", totals, shapes))
        for (form, feature), part in zip(self.features.items(), parts, strict=True):
            if feature.vector is not None:
                part = compiler.call("total", "unfolded", [part, compiler.size(feature.axes[0].size)])
            self.totals[form] = compiler.named(part.on((*self.states, *feature.axes)))

    def expectation(self, term: Term) -> Expr:
        """Of a term that is summed over the rows, once the totals are named."""
        feature, coefficient = self.split(term) or (S.One, term)
        form, axes = self._matched(feature)
        summed = (index for index in (*coefficient.indices, *self.states) if index != self.row)
        return total(self.totals[form].tensor[(*self.states, *axes)] * coefficient.body, *summed)


def is_a_selector(factor: Expr) -> bool:
    """Whether it picks one value of an index, which the test `parent[v] == v` does not."""
    if not is_call(factor, "eq"):
        return False
    place, index = factor.operands
    return isinstance(index, Index) and index not in free_indices(place)


def _code_of(feature: Expr) -> tuple[Expr, Index] | None:
    """Of an indicator of a category: the row's code, which is NaN in a gap, and the index that it picks."""
    mask, selector = Term(feature).split(lambda factor: is_call(factor, "seen"))
    if not is_a_selector(selector) or selector.operands[1] in free_indices(mask):
        return None
    place, index = selector.operands
    return place if mask == 1 else call("only_if", mask, place), index


def _as_products(feature: Expr, axes: Sequence[Index]) -> Expr | None:
    if len(axes) != 2 or axes[0].size != axes[1].size:
        return None
    first = Term(feature).split(lambda factor: axes[0] in free_indices(factor))[0]
    return (
        first
        if axes[1] not in free_indices(first) and first * rename(first, {axes[0]: axes[1]}) == feature
        else None
    )
