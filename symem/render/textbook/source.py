"""The text of a module: its lines wrapped, and the helpers that it calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from symem.render.textbook.definitions import INDENT

WIDTH, SHORTEST = 110, 30
BREAK = re.compile(r" (?=(?:[-+*/@]|for|if|else|and|or) )|(?<=,) ")


@cache
def helper_sources() -> dict[str, str]:
    """Without their annotations, which a short module does better without."""
    text = Path(__file__).with_name("helpers.py").read_text(encoding="utf-8")  # its imports are slow
    found, lines = {"logsumexp": "logsumexp = np.logaddexp.reduce"}, text.splitlines()
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef):
            source = "\n".join(lines[node.lineno - 1 : node.end_lineno])
            found[node.name] = re.sub(r"(?:: | -> )(?:Any|Function|float|int)(?=[,):]| =)", "", source)
    return found


def free_names(lines: Sequence[str]) -> list[str]:
    """Those that some statements read before they assign them."""
    found: list[str] = []
    assigned: set[str] = set()
    for statement in ast.parse("\n".join(lines)).body:
        nodes = list(ast.walk(statement))
        stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= stored if isinstance(statement, ast.FunctionDef) else set()
        read = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
        found += [name for name in read if name not in assigned | local]
        assigned |= {statement.name} if isinstance(statement, ast.FunctionDef) else stored
    return list(dict.fromkeys(found))


def assembled(preamble: Sequence[str], functions: Sequence[Sequence[str]]) -> str:
    """The helpers come last, so that the derivation is read first."""
    blocks = ["\n".join(piece for line in _spaced(lines) for piece in _wrapped(line)) for lines in functions]
    sources, used = helper_sources(), set[str]()
    while more := (sources.keys() - used) & {*free_names([*blocks, *(sources[name] for name in used)])}:
        used |= more
    blocks += [text for name, text in sources.items() if name in used and name != "logsumexp"]
    modules = [name for name in ("optimize", "special") if name in free_names(blocks)]
    imports = ["import numpy as np", *[f"from scipy import {', '.join(modules)}"] * bool(modules)]
    docstring, *tables = preamble
    constants = [*[sources["logsumexp"]] * ("logsumexp" in used), *tables]
    head = "\n\n".join("\n".join(lines) for lines in ([docstring], imports, constants) if lines)
    return "\n\n\n".join([head, *blocks]) + "\n"


def _spaced(lines: Sequence[str]) -> Iterator[str]:
    """With an empty line round each inner function."""
    is_inside = False
    for before, line in zip(("def ", *lines), lines, strict=False):
        starts = line.startswith((f"{INDENT}def ", f"{INDENT}@"))
        ends = is_inside and not line.startswith(2 * INDENT)
        yield from [""] * (not before.startswith(("def ", f"{INDENT}@")) and (starts or ends))
        is_inside = starts or (is_inside and not ends)
        yield line


def _wrapped(line: str) -> list[str]:
    """Broken where the fewest brackets are open."""
    opening = re.match(r"\s*(?:return |def \w+|[^=]*? = )", line)
    if len(line) <= WIDTH or not opening or " " in "".join(line.split('"')[1::2]):
        return [line]
    indent, start = line[: len(line) - len(line.lstrip())] + INDENT, opening.end()
    depths = {
        found.start(): sum(map(line[: found.start()].count, "(["))
        - sum(map(line[: found.start()].count, ")]"))
        for found in BREAK.finditer(line, start)
    }
    cuts, room = [0], WIDTH - 1
    while len(line) - cuts[-1] > room and (later := [at for at in depths if at > cuts[-1] + SHORTEST]):
        fitting = [at for at in later if at - cuts[-1] <= room] or later[:1]
        cuts.append(min(reversed(fitting), key=lambda at: (depths[at], line[at + 1] in "*/@")))
        room = WIDTH - len(indent) - 1
    first, *others = (line[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True))
    pieces = [first, *(indent + piece.lstrip() for piece in others)]
    if any(depths[at] == 0 for at in cuts[1:]):
        pieces[0], pieces[-1] = f"{first[:start]}({first[start:]}", f"{pieces[-1]})"
    return pieces
