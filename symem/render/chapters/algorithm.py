"""The algorithm in a frame: its start, its two steps and its stopping rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from symem.algebra.nodes import Tensor
from symem.render.chapters.argument import Argument
from symem.render.chapters.m_step import MStep
from symem.render.formula import ZERO, Formula, Op, Symbol, descend, is_op, minus, op, plus, shifted
from symem.render.outline import Algorithm, Block, Display, Paragraph, formulas_in, say

MOST_FRAMED = 200  # parts of formulas, because a frame cannot break across pages


def algorithm(
    m_step: MStep, argument: Argument, posterior: Sequence[Block], results: Sequence[Block]
) -> Algorithm:
    derivation, notation = m_step.derivation, m_step.notation
    params = m_step.names([param for step in derivation.steps for param in step.block.params])
    framed = [block for block in results if isinstance(block, Paragraph | Display)]
    framed *= sum(1 for formula in formulas_in(results) for _ in descend(formula)) <= MOST_FRAMED
    order = ", in this order" * (len(derivation.steps) > 1)
    maximise = (
        say(f"{'M-step. ' * m_step.iterates}Compute {{}}{order}{':' if framed else '.'}", params),
        *framed,
    )
    if not m_step.iterates:
        return Algorithm((maximise,))
    theta, iteration = argument.theta, notation.named("iteration")
    start = say("Choose a start {}, and set {}.", replace(theta, iteration=ZERO), op("=", iteration, ZERO))
    lefts = [
        formula.operands[0]
        for formula in formulas_in(posterior)
        if isinstance(formula, Op) and formula.name == "="
    ]
    needed = list(dict.fromkeys(filter(_is_needed_by_updates, lefts)))
    expect = say(
        "E-step. With the parameters at {}, compute {}.",
        argument.old,
        needed
        or ("the expectations in the updates" if posterior else "the expectation of each sum in the updates"),
    )
    new = replace(theta, iteration=shifted(iteration, 1))
    prior = ", with the log prior added," * bool(derivation.model.of_kind("prior"))
    stop = say(
        f"Stop when the gain {{}}{prior} per observation is below the tolerance, or when {{}} or {{}} "
        "hardly changes. Otherwise add 1 to {} and repeat from step 2.",
        plus(argument.likelihood(new), minus(argument.likelihood(argument.old))),
        theta,
        notation.named("Q"),
        iteration,
    )
    has_e_step = bool(posterior or derivation.expectation.promoted)
    return Algorithm(((start,), *[(expect,)] * has_e_step, maximise, (stop,)))


def _is_needed_by_updates(left: Formula) -> bool:
    is_weight = (
        isinstance(left, Symbol) and isinstance(left.meaning, Tensor) and left.meaning.role == "weight"
    )
    return is_weight or is_op(left, "expect")
