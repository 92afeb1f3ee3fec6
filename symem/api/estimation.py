"""From a model, data and options to a fit."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from symem.api.fit import Fit
from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.design.binding import design_notes, kept_intercepts
from symem.data.inputs import Inputs, check_mapping
from symem.data.parameters import check_parameters, shapes_of
from symem.data.schema import Schema
from symem.errors import SymemError
from symem.fitting.callbacks import errors_of_callback
from symem.fitting.capacity import way_to_save_memory
from symem.fitting.checkpoints import Checkpoint
from symem.fitting.collapsing import collapsed
from symem.fitting.effort import faster_way
from symem.fitting.execution import Execution, check_backend
from symem.fitting.factor_search import searcher_for
from symem.fitting.failures import running_module
from symem.fitting.options import Options
from symem.fitting.search import search
from symem.fitting.seeds import checked_seed
from symem.fitting.sparse_tables import on_cells
from symem.fitting.strays import StrayArgument, with_argument_named
from symem.fitting.structure import check_arguments, plain_blocks
from symem.fitting.updating import memory_of_parts
from symem.inference.columns import sums_over_parts
from symem.inference.derived import check_report_lines
from symem.inference.restriction import (
    blaming_effects,
    check_effects,
    model_to_fit,
    with_effects,
    without_effects,
)
from symem.inference.sandwich import Sandwich
from symem.inference.uncertainty import assessed, with_uninformed
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays, Layout
from symem.runtime.mean_field import moments_in
from symem.scaling.placement import InMemory, Placement
from symem.scaling.program import layout_of_parts
from symem.scaling.row_search import RowSearcher
from symem.storage.files import PathLike

Values = Mapping[str, Any] | Fit | None


@dataclass(frozen=True)
class Given:
    """What the user says of the sizes and the parameters. The fields are keywords of `Model.fit`."""

    sizes: Mapping[str, int] | None
    init: Values
    fixed: Values

    def __post_init__(self) -> None:
        check_mapping("sizes", self.sizes, '{"K": 3}')

    @property
    def is_silent(self) -> bool:
        return not (self.sizes or self.init or self.fixed)

    def for_binding(self, layout: Layout) -> dict[str, Any]:
        """The keywords of `bind` that do not come with the data."""
        init, fixed = (shapes_of(_by_name(each), layout.tables) for each in (self.init, self.fixed))
        # An earlier fit's parameters mean something only under its coding of the categories.
        labels = [each.labels for each in (self.fixed, self.init) if isinstance(each, Fit) and each.labels]
        shapes = init | {name: shape for name, shape in fixed.items() if shape}
        designs = next(
            (each.schema.designs for each in (self.fixed, self.init) if isinstance(each, Fit)), None
        )
        return {
            "sizes": self.sizes,
            "shapes": shapes,
            "labels": labels[0] if labels else None,
            "designs": designs,
        }

    def checked_into(self, options: Options, layout: Layout, dataset: Dataset) -> Options:
        init = on_cells(layout, _by_name(self.init), dataset, "--init")
        fixed, sizes = on_cells(layout, _by_name(self.fixed), dataset, "--fix"), dataset.sizes
        return replace(
            options,
            init=check_parameters(layout, init, sizes, "--init", partial_elements=False),
            fixed=check_parameters(layout, fixed, sizes, "--fix", partial_elements=True),
        )


def _by_name(values: Values) -> Mapping[str, Any] | None:
    return values.given_values if isinstance(values, Fit) else values


def estimate(
    model: CompiledModel,
    inputs: Inputs,
    given: Given,
    options: Options,
    placement: Placement,
    *,
    backend: str,
    reml: bool,
    se: bool,
    robust: bool,
    cluster: Any,
    checkpoint: PathLike | None,
) -> Fit:
    check_backend(backend)
    if reml:
        placement = _for_reml(placement)
    if cluster is not None:
        placement = _for_clusters(placement)
    layout, notes = model.layout, list(model.fitter.notes)
    if inputs.empty:
        inputs = inputs.with_example(example := model.example)
        notes += [f"Example data: {example.credit}"] if example else []
        if example and example.start and given.is_silent and options.restarts is options.seed is None:
            given = replace(given, init=example.start)
            notes.append(example.remark)
    _check_sequences(layout, inputs)
    with (
        errors_of_callback(),
        running_module(),
        placement.opened(parted := layout_of_parts(model.fitter), inputs, given.sizes or ()) as placed,
        ExitStack() as stack,
    ):
        if cluster is not None and not isinstance(placed, InMemory):
            raise SymemError("clusters need the data in memory", "compute the Dask data first, or use robust")
        known = given.for_binding(layout) | ({} if cluster is None else {"cluster": cluster})
        execution = placed.execution(model, known, backend, checked_seed(options.seed))
        dataset = execution.dataset
        options = given.checked_into(options, layout, declared := execution.as_declared)
        by_rows = execution.is_in_parts and layout.params_by_row
        if layout.requirements:
            list(execution.each_part(check_arguments))
        check_report_lines(model, execution.sizes)
        written, held = model, options.fixed
        if reml and (model := model_to_fit(written, held)) is not written:
            if not isinstance(placed, InMemory):
                raise SymemError("REML needs the data in memory", "compute the Dask data first")
            execution, options = Execution(model.fitter, dataset, backend), without_effects(options, model)
            check_effects(execution)
        stack.enter_context(execution.blas_threads())
        if advice := faster_way(execution.fitter, dataset):
            warnings.warn(advice, stacklevel=4)  # before the wait
        sandwich = Sandwich.of(model.fitter, execution) if robust or cluster is not None else None
        journal = None if checkpoint is None else Checkpoint(checkpoint, model, execution, options)
        with (
            blaming_effects(execution),
            running_module(partial(way_to_save_memory, parted, dataset, execution.is_in_parts)),
        ):
            try:
                found = search(
                    execution.fitter,
                    dataset,
                    options,
                    execution.prepare,
                    execution.each_part,
                    journal,
                    partial(RowSearcher, model=model) if by_rows else searcher_for(model),
                )
            except StrayArgument as error:
                raise with_argument_named(error, model.text, model.name) from None
        result = found.result
        params, designs = model.layout.of_role("param"), dataset.designs or {}
        fit = Fit(
            model=model,
            arrays={name: result.params[name] for name in params},
            iterates=[{name: each[name] for name in params} for each in result.trace],
            factors=moments_in(result.params),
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
            notes=[
                *notes,
                *found.notes,
                *design_notes(layout, designs),
                *kept_intercepts(layout, designs, held),
            ],
            fixed=options.fixed,
            schema=Schema.of(layout, inputs, declared),
            unseen=_unseen_draws(model, execution, result.params),
            dataset=dataset if isinstance(placed, InMemory) else None,
            sample=None if isinstance(placed, InMemory) or by_rows or layout.separable else dataset,
            saved_sums=sums_over_parts(layout, execution) if execution.is_in_parts else {},
            is_online=bool(options.batch_size),
            sandwich=sandwich.noun if sandwich else None,
        )
        if fit.is_online and execution.is_in_parts and not layout.separable:
            fit = replace(fit, memory=memory_of_parts(fit, execution))
        fit = assessed(with_uninformed(fit, execution, found.vacant), execution, options, se, sandwich)
        return replace(with_effects(fit, written, execution), fixed=held)


def _check_sequences(layout: Layout, inputs: Inputs) -> None:
    is_of_factors = not (layout.observed or layout.of_role("latent") or layout.has_sequences)
    if is_of_factors and layout.whole and (inputs.sequence is not None or inputs.lengths is not None):
        raise SymemError(
            "the sums of this spec run over all the rows, so sequences would not keep them apart",
            "declare that column as a category, and filter on it, as in `if run[j] == run[i] and ...`",
        )


def _for_reml(placement: Placement) -> Placement:
    if placement.stream or placement.scheduler is not None:
        raise SymemError("REML needs the data in memory", "leave out --reml, or --stream and --scheduler")
    return Placement(stream=False)


def _for_clusters(placement: Placement) -> Placement:
    if placement.stream or placement.scheduler is not None:
        raise SymemError("clusters need the data in memory", "use --robust with --stream or --scheduler")
    return replace(placement, stream=False)


def _unseen_draws(model: CompiledModel, execution: Execution, params: Arrays) -> float | None:
    if not model.layout.truncated:
        return None
    return sum(execution.each_part(partial(_unseen_in, params))) or None


def _unseen_in(params: Arrays, fitter: Fitter, dataset: Dataset) -> float:
    blocks = plain_blocks(fitter, collapsed(fitter.layout, dataset))
    return float(fitter.posteriors(blocks, params)["unseen"])
