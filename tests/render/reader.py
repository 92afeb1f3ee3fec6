"""Evaluates printed formulas as a reader would, with NumPy and nothing of the engine's algebra."""

import operator
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import product
from pathlib import Path

import numpy as np
import sympy
from scipy import integrate, special, stats

from symem.algebra.nodes import Index, Size, Tensor
from symem.backends.loading import load_module
from symem.model.interpreter import example
from symem.pipeline import derive, generate
from symem.render.chapters.domains import vectors
from symem.render.chapters.sections import Sections
from symem.render.formula import INFINITY, OPEN, Big, Number, Op, Symbol, Words, is_op, role_of
from symem.render.outline import formulas_in
from tests.bundled import bundled_model

HERE = Path(__file__).parent
SPECS = {
    path.stem: path for folder in (HERE.parents[1] / "specs", HERE / "specs") for path in folder.glob("*.em")
}
NEEDS_MORE_ROWS = ("tobit",)  # for its normal equations to have one solution
COMPARISONS = dict(zip("=≠<≤>≥", map(operator.attrgetter, ["eq", "ne", "lt", "le", "gt", "ge"]), strict=True))
SPECIAL = {"gamma": special.gamma, "digamma": special.digamma, "Phi": stats.norm.cdf, "phi": stats.norm.pdf}


def multiply(left, right):
    if np.size(left) == 1 or np.size(right) == 1:
        return left * right
    return left @ right


def scalar(value):
    return np.asarray(value).item()


def column(array):
    return array[:, None] if np.ndim(array) == 1 else array


OPERATIONS = {
    "plus": lambda *terms: sum(terms),
    "minus": operator.neg,
    "over": lambda top, bottom: top / bottom if np.any(top) else top,  # an impossible state has no weight
    "power": lambda base, exponent: np.float64(scalar(base)) ** scalar(exponent),
    "transpose": np.transpose,
    "inverse": np.linalg.inv,
    "det": np.linalg.det,
    "tr": np.trace,
    "norm": np.linalg.norm,
    "blocks": lambda *rows: np.block([list(row) for row in rows]),
    "list": lambda *cells: map(np.atleast_2d, cells),
    "diag": lambda vector, *letter: np.diag(np.ravel(vector)),
    "stack": lambda *pieces: np.hstack([np.atleast_2d(piece) for piece in pieces]).T,
    "tuple": lambda *items: np.array([np.ravel(item) for item in items]),
    "indicator": float,
    "and": lambda *conditions: all(conditions),
    "or": lambda *conditions: any(conditions),
    "not": operator.not_,
    "if": lambda then, holds, otherwise: then if holds else otherwise,
    "factorial": special.factorial,
    "sigmoid": special.expit,
    "atan2": np.arctan2,
    **{
        name: getattr(np, name)
        for name in ["log", "exp", "sqrt", "sin", "cos", "abs", "sign", "floor", "mod"]
    },
}


def is_bundled(name):
    return SPECS[name].parent != HERE / "specs"


@cache
def derived(name):
    # A model whose module came from the cache has no derivation, and was checked when that was stored.
    if is_bundled(name) and (derivation := vars(bundled_model(name)).get("_derivation")):
        return replace(derivation, checks=())
    title = SPECS[name].name if is_bundled(name) else name
    return derive(SPECS[name].read_text(encoding="utf-8"), title, check=False)


@dataclass
class Case:
    """A spec with its printed derivation, its generated module, and a few rows of possible data."""

    sections: Sections
    module: object
    values: dict
    sizes: dict

    def of_role(self, *roles):
        return {name: self.values[name] for role in roles for name in self.module.LAYOUT.of_role(role)}

    def blocks(self, *roles):
        data = self.of_role(*roles)
        data |= {name: data[name][None] for name in self.module.LAYOUT.per_sequence if name in data}
        return self.module.prepare(data, self.of_role("param"), sizes=self.sizes)


@cache
def case(name):
    derivation = derived(name)
    declarations, rng = derivation.model.declarations, np.random.default_rng(1)
    values, sizes = example(declarations, rng)
    for _ in range(3 * (name in NEEDS_MORE_ROWS)):
        more, more_sizes = example(declarations, rng)
        sizes["n"] += more_sizes["n"]
        for variable in (v for v in declarations.variables.values() if v.shape[:1] == ("n",)):
            values[variable.name] = np.concatenate([values[variable.name], more[variable.name]])
    code = bundled_model(name).code if is_bundled(name) else generate(derivation)
    return Case(Sections(derivation), load_module(code), values, sizes)


@dataclass
class Reader:
    """With `knows_latents`, the posterior is certain of the latents' values. Otherwise it is as printed."""

    case: Case
    knows_latents: bool
    values: dict = field(default_factory=dict)  # in place of the case's
    new: dict = field(default_factory=dict)  # the parameters of the next iteration
    posterior: "Reader | None" = None  # who works out the E-step, where that is at other parameters

    def __post_init__(self):
        self.notation = self.case.sections.notation
        self.values = self.case.values | self.values
        self.definitions = formulas_in(
            [*vectors(self.notation), *self.case.sections.posterior, *self.case.sections.results]
        )
        self.known = {}

    def size(self, axis):
        return self.case.sizes.get(axis, axis)

    def places(self, *formulas):
        """Every setting of the indices that are subscripts in some formulas."""
        indices = {
            s.letter: s.meaning.size
            for f in formulas
            for s in f.subscripts
            if isinstance(s, Symbol) and s != OPEN
        }
        ranges = [np.arange(self.size(axis)) + self.notation.origin(axis) for axis in indices.values()]
        return [dict(zip(indices, setting, strict=True)) for setting in product(*ranges)]

    def __call__(self, formula, at=None):
        at = at or {}
        if isinstance(formula, Number):
            return float(formula.value)
        if isinstance(formula, Symbol):
            return self.symbol(formula, at)
        if isinstance(formula, Big):
            return self.big(formula, at)
        name, operands = formula.name, formula.operands
        if name == "expect":
            assert self.knows_latents
            return self(operands[0], at)
        if name == "times":
            # A weight of 0 silences a term that has no value, such as one of an absent latent.
            factors = [self(operand, at) for operand in operands]
            result = reduce(
                multiply, [f for f in factors if np.ndim(f)] + [f for f in factors if not np.ndim(f)]
            )
            return np.zeros_like(result) if any(np.size(f) == 1 and f == 0 for f in factors) else result
        if name == "log" and is_op(operands[0], "apply") and operands[0].operands[0].meaning == "gamma":
            return special.gammaln(self(operands[0].operands[1], at))  # Γ itself overflows from 172
        if name in COMPARISONS:
            return self.comparison(formula, at)
        if name == "entry":
            return self.entry(self(operands[0], at), operands[1:], at)
        if name == "apply" and operands[0].meaning in (*SPECIAL, "besseli"):
            arguments = [self(argument, at) for argument in (*operands[0].subscripts, *operands[1:])]
            return SPECIAL.get(operands[0].meaning, special.iv)(*arguments)
        if name == "apply" and role_of(operands[0]) == "density":
            left, right = self.notation.densities_in(operands[:1])[0].operands
            formals = zip(left.operands[1:], operands[1:], strict=True)
            return self(right, {formal.meaning: self(actual, at) for formal, actual in formals})
        if name == "integral":
            return self.integral(*operands, at=at)
        return OPERATIONS[name](*(self(operand, at) for operand in operands))

    def comparison(self, formula, at):
        left, right = formula.operands
        value = (
            left.meaning.domain.labels.index(right.text.strip('"'))
            if isinstance(right, Words)
            else self(right, at)
        )
        return COMPARISONS[formula.name](operator)(scalar(self(left, at)), scalar(value))

    def entry(self, array, subscripts, at):
        origins = [
            self.notation.origin(s.meaning.size) if isinstance(getattr(s, "meaning", 0), Index) else 0
            for s in subscripts
        ]
        return column(
            array[
                tuple(
                    slice(None) if s == OPEN else round(self(s, at)) - o
                    for s, o in zip(subscripts, origins, strict=True)
                )
            ]
        )

    def given(self, symbol, value, at):
        """A reader for whom one cell of a latent has a value."""
        array = self.values[symbol.meaning.name].copy()
        array[self.cell(symbol, at)] = value - self.notation.origin(symbol.meaning.domain.size)
        return Reader(self.case, self.knows_latents, self.values | {symbol.meaning.name: array})

    def big(self, big, at):
        if isinstance(big.index.meaning, Tensor):
            size = big.index.meaning.domain.size
            codes = np.arange(self.size(size)) + self.notation.origin(size)
            return sum(self.given(big.index, code, at)(big.body, at) for code in codes)
        if big.low is None:
            return sum(Reader(self.case, False, latents)(big.body, at) for latents in self.all_latents())
        steps = range(round(self(big.low, at)), round(self(big.high, at)) + 1)
        terms = [self(big.body, at | {big.index.letter: step}) for step in steps]
        return sum(terms) if big.name == "sum" else np.prod(terms)

    def all_latents(self):
        latents = self.case.module.LAYOUT.of_role("latent")
        choices = [
            product(range(self.size(v.domain.size)), repeat=self.values[name].size)
            for name, v in latents.items()
        ]
        for setting in product(*choices):
            yield {
                name: np.reshape(codes, self.values[name].shape)
                for name, codes in zip(latents, setting, strict=True)
            }

    def integral(self, body, variable, at):
        domain = variable.meaning.domain
        return integrate.quad(
            lambda u: scalar(self.given(variable, u, at)(body, at)), domain.low, domain.high, epsrel=1e-9
        )[0]

    def cell(self, symbol, at):
        pairs = zip(symbol.subscripts, symbol.meaning.shape, strict=False)
        return tuple(
            slice(None) if s == OPEN else round(self(s, at)) - self.notation.origin(axis) for s, axis in pairs
        )

    def symbol(self, symbol, at):
        meaning = symbol.meaning
        if isinstance(meaning, Index):
            return at[symbol.letter]
        if isinstance(meaning, Size):
            return self.size(meaning.name)
        if symbol == INFINITY or meaning == sympy.pi:
            return np.inf if symbol == INFINITY else np.pi
        if isinstance(meaning, tuple):
            identity, (_, axis) = np.eye(self.size(meaning[1])), meaning
            return (
                identity
                if meaning[0] == "identity"
                else column(identity[round(self(symbol.subscripts[0], at)) - self.notation.origin(axis)])
            )
        cell = self.cell(symbol, at)
        if meaning in at:  # an argument of a named density
            return column(np.ravel(at[meaning])[cell]) if cell else at[meaning]
        if meaning.name.startswith("#"):
            return (self.posterior or self).defined(meaning, cell)
        assert all(isinstance(place, slice) or place >= 0 for place in cell)
        array = (self.new if is_op(symbol.iteration, "plus") else self.values).get(
            meaning.name, meaning.values
        )
        codes = self.notation.origin(meaning.domain.size) if meaning.domain.finite else 0
        return column(np.asarray(array, float)[cell] + codes)

    def certain(self, weight, cell):
        at = dict(zip(weight.places, cell, strict=False))

        def value(expr):
            if expr.is_Add or expr.is_Integer or expr in at:
                return int(expr.xreplace(at))
            return int(self.values[expr.tensor.name][tuple(map(value, expr.indices))])

        return float(tuple(map(value, weight.cells)) == (cell[len(at) :] or (1,)))

    def defined(self, tensor, cell):
        """The value that the first printed definition to fit gives to one of the derivation's own symbols."""
        weight = next((w for w in self.notation.weights.values() if w.tensor == tensor), None)
        if weight and self.knows_latents:
            return self.certain(weight, cell)
        if any(not 0 <= place < self.size(axis) for place, axis in zip(cell, tensor.shape, strict=False)):
            return (
                np.zeros([*map(self.size, tensor.shape[len(cell) :]), 1][:2])
                if tensor.shape[len(cell) :]
                else 0.0
            )
        if (tensor, cell) not in self.known:
            found = (self.fitted(definition, tensor, cell) for definition in self.definitions)
            self.known[tensor, cell] = next(value for value in found if value is not None)
        return self.known[tensor, cell]

    def fitted(self, definition, tensor, cell):
        definition, *aside = definition.operands if is_op(definition, "remark") else [definition]
        left = definition.operands[0] if is_op(definition, "=") else None
        if not isinstance(left, Symbol) or left.meaning != tensor or left.iteration:
            return None
        at = {}
        for subscript, place, axis in zip(left.subscripts, cell, tensor.shape, strict=False):
            index, *offset = subscript.operands if isinstance(subscript, Op) else [subscript]
            if isinstance(getattr(index, "meaning", None), Index):
                at[index.letter] = place + self.notation.origin(axis) - sum(map(self, offset))
        if self.cell(left, at) != cell[: len(left.subscripts)]:
            return None
        if aside and is_op(aside[0], "phrase") and not self(aside[0].operands[1], at):
            return None
        value, rest = self(definition.operands[-1], at), cell[len(left.subscripts) :]
        if left.bold and np.ndim(value) == 0:  # the zero vector
            value = column(np.full([*map(self.size, tensor.shape[len(left.subscripts) :])], value))
        return (
            value[rest].item() if rest and value[rest].size == 1 else column(value[rest]) if rest else value
        )
