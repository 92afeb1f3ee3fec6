"""Small sizes for a spec, and random values of its variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from math import prod

import numpy as np

from symem.language import syntax
from symem.language.limits import MAX_CELLS
from symem.model.interpret_expressions import TooLong
from symem.model.interpret_program import Program, descendants, root_of
from symem.model.interpret_statements import Run
from symem.runtime.axes import extent, size_and_offset
from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Array, Arrays, Axis, Domain, names_own_rows

LONGEST_REACH = 400  # of a lag or a literal index that small sizes are stretched to meet
HIGHEST_THRESHOLD = 40  # likewise, of a number in a condition
SMALL = 3  # enough for a first, a middle and a last element


def least_sizes(program: Program, with_conditions: bool) -> dict[str, int]:
    """For each size, one more than its literal indices and the starts of its loops need.

    `with_conditions` also leaves room on both sides of `t < 5`, `t % 7` or `z[j] == 3`.
    """
    least = dict.fromkeys(program.declarations.sizes, 2)
    least |= {str(item.domain.size): SMALL + 1 for item in program.variables.values() if names_own_rows(item)}
    nodes = list(descendants(*program.declarations.spec.statements))
    lets = {node.name.name: node.value for node in nodes if isinstance(node, syntax.Let)}
    runs_over: dict[str, list[Axis | None]] = {
        name: [variable.domain.size] for name, variable in program.variables.items() if variable.domain.finite
    }

    def stretch(axes: list[Axis | None], place: int, most: int = LONGEST_REACH) -> None:
        for name, offset in (size_and_offset(axis) for axis in axes if isinstance(axis, str)):
            if name in least and place <= most:
                least[name] = max(least[name], place + 2 - offset)

    stretch([axis for variable in program.variables.values() for axis in variable.shape], 0)

    def reach(axes: list[Axis | None], node: syntax.Node | None, most: int = LONGEST_REACH) -> None:
        number = lets.get(node.name) if isinstance(node, syntax.Name) else node
        if isinstance(number, syntax.Number):
            stretch(axes, int(number.value), most)

    for node in nodes:
        if isinstance(node, syntax.Range):
            parts = list(descendants(node.stop))
            axes: list[Axis | None] = [part.name for part in parts if isinstance(part, syntax.Name)]
            runs_over.setdefault(node.index.name, []).extend(axes)
            for bound in (node.start, *parts):
                reach(axes, bound)
            if node.start and (lag := node.start.span.text) in least and lag not in axes:
                stretch(axes, max(program.declarations.sizes[lag] or 0, SMALL))
        elif isinstance(node, syntax.Subscript) and node.base.span.text in program.variables:
            for axis, index in zip(program.variables[node.base.span.text].shape, node.indices, strict=False):
                counts_back = isinstance(index, syntax.Binary) and index.left.span.text == axis
                reach([axis], index.right if isinstance(index, syntax.Binary) and counts_back else index)
    for sides in _compared(nodes) if with_conditions else ():
        for side in sides:
            reach(
                [axis for other in sides for axis in runs_over.get(root_of(other).span.text, ())],
                side,
                HIGHEST_THRESHOLD,
            )
    return least


def _compared(nodes: Iterable[syntax.Node]) -> Iterator[tuple[syntax.Expression, ...]]:
    for node in nodes:
        if isinstance(node, syntax.Comparison):
            yield node.operands
        elif isinstance(node, syntax.Binary) and node.operator in ("%", "//"):
            yield node.left, node.right


def random_array(
    domain: Domain, shape: tuple[int, ...], categories: int, rng: np.random.Generator, spread: float = 1.0
) -> Array:
    """Interior values. With a `spread` of 1 they are moderate; with 1000 they span that factor either way."""
    if domain.finite:
        return rng.integers(categories, size=shape).astype(float)
    if domain.discrete:
        return rng.integers(int(5 * spread), size=shape).astype(float)
    magnitude = (2 * spread) ** rng.uniform(-1, 1, shape)
    if domain.kind == "simplex":
        return magnitude / magnitude.sum(axis=-1, keepdims=True)
    if domain.kind == "covariance":
        root = rng.normal(size=shape) / np.sqrt(2 * shape[-1])
        scales = np.sqrt(magnitude[..., :1])
        return (root @ root.mT + np.eye(shape[-1]) / 2) * (scales * scales.mT)
    if domain.kind == "ordered":
        return np.sort(rng.normal(size=shape) * magnitude)
    if domain.trailing_axes:
        return space_of(domain).arbitrary(magnitude / (1 + magnitude))
    if np.isfinite(domain.high):
        share = magnitude**2 / (1 + magnitude**2)
        return np.array(domain.low * (1 - share) + domain.high * share)
    return np.array(magnitude if domain.low == 0 else rng.normal(size=shape) * magnitude)


def random_values(
    program: Program, sizes: Mapping[str, int], rng: np.random.Generator, spread: float = 1.0
) -> Arrays:
    shapes = {
        name: tuple(extent(axis, sizes) for axis in item.shape) for name, item in program.variables.items()
    }
    if sum(map(prod, shapes.values())) > MAX_CELLS:
        raise TooLong
    values = {
        name: random_array(item.domain, shapes[name], extent(item.domain.size or 1, sizes), rng, spread)
        for name, item in program.variables.items()
    }
    return values | _random_forests(program, shapes, rng)


def _random_forests(
    program: Program, shapes: Mapping[str, tuple[int, ...]], rng: np.random.Generator
) -> Arrays:
    """The parent columns of an axis share their roots, and an order in which parents come first."""
    orders: dict[Axis | None, tuple[Array, int]] = {}
    forests = {}
    for item in filter(names_own_rows, program.variables.values()):
        axis, shape = item.shape.index(item.domain.size), shapes[item.name]
        if item.domain.size not in orders:
            roots = 1 + (shape[axis] > SMALL and rng.random() < 0.4)
            orders[item.domain.size] = rng.permutation(shape[axis]), roots
        order, roots = orders[item.domain.size]
        ranks = np.argsort(order).reshape(-1, *[1] * (len(shape) - axis - 1))
        earlier = (np.sqrt(rng.random(shape)) * ranks).astype(int)  # recent ones, for some depth
        forests[item.name] = order[np.where(ranks < roots, ranks, earlier)].astype(float)
    return forests


def run_with_fixes(program: Program, values: Arrays, sizes: Mapping[str, int]) -> Run:
    """A run at these values, except that the spec's `fix` lines hold."""
    run = Run(program, values, sizes)
    if not run.fixes:
        return run
    held = {step.name: np.full(values[step.name].shape, np.nan) for step in run.fixes}
    for step in run.fixes:
        held[step.name].flat[step.places.ravel()] = step.value.ravel()
    fixed = {name: _hold(values[name], held[name], program.variables[name].domain) for name in held}
    return Run(program, values | fixed, sizes)


def _hold(value: Array, held: Array, domain: Domain) -> Array:
    if domain.symmetric:
        held = np.where(np.isnan(held), held.mT, held)
    is_free = np.isnan(held)
    if domain.trailing_axes and domain.kind != "covariance":
        with suppress(ValueError):  # the checks will refuse what no value of the domain has
            return space_of(domain).impose(value, held)
    if domain.kind == "covariance":
        # A dominant diagonal keeps the matrix positive definite.
        size = value.shape[-1]
        given = np.nansum(np.abs(held), axis=-1)
        variances = np.where(is_free, value + 2 * given[..., None], held).diagonal(axis1=-2, axis2=-1)
        scales = np.sqrt(variances / value.diagonal(axis1=-2, axis2=-1))
        value = value * (scales[..., None] * scales[..., None, :]) * np.where(np.eye(size), 1, 1 / (2 * size))
    return np.where(is_free, value, held)
