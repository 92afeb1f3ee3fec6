"""What generated code takes from the runtime: as imports, or as copies so that it needs no symem."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from sys import stdlib_module_names

from symem.backends.loading import LOOPS_HEADING

PACKAGE = "symem.runtime"


@dataclass(frozen=True)
class Definition:
    source: str
    imported: tuple[str, str] | None = None  # for an import: the module, and the name taken from it, if any

    @cached_property
    def uses(self) -> frozenset[str]:
        return names_used(ast.parse(self.source))


def names_used(tree: ast.AST) -> frozenset[str]:
    """The names that code reads, less those that are local to the function that reads them."""
    if isinstance(tree, ast.Name):
        return frozenset([tree.id] if isinstance(tree.ctx, ast.Load) else [])
    used = frozenset().union(*map(names_used, ast.iter_child_nodes(tree)))
    if not isinstance(tree, ast.FunctionDef | ast.Lambda):
        return used
    inner = list(ast.walk(tree))
    stored = {node.id for node in inner if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return used - stored - {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}


@cache
def _runtime_files() -> dict[str, Path]:
    folder = Path(str(files(PACKAGE)))
    paths = [path for path in folder.rglob("*.py") if path.stem != "__init__"]
    paths.sort(key=lambda path: (len(path.parts), path.stem != "layout", path))  # the quickest to import lead
    return {".".join([PACKAGE, *path.relative_to(folder).with_suffix("").parts]): path for path in paths}


@cache
def runtime_namespace() -> dict[str, str]:
    """Every name in the runtime, with the first module that defines or imports it."""
    names: dict[str, str] = {}
    for module in _runtime_files():
        for name, value in vars(import_module(module)).items():
            if name not in names or getattr(value, "__module__", None) == module:
                names[name] = module
    return {name: module for name, module in names.items() if not name.startswith("__")}


def runtime_imports(code: str) -> str:
    homes, taken = runtime_namespace(), dict[str, list[str]]()
    for name in sorted(names_used(ast.parse(code)) & homes.keys()):
        taken.setdefault(homes[name], []).append(name)
    return "\n".join(f"from {module} import {', '.join(names)}" for module, names in sorted(taken.items()))


def standalone(code: str) -> str:
    """The module with copies in place of its imports. They stand between its functions and its constants."""
    code = code.partition(LOOPS_HEADING)[0]
    statements, lines = ast.parse(code).body, code.splitlines(keepends=True)
    imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
    first, last = imports[0].lineno - 1, imports[-1].end_lineno
    constants = next(statement for statement in statements if isinstance(statement, ast.Assign)).lineno - 1
    outside, helpers = _copies([alias.name for statement in imports for alias in statement.names])
    shared = f"# What follows is the same for every model.\n\n\n{helpers}\n\n\n"
    return "".join([*lines[:first], outside, "\n", *lines[last:constants], shared, *lines[constants:]])


@cache
def runtime_definitions() -> dict[str, Definition]:
    """By name, each after those that it needs when the module is loaded."""
    texts = {module: path.read_text(encoding="utf-8") for module, path in _runtime_files().items()}
    trees = {module: ast.parse(text) for module, text in texts.items()}
    needs = {module: [name for name in _imported_by(tree) if name in trees] for module, tree in trees.items()}
    found: dict[str, Definition] = {}
    for module in TopologicalSorter(needs).static_order():
        lines = texts[module].splitlines()
        for node in trees[module].body:
            for name, definition in _defined_by(node, lines).items():
                if found.setdefault(name, definition) != definition:
                    raise RuntimeError(f"the runtime defines {name} twice")
    return found


def _imported_by(tree: ast.Module) -> list[str]:
    return [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom)]


def _defined_by(node: ast.stmt, lines: list[str]) -> dict[str, Definition]:
    if isinstance(node, ast.Import):
        return {a.asname or a.name: Definition(f"import {ast.unparse(a)}", (a.name, "")) for a in node.names}
    if isinstance(node, ast.ImportFrom):
        module = node.module or ""
        outside = not module.startswith((PACKAGE, "__future__"))
        return {a.name: Definition("", (module, a.name)) for a in node.names if outside}
    first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", []))]) - 1
    while first and lines[first - 1].startswith("#"):
        first -= 1
    definition = Definition("\n".join(lines[first : node.end_lineno]))
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name: definition}
    targets = [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return dict.fromkeys(targets, definition)


def _copies(reached: list[str]) -> tuple[str, str]:
    """The imports and the definitions that those names need."""
    definitions = runtime_definitions()
    for name in reached:
        reached += [used for used in definitions[name].uses if used in definitions and used not in reached]
    needed = list(dict.fromkeys(definition for name, definition in definitions.items() if name in reached))
    sources = [definition.source for definition in needed if not definition.imported]
    helpers = sources[0]
    for before, source in pairwise(sources):
        helpers += ("\n\n\n" if "\n" in before + source else "\n") + source
    return _imports([definition for definition in needed if definition.imported]), helpers


def _imports(definitions: list[Definition]) -> str:
    whole = {d.imported[0]: d.source for d in definitions if d.imported and not d.imported[1]}
    taken: dict[str, list[str]] = {}
    for module, name in sorted(d.imported for d in definitions if d.imported and d.imported[1]):
        taken.setdefault(module, []).append(name)
    lines = sorted(whole.items())
    lines += [(module, f"from {module} import {', '.join(names)}") for module, names in taken.items()]
    standard = [line for module, line in lines if module.split(".")[0] in stdlib_module_names]
    others = [line for _, line in lines if line not in standard]
    return "\n\n".join(["from __future__ import annotations", "\n".join(standard), "\n".join(others)])
