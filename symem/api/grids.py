"""A fit's estimates as tables of text, which each format of the summary then sets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from symem.api.tables import (
    LabelledAxis,
    labelled_axes,
    report_axes,
    statistics,
    uninformed_cells,
    wald_statistics,
)
from symem.data.wording import declared, element, printable, short_label
from symem.fitting.record import FitRecord
from symem.inference.derived import range_of, report_formulas
from symem.runtime.layout import Array, Arrays, Axis, Domain, Variable

MOST_ROWS, MOST_COLUMNS = 40, 12
MOST_COEFFICIENTS = 200  # rows for one parameter
MOST_LISTED = 20  # a matrix with more elements keeps its shape
DIGITS, MOST_DIGITS, MOST_DECIMALS, LONGEST_NAME = 5, 15, 9, 80
HEADER = ["parameter", "estimate", "std. error", "lower 95%", "upper 95%", "z", "p"]


class Grid(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many of the first columns hold labels, not numbers


def estimate_grids(fit: FitRecord) -> list[Grid]:
    """A table with a row for each element. Other vectors share one by axis, and a matrix has its own."""
    listed, families = [], dict[Axis | tuple[str], list[Variable]]()
    for name, variable in fit.model.layout.of_role("param").items():
        if _is_listed(fit, variable):
            listed.append(variable)
        else:
            families.setdefault(variable.shape[0] if len(variable.shape) == 1 else (name,), []).append(
                variable
            )
    first = [listing_grid("", list(_listed_rows(fit, listed)))] if listed else []
    return (
        first
        + [
            _array_grid(fit, family[0]) if isinstance(key, tuple) else _vector_grid(fit, family)
            for key, family in families.items()
        ]
        + _report_grids(fit)
    )


def _report_grids(fit: FitRecord) -> list[Grid]:
    rows, errors = [], fit.as_assessed.derived_errors or {}
    for name, formula in report_formulas(fit.model).items():
        function = partial(formula, fit.sizes)
        values, domain = function(fit.arrays), range_of(fit, function) if name in errors else Domain("real")
        found = wald_statistics(domain, values, errors.get(name), (domain.low < 0) & (domain.high > 0))
        axes = report_axes(fit, formula.params, values.shape)
        for place in islice(np.ndindex(values.shape), MOST_COEFFICIENTS):
            labels = [printable(str(axis[at]))[:LONGEST_NAME] for axis, at in zip(axes, place, strict=True)]
            rows.append(element_row(element(name, labels), found, place))
        if values.size > MOST_COEFFICIENTS:
            rows.append([f"({name}: the first {MOST_COEFFICIENTS} of {values.size:,} rows)"])
    grids = [listing_grid("", rows)] if rows else []
    return [grid._replace(header=["reported", *grid.header[1:]]) for grid in grids]


def trace_grids(fit: FitRecord) -> list[Grid]:
    """A row for each iteration, in tables that suit a terminal. A covariance shows its upper triangle."""
    if not fit.iterates:
        return []
    variables = fit.model.layout.variables
    elements = (
        (name, place)
        for name, values in fit.arrays.items()
        for place in np.ndindex(np.shape(values))
        if not variables[name].domain.symmetric or place[-2] <= place[-1]
    )
    shown, count = list(islice(elements, MOST_COLUMNS)), len(fit.iterates)
    title = "Trace" + f", the first {MOST_COLUMNS} elements" * any(elements)
    title += f", the first {MOST_ROWS - 1} of {count:,} rows and the last" * (count > MOST_ROWS)
    steps = [*range(min(count, MOST_ROWS) - 1), count - 1]
    columns = [np.array([np.asarray(fit.iterates[i][name])[place] for i in steps]) for name, place in shown]
    cells = [[f"{value:.{_digits(column)}g}" for value in column] for column in columns]
    rows = [[str(i), f"{fit.history[i]:.4f}", *row] for i, *row in zip(steps, *cells, strict=True)]
    header, half = (
        ["iteration", fit.objective_name, *(element(*each) for each in shown)],
        2 + MOST_COLUMNS // 2,
    )
    rest = Grid("", header[:1] + header[half:], [row[:1] + row[half:] for row in rows], 1)
    return [Grid(title, header[:half], [row[:half] for row in rows], 1), *[rest] * (len(header) > half)]


def listing_grid(title: str, rows: list[list[str]]) -> Grid:
    """From rows of `element_row`, with as many columns as the longest fills."""
    width = max(map(len, rows))
    return Grid(title, HEADER[:width], [row + [""] * (width - len(row)) for row in rows], 1)


def element_row(name: str, found: Arrays, place: tuple[int, ...]) -> list[str]:
    """`found` is what `tables.statistics` gives."""
    value, error = found["estimate"][place], found["stderr"][place] if "stderr" in found else math.nan
    if not 0 < error < math.inf:
        return [name, f"{value:.{_digits(found['estimate'])}g}"]
    row = [name, *(_rounded(found[key][place], error) for key in ("estimate", "stderr", "low", "high"))]
    z, p = found["z"][place], found["p"][place]
    return row if math.isnan(z) else [*row, _rounded(z, 10), f"{p:.4f}" if p >= 1e-4 else "<0.0001"]


def _estimate(fit: FitRecord, name: str) -> Array:
    """A probability that EM is taking to 0 is shown as 0, as its complement is shown as 1."""
    values, kind = np.asarray(fit.arrays[name]), fit.model.layout.variables[name].domain.kind
    return np.where(values < 1e-15, 0, values) if kind in ("probability", "simplex") else values


def _covariate_axes(fit: FitRecord) -> set[Axis | None]:
    layout = fit.model.layout
    shapes = (layout.variables[name].shape for name in layout.intercepts)
    return {shape[shape[1] != layout.rows] for shape in shapes}


def _is_coefficient(fit: FitRecord, variable: Variable) -> bool:
    return not variable.domain.trailing_axes and not _covariate_axes(fit).isdisjoint(variable.shape)


def _is_listed(fit: FitRecord, variable: Variable) -> bool:
    errors, axes = fit.known_stderr, len(variable.shape)
    if errors is None or np.isnan(errors[variable.name]).all():
        return axes == 0 or axes == 1 and (errors is not None or _is_coefficient(fit, variable))
    if axes < 2 or _is_coefficient(fit, variable):
        return True
    return variable.domain.kind != "simplex" and len(_places(fit, variable)) <= MOST_LISTED


def _places(fit: FitRecord, variable: Variable) -> Array:
    """Of a matrix, not the elements that repeat others, nor the zeros that are held."""
    values = np.asarray(fit.arrays[variable.name])
    shown = np.ones(values.shape, bool)
    if values.ndim > 1 and (errors := fit.known_stderr):
        shown = (values != 0) | ~np.isnan(errors[variable.name]) | uninformed_cells(fit, variable.name)
        if variable.domain.kind in ("covariance", "correlation"):
            shown = np.triu(shown, int(variable.domain.kind == "correlation"))
    return np.argwhere(shown)


def _listed_rows(fit: FitRecord, variables: list[Variable]) -> Iterator[list[str]]:
    """Where each component or outcome has coefficients of its own, its rows stand together."""
    leading = {each.shape[0] for each in variables if _is_coefficient(fit, each)} - _covariate_axes(fit)
    groups: dict[object, list[list[str]]] = {}
    for variable in variables:
        name, axes, places = variable.name, labelled_axes(fit, variable), _places(fit, variable)
        found, uninformed = (
            statistics(fit, name) | {"estimate": _estimate(fit, name)},
            uninformed_cells(fit, name),
        )
        most = MOST_COEFFICIENTS if _is_coefficient(fit, variable) else MOST_ROWS
        for place in map(tuple, places[:most]):
            labels = [
                printable(str(axis.labels[at]))[:LONGEST_NAME] for axis, at in zip(axes, place, strict=True)
            ]
            title = element(name, labels)
            rows = groups.setdefault(
                (variable.shape[0], place[0]) if leading & {*variable.shape[:1]} else name, []
            )
            rows.append([title, "no data"] if uninformed[place] else element_row(title, found, place))
        if len(places) > most:
            rows.append([f"({name}: the first {most} of {len(places):,} rows)"])
    return (row for rows in groups.values() for row in rows)


def _vector_grid(fit: FitRecord, family: list[Variable]) -> Grid:
    cells = [_cells(fit, variable.name, 1) for variable in family]
    rows = [[cell for (cell,) in row] for row in zip(*cells, strict=True)]
    return _labelled_grid("", labelled_axes(fit, family[0]), [variable.name for variable in family], rows)


def _array_grid(fit: FitRecord, variable: Variable) -> Grid:
    *axes, last = labelled_axes(fit, variable)
    width, errors = len(last.labels), fit.known_stderr
    title = declared(variable) + (f", the first {MOST_COLUMNS} of {width:,} columns" * (width > MOST_COLUMNS))
    if errors and not np.isnan(errors[variable.name]).all():
        title += " (with standard errors)"
    header = [short_label(label) for label in last.labels[:MOST_COLUMNS]]
    return _labelled_grid(title, axes, header, _cells(fit, variable.name, width))


def _labelled_grid(title: str, axes: list[LabelledAxis], header: list[str], cells: list[list[str]]) -> Grid:
    count = math.prod(len(axis.labels) for axis in axes)
    if count > len(cells):
        title = f"{title or ', '.join(header)}, the first {len(cells)} of {count:,} rows"
    places = islice(product(*(axis.labels[:MOST_ROWS] for axis in axes)), len(cells))
    rows = [[*map(short_label, place), *row] for place, row in zip(places, cells, strict=True)]
    return Grid(title, [*(axis.title for axis in axes), *header], rows, len(axes))


def _cells(fit: FitRecord, name: str, width: int) -> list[list[str]]:
    """The top left corner of a parameter laid out in `width` columns, with any standard errors."""
    known = fit.known_stderr
    values, errors, uninformed = (
        np.reshape(each, (-1, width))[:MOST_ROWS, :MOST_COLUMNS]
        for each in (_estimate(fit, name), (known or fit.arrays)[name], uninformed_cells(fit, name))
    )
    digits = _digits(values)

    def cell(value: float, error: float, is_uninformed: bool) -> str:
        if known and 0 < error < math.inf:
            return f"{_rounded(value, error, 2)} ({_rounded(error, error, 2)})"
        return "no data" if is_uninformed else f"{value:.{digits}g}"

    return [list(map(cell, *row)) for row in zip(values, errors, uninformed, strict=True)]


def _rounded(value: float, error: float, digits: int = 4) -> str:
    """To the decimal place at which the error has so many digits."""
    decimals = digits - 1 - math.floor(math.log10(error))
    if not math.isfinite(value) or -MOST_DECIMALS < decimals <= MOST_DECIMALS and abs(value) < 1e12:
        return f"{value:z.{max(decimals, 0)}f}"
    return f"{value:.{np.clip(decimals + math.floor(math.log10(abs(value) or error)) + 1, 2, MOST_DIGITS)}g}"


def _digits(values: Array) -> int:
    """Enough to show a year or a timestamp whole, and to tell apart large values that lie close."""
    largest, spread = np.abs(values).max(), np.ptp(values)
    if not 10**DIGITS <= largest < 10**MOST_DIGITS:
        return DIGITS
    decimals = min(max(0, 3 - math.floor(math.log10(spread))), DIGITS) if spread else 0
    return min(math.floor(math.log10(largest)) + 1 + decimals, MOST_DIGITS)
