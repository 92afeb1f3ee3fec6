"""Arguments, fixed values and latents stay in their domains."""

from __future__ import annotations

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.model.check_text import bounding_arguments
from symem.model.check_trials import CALM, Trial
from symem.model.interpret_densities import ROUNDING, lies_in
from symem.model.interpret_expressions import Value, is_symmetric
from symem.model.interpret_program import Law, Program
from symem.model.interpret_statements import Drawn, Run
from symem.runtime.axes import extent
from symem.runtime.layout import Domain

# For each kind of domain: what an argument must do, and how to make sure that it does.
NEEDS = {
    "real": (
        "be a finite number",
        "keep divisors, logarithms and roots in range, by declaring their parts positive",
    ),
    "positive": ("be positive", "declare its parts positive, or wrap it in exp(...)"),
    "nonnegative": ("not be negative", "declare its parts positive, or wrap it in exp(...)"),
    "probability": ("lie between 0 and 1", "declare it a probability, or wrap it in sigmoid(...)"),
    "interval": ("lie in its interval", "declare it with the same interval"),
    "binary": ("be 0 or 1", "declare it binary"),
    "count": ("be a count", "give a whole number, or data declared as count"),
    "category": ("be a category's code", "declare it as a category of the same size"),
    "simplex": (
        "be a simplex, with entries that are not negative and sum to 1",
        "declare it as simplex(K), wrap it in softmax(...), or correct the list",
    ),
    "ordered": ("be increasing", "declare it as ordered(K - 1), or correct the list"),
    "unit_product": ("be positive, with a product of 1", "declare it as unit_product(d)"),
    "orthogonal": ("be orthogonal", "declare it as orthogonal(d)"),
    "correlation": ("be positive definite, with ones on its diagonal", "declare it as correlation(d)"),
    "covariance": (
        "be symmetric and positive definite",
        "declare it as covariance(d), or use diag of positive values",
    ),
}


def check_domains(program: Program, trials: list[Trial]) -> None:
    _check_fixes(trials[0].run)
    _check_matrices(program, trials)
    for law in program.laws.values():
        steps = [(trial, step) for trial in trials for step in trial.run.draws if step.statement is law.draw]
        for formal, argument in law.arguments.items():
            if not _rests_on_data(program, argument):
                _check_argument(law, formal, steps)
        if not any(_rests_on_data(program, argument) for argument in bounding_arguments(law)):
            for trial, step in steps[:2]:
                _check_bounds(step)
                _check_latent_domain(trial.run, step)


def _rests_on_data(program: Program, argument: syntax.Expression) -> bool:
    return bool(program.having_role(program.mentions(argument).as_numbers, "data"))


def _check_matrices(program: Program, trials: list[Trial]) -> None:
    for trial in (trial for trial in trials if trial.spread == CALM):
        for call, matrix, is_valid in trial.run.evaluator.matrices:
            (argument,) = call.arguments
            if is_valid or _rests_on_data(program, argument.value) or not np.isfinite(matrix).all():
                continue
            lack = "can fail to be positive definite" if is_symmetric(matrix) else "is not symmetric"
            raise SpecError(
                f"{call.function.name} takes a symmetric positive definite matrix, "
                f"and {argument.span.text} {lack}",
                "declare it as covariance(d), or build it as one, as in W @ W.T + diag(psi)"
                if program.mentions(argument.value).as_numbers
                else f"correct its entries, or write out the value of {call.span.text}",
                argument.span,
            )


def _check_argument(law: Law, formal: str, steps: list[tuple[Trial, Drawn]]) -> None:
    domain = law.formals[formal].domain
    values = [step.density.arguments[formal] for _, step in steps]
    if not values or lies_in(np.array(values), domain):
        return
    for (trial, step), value in zip(steps, values, strict=True):
        strays = not lies_in(value, domain) if trial.spread == CALM else _is_far_outside(value, domain)
        if strays and not trial.is_impossible(step.reads + step.guard):
            argument = law.arguments[formal]
            need, remedy = NEEDS[domain.kind]
            raise SpecError(
                f"the argument {formal} of {law.form.name.name} must {need}, "
                f"and {argument.span.text} can {_witness(value, domain)}",
                remedy,
                argument.span,
            )


def _is_far_outside(value: Value, domain: Domain) -> bool:
    """Outside the domain by more than overflow, underflow or cancellation could explain."""
    if not np.isfinite(value).all():
        return False
    if domain.kind == "covariance":
        return bool(np.linalg.eigvalsh(value).min() < -ROUNDING * np.abs(value).max())
    if domain.kind == "simplex" and abs(value.sum() - 1) > np.sqrt(ROUNDING):
        return True
    return bool(value.min() < domain.low - np.sqrt(ROUNDING) or value.max() > domain.high + np.sqrt(ROUNDING))


def _witness(value: Value, domain: Domain) -> str:
    if not np.isfinite(value).all():
        return "be undefined"
    if domain.trailing_axes and domain.kind != "simplex":
        return "fail to be"
    if domain.kind == "simplex":
        digits = 3 if abs(value.sum() - 1) > 0.01 else 10
        return f"sum to {value.sum():.{digits}g}" if value.min() >= 0 else f"have the entry {value.min():.3g}"
    return f"be {next(entry for entry in value.flat if not lies_in(entry, domain)):.3g}"


def _check_bounds(step: Drawn) -> None:
    """A support such as `low <= x <= high` has room in it."""
    law = step.density.law
    support = law.form.support
    if isinstance(support, syntax.Comparison) and len(support.operands) == 3 and not step.reads:
        low, _, high = (step.density.evaluate(side, step.value) for side in support.operands)
        room = (high - low) * (1 if support.operators[0] in ("<", "<=") else -1)
        if np.any(room <= 0 if law.is_continuous else room < 0):
            cause = f"the support of {law.form.name.name}, {support.span.text}, is empty here"
            raise SpecError(cause, "put the lower end first", law.draw.distribution.span)


def _check_latent_domain(run: Run, step: Drawn) -> None:
    """Mass outside a latent's declared domain would be dropped from the likelihood."""
    density, law = step.density, step.density.law
    domain = law.variable.domain
    if law.variable.role != "latent" or law.form.period or domain.trailing_axes or law.is_point:
        return
    if step.condition and run.cells(step.condition.reads) != step.cells[:1]:
        return  # other values decide what the condition lets through
    if domain.finite:
        outside = [float(extent(domain.size or 1, run.sizes))]
    else:
        ends = ((domain.low, -1), (domain.high, 1))
        outside = [end + side * 1e-6 * (abs(end) or 1) for end, side in ends if np.isfinite(end)]
    for value in outside:
        if density.log(np.full(density.shape, value, dtype=float)[()]) > -np.inf and _is_kept(
            run, step, value
        ):
            raise SpecError(
                f"{law.form.name.name} can give values outside the {domain.kind} domain of {step.name}",
                f"declare {step.name} as {law.form.value.domain.span.text}, or choose another distribution",
                law.draw.target.span,
            )


def _is_kept(run: Run, step: Drawn, value: float) -> bool:
    """Whether the draw's `given`, if it has one, lets that value through."""
    draws = run.changed({step.cells[0]: value}).draws if step.condition else [step]
    return any(
        other.is_kept for other in draws if other.statement is step.statement and other.cells == step.cells
    )


def _check_fixes(run: Run) -> None:
    for step in run.fixes:
        domain, value = run.program.variables[step.name].domain, run.values[step.name]
        if not np.array_equal(value.flat[step.places], step.value) and np.isfinite(step.value).all():
            raise SpecError(
                f"an element of {step.name} is fixed at two values", "keep one", step.statement.span
            )
        if domain.kind == "covariance":
            variances = value.diagonal(axis1=-2, axis2=-1)
            is_valid = np.all(variances > 0) and np.allclose(value, value.mT, rtol=ROUNDING, atol=0)
        else:
            is_valid = lies_in(value, domain)
        if not (is_valid and np.isfinite(step.value).all()):
            cause = f"{step.name} must {NEEDS[domain.kind][0]}, and cannot with these values fixed"
            raise SpecError(cause, "fix values inside its domain", step.statement.span)
