"""The missing cells of a normal vector, given those that are seen."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial

from sympy import Expr

from symem.algebra.construct import rewrite
from symem.algebra.nodes import Element, Index, Tensor, free_indices, roles, tensors
from symem.render.formula import ZERO, Formula, Symbol, minus, op, parts, plus, times, transposed
from symem.render.outline import Block, Display, run_on, say, show
from symem.render.posterior.normal_draws import NormalDraw, as_normal
from symem.render.writing.matrices import is_array
from symem.render.writing.notation import Notation
from symem.render.writing.plain import unmarked
from symem.render.writing.writer import Writer
from symem.runtime.layout import Variable


class Gaps:
    """Each row is one normal vector, which no other statement reads."""

    def __init__(self, draw: NormalDraw, row: Index, notation: Notation) -> None:
        self.draw, self.notation, self.writer = draw, notation, Writer(notation).binding(row)
        self.row, self.x = self.writer.letters[row], self.writer.formula(draw.target.tensor[row])
        self.sets = o, m = notation.named("seen cells", "o obs"), notation.named("missing cells", "m u mis")
        self.definitions: list[Formula] = []
        self.mean = self._short(draw.own_mean, row, draw.axes[:1], "μ a")
        self.covariance = self._short(draw.own_covariance, row, draw.axes, "Σ S")
        mean, covariance = (partial(op, "part", array) for array in (self.mean, self.covariance))
        regression = times(covariance(m, o), op("inverse", covariance(o, o)))
        self.of_the_seen = mean(o), covariance(o, o)
        self.of_the_gaps = (
            plus(mean(m), times(regression, plus(op("part", self.x, o), minus(mean(o))))),
            plus(covariance(m, m), minus(times(regression, covariance(o, m)))),
        )

    def _short(self, value: Expr, row: Index, axes: tuple[Index, ...], preferred: str) -> Formula:
        """The array's symbol, with a definition where the spec gives it none."""
        written = (
            self.writer.formula(value, axes) if is_array(value, axes, self.notation.is_coordinate) else ZERO
        )
        if isinstance(written, Symbol) and isinstance(value, Element) and value.indices[-len(axes) :] == axes:
            return written
        if len(parts(written, "diag")) == 2:  # it has a letter already
            return written
        rows = (row,) * (row in free_indices(value))
        shape = [index.size for index in rows + axes]
        symbol = self.notation.invent((self.draw.target.tensor, preferred), shape, preferred, "moment")
        self.definitions.append(self.writer.equation(symbol[rows + axes], value))
        return self.writer.formula(symbol[rows])


def gaps_of(tensor: Tensor, notation: Notation) -> Gaps | None:
    own = [factor for factor in notation.model.factors if factor.reads(tensor)]
    row = Index(tensor.shape[0], 0) if tensor.shape else None
    draw = as_normal(own[0], row, notation) if row and len(own) == 1 and own[0].joint else None
    if (
        not (row and draw)
        or tensor in tensors(draw.own_mean)
        or not all(map(notation.is_coordinate, draw.axes))
    ):
        return None
    is_everywhere = unmarked(own[0].guard, notation) == 1
    return Gaps(draw, row, notation) if is_everywhere else None


def missing_cells(gaps: Gaps) -> Iterator[Block]:
    x, notation, (seen, missing) = gaps.x, gaps.notation, gaps.sets
    latents = [notation.named("latents")] * ("latent" in roles(gaps.draw.own_mean + gaps.draw.own_covariance))
    sentence = "{} is normal with the mean {} and the covariance {}" + (":" if gaps.definitions else ".")
    yield say(("Given the latents, " if latents else "Here ") + sentence, x, gaps.mean, gaps.covariance)
    yield from [Display(tuple(gaps.definitions))] * bool(gaps.definitions)
    sets = say("Let {} be its observed cells and {} its missing ones.", seen, missing)
    known, cells = op("list", op("part", x, seen), *latents), op("part", x, missing)
    marginal = op("given", op("part", x, seen), *latents) if latents else op("part", x, seen)
    what = "The posterior of the latents" if latents else "The likelihood"
    yield run_on([sets, say(what + " has this density in place of that of {}:", x)])
    yield show(op("∼", marginal, op("apply", "Normal", *gaps.of_the_seen)))
    yield say("The missing cells are normal too, with")
    mean, covariance = op("expect", cells, known), op("apply", "Cov", op("given", cells, known))
    second = op("expect", times(cells, transposed(cells)), known)
    yield show(
        op("=", mean, gaps.of_the_gaps[0]),
        op("=", covariance, gaps.of_the_gaps[1]),
        op("=", second, plus(covariance, times(mean, transposed(mean)))),
    )
    outer = times(x, transposed(x))
    yield say(
        "So {} is the row with its gaps filled by that mean, and {} is its outer product plus that "
        "covariance in the block of the gaps.",
        *(op("expect", moment, *[known] * len(latents)) for moment in (x, outer)),
    )
    if latents:
        function = op("apply", notation.named("any function", "g G F"), x, *latents)
        yield say(
            "These vary with the latents. So every expectation in the updates takes two steps, first "
            "over the gaps and then over the latents:"
        )
        yield show(
            op("=", op("expect", function), op("expect", op("expect", function, known), op("part", x, seen)))
        )


def as_hidden(expr: Expr, data: Collection[Tensor]) -> Expr:
    """With a latent of the same name in place of each of some data."""

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor not in data:
            return node
        return Tensor(Variable(node.tensor.name, "latent", node.tensor.shape, node.tensor.domain))[
            node.indices
        ]

    return rewrite(expr, change, lambda node: not tensors(node).isdisjoint(data))
