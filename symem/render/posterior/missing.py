"""The missing cells of a normal vector, given those that are seen."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import rewrite
from symem.algebra.nodes import Element, Index, Tensor, free_indices, tensors
from symem.render.formula import Formula, Symbol, minus, op, parts, plus, times, transposed
from symem.render.outline import Block, say, show
from symem.render.posterior.normal_draws import as_normal
from symem.render.writing.matrices import is_array
from symem.render.writing.notation import Notation
from symem.render.writing.writer import Writer
from symem.runtime.layout import Variable


def missing_cells(tensor: Tensor, notation: Notation) -> Iterator[Block]:
    """Nothing, unless each row is one normal vector that no other statement reads."""
    model, row = notation.model, Index(tensor.shape[0], 0)
    own = [factor for factor in model.factors if factor.reads(tensor)]
    draw = as_normal(own[0], row, notation) if len(own) == 1 and own[0].joint else None
    if draw is None or tensor in tensors(draw.own_mean) or not all(map(notation.is_coordinate, draw.axes)):
        return
    writer = Writer(notation).binding(row)
    x = writer.formula(tensor[row])
    seen, missing = notation.named("seen cells", "o obs"), notation.named("missing cells", "m u mis")

    def short(value: Expr, axes: tuple[Index, ...], preferred: str) -> Formula:
        """The array's symbol, with a definition where the spec gives it none."""
        if isinstance(value, Element) and value.indices[-len(axes) :] == axes and value.tensor.values is None:
            return writer.formula(value, axes)
        rows = (row,) * (row in free_indices(value))
        symbol = notation.invent(
            (tensor, preferred), [index.size for index in rows + axes], preferred, "moment"
        )
        whole = writer.formula(symbol[rows])
        is_whole = value == 0 or is_array(value, axes, notation.is_coordinate)
        return op("=", whole, writer.formula(value, axes)) if is_whole else whole

    named = short(draw.own_mean, draw.axes[:1], "μ a"), short(draw.own_covariance, draw.axes, "Σ S")
    mean, covariance = (parts(formula, "=")[0] for formula in named)

    def part(array: Formula, *sets: Symbol) -> Formula:
        assert isinstance(array, Symbol)
        return replace(array, subscripts=(*array.subscripts, *sets))

    regression = times(part(covariance, missing, seen), op("inverse", part(covariance, seen, seen)))
    residual, gaps = plus(part(x, seen), minus(part(mean, seen))), part(x, missing)
    names = sorted(t.name for t in tensors(draw.own_mean + draw.own_covariance) if t.role == "latent")
    latents = [notation.named("latents")] * bool(names)
    yield say(
        ("Given the latents, " if names else "Here ")
        + "{} is normal with the mean {} and the covariance {}. "
        "Let {} be its observed cells and {} its missing ones.",
        x,
        *named,
        seen,
        missing,
    )
    if names:
        yield say(
            "In a row with gaps, the posterior of the latents has this density in place of that of {}:", x
        )
        marginal = op("apply", "Normal", part(mean, seen), part(covariance, seen, seen))
        yield show(op("∼", op("given", part(x, seen), *latents), marginal))
    known = op("list", part(x, seen), *latents)
    explained = times(regression, part(covariance, seen, missing))
    yield say("The missing cells are normal too, with")
    yield show(
        op("=", op("expect", gaps, known), plus(part(mean, missing), times(regression, residual))),
        op(
            "=",
            op("apply", "Cov", op("given", gaps, known)),
            plus(part(covariance, missing, missing), minus(explained)),
        ),
    )
    outer = times(x, transposed(x))
    yield say(
        "So {} is the row with its gaps filled by that mean, and {} is its outer product plus that "
        "covariance in the block of the gaps.",
        *(op("expect", moment, *[known] * bool(names)) for moment in (x, outer)),
    )
    if names:
        function = op("apply", notation.named("any function", "g G F"), x, *latents)
        yield say(
            "These vary with the latents. So every expectation in the updates takes two steps, first "
            "over the gaps and then over the latents:"
        )
        yield show(
            op("=", op("expect", function), op("expect", op("expect", function, known), part(x, seen)))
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
