"""A fit at a glance, as text or as HTML."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from symem.api.saving import STOP_REASONS
from symem.api.tables import LabelledAxis, labelled_axes, uninformed_cells
from symem.data.wording import declared, element, printable, short_label
from symem.fitting.record import FitRecord
from symem.runtime.layout import Array, Axis, Variable

MOST_ROWS, MOST_COLUMNS, WIDTH = 40, 12, 100
DIGITS, MOST_DIGITS = 5, 15


class Grid(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int  # how many of the first columns hold labels, not numbers


def summary_text(fit: FitRecord) -> str:
    facts = _facts(fit)
    margin = max(map(len, facts)) + 2
    blocks = ["\n".join(_wrapped(f"{key:{margin}}", value) for key, value in facts.items())]
    for grid in _grids(fit):
        table = textwrap.indent(_tabulated(grid, "simple"), "  ")
        blocks.append(f"{grid.title}\n{table}" if grid.title else table)
    blocks.append("\n".join(_wrapped(f"{kind}: ", text) for kind, text in _remarks(fit)))
    return "\n\n".join(filter(None, blocks))


def summary_html(fit: FitRecord) -> str:
    parts = "\n".join([facts_html(fit), estimates_html(fit), remarks_html(fit)])
    # The classes keep a notebook from taking the dollars in a label for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{parts}\n</div>'


def facts_html(fit: FitRecord) -> str:
    return tabulate(list(_facts(fit).items()), tablefmt="html", disable_numparse=True)


def estimates_html(fit: FitRecord) -> str:
    return "\n".join(
        f"<p><b>{html.escape(grid.title)}</b></p>\n" * bool(grid.title) + _tabulated(grid, "html")
        for grid in _grids(fit)
    )


def remarks_html(fit: FitRecord) -> str:
    return "\n".join(
        f'<p class="{kind}"><b>{kind}:</b> {html.escape(text)}</p>' for kind, text in _remarks(fit)
    )


def _facts(fit: FitRecord) -> dict[str, str]:
    weighted = f", of total weight {fit.weight:,.10g}" if fit.weight != fit.n_rows else ""
    options = {"weights": fit.schema.weights, "sequence": fit.schema.sequence}
    taken = fit.columns | {f"({option})": (column,) for option, column in options.items() if column}
    sharing: dict[tuple[str, ...], list[str]] = {}
    for name, labels in fit.labels.items():
        sharing.setdefault(labels, []).append(name)
    passes = f", {_counted(fit.n_passes, 'E-step')}" if fit.n_passes != fit.n_iter + 1 else ""
    facts = {
        "Model": printable(fit.model.name),
        "Data": _counted(fit.n_rows, "row") + weighted,
        "Columns": "; ".join(f"{name} = {_some(columns)}" for name, columns in taken.items()),
        "Missing cells": ", ".join(
            f"{count:,} of {name}" for name, count in (fit.schema.missing_cells or {}).items()
        ),
        "Labels": "; ".join(f"{' and '.join(names)}: {_some(labels)}" for labels, names in sharing.items()),
        "Sizes": ", ".join(f"{name} = {size}" for name, size in fit.sizes.items()),
        "Stop": f"{STOP_REASONS[fit.stop_reason]} ({_counted(fit.n_iter, 'iteration')}{passes})",
        "Starts": f"{fit.starts_at_best} of {fit.starts} reached the best value" if fit.starts > 1 else "1",
        "Log-likelihood": f"{fit.loglik:.4f}",
        "With log prior": f"{fit.history[-1]:.4f}" if fit.history[-1] != fit.loglik else "",
        "Criteria": f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}, with {_counted(fit.n_params, 'free parameter')}",
        "Held fixed": ", ".join(
            f"part of {name}" if np.isnan(values).any() else name
            for name, values in fit.fixed.items()
            if not np.isnan(values).all()
        ),
        "Unseen draws": "" if fit.unseen is None else f"about {fit.unseen:,.1f}, lost to truncation",
    }
    return {key: value for key, value in facts.items() if value}


def _remarks(fit: FitRecord) -> list[tuple[str, str]]:
    remarks = [*(("note", text) for text in fit.notes), *(("warning", text) for text in fit.warnings)]
    return [(kind, printable(text)) for kind, text in remarks]


def _grids(fit: FitRecord) -> list[Grid]:
    """The scalars in one table, the vectors along an axis in another, and each larger array in its own."""
    families: dict[tuple[Axis, ...] | str, list[Variable]] = {}
    for name, variable in fit.model.layout.of_role("param").items():
        families.setdefault(variable.shape if len(variable.shape) < 2 else name, []).append(variable)
    grids = [
        _array_grid(fit, family[0]) if isinstance(key, str) else _vector_grid(fit, family)
        for key, family in families.items()
    ]
    return [*grids, _trace_grid(fit)] if fit.iterates else grids


def _trace_grid(fit: FitRecord) -> Grid:
    """A row for each iteration. A covariance shows its upper triangle."""
    variables = fit.model.layout.variables
    elements = (
        (name, place)
        for name, values in fit.arrays.items()
        for place in np.ndindex(np.shape(values))
        if variables[name].domain.kind != "covariance" or place[-2] <= place[-1]
    )
    shown, count = list(islice(elements, MOST_COLUMNS)), len(fit.iterates)
    title = "Trace" + f", the first {MOST_COLUMNS} elements" * any(elements)
    title += f", the first {MOST_ROWS - 1} of {count:,} rows and the last" * (count > MOST_ROWS)
    steps = [*range(min(count, MOST_ROWS) - 1), count - 1]
    columns = [np.array([np.asarray(fit.iterates[i][name])[place] for i in steps]) for name, place in shown]
    cells = [[f"{value:.{_digits(column)}g}" for value in column] for column in columns]
    rows = [[str(i), f"{fit.history[i]:.4f}", *row] for i, *row in zip(steps, *cells, strict=True)]
    return Grid(title, ["iteration", fit.objective_name, *(element(*each) for each in shown)], rows, 1)


def _vector_grid(fit: FitRecord, family: list[Variable]) -> Grid:
    axes, cells = labelled_axes(fit, family[0]), [_cells(fit, variable.name, 1) for variable in family]
    names = [variable.name for variable in family]
    if not axes:
        return Grid("", ["parameter", "estimate"], [[n, *c[0]] for n, c in zip(names, cells, strict=True)], 1)
    rows = [[cell for (cell,) in row] for row in zip(*cells, strict=True)]
    return _labelled_grid("", axes, names, rows)


def _array_grid(fit: FitRecord, variable: Variable) -> Grid:
    *axes, last = labelled_axes(fit, variable)
    width = len(last.labels)
    title = declared(variable) + (f", the first {MOST_COLUMNS} of {width:,} columns" * (width > MOST_COLUMNS))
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
    values = _corner(fit.arrays[name], width)
    digits = _digits(values)
    cells = [[f"{value:.{digits}g}" for value in row] for row in values.tolist()]
    for row, column in np.argwhere(_corner(uninformed_cells(fit, name), width)):
        cells[row][column] = "no data"
    if (errors := fit.known_stderr) is None:
        return cells
    return [
        [
            cell if math.isnan(error) else f"{cell} ± {_error(error)}"
            for cell, error in zip(*pair, strict=True)
        ]
        for pair in zip(cells, _corner(errors[name], width).tolist(), strict=True)
    ]


def _error(value: float) -> str:
    """Two digits, as 1100 and not 1.1e+03."""
    return f"{float(f'{value:.2g}'):.{DIGITS}g}"


def _corner(values: Array | float, width: int) -> Array:
    return np.reshape(values, (-1, width))[:MOST_ROWS, :MOST_COLUMNS]


def _digits(values: Array) -> int:
    """Enough to show a year or a timestamp whole, and to tell apart large values that lie close."""
    largest, spread = np.abs(values).max(), np.ptp(values)
    if not 10**DIGITS <= largest < 10**MOST_DIGITS:
        return DIGITS
    decimals = min(max(0, 3 - math.floor(math.log10(spread))), DIGITS) if spread else 0
    return min(math.floor(math.log10(largest)) + 1 + decimals, MOST_DIGITS)


def _tabulated(grid: Grid, style: str) -> str:
    numbers = "right" if style == "html" else "decimal"
    alignment = ["left"] * grid.labels + [numbers] * (len(grid.header) - grid.labels)
    return tabulate(grid.rows, grid.header, style, colalign=alignment, disable_numparse=True)


def _wrapped(lead: str, text: str) -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _some(labels: Sequence[str]) -> str:
    rest = len(labels) - MOST_COLUMNS
    return ", ".join(map(short_label, labels[:MOST_COLUMNS])) + f" and {rest:,} more" * (rest > 0)
