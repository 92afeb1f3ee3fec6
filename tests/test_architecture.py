import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import symem
from symem.language.library import builtin_distributions

PACKAGE = Path(symem.__file__).parent
STAGES = [
    "errors", "storage", "runtime", "language", "algebra", "model", "expectation", "maximization", "render",
    "program", "backends", "posteriors", "codegen", "checking", "pipeline", "compiled",
    "restricted", "data", "keywords", "kernels", "fitting", "simulation", "inference", "scaling",
    "prediction", "pictures", "api", "sklearn", "__init__", "cli", "__main__",
]  # fmt: skip
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def stage_of(path):
    return path.parts[0].removesuffix(".py")


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    backwards = [
        (str(path), name)
        for path, tree in TREES.items()
        for name in imports(tree)
        if name.startswith("symem.") and name.split(".")[1] in STAGES[STAGES.index(stage_of(path)) + 1 :]
    ]
    assert backwards == []


def test_no_imports_run_in_a_circle():
    """Those inside a function or under TYPE_CHECKING count too."""
    modules = {
        ".".join(("symem", *path.with_suffix("").parts)).removesuffix(".__init__"): tree
        for path, tree in TREES.items()
    }
    needs = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(tree)}
        & modules.keys() - {module}
        for module, tree in modules.items()
    }
    assert len(list(TopologicalSorter(needs).static_order())) == len(modules)


def test_every_stage_has_a_place_in_the_order():
    assert {stage_of(path) for path in TREES} == set(STAGES)


@pytest.mark.parametrize(
    "stage",
    [
        "algebra",
        "model",
        "expectation",
        "maximization",
        "program",
        "backends",
        "codegen",
        "checking",
        "runtime",
    ],
)
def test_the_engine_names_no_distribution(stage):
    names = {form.name.name.lower() for form in builtin_distributions()}
    found = {
        (path.as_posix(), node.value)
        for path, tree in TREES.items()
        if stage_of(path) == stage
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if re.sub(r"(?<=.)_(?=.)", "", node.value.lower()) in names
    }
    # The function and the method, and not the distributions.
    assert found <= {("algebra/functions.py", "gamma"), ("runtime/layout.py", "laplace")}
