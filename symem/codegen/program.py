"""The text of one function, with each line in the outermost scope that has what it needs.

Depth 0 runs once a call, depth 1 once a block of rows, and deeper scopes inside an integral or a
window. A line of depth 1 that does not vary with the parameters goes to a function of the block alone,
whose results are kept.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from textwrap import indent

from symem.algebra.nodes import Index
from symem.codegen.names import Names, identifier

LONGEST_INLINED, LONGEST_LINE = 100, 112


@dataclass(frozen=True)
class Operand:
    """Code that needs no brackets round it, and the index that each of its axes stands for."""

    code: str
    axes: tuple[Index, ...] = ()
    depth: int = 0
    varies: bool = False


@dataclass
class Line:
    targets: tuple[str, ...]
    value: ast.expr | None
    text: str = ""  # in place of a value: a nested function, or a statement
    reads: frozenset[str] = frozenset()  # by the text
    inline: bool = False
    length: int = 0  # of the value's code

    def names(self) -> list[str]:
        if self.value is None:
            return [*self.reads, *self.reads]  # twice, so that nothing is written into the text
        return [node.id for node in ast.walk(self.value) if isinstance(node, ast.Name)]


@dataclass
class Scope:
    lines: list[Line] = field(default_factory=list)
    result: str = ""


def _parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _reads(text: str) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name))


def tuple_of(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def list_of(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def dict_of(entries: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key!r}: {code}" for key, code in entries.items()) + "}"


class Program:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.scopes = [Scope()]
        self.unvarying: list[Line] = []
        self.hints: dict[str, str] = {}
        self.shown: set[str] = set()  # the placeholders that are sure to stay as names
        self.keeps = True  # False for a function that runs once

    def assign(
        self,
        hints: Sequence[str],
        code: str,
        inputs: Sequence[Operand],
        *,
        inline: bool = False,
        depth: int = 0,
        varies: bool = False,
    ) -> list[Operand]:
        """New names for the value of `code`: the whole of it, or one for each of its parts."""
        depth = max([depth, *(operand.depth for operand in inputs)])
        varies = varies or any(operand.varies for operand in inputs)
        targets = tuple(map(self._placeholder, hints))
        if not inline:
            self.shown.update(targets)
        lines = self.unvarying if depth == 1 and not varies and self.keeps else self.scopes[depth].lines
        lines.append(Line(targets, _parsed(code), inline=inline, length=len(code)))
        return [Operand(target, (), depth, varies) for target in targets]

    def declare(self, hint: str) -> Operand:
        """A name of the outermost scope, for use in an inner function before `initialise` gives its value."""
        return Operand(self._placeholder(hint))

    def initialise(self, declared: Operand, code: str) -> None:
        self.scopes[0].lines.append(Line((declared.code,), _parsed(code), length=len(code)))

    def _placeholder(self, hint: str) -> str:
        """Names are chosen last, so that temporaries that vanish use up none."""
        name = f"{identifier(hint)}_{len(self.hints)}_"
        self.hints[name] = hint
        return name

    def _with_names(self, text: str) -> str:
        names: dict[str, str] = {}
        self.names.avoid(_reads(text).difference(self.hints))

        def settled(match: re.Match[str]) -> str:
            if match[0] in self.hints and match[0] not in names:
                hint = self.hints[match[0]]
                names[match[0]] = self.names.reserved.pop(hint, "") or self.names.new(hint)
            return names.get(match[0], match[0])

        return re.sub(r'"[^"]*"|\w+', settled, text)

    def parts(self, hints: Sequence[str], code: str, varies: bool = False, depth: int = 0) -> list[Operand]:
        """Like `assign`, for code that gives a sequence even where it has one item."""
        return self.assign(hints, f"{code}[0]" if len(hints) == 1 else code, [], depth=depth, varies=varies)

    def open_with(self, statement: str, depth: int = 0) -> None:
        self.scopes[depth].lines.insert(0, Line((), None, statement.replace("'", '"')))

    @contextmanager
    def nested(self, name: str, arguments: str) -> Iterator[Scope]:
        """An inner function. The caller sets the `result` of the scope."""
        self.scopes.append(scope := Scope())
        yield scope
        self.scopes.pop()
        if len(self.scopes) == 1:
            self._keep_unvarying(scope)
        self._define(name, arguments, scope)

    def _define(self, name: str, arguments: str, scope: Scope) -> None:
        text = f"def {name}({arguments}):\n{indent(body_of(scope), '    ')}"
        self.scopes[-1].lines.append(Line((name,), None, f"\n{text}\n", _reads(text)))

    def _keep_unvarying(self, scope: Scope) -> None:
        lines, self.unvarying = self.unvarying, []
        needed = {name for line in _alive(scope) for name in line.names()}
        used = [target for line in lines for target in line.targets if target in needed]
        if used:
            name = self.names.new("from_data")
            self._define(name, "block", Scope(lines, tuple_of(used)))
            call = f"{tuple_of(used) if len(used) == 1 else ', '.join(used)} = block.keep({name})"
            scope.lines.insert(0, Line((), None, call, frozenset([name])))

    def function(self, name: str, arguments: str, summary: str, result: str) -> str:
        self.scopes[0].result = result
        body = self._with_names(body_of(self.scopes[0]))
        docstring = f'"""{summary}\n"""' if "\n" in summary else f'"""{summary}"""'
        return f"def {name}({arguments}):\n{indent(docstring, '    ')}\n{indent(body, '    ')}"


def _alive(scope: Scope) -> list[Line]:
    """The lines that the result needs, ending with the result."""
    lines = [Line(("return",), _parsed(scope.result), length=len(scope.result))]
    needed = set(lines[0].names())
    for line in reversed(scope.lines):
        if not line.targets or needed.intersection(line.targets):
            lines.append(line)
            needed.update(line.names())
    return lines[::-1]


def _without_relay(lines: list[Line]) -> list[Line]:
    """`return f()`, in place of `a, b = f()` and `return a, b`."""
    if len(lines) < 2 or lines[-2].value is None:
        return lines
    *earlier, last, result = lines
    relayed = last.targets[0] if len(last.targets) == 1 else tuple_of(last.targets)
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


def body_of(scope: Scope) -> str:
    """The lines, with each temporary that is used once written in place while the line stays short."""
    lines = _without_relay(_alive(scope))
    reads = [line.names() for line in lines]
    uses = Counter(name for names in reads for name in names)
    reader = {name: line for line, names in zip(lines, reads, strict=True) for name in names}
    written = []
    for line in lines:
        if line.value is None:
            written.append(line.text)
            continue
        if line.inline and uses[line.targets[0]] == 1 and _written_into(reader[line.targets[0]], line):
            continue
        targets = [target if uses[target] else "_" for target in line.targets]
        lead = "return " if line.targets == ("return",) else f"{', '.join(targets)} = "
        code = _laid_out(line.value, min(LONGEST_INLINED, LONGEST_LINE - len(lead))).replace("'", '"')
        is_short_tuple = isinstance(line.value, ast.Tuple) and len(line.value.elts) > 1 and "\n" not in code
        written.append(lead + (code[1:-1] if is_short_tuple and lead == "return " else code))
    return "\n".join(written).replace("\n\n\n", "\n\n").strip("\n")


def laid_out(code: str) -> str:
    return _laid_out(_parsed(code))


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
