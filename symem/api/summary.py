"""A fit at a glance: facts, tables and remarks, as text, HTML, LaTeX or Markdown."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Callable, Sequence

import numpy as np
from tabulate import tabulate

from symem.api.factor_grids import factor_grids
from symem.api.grids import MOST_COLUMNS, Grid, estimate_grids, trace_grids
from symem.api.saving import STOP_REASONS
from symem.api.typesetting import grid_html, grid_latex, grid_markdown, grid_text, latex, markdown
from symem.data.wording import choices, printable, short_label
from symem.errors import SymemError
from symem.fitting.record import FitRecord

WIDTH = 100
# Each gives none or more tables, which every format shows in this order.
SECTIONS: list[Callable[[FitRecord], list[Grid]]] = [estimate_grids, factor_grids, trace_grids]
NOT_FOR_A_PAPER = ("Model", "Columns", "Labels", "Sizes", "Starts")  # of the facts


def summary(fit: FitRecord, format: str) -> str:
    formats: dict[str, Callable[[], str]] = {
        "text": lambda: _text(fit),
        "html": lambda: _html(fit),
        "latex": lambda: _for_a_paper(fit, grid_latex, latex),
        "markdown": lambda: _for_a_paper(fit, grid_markdown, markdown),
    }
    if not isinstance(format, str) or format not in formats:
        raise SymemError(f"there is no format {format!r:.60}", choices(str(format), formats, "formats"))
    return formats[format]()


def _text(fit: FitRecord) -> str:
    facts = _facts(fit)
    margin = max(map(len, facts)) + 2
    head = "\n".join(_wrapped(f"{key:{margin}}", value) for key, value in facts.items())
    foot = "\n".join(_wrapped(f"{kind}: ", text) for kind, text in _remarks(fit))
    return "\n\n".join(filter(None, [head, *map(grid_text, _grids(fit)), foot]))


def _for_a_paper(fit: FitRecord, table: Callable[[Grid], str], prose: Callable[[str], str]) -> str:
    facts = "; ".join(f"{key}: {value}" for key, value in _facts(fit).items() if key not in NOT_FOR_A_PAPER)
    remarks = [f"{kind.title()}: {text}" for kind, text in _remarks(fit)]
    return "\n\n".join([*map(table, _grids(fit)), *map(prose, [facts, *remarks])])


def _html(fit: FitRecord) -> str:
    parts = "\n".join([facts_html(fit), estimates_html(fit), remarks_html(fit)])
    # The classes keep a notebook from taking the dollars in a label for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{parts}\n</div>'


def facts_html(fit: FitRecord) -> str:
    return tabulate(list(_facts(fit).items()), tablefmt="html", disable_numparse=True)


def estimates_html(fit: FitRecord) -> str:
    return "\n".join(map(grid_html, _grids(fit)))


def remarks_html(fit: FitRecord) -> str:
    return "\n".join(
        f'<p class="{kind}"><b>{kind}:</b> {html.escape(text)}</p>' for kind, text in _remarks(fit)
    )


def _facts(fit: FitRecord) -> dict[str, str]:
    weighted = f", of total weight {fit.weight:,.10g}" if fit.weight != fit.n_rows else ""
    weighted += f", in {fit.n_obs:,.10g} terms of the likelihood" * (fit.n_obs != fit.weight)
    options = {"weights": fit.schema.weights, "sequence": fit.schema.sequence}
    taken = fit.columns | {f"({option})": (column,) for option, column in options.items() if column}
    formulas = {name: each.formula for name, each in (fit.schema.designs or {}).items()}
    sharing: dict[tuple[str, ...], list[str]] = {}
    for name, labels in fit.labels.items():
        sharing.setdefault(labels, []).append(name)
    passes = f", {_counted(fit.n_passes, 'E-step')}" if fit.n_passes != fit.n_iter + 1 else ""
    facts = {
        "Model": printable(fit.model.name),
        "Data": _counted(fit.n_rows, "row") + weighted,
        "Columns": "; ".join(
            f"{name} = {printable(formulas.get(name, '')) or _some(columns)}"
            for name, columns in taken.items()
        ),
        "Missing cells": ", ".join(
            f"{count:,} of {name}" for name, count in (fit.schema.missing_cells or {}).items()
        ),
        "Labels": "; ".join(f"{' and '.join(names)}: {_some(labels)}" for labels, names in sharing.items()),
        "Sizes": ", ".join(f"{name} = {size}" for name, size in fit.sizes.items()),
        "Stop": f"{STOP_REASONS[fit.stop_reason]} ({_counted(fit.n_iter, 'iteration')}{passes})",
        "Starts": f"{fit.starts_at_best} of {fit.starts} reached the best value" if fit.starts > 1 else "1",
        "Approximation": fit.approximation_note,
        "Restricted": f"REML, with {', '.join(fit.restricted)} integrated out" * bool(fit.restricted),
        "Lower bound" if fit.is_variational else "Log-likelihood": f"{fit.loglik:.4f}",
        "With log prior": f"{fit.history[-1]:.4f}" if fit.history[-1] != fit.loglik else "",
        "Criteria": f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}, {'from the bound, ' * fit.is_variational}"
        f"with {_counted(fit.n_params, 'free parameter')}",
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
    return [grid for section in SECTIONS for grid in section(fit)]


def _wrapped(lead: str, text: str) -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _some(labels: Sequence[str]) -> str:
    rest = len(labels) - MOST_COLUMNS
    return ", ".join(map(short_label, labels[:MOST_COLUMNS])) + f" and {rest:,} more" * (rest > 0)
