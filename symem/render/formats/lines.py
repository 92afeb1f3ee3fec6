"""Breaking displayed formulas into aligned lines that fit their medium."""

from __future__ import annotations

from itertools import accumulate
from math import inf
from typing import NamedTuple

from symem.render.formats.boxes import Fence, Gap, Glyph, Medium, Row
from symem.render.formats.layout import Layout
from symem.render.formats.rows import AT_RELATION
from symem.render.formula import RELATIONS, Formula, Op, parts
from symem.render.outline import Display

INDENT, TIMES = Gap("wide"), Glyph("×", "binary")
WIDEST_LEFT = 0.3  # of a line
LINE_COST, SLACK_COST, BURIED_RELATION_COST, OVERFLOW_COST = 3, 4, 20, 1000


class Line(NamedTuple):
    left: Row  # of the point of alignment
    right: Row
    aside: Row = ()
    number: int = 0  # on the last line of a formula


def set_lines(display: Display, medium: Medium) -> list[Line]:
    """Asides have a column of their own where there is room for one."""
    layout, formulas = Layout(medium), display.formulas
    numbers = display.numbers or (0,) * len(formulas)
    pieces = [parts(formula, "remark") for formula in formulas]
    if len(formulas) > 1 and any(len(piece) > 1 for piece in pieces):
        table = [
            (*_at_relation(main, layout), layout.row(aside[0]) if aside else ()) for main, *aside in pieces
        ]
        if (
            sum(max(map(medium.length, column)) for column in zip(*table, strict=True))
            + medium.measure(INDENT)
            <= medium.width
        ):
            return [Line(*rows, number) for rows, number in zip(table, numbers, strict=True)]
    split = []
    for left, right in (_at_relation(formula, layout) for formula in formulas):
        is_alone = len(formulas) == 1 and medium.length(left + right) <= medium.width
        is_aligned = is_alone or medium.length(left) <= WIDEST_LEFT * medium.width
        split.append((left, right) if is_aligned else ((), left + right))
    room = medium.width - max(medium.length(left) for left, _ in split)
    lines: list[Line] = []
    for (left, right), number in zip(split, numbers, strict=True):
        first, *others = _broken(right, room, medium, bool(left))
        lines.append(Line(left, first))
        lines += [Line((), row if left and _opens_with_relation(row) else (INDENT, *row)) for row in others]
        lines[-1] = lines[-1]._replace(number=number)
    return lines


def _at_relation(formula: Formula, layout: Layout) -> tuple[Row, Row]:
    side = main = parts(formula, "remark")[0]
    while isinstance(side, Op) and side.name in RELATIONS:
        side = side.operands[0]
    left = () if side is main else layout.row(side)
    return left, layout.row(formula)[len(left) :]


def _splits_a_product(row: Row, place: int) -> bool:
    before, gap, after = row[place - 1 : place + 2]
    is_at_a_bracket = (isinstance(before, Fence) and before.opens) or (
        isinstance(after, Fence) and not after.opens
    )
    has_sign = isinstance(after, Glyph) and after.kind in ("binary", "tight", "relation")
    return (
        isinstance(gap, Gap)
        and gap.kind not in ("word", "column", "wide")
        and not has_sign
        and before != Glyph(",", "sign")
        and not is_at_a_bracket
    )


def _opens_with_relation(row: Row) -> bool:
    return isinstance(row[0], Glyph) and row[0].text in RELATIONS


def _broken(row: Row, room: float, medium: Medium, is_aligned: bool) -> list[Row]:
    """The lines of least cost. Each break drops the gap at which it is made."""
    row = row[1:] if isinstance(row[0], Gap) else row
    ends = [0.0, *accumulate(map(medium.measure, row))]
    if ends[-1] <= room:
        return [row]
    costs = {
        place: box.cost for place, box in enumerate(row) if isinstance(box, Gap) and box.cost is not None
    }
    relations = [place for place in costs if is_aligned and row[place] == Gap("none", AT_RELATION)]
    indent = medium.length((INDENT, TIMES))
    best: dict[int, tuple[float, int]] = {-1: (0.0, -1)}  # a break: the cost up to it, and the one before
    for stop, cost in (costs | {len(row): 0}).items():
        choice = (inf, -1)
        for start in reversed(best):
            is_flush = start < 0 or (is_aligned and _opens_with_relation(row[start + 1 : start + 2]))
            length = ends[stop] - ends[start + 1] + (0 if is_flush else indent)
            if length > room and choice[0] < inf:
                break
            badness = OVERFLOW_COST if length > room else SLACK_COST * (1 - length / room) ** 2
            badness += BURIED_RELATION_COST * (not is_flush and any(start < r < stop for r in relations))
            choice = min(choice, (best[start][0] + cost + LINE_COST + badness, start))
        best[stop] = choice
    lines, stop = [], len(row)
    while stop >= 0:
        start = best[stop][1]
        lines.append((*[TIMES] * (start > 0 and _splits_a_product(row, start)), *row[start + 1 : stop]))
        stop = start
    return [line for line in reversed(lines) if line]
