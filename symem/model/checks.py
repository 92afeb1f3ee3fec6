"""Refuses a spec that would give a wrong fit in silence.

Some faults show in the text. The others show when the spec is run at small sizes on trial values,
so every refusal has a witness.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from symem.errors import SpecError
from symem.language.limits import MAX_CELLS, MAX_UNROLLED
from symem.model.check_cells import check_cells, conditioned_cells
from symem.model.check_domains import check_domains
from symem.model.check_normalisation import check_normalisation
from symem.model.check_text import check_text
from symem.model.check_trials import Trial, run_trials
from symem.model.declare import Declarations
from symem.model.interpret_expressions import TooLong
from symem.model.interpret_program import Program
from symem.model.interpret_worlds import LONGEST_REACH, SMALL, least_sizes

FEW_STATES = 8


@dataclass(frozen=True)
class Findings:
    conditioned: tuple[str, ...] = ()  # sentences about data that no statement reaches
    pinned: dict[str, int] = field(
        default_factory=dict
    )  # sizes that make the spec faulty above their default


@np.errstate(all="ignore")
def check_spec(declarations: Declarations) -> Findings:
    """Raise a SpecError for the first fault. Names and shapes are taken to be sound."""
    program = Program(declarations)
    check_text(program)
    try:
        trials, pinned = _sound_trials(program)
        check_normalisation(program, trials)
    except TooLong:
        raise SpecError(
            f"the spec is too large to check: the limits are {MAX_UNROLLED:,} turns of its loops "
            f"and {MAX_CELLS:,} elements when its named sizes are small",
            "name each large size, as in size d = 1000, or nest fewer loops",
            None,
        ) from None
    return Findings(conditioned_cells(program, trials), pinned)


def _sound_trials(program: Program) -> tuple[list[Trial], dict[str, int]]:
    """The spec should hold at any size. Failing that, it may hold at the defaults, which it then pins."""
    sizes = {name: max(size, SMALL) for name, size in least_sizes(program, with_conditions=True).items()}
    defaults = {
        name: size for name, size in program.declarations.sizes.items() if size and size <= LONGEST_REACH
    }
    for variable in program.variables.values():
        name = str(variable.domain.size)
        if variable.domain.finite and defaults.get(name, FEW_STATES) < FEW_STATES:
            sizes[name] = max(sizes[name], defaults[name] + 1)
    outcome = _attempt(program, sizes)
    if not isinstance(outcome, SpecError):
        return outcome, {}
    if not defaults or isinstance(trials := _attempt(program, sizes | defaults), SpecError):
        raise outcome
    return trials, {
        name: size
        for name, size in defaults.items()
        if isinstance(_attempt(program, sizes | defaults | {name: size + 1}), SpecError)
    }


def _attempt(program: Program, sizes: dict[str, int]) -> list[Trial] | SpecError:
    try:
        trials = run_trials(program, sizes)
        check_cells(program, trials)
        check_domains(program, trials)
    except SpecError as error:
        return error
    return trials
