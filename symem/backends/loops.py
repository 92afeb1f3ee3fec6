"""The second printer: runs of statements as loops in index notation, which `kernels.loops` compiles.

v0[i] = x0[at(x1[i], e0)]       # arguments are x, temporaries v, and results r
v1[i] = x2[i] - v0[i]           # the loop runs over i, and j for the columns of a matrix
r0[()] += v1[i] * v1[i]         # sums over the indices that the left side lacks; `|=` is the maximum
v2[k0_0, i] = x3[k0_0] * v1[i]  # other indices with the same k have the same size
r1[k0_0, at(x1[i], e1)] += v2[k0_0, i]      # `at` clips an index to the size e
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from symem.program.fusion import Fusion, Runs, Shape, Step
from symem.program.passes import keep_what_data_settles
from symem.program.regions import Assignment, Program, Region, Statement, names_in, reads
from symem.program.routine import PAIRS, Routine
from symem.program.values import BLOCK, NONE, Op, Value, mapped, name

# With the functions of `kernels.scalars`. A condition is 0.0 or 1.0.
SCALARS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "divisor": "({} + NEGLIGIBLE)",
    "negative": "(-{})",
    "whole_power": "({} ** {})",
    "sqrt": "np.sqrt({})",
    "abs": "abs({})",
    "floor": "np.floor({})",
    "log": "safe_log({})",
    "log1p": "safe_log1p({})",
    "floored_log": "floored(safe_log({}))",
    "floored_log1p": "floored(safe_log1p({}))",
    "exp": "any_exp({})",
    **{own: f"{own}({{}})" for own in ("sigmoid", "softplus", "finite", "as_positive")},
    "masked": "select({} == 0, 0.0, {})",
    "if": "select({} != 0, {}, {})",
    "only_if": "select({} != 0, {}, np.nan)",
    "require": "select({} != 0, 0.0, LOG_ZERO)",
    **{
        own: f"np.float64({{}} {sign} {{}})"
        for own, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
    },
    "agrees": "np.float64(({0} == {1}) | ({1} != {1}))",
    "not": "np.float64({} == 0)",
    "and": "({} * {})",
    "or": "np.float64({} + {} != 0)",
}
SPREAD = name("spread")  # it gives a view
MOST_INNER = 128  # elements for each cell
LONGER_BLOCKS = 32  # at most, where a loop spares a block its widest arrays
Letters = Sequence[str]


class Loop:
    def __init__(self, fusion: Fusion, run: Sequence[Step], needed: set[object]) -> None:
        self.fusion, self.cells = fusion, run[0].cells
        self.lines: list[str] = []
        self.arguments: dict[tuple[Value, tuple[str, ...]], str] = {}
        self.temporaries: dict[object, str] = {}
        self.results: list[Value] = []
        self.sizes: dict[str, Value] = {}  # of the places of segment sums
        self.kinds: list[object] = []
        self.serials = Counter[str]()
        for step in run:
            self._write(step, needed)

    def statements(self, program: Program) -> list[Assignment]:
        """The call, after those that prepare its arguments."""
        prepared: dict[Value, Assignment] = {}

        def argument(value: Value) -> Value:
            if (view := self.fusion.view_of(value)) is not None:
                return view
            if value.varies or not any(str(axis).startswith(PAIRS) for axis in value.shape):
                return value
            if value not in prepared:
                target = program.local(getattr(value.detail, "hint", "index"), value.depth)
                prepared[value] = Assignment((target,), name("compact")(value))
            return prepared[value].targets[0]

        call = name("in_one_loop")(tuple(self.lines), *(argument(v) for v, _ in self.arguments), **self.sizes)
        result = call[0] if len(self.results) == 1 else call
        return [*prepared.values(), Assignment(tuple(self.results), result.in_pass())]

    def _new(self, kind: str) -> str:
        self.serials[kind] += 1
        return f"{kind}{self.serials[kind] - 1}"

    def _letters(self, shape: Shape) -> list[str]:
        self.kinds += [axis for axis in dict.fromkeys(shape) if axis not in self.kinds]
        return [
            "ij"[self.cells.index(axis)]
            if axis in self.cells
            else f"k{self.kinds.index(axis)}_{shape[:place].count(axis)}"
            for place, axis in enumerate(shape)
        ]

    def _temporary(self, letters: Letters, code: str, sign: str = "=") -> str:
        self.lines.append(f"{_item(own := self._new('v'), letters)} {sign} {code}")
        return own

    def _result(self, target: Value, letters: Letters, code: str, sign: str) -> None:
        self.lines.append(f"{_item(f'r{len(self.results)}', letters)} {sign} {code}")
        self.results.append(target)

    def _argument(self, value: Value, letters: Letters) -> str:
        key = value, tuple(letter.partition("_")[0] for letter in letters)
        return _item(self.arguments.setdefault(key, f"x{len(self.arguments)}"), letters)

    def _scalar(self, value: Value, letters: Letters) -> str:
        if value.op in (Op.LITERAL, Op.FLOAT):
            return f"({float(value.detail)!r})".replace("inf", "np.inf")
        if value.op == Op.ALIGN:
            places = value.detail[0]
            inner = [letters[places.index(own)] for own in range(len(places) - places.count(None))]
            return self._scalar(value.inputs[0], inner)
        if value.op == Op.MAP and value.detail in SCALARS:
            parts = [self._scalar(part, letters) for part in value.inputs]
            if value.detail == "whole_power":
                parts[1] = parts[1].replace(".0)", ")")  # which Numba multiplies out
            return SCALARS[value.detail].format(*parts)
        if value.op == Op.LOCAL and value.detail in self.fusion.inlined:
            return self._scalar(self.fusion.inlined[value.detail], letters)
        if value.op == Op.LOCAL and value.detail in self.temporaries:
            return _item(self.temporaries[value.detail], letters)
        return self._argument(value, letters)

    def _at(self, code: str, size: Value = NONE) -> str:
        extent = self._new("e")
        self.sizes |= {} if size == NONE else {extent: size}
        return f"at({code}, {extent})"

    def _write(self, step: Step, needed: set[object]) -> None:
        value, targets, letters = step.value, step.statement.targets, self._letters(step.space)
        if value.op == Op.SEGMENT_SUM:
            return self._segment_sum(value, targets[0], letters)
        if value.op == Op.CALL:
            made = self._softmax(value.inputs[1], letters)
        elif value.op == Op.GATHER:
            made = [(self._temporary(letters, self._gather(value, letters)), letters)]
        elif value.op == Op.CONTRACT:
            spelt, result = value.detail.split("->")
            own = dict(zip(dict.fromkeys(spelt.replace(",", "")), letters, strict=True))
            terms = zip(value.inputs, spelt.split(","), strict=True)
            code = " * ".join(self._scalar(part, [own[each] for each in term]) for part, term in terms)
            kept = [own[each] for each in result]
            if not step.keeps_cells:
                return self._result(targets[0], kept, code, "+=")
            made = [(self._temporary(kept, code, "+=" if len(kept) < len(letters) else "="), kept)]
        else:
            made = [(self._temporary(letters, self._scalar(value, letters)), letters)]
        for target, (temporary, own_letters) in zip(targets, made, strict=True):
            self.temporaries[target.detail] = temporary
            if target.detail in needed:
                self._result(target, own_letters, _item(temporary, own_letters), "=")
        return None

    def _gather(self, value: Value, letters: Letters) -> str:
        table, *indices = value.inputs
        if value.detail is None:
            return self._argument(table, [self._place(index, letters) for index in indices])
        start, stop = value.detail, value.detail + len(indices[0].shape)
        place = self._at(self._scalar(indices[0], letters[start:stop]))
        return self._argument(table, [*letters[:start], place, *letters[stop:]])

    def _place(self, index: Value, letters: Letters) -> str:
        if (index.op, index.detail) != (Op.MAP, "whole_axis"):
            return self._at(self._scalar(index, letters))
        (aligned,) = index.inputs
        return letters[aligned.detail[0].index(0) if aligned.op == Op.ALIGN else 0]

    def _segment_sum(self, value: Value, target: Value, letters: Letters) -> None:
        values, indices, shape = value.inputs
        cut = len(letters) - len(indices.inputs[0].shape)
        pairs = zip(indices.inputs, shape.inputs, strict=True)
        places = [self._at(self._scalar(index, letters[cut:]), size) for index, size in pairs]
        temporary = self.temporaries.get(values.detail) or self._temporary(
            letters, self._scalar(values, letters)
        )
        self._result(target, [*letters[:cut], *places], _item(temporary, letters), "+=")

    def _softmax(self, score: Value, letters: Letters) -> list[tuple[str, Letters]]:
        rest, code = letters[1:], self._scalar(score, letters)
        peak = _item(self._temporary(rest, code, "|="), rest)
        shares = _item(self._temporary(letters, f"exp({code} - {peak})"), letters)
        total = f"({_item(self._temporary(rest, shares, '+='), rest)} + NEGLIGIBLE)"
        scale = _item(self._temporary(rest, f"1.0 / {total}"), rest)
        log_total = self._temporary(rest, f"{peak} + log({total})")
        return [(self._temporary(letters, f"{shares} * {scale}"), letters), (log_total, rest)]


def _item(array: str, letters: Letters) -> str:
    return f"{array}[{', '.join(letters) or '()'}]"


def in_loops(compiler: Routine, limits: dict[Shape, int]) -> Region | None:
    """The finished routine with loops, if it has any. `limits` gains the sizes up to which they pay."""
    routine, model = compiler.program.regions[0], compiler.model
    statements, unneeded = list(routine.statements), set[Shape]()
    for place, visit in enumerate(statements):
        if isinstance(visit, Region) and visit.keeps:
            fusion = Fusion(visit.statements, model.layout, SCALARS)
            if any(isinstance(each, list) for each in fusion.runs):
                statements[place] = looped = _with_loops(visit, fusion, compiler.program)
                _lower(limits, fusion.runs)
                unneeded |= _widths(visit, model.split_axes) - _widths(looped, model.split_axes)
    if all(map(operator.is_, statements, routine.statements)):
        return None
    narrow = compiler.widest(compiler.widths - unneeded, compiler.other_widths)
    width = name("max")(narrow, mapped("floor_divide", compiler.width(), LONGER_BLOCKS))
    statements = [_with_width(each, width) for each in statements] if unneeded else statements
    return keep_what_data_settles(replace(routine, statements=statements), compiler.program, "for_loops")


def _with_loops(visit: Region, fusion: Fusion, program: Program) -> Region:
    statements, needed = list[Statement](), names_in(visit.result)
    for each in reversed(fusion.runs):
        own = Loop(fusion, each, needed).statements(program) if isinstance(each, list) else [each]
        for statement in reversed(own):
            if not statement.targets or any(target.detail in needed for target in statement.targets):
                statements.insert(0, statement)
                needed |= reads(statement)
    return replace(visit, statements=[_where_it_lies(each, statements, visit.result) for each in statements])


def _where_it_lies(statement: Statement, statements: Sequence[Statement], result: Value) -> Statement:
    """Data that only matrix products read need not be transposed."""
    if (
        not isinstance(statement, Assignment)
        or statement.value.op != Op.ITEM
        or statement.value.inputs[0] != BLOCK
    ):
        return statement
    (target,), (_, own) = statement.targets, statement.value.inputs
    readers = [each for each in statements if target.detail in reads(each)]
    if target.detail in names_in(result) or not all(
        isinstance(each, Assignment) and each.value.op == Op.CONTRACT for each in readers
    ):
        return statement
    return replace(statement, value=BLOCK.method("for_products", own))


def _lower(limits: dict[Shape, int], runs: Runs) -> None:
    for step in (step for run in runs if isinstance(run, list) for step in run if step.others):
        limits[step.others] = MOST_INNER


def _widths(visit: Region, split_axes: Shape) -> set[Shape]:
    """Of the arrays that it computes, but for their rows."""
    stored = (s for s in visit.statements if not (isinstance(s, Assignment) and SPREAD in s.value.inputs))
    shapes = {target.shape for statement in stored for target in statement.targets}
    shapes |= {part.shape for s in visit.statements if isinstance(s, Assignment) for part in s.value.leaves()}
    return {
        tuple(a for a in shape if a not in split_axes) for shape in shapes if set(shape) & set(split_axes)
    }


def _with_width(statement: Statement, width: Value) -> Statement:
    def changed(value: Value) -> Value:
        inputs = [*map(changed, value.inputs)]
        if value.op == Op.CALL and "width" in value.detail:
            inputs[value.detail.index("width") - len(value.detail)] = width
        return replace(value, inputs=tuple(inputs))

    return (
        replace(statement, value=changed(statement.value)) if isinstance(statement, Assignment) else statement
    )
