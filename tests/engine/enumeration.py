"""The exact posterior of tiny data, from the interpreter at every value of the finite unknowns."""

from dataclasses import dataclass
from textwrap import dedent

import numpy as np
from scipy import special

from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.interpret_program import Program
from symem.model.interpret_scores import claimed_by_points, score, settings
from symem.model.interpret_statements import Run, extent
from tests.engine.harness import shape_of


@dataclass
class Enumeration:
    """Every joint value of the unknowns, with its log joint."""

    worlds: list
    scores: np.ndarray
    log_prior: float

    @property
    def loglik(self):
        return np.logaddexp.reduce(self.scores)

    def marginal(self, name, states):
        codes = np.array([world[name] for world in self.worlds], int)
        return np.tensordot(special.softmax(self.scores), np.eye(states)[codes], 1)

    def path_scores(self, names):
        """The log probability of each joint value of some latents, with the others summed out."""
        totals = {}
        for world, value in zip(self.worlds, self.scores, strict=True):
            path = tuple(tuple(world[name].astype(int).ravel().tolist()) for name in names)
            totals[path] = np.logaddexp(totals.get(path, -np.inf), value)
        return totals


def program_of(text):
    return Program(declare(parse_spec(dedent(text))))


@np.errstate(all="ignore")
def enumerate_unknowns(program, values, sizes):
    """`values` are those of one sequence. A latent that they leave out is unknown, as is a NaN."""
    filled, unknown = {}, []
    for name, variable in program.variables.items():
        filled[name] = array = np.array(values.get(name, np.full(shape_of(variable, sizes), np.nan)), float)
        if variable.domain.finite:
            unknown += [(name, int(place)) for place in np.flatnonzero(np.isnan(array))]
            np.nan_to_num(array, copy=False)
    first = Run(program, filled, sizes)
    claimed = claimed_by_points(first)
    latents = [(name, ()) for name, variable in program.variables.items() if variable.role == "latent"]
    known, worlds, scores = set(first.cells(latents)) - set(unknown), [], []
    for setting in settings(first, unknown):
        run = first.changed(setting)
        drawn = {cell for step in run.draws for cell in step.cells}
        # An absent cell counts once, and a cell with a known value is not absent.
        if known <= drawn and not any(code for cell, code in setting.items() if cell not in drawn):
            worlds.append(run.values)
            scores.append(score(run, claimed)[0])
    return Enumeration(worlds, np.array(scores), score(first, claimed)[1])


def states_of(variable, sizes):
    return extent(variable.domain.size, sizes)
