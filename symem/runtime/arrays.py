"""Sums of products, gathers and scatters. Rows lie on the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.layout import Array, PastLimit
from symem.runtime.replaceable import replaceable

Shape = tuple[int, ...]
SMALL_CONTRACTION = 4096  # products; below this, planning costs more than it saves
PRODUCTS_A_WRITE = 32
MOST_JOINT_STATES = 1 << 16
SLAB_CELLS = 40_000  # numbers that fit the processor's cache


def contract(subscripts: str, *arrays: Array) -> Array:
    """`np.einsum`, taken two arrays at a time and through matrix products."""
    operands = list(arrays)
    for places, operation in contraction_steps(subscripts, tuple([array.shape for array in arrays])):
        operands.append(operation(*[operands.pop(place) for place in places]))
    return operands[0]


def contract_repeated(subscripts: str, *arrays: Array) -> Array:
    """`contract`, where a view that repeats one line counts as that line times a vector of ones."""
    inputs, output = subscripts.split("->")
    terms: list[tuple[str, Array]] = []
    for term, array in zip(inputs.split(","), arrays, strict=True):
        repeats = array.ndim > 1 and array.size > SMALL_CONTRACTION and not array.strides[0]
        terms += [(term[0], np.ones(len(array))), (term[1:], array[0])] if repeats else [(term, array)]
    return contract(f"{','.join(term for term, _ in terms)}->{output}", *(array for _, array in terms))


def joined_rows(parts: Sequence[Array]) -> Array:
    """Along the last axis. Views that repeat one line stay such."""
    if parts[0].ndim < 2 or any(part.strides[0] or not part.size for part in parts):
        return np.concatenate(parts, -1)
    line = joined_rows([part[0] for part in parts])
    return np.broadcast_to(line, (len(parts[0]), *line.shape))


@lru_cache(maxsize=1024)
def contraction_steps(subscripts: str, shapes: tuple[Shape, ...]) -> list[tuple[Shape, Callable[..., Array]]]:
    inputs, output = subscripts.split("->")
    terms = inputs.split(",")
    size = dict(zip("".join(terms), sum(shapes, ()), strict=True))
    if len(terms) == 2 and math.prod(size.values()) <= SMALL_CONTRACTION:
        return [((0,) * len(terms), partial(np.einsum, subscripts))]

    def result_of(pair: tuple[int, int]) -> str:
        needed = output + "".join(term for place, term in enumerate(terms) if place not in pair)
        letters = [
            letter for letter in size if letter in needed and letter in terms[pair[0]] + terms[pair[1]]
        ]
        return output if len(terms) == 2 else "".join(sorted(letters, key=lambda letter: size[letter] > 255))

    def cost(pair: tuple[int, int]) -> int:
        """A number that is written out costs as much as many products within a matrix product."""
        products = math.prod(size[letter] for letter in {*terms[pair[0]], *terms[pair[1]]})
        return products + PRODUCTS_A_WRITE * math.prod(map(size.__getitem__, result_of(pair)))

    steps: list[tuple[Shape, Callable[..., Array]]] = []
    for _ in range(len(terms)):  # an index that one array alone has is summed first
        term = terms.pop(0)
        shared = "".join(letter for letter in dict.fromkeys(term) if letter in output + "".join(terms))
        steps.append(((0,), partial(np.einsum, f"{term}->{shared}") if shared != term else np.asarray))
        terms.append(shared)
    steps = steps if terms != inputs.split(",") else []
    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=cost)
        result = result_of(pair)
        steps.append((pair[::-1], pair_product(terms.pop(pair[1]), terms.pop(pair[0]), result, size)))
        terms.append(result)
    return steps


def pair_product(left: str, right: str, result: str, size: dict[str, int]) -> Callable[[Array, Array], Array]:
    if result and result[-1] not in right:
        swapped = pair_product(right, left, result, size)
        return lambda first, second: swapped(second, first)
    inner = [letter for letter in left if letter in right and letter not in result]
    batch, rows, columns = (
        [letter for letter in result if (letter in left, letter in right) == where]
        for where in ((True, True), (True, False), (False, True))
    )
    count, height, depth, width = (
        math.prod(size[letter] for letter in part) for part in (batch, rows, inner, columns)
    )
    is_matrix_product = len(left + right) == len(rows + columns) + 2 * len(batch + inner)
    if (
        not is_matrix_product
        or depth == 1
        or count > height * depth * width
        or (height * width == 1 and batch)
    ):
        return partial(np.einsum, f"{left},{right}->{result}", order="C")
    first_order, second_order = (
        [*map(left.index, batch + rows + inner)],
        [*map(right.index, batch + inner + columns)],
    )
    letters = batch + rows + columns
    shape, order = [size[letter] for letter in letters], [*map(letters.index, result)]

    def multiply(first: Array, second: Array) -> Array:
        first = first.transpose(first_order).reshape(count, height, depth)
        second = second.transpose(second_order).reshape(count, depth, width)
        return (first @ second).reshape(shape).transpose(order)

    return multiply


@replaceable
def quadratic_form(matrix: Array, vector: Array) -> Array:
    """v' M v (*batch, rows), from M (*batch, d, d) and v (*batch, d, rows)."""
    return np.einsum("...aj,...aj->...j", matrix @ vector, vector, order="C")


@replaceable
def weighted_products(weight: Array, vector: Array) -> Array:
    """The sum over the rows of w v v' (*batch, d, d), from w (*batch, rows) and v (*batch, d, rows)."""
    return (weight[..., None, :] * vector) @ vector.mT


@replaceable
def take(array: Array, index: ArrayLike, axis: int) -> Array:
    """An index can leave its axis only where a guard discards the result, so it is clipped."""
    if array.shape[axis] == 1 and array.size * np.size(index) > SLAB_CELLS:  # as with a single sequence
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        return np.broadcast_to(
            array.reshape(before + (1,) * np.ndim(index) + after), before + np.shape(index) + after
        )
    return array.take(np.asarray(index, np.intp), axis, mode="clip")


def gather(array: Array, *indices: ArrayLike) -> Array:
    """`array[indices]`, clipped as in `take`."""
    return take(array.ravel(), flat_places(indices, array.shape), 0)


def pick(place: ArrayLike, *options: ArrayLike) -> Array:
    return np.select([np.equal(place, number) for number in range(len(options))], options)


def added_less_rounding(score: Array, *parts: ArrayLike) -> Array:
    """The least that the sum can be. Far out in a tail, huge parts cancel to noise that looks like a peak."""
    score = added(score, *parts)
    for part in parts:
        score -= 1e-15 * np.abs(part)
    return score


def side_by_side(*items: ArrayLike) -> Array:
    """Along a new first axis."""
    return np.array(np.broadcast_arrays(*items))


def flat_places(indices: Sequence[ArrayLike], shape: Shape) -> Array:
    places = None
    for index, size in zip(indices, shape, strict=True):
        own = np.minimum(np.maximum(np.asarray(index, np.intp), 0), size - 1)
        places = own if places is None else places * size + own
    return np.zeros((), np.intp) if places is None else places


def scatter_add(values: ArrayLike, indices: Sequence[Array], shape: Shape) -> Array:
    """Sum `values` (*lead, *cells) into (*lead, *shape), each cell at the place that `indices` give it."""
    places = np.asarray(indices[0]) if len(indices) == 1 else flat_places(indices, shape)
    lead = np.shape(values)[: max(np.ndim(values) - places.ndim, 0)]
    lines = spread(values, lead + places.shape).reshape(math.prod(lead), places.size)
    return sums_by_place(lines, places.ravel(), math.prod(shape)).reshape(lead + shape)


def scatter_products(left: Array, right: Array, indices: Sequence[Array], shape: Shape) -> Array:
    """`scatter_add` of the products (a, b, n) of left (a, n) and right (b, n), without storing them."""
    size = math.prod(shape)
    if len(left) * right.size < SMALL_CONTRACTION * size:
        return scatter_add(left[:, None] * right, indices, shape)
    places = flat_places(indices, shape)
    if (places[1:] < places[:-1]).any():
        order = np.argsort(places, kind="stable")
        places, left, right = places[order], left.take(order, 1), right.take(order, 1)
    sums = np.empty((size, len(left), len(right)))
    for place, (start, stop) in enumerate(pairwise(np.searchsorted(places, np.arange(size + 1)).tolist())):
        np.matmul(left[:, start:stop], right[:, start:stop].T, out=sums[place])
    return sums.transpose(1, 2, 0).reshape(len(left), len(right), *shape)


@replaceable
def sums_by_place(values: Array, places: Array, size: int) -> Array:
    """(lines, size), from `values` (lines, n) and `places` (n,), which are clipped."""
    places = flat_places([places], (size,))
    if len(values) == 1:
        return np.bincount(places, values[0], size)[None]
    cells = np.add.outer(size * np.arange(len(values)), places)
    return np.bincount(cells.ravel(), values.ravel(), len(values) * size).reshape(len(values), size)


def row_slabs(rows: int, cells: int) -> list[slice]:
    """Cut `rows` rows of `cells` numbers each into runs that fit the cache."""
    size = max(SLAB_CELLS // max(cells, 1), 16)
    return [slice(start, start + size) for start in range(0, rows, size)]


def narrowed(codes: Array, count: int) -> Array:
    """Codes below `count` in few bytes, only to be read: arithmetic on them would wrap round."""
    fitting = (dtype for dtype in (np.uint8, np.uint16, np.int32) if count - 1 <= np.iinfo(dtype).max)
    return codes.astype(next(fitting, codes.dtype), copy=False)


def is_sparse(array: object) -> bool:
    """Without importing SciPy's sparse arrays, which few models need."""
    return hasattr(array, "tocsr")


def as_dense(array: Any) -> Array:
    return array.toarray() if is_sparse(array) else array


def has_fractions(values: Array) -> bool:
    values = np.atleast_1d(values)
    runs = row_slabs(len(values), math.prod(values.shape[1:])) if values.dtype.kind == "f" else []
    return any((np.floor(values[run]) < values[run]).any() for run in runs)


@replaceable
def rows_last(array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(*range(1, array.ndim), 0))


def spread(array: ArrayLike, shape: Shape) -> Array:
    array = np.asarray(array)
    if array.shape == shape:
        return array
    if math.prod(shape) > SMALL_CONTRACTION:
        return np.broadcast_to(array, shape)
    full = np.empty(shape, array.dtype)  # a small copy is made sooner than a view
    full[...] = array
    return full


def added(score: Array, *parts: ArrayLike) -> Array:
    """Adds in place."""
    for part in parts:
        score += part
    return score


def merge_axes(array: ArrayLike, *shapes: Shape) -> Array:
    """Each run of leading axes, whose full sizes `shapes` give, as one axis."""
    full = sum(shapes, ())
    rest = np.shape(array)[len(full) :]
    return spread(array, full + rest).reshape(*map(math.prod, shapes), *rest)


def split_axes(array: Array, batch: Shape, *shapes: Shape) -> Array:
    """The inverse of `merge_axes`, at the full size of the batch."""
    return spread(array, (*map(math.prod, shapes), *batch)).reshape(sum(shapes, ()) + batch)


def joint_states(name: str, size: int, shape: Shape) -> Array:
    """Every value of an array of categories: (states, *shape)."""
    cells = math.prod(shape)
    if cells * math.log(size) > math.log(MOST_JOINT_STATES) + 1e-9:
        raise PastLimit(
            f"The latent {name} has {size}**{cells} joint states, past the limit of {MOST_JOINT_STATES:,}. "
            "Use fewer or smaller latents, or a chain in each row: z[j, t] given only z[j, t-1]."
        )
    return (np.arange(size**cells)[:, None] // size ** np.arange(cells)[::-1] % size).reshape(-1, *shape)
