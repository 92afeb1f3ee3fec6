"""From what a user asks of `simulate` to the parameters and the rows to draw."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from symem.compiled import CompiledModel
from symem.data.cells import numbers
from symem.data.dataset import Dataset
from symem.data.field import Field
from symem.data.inputs import Inputs, check_mapping
from symem.data.parameters import check_parameters, shapes_of
from symem.data.sequences import sequences_by_length
from symem.data.sizes import Sizes
from symem.data.sparse import SparseMatrix
from symem.data.wording import declared
from symem.errors import DataError, SymemError
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.fitting.seeds import generator
from symem.runtime.arrays import is_sparse
from symem.runtime.intake import check_size_limits
from symem.runtime.layout import Array, Layout
from symem.simulation.design import resampled, row_count, without_weights
from symem.simulation.result import Simulation
from symem.simulation.simulator import simulator_of


@dataclass(frozen=True)
class Draws:
    """What is asked for. The fields are keywords of `Model.simulate`."""

    params: Mapping[str, Any] | FitRecord | None = None
    n: int | None = None
    sizes: Mapping[str, int] | None = None
    lengths: Any = None
    seed: int | np.random.Generator | np.random.SeedSequence | None = None


def simulate(source: CompiledModel | FitRecord, draws: Draws, inputs: Inputs) -> Simulation:
    """From a fit, `draws.params` replace some of the estimates."""
    model, fit = (source.model, source) if isinstance(source, FitRecord) else (source, None)
    layout, simulator, rng = model.layout.as_declared, simulator_of(model), generator(draws.seed)
    given, labels = draws.params, fit.labels if fit else None
    designs = given.schema.designs if isinstance(given, FitRecord) else None
    if isinstance(given, FitRecord):
        labels, given = labels or given.labels or None, given.given_values
    check_mapping("params", given, '{"mu": [0, 1]}')
    values = {**(fit.given_values if fit else {}), **(given or {})}
    simulator.require(values)
    tables = {name: _filled_rows(values.pop(name)) for name in [*values] if is_sparse(values[name])}
    with running_module():
        values |= {name: np.asarray(tables.pop(name)) for name in tables.keys() - model.layout.tables}
    shapes = shapes_of(values) | {name: table.shape for name, table in tables.items()}
    with running_module():
        sizes, lengths = _asked_sizes(layout, draws)
        rows = sizes.get(str(layout.rows))
        if not inputs.empty:
            lenient = with_optional(layout, simulator.needed)
            design = _read(
                lenient, fit, inputs, sizes, lengths, shapes=shapes, labels=labels, designs=designs
            )
        elif fit and fit.dataset and (simulator.needed or not _differing(layout, sizes, fit.dataset)):
            design = fit.dataset
        else:
            design = _blank(layout, fit, simulator.needed, sizes, shapes, labels)
        design = _with_rows(layout, design, rows, lengths, rng)
        _check_sizes(layout, sizes, design)
        params = check_parameters(layout, values, design.sizes, "--params", partial_elements=True)
        own = {name: size for name, size in design.sizes.items() if name in layout.size_names}
        Sizes(layout, own).match_parameters({name: table.shape for name, table in tables.items()})
        params |= tables
        return Simulation(simulator.layout, design, *simulator.run(params, design, rng))


def simulate_with_warnings(
    source: CompiledModel | FitRecord, draws: Draws, data: Any, reading: dict[str, Any]
) -> Simulation:
    simulation = simulate(source, draws, Inputs(data, **reading))
    for note in simulation.notes:
        warnings.warn(note, stacklevel=4)
    return simulation


def _asked_sizes(layout: Layout, draws: Draws) -> tuple[dict[str, int], Array | None]:
    check_mapping("sizes", draws.sizes, '{"n": 1000}')
    sizes, lengths, rows = Sizes(layout, draws.sizes or {}), None, layout.rows
    if not isinstance(rows, str):
        if draws.n is not None or draws.lengths is not None:
            raise SymemError("this spec has no size that counts rows", "leave out n and lengths")
        return sizes.values, None
    if draws.n is not None:
        sizes.settle(rows, Sizes(layout, {rows: draws.n}).values[rows], "n")
    if draws.lengths is not None:
        total = Field.of_array(draws.lengths, "lengths").read(numbers).sum()
        lengths = sequences_by_length(draws.lengths, total).lengths
        sizes.settle(rows, int(lengths.sum()), "the sum of the lengths")
    return sizes.values, lengths


def with_optional(layout: Layout, needed: list[str]) -> Layout:
    optional = {name: "cell" for name in layout.of_role("data") if name not in needed}
    return replace(
        layout, gaps={name: kind for name, kind in layout.gaps.items() if name not in needed} | optional
    )


def _read(
    layout: Layout,
    fit: FitRecord | None,
    inputs: Inputs,
    sizes: dict[str, int],
    lengths: Array | None,
    **known: Any,
) -> Dataset:
    """`known` are the shapes, the labels and the designs that `bind` takes."""
    covariates = [
        name for name in layout.of_role("data") if name not in (*layout.gaps, *(inputs.extra or ()))
    ]
    inputs = inputs.with_array_as(covariates)
    if not _has_rows(layout, inputs):
        extra = {**(fit.schema.constants if fit else {}), **(inputs.extra or {})}
        extra = {name: value for name, value in extra.items() if name not in (inputs.data or ())}
        inputs, sizes = replace(inputs, extra=extra, lengths=lengths), (fit.sizes if fit else {}) | sizes
    elif fit:
        return fit.schema.bind(layout, fit.arrays, inputs, optional=True)
    else:
        sizes = {name: size for name, size in sizes.items() if name != layout.rows}
    return inputs.bind(layout, sizes=sizes, optional=True, **known)


def _has_rows(layout: Layout, inputs: Inputs) -> bool:
    """False where only variables with no axis of rows are given, by name."""
    if inputs.data is not None and not isinstance(inputs.data, Mapping):
        return True
    names = [*(inputs.data or ()), *(inputs.extra or ())]
    return any(name not in layout.variables or layout.rows in layout.variables[name].shape for name in names)


def _blank(
    layout: Layout,
    fit: FitRecord | None,
    needed: list[str],
    sizes: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    labels: Any,
) -> Dataset:
    """No data, but for the constants that a saved fit holds."""
    constants = fit.schema.constants if fit else {}
    if absent := [declared(layout.variables[name]) for name in needed if name not in constants]:
        raise DataError(
            f"the simulation needs data for {', '.join(absent)}, which the spec takes as given"
            + ", and which a saved fit does not hold" * bool(fit),
            "name a table that has it, as in `symem simulate SPEC covariates.csv`, or pass data= in Python",
        )
    if fit:
        is_counted = fit.weight.is_integer() and isinstance(layout.rows, str)
        sizes = fit.sizes | ({str(layout.rows): int(fit.weight)} if is_counted else {}) | sizes
    known = Sizes(layout, sizes)
    known.match_parameters(shapes)
    for name, value in constants.items():
        known.match(layout.variables[name], value.shape, f"the fit's {name}")
    if isinstance(layout.rows, str) and layout.rows not in layout.defaults | known.values:
        raise SymemError(
            "the number of rows is not given", f"give --size {layout.rows}=1000, or n= in Python"
        )
    return Dataset(constants, known.complete(), labels=labels or {})


def _with_rows(
    layout: Layout, design: Dataset, rows: int | None, lengths: Array | None, rng: np.random.Generator
) -> Dataset:
    if rows is None:
        return without_weights(layout, design)
    is_same = rows == row_count(layout, design) and design.weights is None
    if is_same and (
        lengths is None or (design.lengths is not None and np.array_equal(lengths, design.lengths))
    ):
        return design
    if is_same and design.lengths is None and not design.per_sequence:
        return replace(design, lengths=lengths)
    taken = resampled(layout, design, rows, lengths, rng)
    return taken if layout.has_sequences else replace(taken, lengths=lengths)


def _differing(layout: Layout, sizes: dict[str, int], design: Dataset) -> list[str]:
    return [name for name, size in sizes.items() if name != layout.rows and size != design.sizes[name]]


def _check_sizes(layout: Layout, sizes: dict[str, int], design: Dataset) -> None:
    for name in _differing(layout, sizes, design):
        cause = f"{name} cannot be {sizes[name]}: it is {design.sizes[name]} in the fit or in its covariates"
        raise DataError(cause, "leave it out, or give data of that size")
    check_size_limits(layout, design.sizes)


def _filled_rows(table: Any) -> SparseMatrix:
    """A row that the data never reached is uniform."""
    is_empty, width = csr_array(table).sum(1) == 0, table.shape[-1]
    return SparseMatrix(table + csr_array(is_empty[:, None] / width) @ csr_array(np.ones((1, width))))
