"""Runs a loop that `backends.loops` wrote. It is compiled for the types of its arguments."""

import hashlib
import math
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import ArrayLike

from symem.kernels import scalars
from symem.kernels.compiling import Kernel, reads, writes
from symem.kernels.memory import zero_lines
from symem.kernels.notation import Notation
from symem.kernels.products import from_pieces, in_pieces, is_wide, product_of
from symem.kernels.tiling import Tiling
from symem.runtime.arrays import Shape, narrowed
from symem.runtime.layout import Array

FEWEST_COLUMNS = 64  # to vectorise along them, and so read a matrix of data as it lies
MOST_WRITTEN_OUT = 12  # turns of the inner indices, whose numbers then stay in registers
FEWEST_BANDED = 7  # terms of a matrix product
FLOAT = np.dtype(float)
CODES = {np.dtype(each) for each in (bool, np.uint8, np.uint16, np.int32, np.int64)}

Lines = tuple[str, ...]
notation_of = cache(Notation)


def in_one_loop(lines: Lines, *arguments: ArrayLike, **sizes: int) -> list[Array]:
    given = [*map(np.asarray, arguments)]
    forms = tuple([(array.shape, array.dtype, any(array.strides)) for array in given])
    return _call(lines, forms, tuple(sizes.items()))(given)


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
        notation, sizes = notation_of(lines), dict(given)
        for name, (shape, _, _) in zip(notation.arguments, forms, strict=True):
            for extent, size in zip(notation.extents[name][::-1], shape[::-1], strict=False):
                sizes[extent] = size if sizes.get(extent, 1) == 1 else sizes[extent]
        shapes = {name: tuple(sizes[each] for each in own) for name, own in notation.extents.items()}
        places = [extent for extent in notation.sizes if extent[0] == "e"]
        counts = tuple((own, size) for own, size in sizes.items() if own[0] == "k")
        turns = math.prod(size for _, size in counts)
        found = [product_of(line) for line in notation.lines if is_wide(line.target, line.value)]
        products = [*filter(None, found)] if all([*found, *sizes.values(), turns >= FEWEST_BANDED]) else []
        is_thin = "j" in sizes and not (places or products) and turns <= MOST_WRITTEN_OUT
        inner = "j" if sizes.get("j", 0) >= FEWEST_COLUMNS else "i"
        units = {"i": scalars.BAND, "j": scalars.BAND, inner: scalars.SPAN}
        pieces = {name: units[letter] for thin, _ in products for letter, name in thin.items()}

        def order_of(name: str) -> list[int]:
            return notation.order(name, min(notation.extents[name]) if name in pieces else inner)

        self.sizes, self.bands = [sizes[extent] for extent in notation.sizes], len(products)
        self.arguments: list[tuple[Shape, list[int] | None, np.dtype, int]] = []
        for name, (_, dtype, differs) in zip(notation.arguments, forms, strict=True):
            is_table = name in notation.looked_up or name in pieces
            order = order_of(name) if differs or is_table else None  # a single number has none
            dtype = dtype if dtype in CODES and order and not is_table else FLOAT
            self.arguments.append((shapes[name], order, dtype, pieces.get(name, 0)))
        self.results = []
        for name in notation.results:
            order, make = order_of(name), np.zeros if name in notation.sums else np.empty
            own = [shapes[name][axis] for axis in order]
            copies = [scalars.COPIES] * (name in notation.counted and math.prod(own) <= scalars.FEW_CELLS)
            self.results.append((make, copies + own, np.argsort(order).tolist(), pieces.get(name, 0)))
        inner_sizes = (
            [sizes[each] for each in notation.extents[name] if each[0] == "k"] for name in notation.wide
        )
        self.rooms = [math.prod(own) * scalars.TILE for own in inner_sizes]
        equal: tuple[tuple[str, str | int], ...] = tuple(
            (own, next(each for each in places if sizes[each] == sizes[own])) for own in places
        )
        equal += tuple((own, size) for own, size in counts if places and size <= MOST_WRITTEN_OUT)
        kinds = tuple((dtype, order is not None) for _, order, dtype, _ in self.arguments)
        self.kernel = _kernel(lines, inner, kinds, (*pieces,), self.bands, equal, counts if is_thin else ())

    def __call__(self, given: list[Array]) -> list[Array]:
        flat = []
        for array, (shape, order, dtype, unit) in zip(given, self.arguments, strict=True):
            if order is None:
                array = array.flat[:1]
            else:
                array = (array if array.shape == shape else np.broadcast_to(array, shape)).transpose(order)
            flat.append(in_pieces(array, unit) if unit else np.ascontiguousarray(array, dtype).ravel())
        outputs = [
            in_pieces(np.broadcast_to(0.0, shape), unit) if unit else make(math.prod(shape))
            for make, shape, _, unit in self.results
        ]
        bands = [zero_lines(scalars.BAND, scalars.SPAN) for _ in range(self.bands)]
        if all(self.sizes):
            self.kernel(*flat, *outputs, *map(np.empty, self.rooms), *bands, *self.sizes)
        results = []
        for own, (_, sizes, back, unit) in zip(outputs, self.results, strict=True):
            own = from_pieces(own, *sizes) if unit else own.reshape(sizes)
            results.append((own.sum(0) if own.ndim > len(back) else own).transpose(back)[()])
        return results


_call = lru_cache(maxsize=1024)(Call)


@cache
def _kernel(lines: Lines, inner: str, kinds: Any, pieces: Lines, bands: int, *known: Any) -> Kernel:
    notation, (equal, counts) = notation_of(lines), map(dict, known)
    letters = dict(zip(notation.arguments, (dtype.kind * differs for dtype, differs in kinds), strict=True))
    name = f"loop_{hashlib.sha256(repr((lines, inner, kinds, bands, known)).encode()).hexdigest()[:32]}"
    source, defined = Tiling(notation, inner, letters, equal, counts, bands).source(name), dict[str, Any]()
    exec(compile(source, scalars.__file__, "exec"), vars(scalars), defined)  # Numba's cache needs a file
    axes = [3 if own in pieces else 1 for own in notation.arguments + notation.results + notation.wide]
    arguments = [reads(own, numba.from_dtype(dtype)) for own, (dtype, _) in zip(axes, kinds, strict=False)]
    arguments += map(writes, axes[len(kinds) :] + [2] * bands)
    return Kernel(defined[name], (*arguments, *[types.intp] * len(notation.sizes)))
