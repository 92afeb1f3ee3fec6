"""Runs a loop that `backends.loops` wrote. It is compiled for the types of its arguments."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from itertools import product
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import ArrayLike

from symem.kernels import scalars
from symem.kernels.compiling import Kernel, reads, writes
from symem.kernels.notation import Notation
from symem.kernels.products import Lines, Product, Split, without_products
from symem.kernels.tiling import Tiling
from symem.runtime.arrays import Shape, contract, narrowed
from symem.runtime.layout import Array

FEWEST_COLUMNS = 64  # to vectorise along them, and so read a matrix of data as it lies
MOST_WRITTEN_OUT = 12  # terms of a product of thin matrices, which then stays in registers
PATCH_ROWS, PATCH_CELLS = 256, 1 << 16
FLOAT = np.dtype(float)
CODES = {np.dtype(each) for each in (bool, np.uint8, np.uint16, np.int32, np.int64)}

notation_of = cache(Notation)


def in_one_loop(lines: Lines, *arguments: ArrayLike, **sizes: int) -> list[Array]:
    given = [*map(np.asarray, arguments)]
    if split := without_products(lines):
        every = _sizes_of(notation_of(lines), map(np.shape, given), sizes)
        if max(size for extent, size in every.items() if extent[0] == "k") > MOST_WRITTEN_OUT:
            return _in_patches(notation_of(lines), split, given, every)
    forms = tuple([(array.shape, array.dtype, any(array.strides)) for array in given])
    return _call(lines, forms, tuple(sizes.items()))(given)


def _sizes_of(notation: Notation, shapes: Iterable[Shape], known: Mapping[str, int]) -> dict[str, int]:
    sizes = dict(known)
    for name, shape in zip(notation.arguments, shapes, strict=True):
        for extent, size in zip(notation.extents[name][::-1], shape[::-1], strict=False):
            sizes[extent] = size if sizes.get(extent, 1) == 1 else sizes[extent]
    return sizes


def _in_patches(whole: Notation, split: Split, given: list[Array], sizes: dict[str, int]) -> list[Array]:
    """A few rows and columns at a time, so that what the products read and write stays in the cache."""
    shapes = {name: tuple(sizes[each] for each in own) for name, own in whole.extents.items()}
    given = [np.broadcast_to(own, shapes[name]) for name, own in zip(whole.arguments, given, strict=True)]
    results, places = (
        [np.zeros(shapes[name]) for name in whole.results],
        {e: sizes[e] for e in sizes if e[0] == "e"},
    )
    rows = max(min(sizes["i"], max(PATCH_ROWS, PATCH_CELLS // max(sizes["j"], 1))), 1)
    columns = PATCH_CELLS // rows
    for i, j in product(range(0, sizes["i"], rows), range(0, sizes["j"], columns)):
        cuts = {"i": slice(i, i + rows), "j": slice(j, j + columns)}
        at = {name: tuple(cuts.get(each, slice(None)) for each in own) for name, own in whole.extents.items()}
        parts = [own[at[name]] for name, own in zip(whole.arguments, given, strict=True)]
        for name, total, own in zip(
            whole.results, results, _between_products(whole, split, parts, places), strict=True
        ):
            if name in whole.sums:
                total[at[name]] += own
            else:
                total[at[name]] = own
    return [each[()] for each in results]


def _between_products(
    whole: Notation, split: Split, given: list[Array], sizes: dict[str, int]
) -> list[Array]:
    arrays, rest = dict(zip(whole.arguments, given, strict=True)), notation_of(split.lines)

    def multiply(products: list[Product]) -> None:
        for result, subscripts, operands in products:
            arrays[result] = contract(subscripts, *map(arrays.__getitem__, operands))

    multiply(split.before)
    results = in_one_loop(split.lines, *map(arrays.__getitem__, rest.arguments), **sizes)
    arrays.update(zip(rest.results, results, strict=True))
    multiply(split.after)
    return [arrays[name] for name in whole.results]


def compact(array: Array) -> Array:
    """The same numbers in fewer bytes, where that is easy: a loop waits for memory."""
    array = np.asarray(array)
    low, high = (array.min(), array.max()) if array.size else (0, 1)
    if low == high:
        return np.broadcast_to(low, array.shape)
    return narrowed(array, high + 1) if array.dtype.kind in "iu" and low >= 0 else array


class Call:
    """A loop checks no index but those of `at`, so here every array gets the shape that the loop expects."""

    def __init__(
        self,
        lines: Lines,
        forms: tuple[tuple[Shape, np.dtype, bool], ...],
        given: tuple[tuple[str, int], ...],
    ) -> None:
        notation = notation_of(lines)
        sizes = _sizes_of(notation, (shape for shape, _, _ in forms), dict(given))
        inner = "j" if sizes.get("j", 0) >= FEWEST_COLUMNS else "i"
        shapes = {name: tuple(sizes[each] for each in own) for name, own in notation.extents.items()}
        self.sizes = [sizes[extent] for extent in notation.sizes]
        self.arguments: list[tuple[Shape, list[int] | None, np.dtype]] = []  # no order for a single number
        for name, (_, dtype, differs) in zip(notation.arguments, forms, strict=True):
            is_table = name in notation.looked_up
            order = notation.order(name, inner) if differs or is_table else None
            self.arguments.append(
                (shapes[name], order, dtype if dtype in CODES and order and not is_table else FLOAT)
            )
        self.results = []
        for name in notation.results:
            order = notation.order(name, inner)
            make = np.zeros if name in notation.sums else np.empty
            shape, has_copies = [shapes[name][axis] for axis in order], name in notation.counted
            has_copies &= math.prod(shape) <= scalars.FEW_CELLS
            self.results.append((make, [scalars.COPIES] * has_copies + shape, np.argsort(order).tolist()))
        inner_sizes = (
            [sizes[each] for each in notation.extents[name] if each[0] == "k"] for name in notation.wide
        )
        self.rooms = [math.prod(own) * scalars.TILE for own in inner_sizes]
        places = [extent for extent in notation.sizes if extent[0] == "e"]
        equal: tuple[tuple[str, str | int], ...] = tuple(
            (own, next(each for each in places if sizes[each] == sizes[own])) for own in places
        )
        counts = tuple((own, size) for own, size in sizes.items() if own[0] == "k")
        equal += tuple((own, size) for own, size in counts if places and size <= MOST_WRITTEN_OUT)
        is_thin = "j" in sizes and not places and math.prod(size for _, size in counts) <= MOST_WRITTEN_OUT
        kinds = tuple((dtype, order is not None) for _, order, dtype in self.arguments)
        self.kernel = _kernel(lines, inner, kinds, equal, counts if is_thin else ())

    def __call__(self, given: list[Array]) -> list[Array]:
        flat = []
        for array, (shape, order, dtype) in zip(given, self.arguments, strict=True):
            if order is None:
                array = array.flat[:1]
            else:
                array = (array if array.shape == shape else np.broadcast_to(array, shape)).transpose(order)
            flat.append(np.ascontiguousarray(array, dtype).ravel())
        results = [make(shape) for make, shape, _ in self.results]
        if all(self.sizes):
            self.kernel(
                *flat, *[each.reshape(-1) for each in results], *map(np.empty, self.rooms), *self.sizes
            )
        return [
            (each.sum(0) if each.ndim > len(back) else each).transpose(back)[()]
            for each, (_, _, back) in zip(results, self.results, strict=True)
        ]


_call = lru_cache(maxsize=1024)(Call)


@cache
def _kernel(
    lines: Lines, inner: str, kinds: tuple[tuple[np.dtype, bool], ...], *known: tuple[tuple[str, Any], ...]
) -> Kernel:
    notation = notation_of(lines)
    letters = dict(zip(notation.arguments, (dtype.kind * differs for dtype, differs in kinds), strict=True))
    name = f"loop_{hashlib.sha256(repr((lines, inner, kinds, known)).encode()).hexdigest()[:32]}"
    source, defined = Tiling(notation, inner, letters, *map(dict, known)).source(name), dict[str, Any]()
    exec(compile(source, scalars.__file__, "exec"), vars(scalars), defined)  # Numba's cache needs a file
    arguments = [reads(1, numba.from_dtype(dtype)) for dtype, _ in kinds]
    arguments += [writes(1)] * len(notation.results + notation.wide)
    return Kernel(defined[name], (*arguments, *[types.intp] * len(notation.sizes)))
