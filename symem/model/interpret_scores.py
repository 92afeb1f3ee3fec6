"""Adds up the steps of a run."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import product

import numpy as np

from symem.model.interpret_statements import Cell, Run
from symem.runtime.axes import extent


def score(run: Run, claimed: Collection[Cell]) -> tuple[float, float]:
    """The complete-data log-likelihood and the log prior. A density is 0 at the `claimed` cells."""
    program = run.program
    likelihood = [0.0 if np.all(step.value) else -np.inf for step in run.observations]
    likelihood += [np.nan] * len(run.faults)
    prior = []
    for drawn in run.draws:
        law = drawn.density.law
        if law.variable.role == "param":
            prior.append(drawn.density.log(drawn.value))
        elif claimed and law.is_continuous and any(cell in claimed for cell in drawn.cells):
            likelihood.append(-np.inf)
        elif not np.isnan(drawn.value).any():
            likelihood.append(drawn.density.log(drawn.value))
    for step in run.factors:
        mentioned = program.mentions(step.statement).anywhere | program.guards(step.statement)
        (likelihood if program.having_role(mentioned, "data", "latent") else prior).append(np.sum(step.value))
    # What is impossible stays so, even if it makes some other term undefined.
    return -np.inf if -np.inf in likelihood else float(sum(likelihood)), float(sum(prior))


def settings(run: Run, cells: Sequence[Cell]) -> Iterator[dict[Cell, float]]:
    """Every joint value of some finite cells."""
    counts = [extent(run.program.variables[name].domain.size or 1, run.sizes) for name, _ in cells]
    return (dict(zip(cells, codes, strict=True)) for codes in product(*map(range, counts)))


def claimed_by_points(run: Run) -> set[Cell]:
    """The cells whose value equals a point mass that some value of the finite latents would give them."""
    laws = run.program.laws.values()
    mixed = {law.variable.name for law in laws if law.is_point}
    mixed &= {law.variable.name for law in laws if law.is_continuous}
    return {cell for cell in run.cells((name, ()) for name in mixed) if _meets_a_point(run, cell)}


def _meets_a_point(run: Run, cell: Cell) -> bool:
    variables = run.program.variables
    switches: list[Cell] = []  # grows as new branches show what they read
    while True:
        seen = dict.fromkeys(switches)
        for setting in settings(run, switches):
            other = run.changed(setting) if setting else run
            for step in (step for step in other.draws if cell in step.cells):
                is_point = step.density.law.is_point
                if is_point and step.density.admits(step.value):
                    return True
                for name, place in other.cells(step.guard + step.reads * is_point):
                    if variables[name].role == "latent" and variables[name].domain.finite:
                        seen[name, place] = None
        if len(seen) == len(switches):
            return False
        switches = list(seen)
