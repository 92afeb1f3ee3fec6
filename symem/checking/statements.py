"""No statement of a spec may vanish on the way to its derivation."""

from __future__ import annotations

from symem.checking.trial import Trial, own_fault
from symem.expectation.truncation import truncation_of
from symem.maximization.derivation import Derivation
from symem.model.interpret_program import Program
from symem.model.interpreter import statements_reached


def require_every_condition(derivation: Derivation) -> None:
    """Whatever the random rows reach, each condition of a `given` has its trial in the plan."""
    model = derivation.expectation.written
    trials = (node.latents[0] for node in derivation.expectation.plan.nodes if node.is_rejection)
    planned = {condition.span for trial in trials for condition in truncation_of(trial, model)[1]}
    for law in Program(model.declarations).laws.values():
        is_reached = any(law.draw.span == factor.span for factor in model.factors)
        if law.draw.given and is_reached and law.draw.given.span not in planned:
            raise own_fault(f"the derivation has lost the condition on line {law.draw.given.span.line}")


def require_every_statement(trial: Trial) -> None:
    factors = trial.derivation.expectation.written.factors
    for span in statements_reached(trial.declarations, trial.values, trial.sizes):
        if not any(span.contains(factor.span) for factor in factors):
            raise own_fault(f"the derivation has lost the statement on line {span.line}")
