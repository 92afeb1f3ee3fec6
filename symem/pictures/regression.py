"""An outcome against each covariate, with what the model predicts of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symem.data.dataset import Dataset
from symem.fitting.structure import as_columns, count_rows, plain_blocks
from symem.pictures import canvas
from symem.pictures.probing import Probe
from symem.pictures.scales import Scale, spread
from symem.pictures.subject import Column, NotDrawable, Subject, first_of
from symem.runtime.layout import Array

MOST_PANELS, CURVE_POINTS = 6, 60
FEWEST_NEIGHBOURS = 4  # within the smoother's width
FEW_VALUES = 12  # of a covariate, which a curve then joins
RARE = 0.02  # a component's curve ends where its probability falls below this share of its greatest


class Curves(NamedTuple):
    """Each (components, points)."""

    shares: Array
    means: Array
    variances: Array


def draw_regression(figure: Figure, subject: Subject, show: Sequence[str] | None = None) -> None:
    probe = Probe(subject)
    outcome = _outcome(probe)
    covariates = [
        column
        for column in subject.columns
        if column != outcome
        and column.variable.name not in (*subject.layout.gaps, subject.layout.group)
        and np.ptp(subject.values(column, subject.points)) > 0
    ]
    able = [column for column in covariates if column.variable.domain.kind != "category"]
    if outcome is None or not able:
        raise NotDrawable("this model does not predict a number from covariates", "draw its density")
    shown, is_smoothed = subject.chosen(able, show, MOST_PANELS), len(covariates) > 1
    title = "Fitted probability" if outcome.variable.domain.finite else "Fitted mean ± 2 sd"
    title += ", smoothed over the other covariates" * is_smoothed
    title += first_of(len(shown), len(able)) or subject.thinning
    colours = (
        canvas.colours(len(probe.component_labels))[probe.colour_codes()] if probe.component else canvas.INK
    )
    fitted = predictions(probe, outcome, probe.rows(subject.points, {}))
    for axes, column in zip(canvas.panels(figure, title, len(shown), sharey=True), shown, strict=True):
        x, scale = subject.values(column, subject.points), Scale.of(subject, column)
        grid = np.unique(x)
        if len(grid) > FEW_VALUES or not is_smoothed:
            grid = np.unique(scale.grid(CURVE_POINTS).clip(x.min(), x.max()))
        if is_smoothed:
            curves = smoothed(fitted, x, grid)
        else:
            curves = predictions(
                probe, outcome, probe.rows(subject.points.take(np.arange(1)), {column: grid})
            )
        canvas.draw_points(axes, x, subject.values(outcome, subject.points), colours)
        _draw_curves(axes, probe, outcome, grid, curves)
        if column.variable.domain.discrete:
            canvas.whole_ticks(axes.xaxis)
        else:
            axes.set_xlim(scale.low, scale.high)
        canvas.name_axes(axes, column.title, outcome.title)
    canvas.add_key(figure)


def _outcome(probe: Probe) -> Column | None:
    subject = probe.subject
    for column in subject.outcomes:
        if probe.can_hide(column) and column.variable.domain.kind != "category":
            return column
    # `observe` explains binary data without a distribution. The chances of its two values then add up to 1.
    for column in subject.columns:
        if column.variable.domain.kind == "binary" and not subject.outcomes:
            rows = probe.rows(probe.cases([column], 2), {column: np.arange(2)})
            if np.allclose(np.exp(subject.posteriors(rows)["loglik"]).reshape(2, -1).sum(0), 1):
                return column
    return None


def _draw_curves(axes: Axes, probe: Probe, outcome: Column, grid: Array, curves: Curves) -> None:
    labels, domain = probe.component_labels, outcome.variable.domain
    for shares, means, variances, colour, label in zip(
        *curves, canvas.colours(len(labels)), labels, strict=True
    ):
        means = np.where(shares > RARE * shares.max(), means.clip(domain.low, domain.high), np.nan)
        canvas.draw_band(
            axes, grid, means, spread(means, variances * (not domain.finite), domain), colour, label
        )


def predictions(probe: Probe, outcome: Column, rows: Dataset) -> Curves:
    """At each of the rows, whose outcomes are hidden."""
    shares, given = np.ones((1, count_rows(rows))), [rows]
    if latent := probe.component:
        shares = np.nan_to_num(probe.subject.posteriors(rows)["probabilities"][latent.name].T)
        known = ({latent.name: np.full(count_rows(rows), code)} for code in range(len(shares)))
        given = [replace(rows, arrays=rows.arrays | each) for each in known]
    return Curves(shares, *np.stack([_moments(probe, outcome, each) for each in given], 1))


def smoothed(curves: Curves, x: Array, grid: Array) -> Curves:
    """A local straight line through the predictions at `x`. Their scatter about it adds to the variance."""
    offsets = (x - grid[:, None]) / np.ptp(grid)  # (points, rows)
    widths = np.hypot(
        0.6 * len(x) ** -0.35, np.sort(np.abs(offsets))[:, [min(len(x) - 1, FEWEST_NEIGHBOURS)]]
    )
    kernel = np.exp(-0.5 * (offsets / widths) ** 2)
    lines = []
    for shares, means, variances in zip(*np.nan_to_num(curves), strict=True):
        weights = kernel * shares / (kernel @ shares)[:, None]
        centre, level = np.sum(weights * offsets, 1), weights @ means
        across, up = offsets - centre[:, None], means - level[:, None]
        slope = np.sum(weights * across * up, 1) / np.sum(weights * across**2, 1).clip(min=1e-12)
        scatter = np.sum(weights * (up - slope[:, None] * across) ** 2, 1)
        lines.append([kernel @ shares / kernel.sum(1), level - slope * centre, weights @ variances + scatter])
    return Curves(*np.swapaxes(lines, 0, 1))


def _moments(probe: Probe, outcome: Column, rows: Dataset) -> Array:
    """(2, rows): the outcome's mean and variance."""
    subject, name = probe.subject, outcome.variable.name
    if outcome.variable.domain.finite:
        logs = []
        for value in (0, 1):
            cells = as_columns(rows.arrays[name]).copy()
            cells[:, outcome.cell] = value
            arrays = rows.arrays | {name: cells.reshape(rows.arrays[name].shape)}
            logs.append(subject.posteriors(replace(rows, arrays=arrays))["loglik"])
        chance = np.exp(logs[1] - np.logaddexp(*logs))
        return np.stack([chance, chance * (1 - chance)])
    module = subject.predictor()
    found = module.posteriors(plain_blocks(module, rows), subject.params)
    if name not in found["means"]:
        raise NotDrawable(f"the mean of {name} has no formula in this model", "draw its density")
    return np.stack([as_columns(found[key][name])[:, outcome.cell] for key in ("means", "variances")])
