"""The distribution of the steps after the end of each sequence.

They are rows whose data is missing, which the engine integrates out where it can. Where it cannot, as in an
autoregression, a step is still exact if it depends on no coming observation. The rest is simulated.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.inputs import Inputs
from symem.errors import SymemError, check_count
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.fitting.seeds import generator
from symem.fitting.structure import sequence_lengths, shape_of, size_of
from symem.prediction.extension import MOST_STEPS, check_continues, never_missing, with_coming_steps
from symem.prediction.forecast import Estimates, Forecast, Titles
from symem.prediction.last_states import last_states
from symem.prediction.posteriors import Posteriors
from symem.prediction.rewriting import with_twins
from symem.runtime.layout import Array, Arrays, Variable
from symem.simulation.continuation import Continuation
from symem.simulation.request import with_optional
from symem.simulation.simulator import simulator_of

USUAL_DRAWS, FEWEST_USUAL_DRAWS = 10_000, 100
USUAL_VALUES = 10_000_000  # of all the paths; the default number of draws falls to keep them so few
MOST_VALUES = 250_000_000
TOPICS = ("probabilities", "means", "variances")

Found = dict[tuple[str, str], Array]  # by topic and variable, (sequences, steps, ...)


@dataclass(frozen=True)
class Outlook:
    """What is asked for. The first fields are keywords of `Fit.forecast`."""

    steps: int
    future: Any
    draws: int | None
    seed: Any
    wants_samples: bool  # even if all is exact

    def __post_init__(self) -> None:
        check_count("steps", self.steps, MOST_STEPS)
        if self.draws is not None:
            check_count("draws", self.draws, MOST_VALUES, least=2)


def forecast(fit: FitRecord, past: Posteriors, inputs: Inputs, outlook: Outlook) -> Forecast:
    """`inputs` are those that `past` was read from."""
    check_continues(past)
    layout, steps, rng = past.model.layout, outlook.steps, generator(outlook.seed)
    future = None if outlook.future is None else _read_future(fit, past, inputs, outlook.future)
    may_simulate = outlook.wants_samples or never_missing(past)
    draws = _number_of_draws(past, outlook) if may_simulate else None  # too many are refused before any work
    longer = with_coming_steps(past, steps, future)
    found = _integrated(replace(past, dataset=longer), steps)
    errors, samples = {key: np.zeros(values.shape) for key, values in found.items()}, {}
    described = {name for _, name in found}
    with running_module():
        if may_simulate or not described >= longer.row_axes.keys() & layout.observed:
            coming = Continuation(simulator_of(past.model), past.params, longer, steps, rng)
            clear = coming.steps_clear_of(never_missing(past))
            exact = {name: count * (name in described) for name, count in clear.items()}
            if outlook.wants_samples or min(exact.values()) < steps:
                draws = draws or _number_of_draws(past, outlook)
                samples = coming.run(last_states(past, coming.needs, draws, rng), draws)
        for name, paths in samples.items():
            for topic, values, error in _estimates(layout.variables[name], paths, longer):
                if count := exact[name]:
                    values[:, :count], error[:, :count] = found[topic, name][:, :count], 0
                found[topic, name], errors[topic, name] = values, error
    return _packed(found, errors, samples, past.dataset, _titles(fit, past, inputs, steps))


def _read_future(fit: FitRecord, past: Posteriors, inputs: Inputs, future: Any) -> Dataset:
    """As the past was read, but only its covariates are needed."""
    layout = past.model.layout
    covariates = [name for name in layout.of_role("data") if name in past.dataset.row_axes]
    covariates = [name for name in covariates if name not in layout.observed]
    if not covariates:
        raise SymemError("the steps of this model have no covariates", "leave out future")
    schema = replace(
        fit.schema, columns=fit.schema.columns | past.dataset.columns, sequence=_sequence_column(fit, inputs)
    )
    given = Inputs(future, decimal=inputs.decimal, missing=inputs.missing).with_array_as(covariates)
    return schema.bind(with_optional(layout, covariates), fit.arrays, given, optional=True)


def _sequence_column(fit: FitRecord, inputs: Inputs) -> str | None:
    return inputs.sequence if isinstance(inputs.sequence, str) else fit.schema.sequence


def _integrated(longer: Posteriors, steps: int) -> Found:
    """Whatever depends on a coming cell of a variable that is `never_missing` means nothing here."""
    layout, dataset = longer.model.layout, longer.dataset
    if names := never_missing(longer):
        model, twins = with_twins(longer.model, names)
        if not model.layout.gaps.keys() >= dataset.row_axes.keys() & layout.observed:  # as under truncation
            return {}
        arrays = {twins[name]: _carried_on(dataset.arrays[name], dataset.row_axes[name]) for name in names}
        longer = Posteriors(model, longer.params, replace(dataset, arrays=dataset.arrays | arrays))
    longer.check_possible()
    rows = sequence_lengths(dataset).cumsum()[:, None] + np.arange(-steps, 0)
    return {
        (topic, name): np.moveaxis(longer.imputed[topic][name], variable.shape.index(layout.rows), 0)[rows]
        for name, variable in layout.variables.items()
        for topic in TOPICS
        if name in longer.imputed[topic] and layout.rows in variable.shape
    }


def _carried_on(values: Array, axis: int) -> Array:
    """With the last row that is there in place of each missing one."""
    is_there = ~is_missing(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1)[:, 0]
    return values.take(np.flatnonzero(is_there)[is_there.cumsum() - 1], axis)


def _number_of_draws(past: Posteriors, outlook: Outlook) -> int:
    layout = past.model.layout
    random = [layout.variables[name] for name in (*layout.observed, *layout.of_role("latent"))]
    cells = sum(prod(shape_of(each, past.dataset)[1:]) for each in random)
    values = cells * len(sequence_lengths(past.dataset)) * int(outlook.steps)
    draws = int(outlook.draws or np.clip(USUAL_VALUES // values, FEWEST_USUAL_DRAWS, USUAL_DRAWS))
    if draws * values > MOST_VALUES:
        raise SymemError(
            f"{draws:,} draws of {values:,} values each are past the limit of {MOST_VALUES:,} values",
            "ask for fewer draws, fewer steps, or fewer sequences at a time",
        )
    return draws


def _estimates(variable: Variable, paths: Array, dataset: Dataset) -> Iterator[tuple[str, Array, Array]]:
    """From paths (sequences, draws, steps, ...), each topic with its values and their standard errors."""
    draws = paths.shape[1]
    if variable.domain.finite:
        codes = range(size_of(variable.domain.size, dataset))
        counts = np.stack([(paths == code).sum(1) for code in codes], -1)
        shares = (counts + 0.5) / (draws + 1)  # so that a value that was never drawn does not pass for exact
        yield "probabilities", counts / draws, np.sqrt(shares * (1 - shares) / draws)
        return
    means = paths.mean(1)
    squares = (paths - means[:, None]) ** 2
    variances = squares.sum(1) / (draws - 1)
    yield "means", means, np.sqrt(variances / draws)
    yield "variances", variances, squares.std(1, ddof=1) / np.sqrt(draws)


def _titles(fit: FitRecord, past: Posteriors, inputs: Inputs, steps: int) -> Titles:
    dataset, count = past.dataset, len(sequence_lengths(past.dataset))
    keys = {"step": np.tile(np.arange(1, steps + 1), count)}
    if dataset.lengths is not None:
        title = _sequence_column(fit, inputs) or "sequence"
        keys = {
            title + "_id" * (title in keys): np.repeat(dataset.sequence_labels or range(count), steps)
        } | keys
    columns = {name: dataset.columns.get(name, ()) for name in past.model.layout.observed}
    return Titles(keys, columns, dataset.labels)


def _packed(found: Found, errors: Found, samples: Arrays, dataset: Dataset, titles: Titles) -> Forecast:
    sequences = 0 if dataset.lengths is None else slice(None)

    def by_topic(entries: Found) -> list[Arrays]:
        return [
            {name: values[sequences] for (own, name), values in entries.items() if own == topic}
            for topic in TOPICS
        ]

    draws = max((paths.shape[1] for paths in samples.values()), default=0)
    samples = {name: paths.swapaxes(0, 1)[:, sequences] for name, paths in samples.items()}
    probabilities, means, variances = by_topic(found)
    return Forecast(probabilities, means, variances, draws, Estimates(*by_topic(errors)), samples, titles)
