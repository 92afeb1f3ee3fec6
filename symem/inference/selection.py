"""Choosing among specs and sizes by AIC, BIC and ICL."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, product
from typing import Any, Generic

from symem.compiled import CompiledModel
from symem.data.inputs import Inputs
from symem.data.sizes import Sizes
from symem.data.wording import choices
from symem.errors import NoFitError, SymemError
from symem.fitting.failures import running_module
from symem.fitting.record import SomeFit
from symem.inference.entropy import posterior_entropy

CRITERIA = ("aic", "bic", "icl")
MOST_CANDIDATES = 1000
MOST_SEARCHED = 60  # candidates. Of more, only those that may win get a full search
SHORT_SEARCH, RESTARTS_AFTER_FAILURE = {"restarts": 2, "tol": 1e-4}, 8
DOUBT, DOUBT_FOR_EACH_ROW = 30, 0.01  # how much of a criterion a short search is taken to miss


@dataclass(frozen=True)
class Candidate(Generic[SomeFit]):
    """One spec at one choice of sizes. Where no valid fit exists, `failure` says why."""

    spec: str
    sizes: dict[str, int]
    fit: SomeFit | None = field(default=None, repr=False)
    entropy: float = math.nan
    failure: str | None = None
    remedy: str = field(default="", repr=False)
    short_search: bool = False  # it had few starts and a loose tolerance, and was far from the best

    @property
    def title(self) -> str:
        return ", ".join([self.spec, *(f"{name}={size}" for name, size in self.sizes.items())])

    @property
    def approximation(self) -> str | None:
        return self.fit.approximation if self.fit else None

    @property
    def scores(self) -> dict[str, Any]:
        if (fit := self.fit) is None:
            return dict.fromkeys(("n_params", "loglik", *CRITERIA))
        values = (fit.n_params, fit.loglik, fit.aic, fit.bic, fit.bic + 2 * self.entropy)
        return dict(zip(("n_params", "loglik", *CRITERIA), values, strict=True))


def lowest(candidates: Sequence[Candidate[SomeFit]], criterion: str) -> int:
    if criterion not in CRITERIA:
        raise SymemError(f"there is no criterion {criterion!r}", f"use {', '.join(CRITERIA)}")
    fitted = [place for place, each in enumerate(candidates) if each.fit]
    return min(fitted, key=lambda place: candidates[place].scores[criterion])


def check_names(models: Collection[CompiledModel], inputs: Inputs, sizes: Mapping[str, Any]) -> None:
    given = {"size": sizes, "variable": {**(inputs.columns or {}), **(inputs.extra or {})}}
    known = {
        "size": [name for model in models for name in model.layout.size_names],
        "variable": [name for model in models for name in model.layout.variables],
    }
    for kind, names in given.items():
        for name in names.keys() - known[kind]:
            remedy = choices(str(name), dict.fromkeys(known[kind]), f"{kind}s")
            raise SymemError(f"no spec has a {kind} {name!r}", remedy)


def compare(
    models: Mapping[str, CompiledModel],
    inputs: Inputs,
    sizes: Mapping[str, Any],
    fit: Callable[..., SomeFit],
    may_screen: bool = False,
) -> list[Candidate[SomeFit]]:
    """Each model at each combination of its sizes. `fit` is called as `Model.fit` is."""
    tried = {name: _listed(values) for name, values in sizes.items()}
    grids = {name: _grid(model, tried) for name, model in models.items()}
    if len(models) > 1:
        _require_comparable(models, inputs, grids)
    jobs = [
        partial(_candidate, name, chosen, partial(fit, model, **own_inputs(model, inputs).keywords))
        for name, model in models.items()
        for chosen in grids[name]
    ]
    candidates = _screened(jobs) if may_screen and len(jobs) > MOST_SEARCHED else [job() for job in jobs]
    if not any(each.fit for each in candidates):
        first = candidates[0]
        raise NoFitError(f"no candidate has a valid fit; for {first.title}, {first.failure}", first.remedy)
    if any(each.fit and each.fit.restricted for each in candidates):
        from symem.inference.comparability import require_comparable
        from symem.inference.pairing import Side

        require_comparable({each.title: Side.of(each.fit).coverage for each in candidates if each.fit})
    return candidates


def _screened(jobs: Sequence[Callable[..., Candidate[SomeFit]]]) -> list[Candidate[SomeFit]]:
    """A short search for each, and then the full one for those near the lowest BIC or ICL."""
    found = [job(**SHORT_SEARCH) for job in jobs]
    again = SHORT_SEARCH | {"restarts": RESTARTS_AFTER_FAILURE}
    found = [
        replace(each if each.fit else job(**again), short_search=True)
        for each, job in zip(found, jobs, strict=True)
    ]

    larger = _next_larger(found)
    while any(each.fit for each in found):
        best = {key: found[lowest(found, key)].scores[key] for key in ("bic", "icl")}
        gaps = {
            place: min(_at_best(each, found[larger[place]], key) - best[key] for key in best)
            - DOUBT_FOR_EACH_ROW * each.fit.weight
            for place, each in enumerate(found)
            if each.fit and each.short_search
        }
        if min(gaps.values(), default=math.inf) > DOUBT:
            break
        place = min(gaps, key=gaps.__getitem__)
        found[place] = jobs[place]()
    if any(each.fit for each in found) and found[place := lowest(found, "aic")].short_search:
        found[place] = replace(jobs[place](init=found[place].fit), short_search=True)  # to its maximum
    return found


def _next_larger(found: Sequence[Candidate[SomeFit]]) -> dict[int, int]:
    """For each place, that of its spec's candidate with the next more parameters, or else its own."""
    counts = {place: each.fit.n_params for place, each in enumerate(found) if each.fit}
    return {
        place: min(
            (other for other in counts if counts[other] > count and found[other].spec == found[place].spec),
            key=counts.__getitem__,
            default=place,
        )
        for place, count in counts.items()
    }


def _at_best(own: Candidate[SomeFit], larger: Candidate[SomeFit], criterion: str) -> float:
    """The criterion, if it fitted as well as a larger candidate.

    A short search can stop at a poor local maximum, which one more component then escapes.
    """
    if not (own.fit and larger.fit):
        return float(own.scores[criterion])
    saving = (larger.fit.n_params - own.fit.n_params) * math.log(own.fit.n_obs)
    return float(min(own.scores[criterion], larger.scores[criterion] - saving))


def _listed(values: Any) -> list[Any]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(islice(values, MOST_CANDIDATES + 1)) if is_many else [values]


def _grid(model: CompiledModel, sizes: Mapping[str, Any]) -> list[dict[str, int]]:
    own = {name: values for name, values in sizes.items() if name in model.layout.size_names}
    lists = list(own.values())
    if empty := [name for name, values in own.items() if not values]:
        raise SymemError(
            f"the sizes have no combinations, because {empty[0]} has no values",
            "ask for a range that runs upwards, such as 1..6",
        )
    if math.prod(map(len, lists)) > MOST_CANDIDATES:
        raise SymemError(
            f"the sizes give {model.name} more than the limit of {MOST_CANDIDATES:,} combinations",
            f"ask for fewer values of {', '.join(own)}",
        )
    return [Sizes(model.layout, dict(zip(own, values, strict=True))).values for values in product(*lists)]


def own_inputs(model: CompiledModel, inputs: Inputs) -> Inputs:
    def known(entries: Mapping[str, Any] | None) -> dict[str, Any]:
        return {name: entry for name, entry in (entries or {}).items() if name in model.layout.variables}

    return replace(inputs, columns=known(inputs.columns), extra=known(inputs.extra))


def _require_comparable(
    models: Mapping[str, CompiledModel], inputs: Inputs, grids: dict[str, list[dict[str, int]]]
) -> None:
    from symem.inference.comparability import coverage_of, require_comparable

    coverages = {}
    for name, model in models.items():
        with running_module():
            dataset = own_inputs(model, inputs).bind(model.layout, sizes=grids[name][-1])
        titles = {each: (each,) for each in dataset.arrays} | dataset.columns
        coverages[name] = coverage_of(model.text, model.layout, model.fitter.notes, titles)
    require_comparable(coverages)


def _candidate(
    name: str, sizes: dict[str, int], estimate: Callable[..., SomeFit], **options: Any
) -> Candidate[SomeFit]:
    try:
        fit = estimate(sizes=sizes, **options)
    except NoFitError as error:
        return Candidate(name, sizes, failure=error.cause, remedy=error.remedy)
    if fit.stop_reason == "interrupted":
        raise KeyboardInterrupt
    assert fit.dataset is not None
    with running_module():
        return Candidate(
            name, sizes, fit, posterior_entropy(fit.model.fitter, fit.dataset, fit.arrays | fit.factors)
        )
