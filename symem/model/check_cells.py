"""Every index stays on its axis, and every cell has the one distribution that it needs."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import groupby, pairwise

import numpy as np

from symem.errors import SpecError
from symem.model.check_trials import CALM, Trial
from symem.model.interpret_expressions import OutsideAxis
from symem.model.interpret_program import Program
from symem.model.interpret_statements import Cell, Drawn, Run, Step
from symem.runtime.axes import extent
from symem.runtime.layout import Array, names_own_rows

RERUNS = 30  # of one trial, to tell real dependence from a cell that is read to no effect
LISTED_CELLS = 4

Owners = dict[Cell, Drawn]


def check_cells(program: Program, trials: list[Trial]) -> None:
    for trial in trials:
        _check_indices(program, trial)
    owners = [_owners(trial) for trial in trials]
    if any(trial.run.faults for trial in trials):
        return  # statements were cut short, for reasons that only real data can settle
    _check_latents_reached(program, trials)
    for _, family in groupby(zip(trials, owners, strict=True), key=lambda pair: pair[0].data_set):
        _check_branches(program, list(family))
    for trial, drawn in zip(trials, owners, strict=True):
        if trial.spread == CALM:
            _check_cycles(trial.run, drawn)
        if any(program.guards(law.draw) for law in program.laws.values()):
            _check_absent(program, trial, drawn)


def _check_indices(program: Program, trial: Trial) -> None:
    for step in trial.run.faults:
        if not _is_up_to_the_data(program, step.value) and not trial.is_impossible(step.guard + step.reads):
            raise step.value


def _is_up_to_the_data(program: Program, fault: OutsideAxis) -> bool:
    """Counts, and the codes of a category of open size, may well stay inside a table."""
    base = program.variables.get(fault.subscript.base.span.text)
    is_table = base is None or isinstance(base.shape[fault.axis], int)
    for name in program.having_role(program.mentions(fault.index).as_numbers, "data"):
        domain = program.variables[name].domain
        if not domain.finite or (isinstance(domain.size, str) and is_table and fault.place > 0):
            return True
    return False


def _owners(trial: Trial) -> Owners:
    owners: Owners = {}
    for step in trial.run.draws:
        for cell in step.cells:
            first = owners.setdefault(cell, step)
            if first is step or trial.is_impossible(first.guard + step.guard):
                continue
            target = step.density.law.draw.target
            if first.statement is step.statement:
                remedy = "index it by every loop around it, or move the line out of the loop"
            else:
                remedy = f"line {first.statement.span.line} gives it one too: keep one, or use if and else"
            raise SpecError(f"{target.span.text} is given two distributions", remedy, target.span)
    return owners


def _unreached(trials: list[Trial], name: str) -> Array:
    """A mask, in the variable's shape, of the cells that no trial draws."""
    mask = np.ones(trials[0].run.values[name].shape, dtype=bool)
    for step in (step for trial in trials for step in trial.run.draws if step.name == name):
        mask.flat[step.places] = False
    return mask


def _is_guarded(program: Program, name: str) -> bool:
    return any(
        program.guards(law.draw) or program.mentions(law.draw.target).anywhere != {name}
        for law in program.laws.values()
        if law.variable.name == name
    )


def _check_latents_reached(program: Program, trials: list[Trial]) -> None:
    for name in program.having_role(program.variables, "latent"):
        if not _is_guarded(program, name) and (mask := _unreached(trials, name)).any():
            cells = next(_describe(program, name, mask))
            raise SpecError(
                f"the latent {cells} has no distribution",
                f"add a line {cells} ~ ..., or widen the range of its loop",
                program.declarations.spans[name],
            )


def _check_branches(program: Program, family: list[tuple[Trial, Owners]]) -> None:
    """With the data held, the same data cells are drawn whatever the latents are."""
    draws = {cell: step for _, drawn in family for cell, step in drawn.items()}
    for cell, step in draws.items():
        if program.variables[cell[0]].role == "latent":
            continue
        if any(cell not in drawn and not trial.is_impossible(step.guard) for trial, drawn in family):
            target = step.density.law.draw.target
            latents = ", ".join(program.having_role({name for name, _ in step.guard}, "latent"))
            raise SpecError(
                f"{target.span.text} has a distribution for only some values of {latents or 'the variables'}",
                f"add an else branch that gives {target.span.text} a distribution too",
                target.span,
            )


def _check_absent(program: Program, trial: Trial, drawn: Owners) -> None:
    run = trial.run
    uses = (
        (step, cell)
        for step in run.draws + run.observations + run.factors
        for cell in run.cells(
            read for read in step.reads + step.guard if program.variables[read[0]].role == "latent"
        )
        if cell not in drawn
    )
    for _, (step, cell) in zip(range(RERUNS), uses, strict=False):
        if _depends(run, step, cell) and not trial.is_impossible(step.guard):
            raise SpecError(
                f"this line can use the latent {cell[0]} where it has no distribution",
                f"give {cell[0]} one in every branch, or use it only inside the branch that defines it",
                step.statement.span,
            )


def _check_cycles(run: Run, drawn: Owners) -> None:
    parents = {
        cell: dict.fromkeys(run.cells(step.reads + step.guard))
        for cell, step in drawn.items()
        if len(step.cells) < 100
    }
    for _ in range(RERUNS):
        try:
            TopologicalSorter(parents).prepare()
            return
        except CycleError as error:
            cycle = error.args[1]
        idle = next((edge for edge in pairwise(cycle) if not _depends(run, drawn[edge[1]], edge[0])), None)
        if idle is None:
            targets = [drawn[cell].density.law.draw.target for cell in reversed(cycle)]
            chain = ", which depends on ".join(target.span.text for target in targets[1:][:LISTED_CELLS])
            remedy = "let each variable depend only on those drawn before it"
            for parent in filter(names_own_rows, run.program.variables.values()):
                remedy = (
                    f"rows come in any order, so give a root its own line, under if {parent.name}[v] == v"
                )
            raise SpecError(
                f"the distributions form a cycle: {targets[0].span.text} depends on {chain}",
                remedy,
                targets[0].span,
            )
        del parents[idle[1]][idle[0]]


def _depends(run: Run, step: Step, cell: Cell) -> bool:
    """Whether changing a cell changes a step, other than as its target."""
    name, place = cell
    domain = run.program.variables[name].domain
    value = run.values[name].flat[place]
    changed = (value + 1) % extent(domain.size or 1, run.sizes) if domain.finite else value + 1
    before, after = (_inputs(other, step) for other in (run, run.changed({cell: changed})))
    return not np.array_equal(before, after, equal_nan=True)


def _inputs(run: Run, like: Step) -> list[float]:
    if isinstance(like, Drawn):
        twins = (step for step in run.draws if step.statement is like.statement and step.cells == like.cells)
        return [
            number
            for step in twins
            for value in (0, *step.density.arguments.values())
            for number in np.ravel(value)
        ]
    steps = (step for step in run.observations + run.factors if step.statement is like.statement)
    return [number for step in steps for number in np.ravel(step.value)]


def conditioned_cells(program: Program, trials: list[Trial]) -> tuple[str, ...]:
    """Sentences about the cells that no statement reaches, of data that has a distribution elsewhere."""
    if any(trial.run.faults for trial in trials):
        return ()
    sentences, laws = [], program.laws.values()
    for name in program.having_role({law.variable.name for law in laws}, "data"):
        mask = _unreached(trials, name)
        counts = {sum(step.places.size for step in trial.run.draws if step.name == name) for trial in trials}
        guards = {guard for law in laws if law.variable.name == name for guard in program.guards(law.draw)}
        if program.having_role(guards, "data") and (len(counts) > 1 or mask.all()):
            sentences.append(f"{name} is conditioned on wherever no branch gives it a distribution")
        elif mask.any():
            cells = list(_describe(program, name, mask))
            listed = cells if len(cells) <= LISTED_CELLS else [*cells[:2], "...", cells[-1]]
            sentences.append(f"{', '.join(listed)} {'is' if len(cells) == 1 else 'are'} conditioned on")
    return tuple(sentences)


def _describe(program: Program, name: str, mask: Array) -> Iterator[str]:
    """The marked cells as a user would write them: x[0], x[T-1] or x[:, 0]."""
    shape = program.variables[name].shape
    whole = [axis for axis in range(mask.ndim) if np.all(mask == mask.take([0], axis=axis))]
    for places in np.argwhere(mask.any(axis=tuple(whole), keepdims=True)):
        words = [":" if axis in whole else str(place) for axis, place in enumerate(places)]
        for axis, place in enumerate(places):
            to_the_end = mask[(*places[:axis], slice(place, None), *places[axis + 1 :])]
            if (
                axis not in whole
                and isinstance(shape[axis], str)
                and to_the_end.all()
                and len(to_the_end) <= place
            ):
                words[axis] = f"{shape[axis]}-{len(to_the_end)}"
        while words and words[-1] == ":":
            words.pop()
        yield f"{name}[{', '.join(words)}]" if words else name
