"""A derivation as the text of a module, which imports what it needs of the runtime."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files
from string import Template
from textwrap import indent

from symem.backends.bundling import runtime_imports
from symem.codegen.mean_field import routines_of
from symem.maximization.derivation import Derivation
from symem.runtime.layout import Variable


def generate(derivation: Derivation, formulas: Mapping[str, str]) -> str:
    """`formulas` has each parameter's update as plain text, to stand above its code."""
    code = routines_of(derivation).write_fitter({name: _as_text(text) for name, text in formulas.items()})
    template = Template(files("symem.codegen").joinpath("module.template").read_text(encoding="utf-8"))
    return (
        template.substitute(
            spec=indent(_as_text(derivation.model.declarations.spec.source.text.strip()), "    "),
            shapes=indent("\n".join(map(_shape_line, derivation.model.layout.variables.values())), "    "),
            imports=runtime_imports(f"{code.steps}\n{code.wiring}"),
            steps=code.steps,
            wiring=code.wiring,
        )
        + code.loops
    )


def generate_predictor(derivation: Derivation) -> str:
    """A fitter with just `prepare` and `posteriors`, which also describes the cells that a fit leaves out."""
    return routines_of(derivation).write_predictor().bare


def generate_bare(derivation: Derivation) -> str:
    return routines_of(derivation).write_fitter({}).bare


def _as_text(text: str) -> str:
    """Safe inside a docstring."""
    escaped = text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"').expandtabs(4)
    lines = ("".join(c if c.isprintable() else " " for c in line).rstrip() for line in escaped.splitlines())
    plain = "\n".join(lines)
    return f"{plain} " if plain.endswith('"') else plain


def _shape_line(variable: Variable) -> str:
    shape = ", ".join(map(str, variable.shape))
    return f"{variable.role:7}{variable.name}: {f'({shape})' if shape else 'scalar'}, {variable.domain.kind}"
