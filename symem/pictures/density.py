"""The fitted distribution over the data, a column or a pair of columns at a time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symem.pictures import canvas
from symem.pictures.probing import Probe
from symem.pictures.scales import Scale
from symem.pictures.subject import Column, NotDrawable, Subject, chosen, first_of
from symem.runtime.layout import Array

MOST_PANELS, MOST_PAIRED, MOST_ITEMS = 12, 4, 40
MOST_VALUES = 10_000  # of a finite column
CURVE_POINTS, CONTOUR_POINTS = 360, 84
COVERAGES = np.array([0.9, 0.5])


def draw_density(figure: Figure, subject: Subject, show: Sequence[str] | None = None) -> None:
    probe = Probe(subject)
    able = [column for column in subject.outcomes if probe.has_marginal([column])]
    if not able:
        raise NotDrawable("no single column has a distribution of its own in this model", "draw its latents")
    are_items = len(able) > 1 and all(column.variable.domain.kind == "binary" for column in able)
    shown = chosen(able, show, MOST_ITEMS) if are_items else subject.chosen(able, show, MOST_PANELS)
    scales = [Scale.of(subject, column) for column in shown]
    if any(scale.has_bars and scale.high > MOST_VALUES + scale.low for scale in scales):
        raise NotDrawable(f"a column has more than {MOST_VALUES:,} labels", "draw the latents")
    kind = "probabilities" if all(column.variable.domain.discrete for column in shown) else "density"
    title = f"Fitted {kind}{first_of(len(shown), len(able))}"
    if are_items:
        _draw_items(canvas.panels(figure, title)[0], probe, scales)
    else:
        for axes, scale in zip(canvas.panels(figure, title, len(shown)), scales, strict=True):
            _draw_marginal(axes, probe, scale)
    canvas.add_key(figure)


def _draw_marginal(axes: Axes, probe: Probe, scale: Scale) -> None:
    grid, variable = scale.grid(CURVE_POINTS), scale.column.variable
    joint = probe.density({scale.column: grid})
    heights, edges = scale.histogram()
    parts = zip(joint.T, canvas.colours(joint.shape[1]), probe.component_labels, strict=True)
    if scale.has_bars:
        _draw_bars(axes, grid - 0.2, 0.0, heights, canvas.DATA, "data")
        for (part, colour, label), top in zip(parts, joint.cumsum(1).T, strict=True):
            _draw_bars(axes, grid + 0.2, top - part, top, colour, label)
        axes.set_ylim(bottom=0)
    else:
        axes.stairs(heights, edges, fill=True, color=canvas.DATA, label="data")
        axes.plot(grid, joint.sum(1), color=canvas.INK, linewidth=1.6, label="fit")
        for part, colour, label in parts if probe.component else ():
            axes.plot(grid, part, color=colour, linewidth=1.4, linestyle="--", label=canvas.literal(label))
        axes.set_xlim(min(scale.low, edges[0]), scale.high)
        # A density may be infinite at an end of its domain.
        axes.set_ylim(0, 1.06 * min(max(heights.max(), joint.sum(1).max()), 2.5 * heights.max()) or None)
    if variable.domain.finite:
        canvas.label_ticks(axes.xaxis, probe.subject.labels(variable))
    elif variable.domain.discrete:
        canvas.whole_ticks(axes.xaxis)
    canvas.name_axes(axes, scale.column.title, "probability" if variable.domain.discrete else "density")


def _draw_bars(axes: Axes, x: Array, bottom: Array | float, top: Array, colour: Any, label: str) -> None:
    """As one shape, since a patch for each of thousands of bars is slow."""
    edges = np.add.outer(x, [-0.19, 0.19]).ravel()
    lows, highs = (np.column_stack([ends + 0 * x, 0 * x]).ravel() for ends in (bottom, top))
    axes.fill_between(edges, lows, highs, step="post", color=colour, linewidth=0, label=canvas.literal(label))


def _draw_items(axes: Axes, probe: Probe, scales: list[Scale]) -> None:
    """Binary columns side by side, with each component's profile."""
    joint = np.array([probe.density({scale.column: np.arange(2)}) for scale in scales])
    places = np.arange(len(scales))
    axes.bar(places, [scale.values @ scale.shares for scale in scales], 0.6, color=canvas.DATA, label="data")
    axes.plot(places, joint[:, 1].sum(1), "D", color=canvas.INK, markersize=5, label="fit")
    profiles = (joint[:, 1] / joint.sum(1)).T if probe.component else ()
    colours = canvas.colours(joint.shape[2])
    for profile, colour, label in zip(profiles, colours, probe.component_labels, strict=False):
        axes.plot(
            places, profile, "o-", color=colour, markersize=4, label=canvas.literal(label), clip_on=False
        )
    canvas.label_ticks(axes.xaxis, [scale.column.title for scale in scales])
    axes.set(ylabel="probability of a 1", ylim=(0, 1))


def draw_pairs(figure: Figure, subject: Subject, show: Sequence[str] | None = None) -> None:
    probe = Probe(subject)
    able = [column for column in subject.outcomes if not column.variable.domain.discrete]
    shown = subject.chosen(able, show, MOST_PAIRED, fewest=2)
    pairs = [pair for pair in combinations(shown, 2) if probe.has_marginal(pair)]
    if not pairs:
        raise NotDrawable("this model has no joint density of two continuous columns", "draw its density")
    scales = {column: Scale.of(subject, column) for column in shown}
    regions = " and ".join(f"{coverage:.0%}" for coverage in COVERAGES[::-1])
    title = f"Regions of {regions} probability{first_of(len(shown), len(able))}{subject.thinning}"
    codes = probe.colour_codes()
    for axes, (across, up) in zip(canvas.panels(figure, title, len(pairs)), pairs, strict=True):
        _draw_pair(axes, probe, scales[across], scales[up], codes)
    canvas.add_key(figure)


def _draw_pair(axes: Axes, probe: Probe, across: Scale, up: Scale, codes: Array) -> None:
    subject, colours = probe.subject, canvas.colours(len(probe.component_labels))
    marks = _widened(across), _widened(up)
    x, y = np.meshgrid(*marks)
    joint = probe.density({across.column: x.ravel(), up.column: y.ravel()})
    areas = np.outer(np.gradient(marks[1]), np.gradient(marks[0])).ravel()
    canvas.draw_points(axes, *_coordinates(subject, across.column, up.column), colours[codes])
    for part, colour, label in zip(joint.T, colours, probe.component_labels, strict=True):
        levels = np.unique(enclosing_levels(part, areas, COVERAGES))
        if part.max() > levels[0] > 0:
            axes.contour(x, y, part.reshape(x.shape), levels, colors=[colour], linewidths=[0.9, 1.7])
        axes.plot([], [], color=colour, label=canvas.literal(label))
    axes.set(xlim=(across.low, across.high), xlabel=canvas.literal(across.column.title))
    axes.set(ylim=(up.low, up.high), ylabel=canvas.literal(up.column.title))


def _coordinates(subject: Subject, across: Column, up: Column) -> tuple[Array, Array]:
    return subject.values(across, subject.points), subject.values(up, subject.points)


def _widened(scale: Scale) -> Array:
    """The grid goes on beyond the picture, to hold nearly all of the probability."""
    domain, beyond = scale.column.variable.domain, (scale.high - scale.low) * np.geomspace(0.01, 3, 10)
    grid = np.concatenate([scale.low - beyond[::-1], scale.grid(CONTOUR_POINTS), scale.high + beyond])
    return grid[(domain.low < grid) & (grid < domain.high)]


def enclosing_levels(density: Array, areas: Array, coverages: Array) -> Array:
    """For each coverage, the height above which the density has that share of its mass."""
    order = np.argsort(-density)
    mass = np.cumsum((density * areas)[order])
    return density[order][np.searchsorted(mass, coverages * mass[-1])]
