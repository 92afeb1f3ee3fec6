"""The log-likelihood of the observed data, with the latents still inside the logarithm."""

from __future__ import annotations

from symem.algebra.terms import Term
from symem.render.formula import Big, Formula, minus, op, plus
from symem.render.posterior.continuous import integral
from symem.render.posterior.e_step import EStep
from symem.render.posterior.stages import Stage, exponential, is_switch
from symem.render.writing.plain import Range, plain
from symem.render.writing.sums import write_big
from symem.render.writing.writer import Writer


def marginalised(body: Formula, e_step: EStep) -> Formula:
    """`body` with all the latents summed or integrated out."""
    latents = e_step.notation.named("latents")
    is_discrete = all(cell.tensor.domain.discrete for stage in e_step.stages for cell in stage.cells)
    return Big("sum", latents, body) if is_discrete else op("integral", body, latents)


def log_likelihood(e_step: EStep) -> Formula:
    notation, stages = e_step.notation, e_step.seen_stages
    writer = Writer(notation)
    terms: list[Formula] = []
    if (
        len({stage.plates for stage in stages}) == 1
        and stages[0].plates
        and not any(any(s.node.lags) for s in stages)
    ):
        within = writer.binding(*stages[0].plates)
        terms.append(op("log", _of_one_row(e_step, within)))
        for plate in reversed(stages[0].plates):
            terms[0] = write_big(within, "sum", Range(plate), terms[0])
    elif stages:
        joint = [Term(term.body, (*stage.plates, *term.indices)) for stage in stages for term in _own(stage)]
        product = writer.formula(exponential(plain(joint, notation, by_latents=True)))
        terms.append(op("log", marginalised(product, e_step)))
    if e_step.rest:
        terms.append(writer.terms(plain(e_step.rest, notation)))
    for truncation in (each for each in e_step.truncations if each.is_plain):
        chance = op("log", truncation.probability(notation.named("parameters")))
        terms.append(minus(write_big(truncation.writer, "sum", Range(*truncation.plates), chance)))
    return plus(*terms)


def _own(stage: Stage) -> tuple[Term, ...]:
    return stage.named_terms or stage.own_terms


def _of_one_row(e_step: EStep, writer: Writer) -> Formula:
    stages, notation = e_step.seen_stages, e_step.notation
    if len(stages) == 1 and stages[0].node.is_table and is_switch(stages[0].cells[0]):
        (stage,) = stages
        cases = stage.cases(stage.cells)
        if len(cases) > 1:
            return plus(*(writer.formula(exponential(stage.at(states, stage.joint))) for states in cases))
        within = writer.binding(*cases[0].values())
        return write_big(
            within,
            "sum",
            Range(*cases[0].values()),
            within.formula(exponential(stage.at(cases[0], stage.joint))),
        )
    joint = [term for stage in stages for term in _own(stage)]
    formula = writer.formula(exponential(plain(joint, notation, by_latents=True)))
    for cell in (cell for stage in stages for cell in stage.cells):
        formula = integral(formula, cell, writer)
    return formula
