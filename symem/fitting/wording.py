"""What a fit says of how its search ended."""

from __future__ import annotations

from symem.runtime.em.driver import Result

WAS_EMPTIED = (
    "The climb from --init left a component empty, so the fit went on from the usual starts, "
    "which did better. Its components may be in another order than yours."
)


def some_collapsed(dropped: int, starts: int) -> str:
    return (
        f"{dropped} of {starts} starts collapsed (the likelihood ran off to infinity) "
        f"and {'was' if dropped == 1 else 'were'} dropped."
    )


def ended_creeping(result: Result, n_params: int) -> str:
    return (
        f"With {n_params:,} parameters, the fit ended once 20 iterations gained only "
        f"{result.objective - result.history[-21:][0]:.2g}. The maximum may be many times that higher, "
        "which matters to AIC and BIC. To go on, give --tol 1e-10."
    )


def why_unconverged(result: Result) -> str:
    count = f"{result.n_iter} iteration{'' if result.n_iter == 1 else 's'}"
    if result.outcome == "interrupted":
        return f"The fit was interrupted after {count}, and did not converge. It can serve as --init."
    if result.outcome == "fell":
        return (
            f"The fit did not converge: after {count} an update lowered the objective, so the parameters "
            "before it are returned. A parameter may be running off to the edge of its domain."
        )
    return f"The fit did not converge in {count}. Raise --max-iter, or go on from this fit with --init."
