"""A routine of an array program as the source of a Python function that a person can read."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from textwrap import indent

from symem.backends.expressions import expression, parsed, placeholder
from symem.backends.names import Names
from symem.program.regions import Assignment, EarlyReturn, Region, Statement, reads
from symem.program.values import Local, Value

LONGEST_INLINED, LONGEST_LINE = 100, 112


@dataclass
class Line:
    targets: tuple[str, ...]
    value: ast.expr | None
    reads: list[str]
    text: str = ""  # in place of a value: a nested function, or a condition
    inline: bool = False
    length: int = 0  # of the value's code


def function_source(routine: Region, summary: str, wanted: Iterable[str]) -> str:
    """Names are chosen last, so that temporaries that vanish use up none. The `wanted` are served first."""
    names, hints, chosen = Names(wanted), {placeholder(own): own.hint for own in _locals(routine)}, {}
    names.avoid({read for read in reads(routine) if isinstance(read, str)})

    def named(match: re.Match[str]) -> str:
        if match[0] in hints and match[0] not in chosen:
            hint = hints[match[0]]
            chosen[match[0]] = names.reserved.pop(hint, "") or names.new(hint)
        return chosen.get(match[0], match[0])

    body = re.sub(r'"[^"]*"|\w+', named, _body(routine))
    docstring = f'"""{summary}\n"""' if "\n" in summary else f'"""{summary}"""'
    return _definition(routine, f"{docstring}\n{body}")


def _locals(region: Region) -> Iterator[Local]:
    defined = (*region.arguments, *(target for each in region.statements for target in each.targets))
    yield from (value.detail for value in defined if isinstance(value.detail, Local))
    for statement in region.statements:
        if isinstance(statement, Region):
            yield from _locals(statement)


def _code(value: Value) -> str:
    return ast.unparse(expression(value)).replace("'", '"')


def _definition(region: Region, body: str) -> str:
    return f"def {_code(region.name)}({', '.join(map(_code, region.arguments))}):\n{indent(body, '    ')}"


def _line(statement: Statement) -> Line:
    targets = tuple(map(_code, statement.targets))
    if isinstance(statement, Assignment):
        value = expression(statement.value)
        names = [node.id for node in ast.walk(value) if isinstance(node, ast.Name)]
        return Line(targets, value, names, inline=statement.inline, length=len(ast.unparse(value)))
    names = [placeholder(read) if isinstance(read, Local) else str(read) for read in reads(statement)]
    if isinstance(statement, EarlyReturn):
        text = f"if {_code(statement.condition)}:\n    return {_code(statement.value)}"
    else:
        text = f"\n{_definition(statement, _body(statement))}\n"
    return Line(targets, None, 2 * names, text)  # twice, so that nothing is written into the text


def _without_relay(lines: list[Line]) -> list[Line]:
    """`return f()`, in place of `a, b = f()` and `return a, b`."""
    if len(lines) < 2 or lines[-2].value is None:
        return lines
    *earlier, last, result = lines
    relayed = last.targets[0] if len(last.targets) == 1 else f"({', '.join(last.targets)})"
    if result.value is None or ast.unparse(result.value) != relayed:
        return lines
    return [*earlier, replace(last, targets=("return",))]


class _Inliner(ast.NodeTransformer):
    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value = name, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.value if node.id == self.name else node


def _written_into(reader: Line, temporary: Line) -> bool:
    (name,) = temporary.targets
    growth = temporary.length - len(name)
    if reader.value is None or temporary.value is None:
        return False
    if growth > max(LONGEST_INLINED - reader.length, 0) and not isinstance(reader.value, ast.Name):
        return False
    reader.value = _Inliner(name, temporary.value).visit(reader.value)
    reader.length += growth
    return True


def _body(region: Region) -> str:
    """The lines, with each temporary that is used once written in place while the line stays short."""
    result = replace(_line(Assignment((), region.result)), targets=("return",))
    lines = _without_relay([*map(_line, region.statements), result])
    uses = Counter(name for line in lines for name in line.reads)
    reader = {name: line for line in lines for name in line.reads}
    written = []
    for line in lines:
        if line.value is None:
            written.append(line.text)
            continue
        if line.inline and uses[line.targets[0]] == 1 and _written_into(reader[line.targets[0]], line):
            continue
        targets = [target if uses[target] else "_" for target in line.targets]
        lead = "return " if line.targets == ("return",) else f"{', '.join(targets)} = " * bool(targets)
        code = _laid_out(line.value, min(LONGEST_INLINED, max(LONGEST_LINE - len(lead), 40))).replace(
            "'", '"'
        )
        is_short_tuple = isinstance(line.value, ast.Tuple) and len(line.value.elts) > 1 and "\n" not in code
        written.append(lead + (code[1:-1] if is_short_tuple and lead == "return " else code))
    return "\n".join(written).replace("\n\n\n", "\n\n").strip("\n")


def laid_out(code: str) -> str:
    return _laid_out(parsed(code))


def _laid_out(value: ast.expr, room: int = LONGEST_INLINED) -> str:
    """A long call, list, tuple or dictionary gets a line for each item."""
    code = ast.unparse(value)
    if len(code) <= room or not isinstance(value, ast.Dict | ast.Call | ast.Tuple | ast.List):
        return code
    start = code[0]
    if isinstance(value, ast.Dict):
        pairs = zip(value.keys, value.values, strict=True)
        items = [f"{ast.unparse(key)}: {_laid_out(item)}" for key, item in pairs if key]
    elif isinstance(value, ast.Call):
        start = f"{ast.unparse(value.func)}("
        items = [*map(_laid_out, value.args), *(f"{k.arg}={_laid_out(k.value)}" for k in value.keywords)]
    else:
        items = [*map(_laid_out, value.elts)]
    return "\n".join([start, *(indent(f"{item},", "    ") for item in items), code[-1]])
