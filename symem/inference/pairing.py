"""Two fits of the same data, with its columns under the same titles."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symem.data.dataset import Dataset
from symem.data.inputs import Inputs
from symem.errors import DataError
from symem.fitting.execution import for_one_pass
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.inference.columns import Titles, are_alike, column_sums, number_for, titles_of, with_columns
from symem.inference.comparability import Coverage, coverage_of, require_comparable
from symem.inference.restriction import as_fitted
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Arrays, Domain

SAME_DATA = "fit both models to the same rows, with the same weights"
MADE_UP_ROWS = 2000


@dataclass(frozen=True)
class Side:
    fit: FitRecord
    titles: Titles
    sums: Arrays

    @classmethod
    def of(cls, fit: FitRecord) -> Side:
        return cls(fit, titles_of(fit), column_sums(fit))

    @property
    def coverage(self) -> Coverage:
        model = self.fit.model
        return coverage_of(model.text, model.layout, model.fitter.notes, self.titles, self.fit.restricted)

    def renamed(self, names: dict[str, str]) -> Side:
        titles = {name: tuple(names.get(title, title) for title in own) for name, own in self.titles.items()}
        return Side(self.fit, titles, {names.get(title, title): sums for title, sums in self.sums.items()})


def with_its_data(fit: FitRecord, inputs: Inputs, name: str) -> FitRecord:
    """A saved fit with the data read again. `name` is what messages call it."""
    labelled = {each: fit.columns[each] for each in fit.model.layout.of_role("latent") if each in fit.columns}
    inputs = replace(inputs, columns=labelled | dict(inputs.columns or {}))
    dataset = fit.schema.bind(fit.model.layout, fit.arrays, inputs, optional=False)
    with running_module():
        fitter, blocks = for_one_pass((own := as_fitted(fit)).model.fitter, dataset)
        loglik = fitter.e_step(blocks, own.arrays)[1]
    before, now = column_sums(fit), column_sums(fit := replace(fit, dataset=dataset))
    faults = [f"{title} differs" for title in now if not are_alike(before.get(title, now[title]), now[title])]
    if not np.isclose(loglik, fit.loglik, 1e-7, 1e-4):
        faults.append(f"its log-likelihood is {loglik:.4f}, and not {fit.loglik:.4f}")
    if faults:
        raise DataError(
            f"this is not the data of {name}: {faults[0]}", "give what both models were fitted to"
        )
    return fit


def paired(first: FitRecord, second: FitRecord) -> tuple[Side, Side]:
    """Refuses fits whose likelihoods are of different things."""
    ours, theirs = Side.of(first), Side.of(second)
    explained, others = ours.coverage.columns, theirs.coverage.columns
    spare, names = sorted((explained - others) & ours.sums.keys()), dict[str, str]()
    for title in sorted((others - explained) & theirs.sums.keys()):
        if alike := next((each for each in spare if are_alike(ours.sums[each], theirs.sums[title])), None):
            names |= {title: alike, alike: title}
            spare.remove(alike)
    theirs = theirs.renamed(names)
    require_comparable({"the smaller model": ours.coverage, "the larger model": theirs.coverage})
    shared = sorted(explained & ours.sums.keys() & theirs.sums.keys())
    for title in shared:
        if not are_alike(ours.sums[title], theirs.sums[title]):
            counts = [f"{side.sums[title][0]:,.10g}" for side in (ours, theirs)]
            how = "its values differ" if len(set(counts)) == 1 else f"it has {' and '.join(counts)} values"
            raise DataError(f"the fits are of different data: in the column {title}, {how}", SAME_DATA)
    # A restricted likelihood changes with the scale of the design, and not only with its span.
    for title in sorted(ours.coverage.design & ours.sums.keys() & theirs.sums.keys()):
        if not are_alike(ours.sums[title], theirs.sums[title]):
            cause = (
                f"REML integrates out different fixed effects: the values of {title} differ between the fits"
            )
            raise DataError(cause, "fit both to the same values, or both without --reml")
    if not shared and not np.isclose(first.weight, second.weight, 1e-10, 0):
        cause = (
            f"the fits are of different data: they have {first.weight:,.10g} and {second.weight:,.10g} rows"
        )
        raise DataError(cause, SAME_DATA)
    return ours, theirs


def made_up(sides: tuple[Side, Side]) -> list[Dataset]:
    """For fits that do not hold their data: rows with each column's mean and spread, the same for both."""
    blanks = [_blank(side.fit) for side in sides]
    rng, columns = np.random.default_rng(0), {}
    for side, blank in zip(sides, blanks, strict=True):
        for name, variable in side.fit.model.layout.of_role("data").items():
            for title in side.titles[name] if name not in side.fit.schema.constants else ():
                count = blank.arrays[name].size // len(side.titles[name])
                if title not in columns:
                    sums, labels = side.sums.get(title, np.array([1, 1, 2])), blank.labels.get(name)
                    columns[title] = _like(sums, variable.domain, labels, count, rng)
    return [
        with_columns(blank, {name: side.titles[name] for name in blank.arrays}, columns)
        for side, blank in zip(sides, blanks, strict=True)
    ]


def _blank(fit: FitRecord) -> Dataset:
    layout = fit.model.layout
    sizes = fit.sizes | ({layout.rows: MADE_UP_ROWS} if isinstance(layout.rows, str) else {})
    arrays, row_axes = {}, dict[str, int]()
    for name, variable in layout.of_role("data").items():
        shape = [extent(axis, sizes) for axis in variable.shape]
        shape = [1] * (name in layout.per_sequence) + shape
        arrays[name] = np.zeros(shape, int if variable.domain.kind == "category" else float)
        row_axes |= {name: variable.shape.index(layout.rows)} if layout.rows in variable.shape else {}
    return Dataset(
        arrays | fit.schema.constants,
        sizes,
        labels=fit.labels,
        row_size=layout.rows if isinstance(layout.rows, str) else None,
        row_axes=row_axes,
        per_sequence=tuple(name for name in layout.per_sequence if name in arrays),
    )


def _like(
    sums: Array, domain: Domain, labels: tuple[str, ...] | None, count: int, rng: np.random.Generator
) -> Array:
    mean, square = sums[1:] / (sums[0] or 1)
    if domain.finite:
        return rng.choice(list(map(number_for, labels or ("0", "1"))), count)
    if np.isfinite(domain.low + domain.high):
        return rng.uniform(domain.low, domain.high, count)
    variance = max(square - mean**2, 1e-12 * square) or 1.0
    if np.isinf(domain.low):
        return rng.normal(mean, np.sqrt(variance), count)
    above = mean - domain.low or 1.0
    values = domain.low + rng.gamma(max(above**2 / variance, 1), min(variance / above, above), count)
    return values.round() if domain.discrete else values
