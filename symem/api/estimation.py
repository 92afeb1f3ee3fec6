"""From a model, data and options to a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from symem.api.checkpoints import Checkpoint
from symem.api.failures import running_module
from symem.api.files import PathLike
from symem.api.fit import Fit
from symem.api.inputs import Inputs, check_mapping
from symem.api.model import Model
from symem.api.placement import InMemory, Placement
from symem.api.schema import Schema
from symem.api.uncertainty import assessed
from symem.data.dataset import Dataset
from symem.data.parameters import check_parameters, shapes_of
from symem.errors import SymemError
from symem.fitting.execution import Execution
from symem.fitting.options import Options
from symem.fitting.search import search
from symem.fitting.structure import plain_blocks
from symem.runtime.layout import Arrays

BACKENDS = ("auto", "numpy", "numba")
Values = Mapping[str, Any] | Fit | None


def estimate(
    model: Model,
    inputs: Inputs,
    sizes: Mapping[str, int] | None,
    init: Values,
    fixed: Values,
    options: Options,
    backend: str,
    se: bool,
    placement: Placement,
    checkpoint: PathLike | None,
) -> Fit:
    if backend not in BACKENDS:
        raise SymemError(f"there is no back end {backend!r}", f"use {', '.join(BACKENDS)}")
    check_mapping("sizes", sizes, '{"K": 3}')
    layout, notes = model.layout, list(model.module.NOTES)
    if inputs.empty:
        inputs = inputs.with_example(model.example)
        notes += [f"Example data: {example.credit}" for example in [model.example] if example]
    # An earlier fit's parameters mean something only under its coding of the categories.
    labels = next((each.labels for each in (fixed, init) if isinstance(each, Fit) and each.labels), None)
    init, fixed = (each.params if isinstance(each, Fit) else each for each in (init, fixed))
    with running_module(), placement.opened(layout, inputs, sizes or ()) as placed:
        shapes = shapes_of(init) | {name: shape for name, shape in shapes_of(fixed).items() if shape}
        known = {"sizes": sizes, "shapes": shapes, "labels": labels}
        execution = placed.execution(model, known, backend, options.seed or 0)
        dataset = execution.dataset
        options = replace(
            options,
            init=check_parameters(layout, init, dataset.sizes, "--init", partial_elements=False),
            fixed=check_parameters(layout, fixed, dataset.sizes, "--fix", partial_elements=True),
        )
        journal = None if checkpoint is None else Checkpoint(checkpoint, model, execution, options)
        found = search(execution.module, dataset, options, execution.prepare, execution.each_part, journal)
        result = found.result
        fit = Fit(
            model=model,
            arrays={name: result.params[name] for name in layout.of_role("param")},
            loglik=float(result.loglik),
            history=list(result.history),
            n_passes=result.n_passes,
            stop_reason=result.outcome,
            n_params=int(found.n_params),
            n_rows=execution.n_rows,
            weight=execution.weight,
            starts=found.starts,
            starts_at_best=found.reached,
            warnings=[*placed.notes, *dataset.notes, *found.warnings],
            notes=notes,
            fixed=options.fixed,
            schema=Schema.of(layout, inputs, replace(dataset, sizes=execution.sizes)),
            unseen=_unseen_draws(model, execution, result.params),
            dataset=dataset if isinstance(placed, InMemory) else None,
            sample=None if isinstance(placed, InMemory) else dataset,
        )
        return assessed(fit, execution, options, se)


def _unseen_draws(model: Model, execution: Execution, params: Arrays) -> float | None:
    if not model.layout.truncated:
        return None
    return sum(execution.each_part(partial(_unseen_in, params))) or None


def _unseen_in(params: Arrays, module: ModuleType, dataset: Dataset) -> float:
    return float(module.posteriors(plain_blocks(module, dataset), params)["unseen"])
