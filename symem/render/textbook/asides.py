"""For the machine check: statements that run the printed formulas which the module itself does without."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from symem.algebra.nodes import Tensor
from symem.render.chapters.sections import Sections
from symem.render.formula import Formula, Symbol, parts
from symem.render.outline import formulas_in
from symem.render.textbook.definitions import Definition, statements
from symem.render.textbook.e_step import Posteriors
from symem.render.textbook.expressions import Expressions
from symem.render.textbook.trees import bare, from_zero, mapped, tensor_of
from symem.runtime.layout import Variable


def scaled_recursions(
    sections: Sections, posteriors: Posteriors, code: Expressions, quantities: Sequence[str]
) -> list[str]:
    """They follow the E-step. The check's `same` compares two lists, and gives the first."""
    formulas = formulas_in(sections.scaling)
    totals = [
        each
        for each in formulas
        if parts(parts(each, "=")[0], "apply")[0] == sections.notation.named("likelihood")
    ]
    definitions = posteriors.defined(each for each in formulas if each not in totals)
    again = [
        name for name in dict.fromkeys(code.name(each.left) for each in definitions) if name in quantities
    ]
    pairs = [(sections.e_step.log_likelihood, parts(each, "=")[1]) for each in totals]
    old, new = ([*again, *(code(posteriors.value(pair[side])) for pair in pairs)] for side in (0, 1))
    kept = code.names.of("#kept", "kept")
    lines = [f"{kept} = [{', '.join(old)}]", *statements(definitions, code)]
    return [*lines, f"[{', '.join([*again, '*_'])}] = same({kept}, [{', '.join(new)}])"] * bool(formulas)


def missing_cells(sections: Sections, code: Expressions) -> Iterator[str]:
    """`init["#gaps"]` takes a name, and a function of the data, a row and two sets of cells.

    That gives the mean and the covariance of the seen cells, and of the gaps. The latents are known.
    """
    for name, latent in sections.model.layout.of_role("latent").items() if sections.gaps else ():
        yield f"{code.names.of(name)} = init['#values'][{name!r}]" + ".astype(int)" * latent.domain.discrete
    for gaps in sections.gaps:
        sides = (parts(_known(each), "=") for each in gaps.definitions)
        yield from statements([Definition(bare(left), from_zero(right)) for left, right in sides], code)
        name = gaps.draw.target.tensor.name
        arguments = ", ".join([code.names.of(name), *(code(bare(each)) for each in (gaps.row, *gaps.sets))])
        moments = ", ".join(code(from_zero(_known(each))) for each in (*gaps.of_the_seen, *gaps.of_the_gaps))
        yield f"init['#gaps']({name!r}, lambda {arguments}: [{moments}])"


def _known(formula: Formula) -> Formula:
    formula = mapped(formula, _known)
    if isinstance(formula, Symbol) and (tensor := tensor_of(formula)) and tensor.role == "latent":
        return replace(formula, meaning=Tensor(Variable(tensor.name, "data", tensor.shape, tensor.domain)))
    return formula
