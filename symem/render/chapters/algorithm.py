"""The algorithm in a frame: its start, the formulas of its two steps, and its stopping rule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from symem.render.chapters.argument import Argument
from symem.render.chapters.m_step import MStep
from symem.render.formula import DOTS, ZERO, Formula, descend, is_op, minus, op, parts, plus, shifted
from symem.render.outline import Algorithm, Block, Display, Paragraph, Reference, say, show


def algorithm(
    m_step: MStep,
    argument: Argument,
    e_step: Sequence[Block],
    results: Sequence[Block],
    likelihood: Formula | None,
    scaled: Sequence[Formula],
) -> Algorithm:
    derivation, notation = m_step.derivation, m_step.notation
    order = ", in this order" * (len(derivation.steps) > 1)
    maximise = (
        say(f"{'M-step. ' * m_step.iterates}Update the parameters{order}:"),
        *(block for block in results if isinstance(block, Paragraph | Display)),
    )
    if not m_step.iterates:
        return Algorithm((maximise,))
    theta, iteration = argument.theta, notation.named("iteration")
    start = say("Choose a start {}, and set {}.", replace(theta, iteration=ZERO), op("=", iteration, ZERO))
    formulas = list(to_compute(e_step))
    what = "" if formulas else " the expectation of each sum in the updates."
    expect: tuple[Paragraph | Display, ...] = (
        say(f"E-step. With the parameters at {{}}, compute{what}", argument.old),
        *formulas,
    )
    asides = (a for display in formulas for each in display.formulas for a in parts(each, "remark")[1:])
    if derivation.model.layout.sequential and any(DOTS in descend(aside) for aside in asides):
        expect += (say("The forward formulas share one loop over the steps, and the backward ones another."),)
    if scaled:
        expect += (
            say(
                "On a long sequence, use the scaled forms {} to {}.",
                Reference(scaled[0]),
                Reference(scaled[-1]),
            ),
        )
    new = replace(theta, iteration=shifted(iteration, 1))
    prior = " plus that of the log prior" * bool(derivation.model.of_kind("prior"))
    stop = say(
        f"Stop when the gain {{}}{', by {},' * bool(likelihood)}{prior} is below the tolerance for each "
        "observation, or when {} or {} hardly changes. Otherwise add 1 to {} and repeat from step 2.",
        plus(argument.likelihood(new), minus(argument.likelihood(argument.old))),
        *([Reference(likelihood)] if likelihood else []),
        theta,
        notation.named("Q"),
        iteration,
    )
    return Algorithm(((start,), *[expect] * bool(e_step), maximise, (stop,)))


def to_compute(blocks: Sequence[Block]) -> Iterator[Display]:
    """The equations, each with just its first and its last side."""
    for display in (block for block in blocks if isinstance(block, Display)):
        formulas = []
        for equation, *aside in (parts(formula, "remark") for formula in display.formulas):
            if is_op(equation, "="):
                short = op("=", parts(equation, "=")[0], parts(equation, "=")[-1])
                formulas.append(op("remark", short, *aside) if aside else short)
        yield from [show(*formulas)] * bool(formulas)
