"""The updates of correlation matrices, orthogonal matrices and vectors whose product is 1, in print."""

from __future__ import annotations

import re

from sympy import Expr, S

from symem.algebra.construct import apply, size_value, substitute, total
from symem.algebra.nodes import Element, call, fresh_indices
from symem.maximization.steps import ConstrainedStep
from symem.render.chapters.domains import whole
from symem.render.formula import Formula
from symem.render.outline import Paragraph, say
from symem.render.writing.notation import Notation
from symem.render.writing.plain import summed

Where = tuple[tuple[Element, Expr], ...]
LETTERS = {"cross": "A C B", "scatter": "W S C", "scatters": "W S C", "weights": "c b g"}
# Before the update, and after it. {0} is the parameter, and the others are the symbols that it brings in.
SENTENCES = {
    "with_unit_product": (
        "Each is a power of one entry of {0}. With a product of 1, their sum is best when all are equal:",
        "",
    ),
    "procrustes": (
        "Since {0} is orthogonal, the terms that are quadratic in it are constant. The rest is linear in it:",
        "The columns of {2} and {3} are the left and the right singular vectors of {1}.",
    ),
    "principal_axes": (
        "Since {0} is orthogonal, these are a weighted sum of one quadratic form in each of its columns:",
        "The columns of {3} are the eigenvectors of {1}, placed so that a smaller entry of {2} has a larger "
        "eigenvalue.",
    ),
    "common_axes": (
        "Since {0} is orthogonal, these are a sum of quadratic forms, one in each of its columns.",
        "Jacobi's method does so. It takes two columns of {0} at a time, and turns them by the best angle.",
    ),
    "as_correlation": ("The diagonal of {0} is held at 1, with a Lagrange multiplier for each entry.", ""),
}
VECTORS = {"procrustes": ("U P", "V R"), "principal_axes": ("U E",)}


def symbols(step: ConstrainedStep, notation: Notation) -> list[Element]:
    """Those of the sums, and then the matrices of a decomposition."""
    (cell,) = step.block.elements
    named = [
        (LETTERS[name], own.axes, name == "weights") for name, own in step.sums.items() if name in LETTERS
    ]
    named += [(letters, cell.indices, False) for letters in VECTORS.get(step.solver, ())]
    return [
        notation.invent(
            (cell.tensor, letters), [axis.size for axis in axes], letters, "scalar" if is_scalar else "moment"
        )[axes]
        for letters, axes, is_scalar in named
    ]


def solution(step: ConstrainedStep, notation: Notation) -> tuple[Expr, Expr, Where]:
    """The two sides of the update, or of the equation that it solves, and the symbols that they bring in."""
    (cell,), (first, *others) = step.block.elements, symbols(step, notation)
    sums = {name: summed(own.terms, notation) for name, own in step.sums.items()}
    if step.intercept is not None:
        sums["cross"] -= sums["residuals"] * sums["regressors"] / sums["count"]
    where = tuple(zip([first, *others], [sums[name] for name in sums if name in LETTERS], strict=False))
    last = cell.indices[-1]
    p, q = fresh_indices([last.size] * 2, [*cell.indices, *first.indices])
    if step.solver == "with_unit_product":
        mean = call("exp", total(call("log", substitute(first, {last: p})), p)) ** (1 / size_value(last.size))
        ratio = first / mean if step.rate < 0 else mean / first
        return cell, ratio if abs(step.rate) == 1 else call("group", ratio) ** (1 / abs(step.rate)), where
    if step.solver == "principal_axes":
        return cell, others[1], where
    *batch, row, _ = cell.indices
    if step.solver == "procrustes":
        return cell, total(others[0].tensor[(*batch, row, p)] * others[1].tensor[(*batch, last, p)], p), where
    forms = call("group", first.tensor[(*batch, row, p, q)] - first.tensor[(*batch, last, p, q)])
    return total(cell.tensor[(*batch, p, row)] * forms * cell.tensor[(*batch, q, last)], p, q), S.Zero, where


def sentence(step: ConstrainedStep, notation: Notation, is_after: bool) -> list[Paragraph]:
    own = [] if step.solver == "as_correlation" else symbols(step, notation)
    fillers: list[Formula] = [whole(cell.tensor, notation) for cell in (*step.block.elements, *own)]
    text = SENTENCES[step.solver][is_after]
    if step.intercept is not None and not is_after:
        text = text.replace("The rest is", f"With the best {{{len(fillers)}}} put in, the rest is")
        fillers.append(whole(step.intercept, notation))
    places = [int(place) for place in re.findall(r"\{(\d)\}", text)]
    return [say(re.sub(r"\{\d\}", "{}", text), *(fillers[place] for place in places))] * bool(text)


def constraint_slope(cell: Element, notation: Notation) -> Expr:
    """What ∂Q/∂θ equals at a maximum: Lagrange multipliers times the derivatives of the constraints."""
    kind, (*batch, last) = cell.tensor.domain.kind, cell.indices or (S.Zero,)
    if kind not in ("unit_product", "correlation", "orthogonal"):
        return S.Zero
    shape = cell.tensor.shape if kind == "orthogonal" else cell.tensor.shape[:-1]
    own = notation.invent(
        ("multiplier", cell.tensor),
        shape,
        "Λ Ω" if kind == "orthogonal" else "λ κ ω",
        "moment" if kind == "orthogonal" else "scalar",
    )
    if kind != "orthogonal":
        return own[tuple(batch)] * (1 / cell if kind == "unit_product" else apply("eq", batch[-1], last))
    (p,) = fresh_indices([last.size], cell.indices)
    symmetric = call("group", own[(*batch[:-1], p, last)] + own[(*batch[:-1], last, p)])
    return total(cell.tensor[(*batch, p)] * symmetric, p)
