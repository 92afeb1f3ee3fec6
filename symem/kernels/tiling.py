"""A loop in index notation, as Python for Numba.

It goes over the cells a tile at a time, in stages. Arithmetic is in stages that vectorise, and gathers and
segment sums lie between those.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from symem.kernels.notation import (
    Line,
    Notation,
    accesses,
    extent_of,
    functions_in,
    items_of,
    letters_of,
    name_of,
    parsed,
    written_out,
)
from symem.kernels.products import Product, product_of

TILES_AHEAD = 2
STARTS = {"+=": "0.0", "|=": "LOG_ZERO"}
LONG_FUNCTIONS = {"log", "safe_log", "safe_log1p", "exp", "any_exp", "sigmoid", "softplus"}


@dataclass
class Stage:
    """One loop over a tile, inside loops over `letters`. With None, it takes one cell at a time."""

    letters: frozenset[str] | None
    is_long: bool  # it has one long formula and nothing else, so that the processor overlaps its turns
    before: list[str] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # tiles of offsets, by their code, which vectorises
    lines: list[str] = field(default_factory=list)
    quick: list[str] = field(default_factory=list)  # lines that serve unless they find an `odd` number
    after: list[str] = field(default_factory=list)
    sums: dict[str, list[tuple[str, str]]] = field(default_factory=dict)  # by place: tables, and their gains


class Tiling:
    """`inner` is the index that is vectorised. `kinds` has NumPy's kind of each argument that is an array.

    `equal` replaces sizes by others, or by numbers. `counts` has none of the sizes k, or all: their loops are
    written out. Unless `bands` is 0, it counts the lines that have a k, which are all matrix products.
    """

    def __init__(
        self,
        notation: Notation,
        inner: str,
        kinds: Mapping[str, str],
        equal: Mapping[str, str | int],
        counts: Mapping[str, int],
        bands: int,
    ) -> None:
        self.notation, self.kinds, self.equal = notation, kinds, equal
        self.inner, self.outer = inner, [own for own in "ij" if own in notation.sizes and own != inner]
        self.stages: list[Stage] = []
        self.ready: dict[str, int] = {}  # the first stage that may read each array
        self.start: list[str] = []
        self.entering: list[str] = []  # a tile, before the outer index runs
        self.leaving: list[str] = []
        self.opening: list[str] = []  # a band
        self.closing: list[str] = []
        self.bands: list[str] = []
        for line in notation.lines:
            line = self._with_band(line, product) if bands and (product := product_of(line)) else line
            for each in written_out(line, counts) if counts else [line]:
                is_a_move = not notation.looked_up.isdisjoint(map(name_of, accesses(each.target, each.value)))
                (self._move if is_a_move else self._compute)(each)

    def _with_band(self, line: Line, product: Product) -> Line:
        """What is left of it for the stages is to read or write the band."""
        self.bands.append(own := f"b{len(self.bands)}")
        (thin, code), band, cell = product, f"array_{own}", parsed(f"{own}[i, j]")
        short = f"array_{thin[self.outer[0]]}[first // BAND]"
        long = f"array_{thin[self.inner]}[start // SPAN]"
        if not code:
            self.opening.append(f"add_scores({short}.T, {long}, {band}, False)")
            return Line(line.target, "=", cell)
        self.opening += _inside("if count < SPAN or last < first + BAND:", [f"{band}[:] = 0.0"])
        if self.inner in letters_of(line.target):
            self.closing.append(f"add_scores({short}, {band}, {long}, True)")
        else:
            self.closing.append(f"add_totals({long}, 0, BAND, {band}, {short})")
        return Line(cell, "=", parsed(code))

    def _stage(
        self, letters: Sequence[str] | None, *needs: ast.expr, is_long: bool = False
    ) -> tuple[int, Stage]:
        """The first that loops over those letters, and comes late enough."""
        is_scalar = letters is None or self.notation.only_moves
        key = None if is_scalar else frozenset(own for own in letters or () if own[0] == "k")
        first = max((self.ready.get(name_of(each), 0) for each in accesses(*needs)), default=0)
        for place, stage in enumerate(self.stages):
            if place >= first and stage.letters == key and not (stage.is_long or is_long):
                return place, stage
        self.stages.append(Stage(key, is_long))
        return len(self.stages) - 1, self.stages[-1]

    def _compute(self, line: Line) -> None:
        target, sign, value = line
        name, cell = name_of(target), self._cell(target)
        is_a_total = sign in STARTS and name[0] == "v"
        if is_a_total and name not in self.ready:
            place, stage = self._stage(letters_of(target))
            stage.lines.append(f"{cell} = {STARTS[sign]}")
            self.ready[name] = place + 1
        is_long = not LONG_FUNCTIONS.isdisjoint(functions_in(value))
        place, stage = self._stage(letters_of(target, value), value, *[target] * is_a_total, is_long=is_long)
        code = self._code(value, stage)
        if sign == "+=" and self.inner not in letters_of(target):
            stage.before.append(f"{(total := f'sum{len(stage.after)}')} = 0.0")
            stage.lines.append(f"{total} = add_in_any_order({total}, {code})")
            stage.after.append(f"{cell} += {total}")
        else:
            stage.lines.append(
                f"{cell} = larger({cell}, {code})" if sign == "|=" else f"{cell} {sign} {code}"
            )
        if sign == "=" and isinstance(value, ast.Call) and ast.unparse(value.func) == "safe_log":
            stage.quick = [f"x = {self._code(value.args[0], stage)}", f"{cell} = log(x)", "odd |= is_odd(x)"]
        is_a_matrix = len(set(extents := self.notation.extents.get(name, []))) < len(extents)
        self.ready[name] = max(place + (is_a_total or is_a_matrix), self.ready.get(name, 0))

    def _move(self, line: Line) -> None:
        """A gather or a segment sum."""
        target, _, value = line
        assert isinstance(value, ast.Subscript)
        place, stage = self._stage(None, target, value)
        name, letters = name_of(target), [own for own in letters_of(value) if own[0] == "k"]
        if name[0] == "v":
            lookup = f"one_by_one({name_of(value)}, {self._offset(value, stage)})"
            stage.lines += self._loops(letters, [f"{self._cell(target)} = {lookup}"])
        elif letters:
            stage.lines += self._loops(
                letters, [f"{name}[{self._offset(target, stage)}] += {self._cell(value)}"]
            )
        else:
            stage.sums.setdefault(self._offset(target, stage), []).append((name, self._cell(value)))
        self.ready[name] = place + (not self.notation.only_moves)

    def _cell(self, access: ast.Subscript) -> str:
        """A tile on the stack holds a temporary, or a part of an array that the outer index comes back to."""
        name, letters = name_of(access), letters_of(access)
        if name in self.bands:
            return f"{name}[({self.outer[0]} - first) * SPAN + t]"
        plain = f"{name}[{self._offset(access)}]"
        is_revisited = self.outer and letters == [self.inner] and self.kinds.get(name, True)
        if any(own[0] == "k" for own in letters) or not (name[0] == "v" or is_revisited):
            return plain
        tile = "_".join(
            ["tile", name, *(ast.unparse(i) for i in items_of(access) if isinstance(i, ast.Constant))]
        )
        self.start.append(f"{tile} = on_stack()")
        if name[0] != "v":
            self.entering.append(f"{tile}[t] = {plain if name[0] == 'x' else 0.0}")
            self.leaving += [f"{plain} += {tile}[t]"] * (name[0] == "r")
        return f"{tile}[t]"

    def _size(self, extent: str) -> str:
        size = self.equal.get(extent, extent)
        return f"size_{size}" if isinstance(size, str) else str(size)

    def _offset(self, access: ast.Subscript, stage: Stage | None = None) -> str:
        name, items, offset = name_of(access), items_of(access), ""
        looked_up = sum(isinstance(item, ast.Call) for item in items)
        for axis in self.notation.order(name, self.inner) if self.kinds.get(name, True) else ():
            item, extent = items[axis], self.notation.extents[name][axis]
            size, position = self._size(extent), ast.unparse(item)
            looked_up -= isinstance(item, ast.Call)
            if stage and isinstance(item, ast.Call):
                position = self._place(item.args[0], size, stage)
            elif position == self.inner:
                size, position = ("TILE", "t") if name[0] == "v" else (size, "start + t")
            elif name[0] == "v" and extent[0] != "k":
                continue
            offset = f"({offset}) * {size} + {position}" if offset else position
            if stage and isinstance(item, ast.Call) and not looked_up:
                if name in self.notation.counted:
                    cells = " * ".join(map(self._size, self.notation.extents[name]))
                    offset = f"{offset} + (t & COPIES - 1) * ({cells}) * ({cells} <= FEW_CELLS)"
                offset = self._ahead(offset, stage)
        return offset or "0"

    def _ahead(self, offset: str, stage: Stage) -> str:
        """It is worked out for the whole tile before the stage, unless the stage makes a part of it."""
        if _is_made_in(stage, offset):
            return offset
        if offset not in stage.places:
            stage.places[offset] = f"places_{sum(len(each.places) for each in self.stages)}"
            self.start.append(f"{stage.places[offset]} = places_on_stack()")
        return f"{stage.places[offset]}[t]"

    def _place(self, index: ast.expr, size: str, stage: Stage) -> str:
        if isinstance(index, ast.Subscript) and self.kinds.get(name_of(index)) in ("i", "u"):
            return f"clipped(np.int64({name_of(index)}[{self._offset(index)}]), {size})"
        return f"clipped_number({self._code(index, stage)}, {size})"

    def _code(self, value: ast.expr, stage: Stage) -> str:
        """What is the same for the whole tile is read before its loop."""

        def read(access: ast.Subscript) -> ast.expr:
            code = f"np.float64({self._cell(access)})"
            if self.inner in letters_of(access) and self.kinds.get(name_of(access), True):
                return ast.Name(code)
            own = "_".join([name_of(access), *map(ast.unparse, items_of(access)), "here"])
            stage.before.append(f"{own} = {code}")
            return ast.Name(own)

        reader = ast.NodeTransformer()
        vars(reader)["visit_Subscript"] = read
        return ast.unparse(reader.visit(parsed(ast.unparse(value))))

    def _loops(self, letters: Iterable[str], lines: list[str]) -> list[str]:
        for letter in sorted(letters, reverse=True):
            lines = _inside(f"for {letter} in range({self._size(extent_of(letter))}):", lines)
        return lines

    def _stage_lines(self, stage: Stage) -> list[str]:
        loop = _with_segment_sums(stage) if stage.sums else _each_cell(stage.lines)
        if stage.quick:
            loop = ["odd = False", *_each_cell(stage.quick), *_inside("if odd:", loop)]
        places = [line for code, tile in stage.places.items() for line in _each_cell([f"{tile}[t] = {code}"])]
        return self._loops(stage.letters or (), [*dict.fromkeys(stage.before), *places, *loop, *stage.after])

    def _fetches(self, stage: int) -> list[str]:
        """A stage's share of the tiles to come. The processor does not foresee reads in bursts, or rows far
        apart. Asked for all at once, they would hold it up.
        """
        if len(self.stages) == 1 and not self.outer:
            return []
        share = ", ".join(f"{own} * TILE // {32 * len(self.stages)} * 32" for own in (stage, stage + 1))
        if self.outer:
            extents, later = ["i", "j"], f"({self.outer[0]} + 1) * size_{self.inner} + start"
        else:
            extents, later = ["i"], f"start + {TILES_AHEAD} * TILE"
        lines = []
        for name in self.notation.arguments + self.notation.results:
            if self.kinds.get(name, True) and sorted(self.notation.extents[name]) == extents:
                fetch = [f"prefetch({name}, {later} + t)"]
                lines += _inside(f"for t in range({share}, in_a_line({name})):", fetch)
        return lines

    def source(self, name: str) -> str:
        notation = self.notation
        arrays = [*notation.arguments, *notation.results, *notation.wide, *self.bands]
        body = [
            line
            for at, stage in enumerate(self.stages)
            for line in self._fetches(at) + self._stage_lines(stage)
        ]
        entering, leaving = (
            [line for each in dict.fromkeys(own) for line in _each_cell([each])]
            for own in (self.entering, self.leaving)
        )
        step, turns = "TILE", self._loops(self.outer, body)
        if self.bands:
            step, size = "SPAN", f"size_{self.outer[0]}"
            turns = _inside(f"for {self.outer[0]} in range(first, last):", body)
            turns = [f"last = min(first + BAND, {size})", *self.opening, *turns, *self.closing]
            turns = _inside(f"for first in range(0, {size}, BAND):", turns)
        body = [f"count = min({step}, size_{self.inner} - start)", *entering, *turns, *leaving]
        lines = [*(f"{own} = pointer_to(array_{own})" for own in arrays), *dict.fromkeys(self.start)]
        lines += _inside(f"for start in range(0, size_{self.inner}, {step}):", body)
        arguments = [*(f"array_{own}" for own in arrays), *(f"size_{own}" for own in notation.sizes)]
        return "\n".join(_inside(f"def {name}({', '.join(arguments)}):", lines))


def _with_segment_sums(stage: Stage) -> list[str]:
    """An addition to a place waits for the one before. So runs of equal places are added up first."""

    def one_at_a_time(place: str) -> list[str]:
        return [f"place = {place}", *(f"{name}[place] += {value}" for name, value in stage.sums[place])]

    together = _each_cell([*stage.lines, *(line for place in stage.sums for line in one_at_a_time(place))])
    tiles = {f"{tile}[t]": tile for tile in stage.places.values()}
    if not tiles.keys() >= stage.sums.keys():
        return together
    tests, apart = {place: f"has_runs({tiles[place]}, count)" for place in stage.sums}, []
    for place, sums in stage.sums.items():
        runs = [f"add_runs({name}, {tiles[place]}, {own.removesuffix('[t]')}, count)" for name, own in sums]
        apart += [*_inside(f"if {tests[place]}:", runs), *_inside("else:", _each_cell(one_at_a_time(place)))]
    apart = [*_each_cell(stage.lines), *apart] if stage.lines else apart
    return [*_inside(f"if {' or '.join(tests.values())}:", apart), *_inside("else:", together)]


def _is_made_in(stage: Stage, code: str) -> bool:
    return any(f"{line.strip().partition('[')[0]}[" in code for line in stage.lines)


def _inside(head: str, lines: Sequence[str]) -> list[str]:
    return [head, *(f"    {line}" for line in lines)]


def _each_cell(lines: Sequence[str]) -> list[str]:
    return _inside("for t in range(count):", lines)
