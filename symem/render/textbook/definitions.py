"""Printed equations as assignments, in an order in which each has what it needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from symem.algebra.nodes import Index, Tensor
from symem.render.formula import (
    FROM_LEAVES,
    FROM_ROOTS,
    ZERO,
    Formula,
    Letter,
    Number,
    Symbol,
    all_of,
    is_op,
    op,
    parts,
    shifted,
)
from symem.render.textbook.expressions import Expressions
from symem.render.textbook.trees import (
    SCALAR,
    axis_of,
    is_index,
    mapped,
    shape_of,
    substituted,
    symbols_in,
    tensor_of,
)
from symem.runtime.layout import names_own_rows

INDENT = "    "


@dataclass(frozen=True)
class Definition:
    """`left(arguments) = right` where the condition holds. `steps`: an index, and its ends or its order."""

    left: Symbol
    right: Formula
    arguments: tuple[Formula, ...] = ()
    condition: Formula | None = None
    steps: tuple[Formula, ...] | None = None

    @property
    def tensor(self) -> Tensor:
        assert isinstance(self.left.meaning, Tensor)
        return self.left.meaning

    @property
    def letters(self) -> list[Symbol]:
        return list(filter(is_index, symbols_in(self.left)))

    @property
    def reads(self) -> set[Tensor | None]:
        return set(map(tensor_of, symbols_in(op("list", self.right, self.condition or ZERO))))


def statements(definitions: Sequence[Definition], code: Expressions) -> list[str]:
    """Quantities that need one another are a recursion, and share one loop over its steps."""
    own: dict[Tensor, list[Definition]] = {}
    for definition in _with_cases_joined(definitions):
        own.setdefault(definition.tensor, []).append(definition)
    needs = {tensor: {t for each in own[tensor] for t in each.reads if t in own} for tensor in own}
    for _ in own:
        needs = {tensor: direct.union(*(needs[t] for t in direct)) for tensor, direct in needs.items()}
    lines: list[str] = []
    while own:
        cycles = (
            [t for t in own if t == tensor or tensor in needs[t] and t in needs[tensor]] for tensor in own
        )
        ready = next(cycle for cycle in cycles if needs[cycle[0]].intersection(own) <= set(cycle))
        group = [each for each in _with_cases_joined(definitions) if each.tensor in ready]
        if ready[0] in needs[ready[0]]:
            lefts = [own[tensor][0].left for tensor in ready]
            if group[0].arguments:
                lines += _recursion_at_each_value(group, lefts, code)
            else:
                lines += [*(_allocation(left, code) for left in lefts), *_recursion(group, code)]
        else:
            lines += _function(group, code) if group[0].arguments else _array(group, code)
        own = {tensor: own[tensor] for tensor in own if tensor not in ready}
    return lines


def _with_cases_joined(definitions: Sequence[Definition]) -> list[Definition]:
    """The lines of one left side leave no case out, so the last needs no condition."""
    joined: dict[object, Definition] = {}
    for each in reversed(definitions):
        later = joined.pop((each.left, each.steps), None)
        right = op("if", each.right, each.condition, later.right) if later and each.condition else each.right
        joined[each.left, each.steps] = replace(each, right=right, condition=None)
    return list(reversed(joined.values()))


def _allocation(left: Symbol, code: Expressions) -> str:
    tensor = tensor_of(left)
    assert tensor is not None
    sizes = code.dimensions(tensor.shape)
    is_logged = tensor in code.notation.densities
    empty = (
        "{}"
        if tensor.role == "points"
        else f"np.full({sizes}, -np.inf)"
        if is_logged
        else f"np.zeros({sizes})"
    )
    return f"{code.name(left)} = {empty}"


def loop(letters: Sequence[Symbol], body: Sequence[str], code: Expressions) -> list[str]:
    if not letters:
        return list(body)
    sizes = ", ".join(code.size(axis_of(letter)) for letter in letters)
    values = f"range({sizes})" if len(letters) == 1 else f"np.ndindex({sizes})"
    return [f"for {', '.join(map(code, letters))} in {values}:", *(INDENT + line for line in body)]


def _assignments(group: Sequence[Definition], code: Expressions, *bound: Formula) -> list[str]:
    """Neighbours with the same letters share a loop."""
    runs: list[tuple[list[Symbol], list[str]]] = []
    for each in group:
        letters = [letter for letter in each.letters if letter not in bound]
        if not runs or runs[-1][0] != letters:
            runs.append((letters, []))
        runs[-1][1].append(f"{code(each.left)} = {code(each.right)}")
    return [line for letters, body in runs for line in loop(letters, body, code)]


def _array(group: Sequence[Definition], code: Expressions) -> list[str]:
    first = group[0]
    left, right = first.left, first.right
    if any(each.steps for each in group):
        return [_allocation(left, code), *_recursion(group, code)]
    if len(group) == 1 and (shape_of(left) == SCALAR) == (shape_of(right) == SCALAR):
        if not left.subscripts:
            return [f"{code(left)} = {code(right)}"]
        if len(left.subscripts) == 1 and is_index(left.subscripts[0]):
            items = code(op("vector", right, left.subscripts[0]))
            return [f"{code.name(left)} = {items if first.tensor.role == 'points' else f'np.array({items})'}"]
        is_diagonal = len(first.letters) == 1 and left.subscripts == 2 * tuple(first.letters)
        if is_diagonal and not left.bold and first.tensor not in code.notation.densities:
            return [f"{code.name(left)} = np.diag({code(op('vector', right, left.subscripts[0]))})"]
    return [_allocation(left, code), *_assignments(group, code) * bool(left.subscripts)]


def _function(group: Sequence[Definition], code: Expressions) -> list[str]:
    first = group[0]
    letters = [
        next(filter(is_index, column), Symbol(Letter(f"case{at}"), Index(0, 0)))
        for at, column in enumerate(zip(*(each.left.subscripts for each in group), strict=True))
    ]
    body = None
    for each in reversed(group):
        pairs = list(zip(each.left.subscripts, letters, strict=True))
        right = substituted(each.right, {own: letter for own, letter in pairs if is_index(own)})
        cases = [op("=", letter, own) for own, letter in pairs if not is_index(own)]
        body = op("if", right, all_of(cases), body) if body and cases else right
    assert body is not None
    arguments = ", ".join(map(code, (*letters, *first.arguments)))
    head = [*["@remembered"] * (first.tensor.role == "points"), f"def {code.name(first.left)}({arguments}):"]
    return [*head, f"{INDENT}return {code(body)}"]


def _recursion_at_each_value(
    group: Sequence[Definition], lefts: Sequence[Symbol], code: Expressions
) -> list[str]:
    """Its quantities are functions of continuous latents. It runs once for each value of those."""
    tensors, arguments = [left.meaning for left in lefts], ", ".join(map(code, group[0].arguments))

    def as_arrays(formula: Formula) -> Formula:
        head = parts(formula, "apply")[0]
        return head if tensor_of(head) in tensors else mapped(formula, as_arrays)

    names, run = (
        [code.name(left) for left in lefts],
        code.names.of(("all", tensors[0]), f"all_{code.name(lefts[0])}"),
    )
    recursion = _recursion([replace(each, right=as_arrays(each.right)) for each in group], code)
    body = [*(_allocation(left, code) for left in lefts), *recursion, f"return [{', '.join(names)}]"]
    lines = ["@remembered", f"def {run}({arguments}):", *(INDENT + line for line in body)]
    for place, name in enumerate(names):
        value = f"{run}(*at[-{len(group[0].arguments)}:])[{place}][at[:-{len(group[0].arguments)}]]"
        lines += [f"def {name}(*at):", f"{INDENT}return {value}"]
    return lines


def _recursion(group: Sequence[Definition], code: Expressions) -> Iterator[str]:
    steps = next(each.steps for each in group if each.steps)
    step, first, last = steps[0], steps[1], steps[-1]
    running = [each for each in group if step in each.letters]
    yield from _assignments([each for each in group if each not in running], code)
    if first in (FROM_LEAVES, FROM_ROOTS):
        read = (symbol for each in group for symbol in symbols_in(each.right))
        parent = next(symbol for symbol in read if (t := tensor_of(symbol)) and names_own_rows(t))
        values = f"roots_first({code.name(parent)})" + "[::-1]" * (first == FROM_LEAVES)
        body = _assignments(running, code, step)
    elif all(each.steps for each in running):
        is_forward = isinstance(first, Number) and (not isinstance(last, Number) or first.value <= last.value)
        values = (
            code.steps(first, last) if is_forward else f"range({code(first)}, {code(shifted(last, -1))}, -1)"
        )
        body = _assignments(running, code, step)
    else:  # some lines hold at the first step too
        values, later = f"range({code.size(axis_of(step))})", [each for each in running if each.steps]
        body = [
            f"if {code(op('≥', step, first))}:",
            *(INDENT + line for line in _assignments(later, code, step)),
        ]
        body += _assignments([each for each in running if not each.steps], code, step)
    yield f"for {code(step)} in {values}:"
    yield from (INDENT + line for line in body)


def aside_of(formula: Formula) -> tuple[Formula, Formula | None, tuple[Formula, ...]]:
    """A printed line's equation, its condition, and the index and the ends or the order of its steps."""
    equation, *asides = parts(formula, "remark")
    for aside in asides:
        if is_op(aside, "phrase"):
            return equation, parts(aside, "phrase")[1], ()
        if is_op(aside, "list"):
            return equation, None, parts(aside, "list")
        if is_op(aside, "="):
            step, values = parts(aside, "=")
            return equation, None, (step, parts(values, "list")[0], parts(values, "list")[-1])
    return equation, None, ()
