"""What the information shows, as sentences for a fit's warnings."""

from __future__ import annotations

import numpy as np

from symem.data.wording import element
from symem.inference.information import Findings
from symem.runtime.layout import Array, Arrays, Layout

MOST_NAMED = 8
NOTABLE_RISE = 0.5


def uninformed_warning(marks: Arrays, layout: Layout) -> str:
    kinds = {name: layout.variables[name].domain.kind for name in marks}
    marks = {
        name: np.triu(own) if kinds[name] == "covariance" and not own.all() else own
        for name, own in marks.items()
    }
    its, it = ("its value is", "it") if _count(marks) == 1 else ("their values are", "them")
    return (
        f"The data says nothing of {_named(marks)}: the likelihood of no row depends on {it}, so {its} "
        f"arbitrary and not identifiable. Add rows that bear on {it}, hold {it} fixed (--fix, or a fix "
        "line), or add a prior."
    )


def identification_warnings(found: Findings) -> list[str]:
    """What is wrong with the estimates themselves."""
    warnings = []
    if names := _named(found.running_off):
        warnings.append(
            f"The maximum is at infinity, so {names} {_is(found.running_off)} not identifiable: the "
            "objective keeps rising as the values grow, as it does where the outcomes are separated by the "
            "covariates (separation). Their size says only where the fit stopped. Add a prior, or leave "
            "out what separates them."
        )
    if found.n_flat:
        rank, names = found.n_examined - found.n_flat, _named(found.unidentified)
        trouble = "cannot tell apart" + " the elements of" * (" and " not in names)
        if _count(found.unidentified) <= found.n_flat:
            trouble = "says nothing of"
        warnings.append(
            f"The model is not identifiable here: the data {trouble} {names}. It determines {rank} "
            f"direction{'s' * (rank != 1)} in the parameters, not {found.n_examined}, so other values fit as "
            f"well. Hold {found.n_flat} of these elements fixed (--fix, or a fix line), or add a prior."
        )
    if found.is_saddle:
        warnings.append(
            "The estimate is not a maximum: it lies at a saddle point or on a plateau, and has no standard "
            "errors. Start elsewhere, with components that differ."
        )
    return warnings


def error_warnings(found: Findings) -> list[str]:
    """What someone who reads the standard errors must also know."""
    warnings = []
    if names := _named(found.on_boundary):
        warnings.append(
            f"There is no standard error for {names}, which {_is(found.on_boundary)} on the boundary of the "
            "domain. The others are conditional on that."
        )
    if names := _named(found.tied):
        warnings.append(
            f"The maximum is on a boundary: in some rows, an argument that depends on {names} is at the end "
            "of its domain. The standard errors are conditional on that."
        )
    if names := _named(found.at_kink):
        warnings.append(
            f"The objective is not smooth in {names}, so the information gives no standard error there. "
            "The bootstrap does."
        )
    if found.rise > NOTABLE_RISE and not found.is_saddle:
        warnings.append(
            f"The standard errors are those at the maximum, where the objective is {found.rise:.3g} higher "
            "than at these estimates. Leave out --tol and --max-iter to reach it."
        )
    return warnings


def _count(marks: Arrays) -> int:
    return sum(int(marked.sum()) for marked in marks.values())


def _is(marks: Arrays) -> str:
    return "is" if _count(marks) == 1 else "are"


def _named(marks: Arrays) -> str:
    names = [part for name, marked in marks.items() for part in _parts(name, marked)]
    if len(names) > MOST_NAMED:
        names = [
            name if marked.all() else f"{marked.sum()} of the {marked.size} elements of {name}"
            for name, marked in marks.items()
            if marked.any()
        ]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _parts(name: str, marked: Array, index: tuple[int, ...] = ()) -> list[str]:
    """The largest whole pieces that are marked: B, B[1] or B[1, 0]."""
    if not marked.any():
        return []
    if marked.all():
        return [element(name, index)]
    return [
        part
        for place, piece in enumerate(marked)
        for part in _parts(name, np.asarray(piece), (*index, place))
    ]
