"""The row and the argument that no parameters bring into its domain."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from symem.data.dataset import Dataset
from symem.errors import DataError, SymemError
from symem.fitting.structure import count_rows, plain_blocks, sequence_lengths
from symem.runtime.axes import extent
from symem.runtime.domains.kinds import space_of
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays

STEPS_BACK, MOST_STATES = 8, 8


class Excerpt(NamedTuple):
    """The parameters and the data of one row, with the steps before it in a sequence."""

    values: Arrays
    sizes: dict[str, int]


class StrayArgument(DataError):
    """A row takes an argument out of its domain. Only a caller who has the spec can say which."""

    excerpt: Excerpt | None = None


def first_infeasible_row(fitter: Fitter, dataset: Dataset, params: Arrays) -> int | None:
    """Only a margin tells of an argument that leaves its domain where the likelihood does not read it."""

    def is_infeasible(rows: Dataset) -> bool:
        return not fitter.em_problem(plain_blocks(fitter, rows), {}).is_feasible(params)

    if fitter.layout.whole or not count_rows(dataset) or not is_infeasible(dataset):
        return None
    rows = range(count_rows(dataset) - 1)
    return bisect_left(rows, True, key=lambda row: is_infeasible(dataset.take(np.arange(row + 1))))


def excerpt_of(fitter: Fitter, dataset: Dataset, params: Arrays, row: int) -> Excerpt:
    first = row
    if fitter.layout.sequential:
        starts = (lengths := sequence_lengths(dataset)).cumsum() - lengths
        first = max(row - STEPS_BACK, starts[starts <= row][-1])
    part = dataset.take(np.arange(first, row + 1))
    own = {name: part.arrays[name][0] for name in part.per_sequence}
    return Excerpt(part.arrays | own | params, part.sizes)


@np.errstate(all="ignore")
def with_argument_named(error: StrayArgument, text: str, name: str) -> DataError:
    """The error, pointing at the argument in the spec if the interpreter finds it."""
    from symem.language.parser import parse_spec
    from symem.model.declare import declare
    from symem.model.interpret_expressions import TooLong
    from symem.model.interpret_program import Program
    from symem.model.interpret_statements import Run

    if error.excerpt is None:
        return error
    given, sizes = error.excerpt
    program = Program(declare(parse_spec(text, name)))
    for state in range(MOST_STATES):
        values = {name: np.array(each, float) for name, each in given.items()}
        for latent in (each for each in program.variables.values() if each.role == "latent"):
            shares, domain = np.full([extent(axis, sizes) for axis in latent.shape], 0.5), latent.domain
            code = min(state, extent(domain.size or 1, sizes) - 1) if domain.finite else state
            values[latent.name] = (
                2.0 * code * shares if domain.discrete else space_of(domain).arbitrary(shares)
            )
        with suppress(SymemError, TooLong):
            for step in Run(program, values, sizes).draws:
                density, law = step.density, step.density.law
                for formal in density.stray_arguments():
                    if not np.isnan(density.arguments[formal]).any():
                        kind = law.formals[formal].domain.kind
                        cause = f"{error.cause}; {formal} of {law.form.name.name} is declared {kind}"
                        return DataError(cause, error.remedy, law.arguments[formal].span)
    return error
