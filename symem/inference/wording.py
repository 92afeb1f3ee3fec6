"""What the information shows, as sentences for a fit's warnings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symem.data.wording import element
from symem.fitting.record import FitRecord, labels_along
from symem.inference.information import Findings
from symem.runtime.domains.covariance import least_eigenvalue
from symem.runtime.layout import Array, Arrays, Layout

MOST_NAMED = 8
NOTABLE_RISE = 0.5
NEARLY_SINGULAR = 1e-4  # the least eigenvalue of a correlation matrix


def uninformed_warning(marks: Arrays, fit: FitRecord) -> str:
    layout = fit.model.layout
    kinds = {name: layout.variables[name].domain.kind for name in marks}
    marks = {
        name: np.triu(own) if kinds[name] == "covariance" and not own.all() else own
        for name, own in marks.items()
    }
    names, first = (
        _named(fit, marks),
        next(part for name, own in marks.items() for part in _parts(fit, name, own)),
    )
    names += f" (the first is {first})" * (first not in names)
    its, it = ("its value is", "it") if _count(marks) == 1 else ("their values are", "them")
    return (
        f"The data says nothing of {names}: the likelihood of no row depends on {it}, so {its} "
        f"arbitrary and not identifiable. Hold {it} fixed (--fix, or a fix line), or add a prior."
    )


def identification_warnings(found: Findings, fit: FitRecord) -> list[str]:
    """What is wrong with the estimates themselves."""
    warnings, layout = [], fit.model.layout
    if names := _named(fit, found.running_off):
        example, remedy = "", "hold those elements fixed (--fix, or a fix line)"
        if _may_be_separated(layout):
            example = ", as it does where the covariates separate the outcomes (separation)"
            remedy = "leave out what separates them"
        warnings.append(
            f"The maximum is at infinity, so {names} {_is(found.running_off)} not identifiable: the "
            f"objective keeps rising as the values grow{example}. Their size says only where the fit "
            f"stopped. Add a prior, or {remedy}."
        )
    if found.n_flat:
        rank, names = found.n_examined - found.n_flat, _named(fit, found.unidentified)
        trouble = "cannot tell apart" + " the elements of" * (" and " not in names)
        if _count(found.unidentified) <= found.n_flat:
            trouble = "does not determine"
        warnings.append(
            f"The model is not identifiable here: the data {trouble} {names}. It determines only {rank} "
            f"combination{'s' * (rank != 1)} of the {found.n_examined} free values, so other values fit as "
            f"well. Hold {found.n_flat} of these elements fixed (--fix, or a fix line), or add a prior."
        )
    warnings += [] if _count(found.running_off) else _singular_fit(found, fit)
    if found.is_saddle:
        warnings.append(
            "The estimate is not a maximum: it lies at a saddle point or on a plateau, and has no standard "
            f"errors. Start elsewhere{', with components that differ' * bool(layout.symmetries.labellings)}."
        )
    return warnings


def _singular_fit(found: Findings, fit: FitRecord) -> list[str]:
    """Of a mixed model."""
    layout = fit.model.layout
    if not (layout.joint or layout.group) or any(v.domain.finite for v in layout.of_role("latent").values()):
        return []
    kinds = {name: layout.variables[name].domain.kind for name in found.point}
    zeros = {
        name: marks for name, marks in found.on_boundary.items() if kinds[name] in ("positive", "nonnegative")
    }
    singular: dict[str, Any] = {
        n: marks.any((-2, -1)) for n, marks in found.on_boundary.items() if kinds[n] == "covariance"
    }
    faults = [
        f"{_named(fit, marks)} {_is(marks)} {what}"
        for marks, what in ((zeros, "0"), (singular, "singular"))
        if _count(marks)
    ]
    advice = "The data supports fewer random effects than the model has."
    return [f"The maximum is on a boundary, where {' and '.join(faults)}. {advice}"] * bool(faults)


def _may_be_separated(layout: Layout) -> bool:
    """Whether the model has covariates, and something discrete for them to predict."""
    drawn = [*layout.observed, *layout.of_role("latent")]
    has_covariates = bool(layout.of_role("data").keys() - {*layout.observed, *layout.nested_groups})
    return has_covariates and any(layout.variables[name].domain.discrete for name in drawn)


def noise_warning(fit: FitRecord) -> str:
    layout = fit.model.layout
    cause = "There are no standard errors: rounding hides the curvature"
    for name, values in fit.arrays.items():
        if layout.variables[name].domain.symmetric:
            singular = ~(least_eigenvalue(values) > NEARLY_SINGULAR)
            if singular.any():
                columns = [layout.variables[each].shape[-1:] for each in layout.observed]
                remedy = " Leave out columns that repeat others." * (
                    layout.variables[name].shape[-1:] in columns
                )
                return f"{cause}, because {_named(fit, {name: singular})} is all but singular.{remedy}"
    return f"{cause} of the objective."


def error_warnings(found: Findings, fit: FitRecord, remedy: Callable[[], str]) -> list[str]:
    """What someone who reads the standard errors must also know. `remedy` offers the bootstrap."""
    warnings = []
    has_errors = any(np.any(errors > 0) for errors in found.stderr.values())
    if names := _named(fit, found.on_boundary):
        warnings.append(
            f"There is no standard error for {names}, which {_is(found.on_boundary)} on the boundary of the "
            "domain." + " The others are conditional on that." * has_errors
        )
    if names := _named(fit, found.tied):
        warnings.append(
            f"The maximum is on a boundary: in some rows, an argument that depends on {names} is at the end "
            "of its domain." + " The standard errors are conditional on that." * has_errors
        )
    if names := _named(fit, found.at_kink):
        warnings.append(
            f"The objective is not smooth in {names}, so the information gives no standard error there. "
            f"{remedy()}"
        )
    if found.rise > NOTABLE_RISE and not found.is_saddle:
        warnings.append(
            f"The standard errors are those at the maximum, where the objective is {found.rise:.3g} higher "
            "than at these estimates. To reach it, go on from this fit with --init and default settings."
        )
    return warnings


def _count(marks: Arrays) -> int:
    return sum(int(marked.sum()) for marked in marks.values())


def _is(marks: Arrays) -> str:
    return "is" if _count(marks) == 1 else "are"


def _named(fit: FitRecord, marks: Arrays) -> str:
    names = [part for name, marked in marks.items() for part in _parts(fit, name, marked)]
    if len(names) > MOST_NAMED:
        names = [
            name if marked.all() else f"{marked.sum()} of the {marked.size} elements of {name}"
            for name, marked in marks.items()
            if marked.any()
        ]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _parts(fit: FitRecord, name: str, marked: Array, index: tuple[int, ...] = ()) -> list[str]:
    """The largest whole pieces that are marked: B, B[1] or B[1, 0], with the labels that tables show."""
    if not marked.any():
        return []
    if marked.all():
        labels = [labels_along(fit, name, axis) for axis in range(len(index))]
        return [element(name, [own[at] if own else at for own, at in zip(labels, index, strict=True)])]
    return [
        part
        for place, piece in enumerate(marked)
        for part in _parts(fit, name, np.asarray(piece), (*index, place))
    ]
