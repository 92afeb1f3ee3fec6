"""The data along a sequence, above the posterior of each latent that moves along it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symem.errors import check_count
from symem.fitting.structure import as_columns, sequence_lengths
from symem.pictures import canvas
from symem.pictures.limits import posterior_spread
from symem.pictures.subject import Column, NotDrawable, Subject, element_names, first_of
from symem.runtime.layout import Array, Variable

MOST_COLUMNS, MOST_LATENTS, MOST_CURVES = 4, 3, 6
STEPS, MOST_STEPS = 1000, 100_000
MOST_BOUNDARIES = 100


def draw_states(
    figure: Figure, subject: Subject, show: Sequence[str] | None = None, start: int = 0, steps: int = STEPS
) -> None:
    layout, dataset = subject.layout, subject.dataset
    if not layout.sequential:
        raise NotDrawable("only a chain has states along a sequence", "draw the density or the latents")
    ends = np.cumsum(sequence_lengths(dataset))
    check_count("start", start, ends[-1] - 1, least=0)
    check_count("steps", steps, MOST_STEPS)
    shown = np.arange(start, min(start + steps, ends[-1]))
    # The posterior of a step depends on all of its sequence.
    first, last = np.searchsorted(ends, shown[[0, -1]], side="right")
    begin = 0 if layout.whole or not first else ends[first - 1]
    part = dataset if layout.whole else dataset.take(np.arange(begin, ends[last]))
    latents = [latent for latent in layout.of_role("latent").values() if latent.shape[:1] == (layout.rows,)]
    found = subject.posteriors(part)
    latents = [each for each in latents if each.name in found["probabilities"] | found["means"]][
        : 1 if subject.is_brief else MOST_LATENTS
    ]
    has_path = any(latent.domain.finite for latent in latents)
    paths = subject.posteriors(part, "path")["path"] if has_path else {}
    chain = next((latent for latent in latents if latent.name in paths and len(latent.shape) == 1), None)

    series = subject.chosen(subject.outcomes or subject.columns, show, MOST_COLUMNS)
    title = f"The data, shaded by the likeliest path of {chain.name}" if chain else "Along the sequence"
    heights = [1.5] * len(series) + [0.9 if latent.domain.finite else 1.5 for latent in latents]
    title += first_of(len(shown), ends[-1], "steps")
    grid = canvas.grid_of(
        figure, title, len(heights), 1, 1.3 + sum(heights), sharex=True, height_ratios=heights
    )
    rows, boundaries = shown - begin, ends[first:last]
    for axes, column in zip(grid[:, 0], series, strict=False):
        _draw_series(axes, subject, column, shown)
        if chain:
            _shade(axes, shown, canvas.colours(len(subject.labels(chain)))[paths[chain.name][rows]])
    for axes, latent in zip(grid[len(series) :, 0], latents, strict=True):
        if latent.domain.finite:
            _draw_probabilities(axes, subject, latent, shown, found["probabilities"][latent.name][rows])
        else:
            means, variances = found["means"][latent.name], found["variances"][latent.name]
            reach = posterior_spread(subject, part, latent, means, variances)
            _draw_moments(axes, latent, shown, means[rows], reach[:, rows])
    for axes in grid[:, 0] if 0 < len(boundaries) <= MOST_BOUNDARIES else ():
        axes.vlines(
            boundaries - 0.5, 0, 1, "white", transform=axes.get_xaxis_transform(), linewidth=1.5, zorder=4
        )
    grid[-1, 0].set(
        xlim=(shown[0] - 0.5, shown[-1] + 0.5),
        xlabel="step, with sequences end to end" if last > first else "step",
    )
    canvas.whole_ticks(grid[-1, 0].xaxis)
    figure.align_ylabels()


def _draw_series(axes: Axes, subject: Subject, column: Column, steps: Array) -> None:
    values, is_finite = subject.values(column)[steps], column.variable.domain.finite
    line: dict[str, Any] = {"linestyle": "none" if is_finite else "-", "linewidth": 0.7}
    axes.plot(steps, values, color=canvas.INK, marker=".", markersize=3 if len(steps) < 600 else 1.5, **line)
    if is_finite and len(labels := subject.labels(column.variable)) <= 10:
        canvas.label_ticks(axes.yaxis, labels)
        axes.set_ylim(-0.5, len(labels) - 0.5)
    axes.set_ylabel(canvas.literal(column.title))


def _shade(axes: Axes, steps: Array, colours: Array) -> None:
    limits = axes.get_ylim()
    extent = (steps[0] - 0.5, steps[-1] + 0.5, *limits)
    axes.imshow(colours[None], extent=extent, aspect="auto", alpha=0.28, interpolation="nearest")


def _draw_probabilities(axes: Axes, subject: Subject, latent: Variable, steps: Array, shares: Array) -> None:
    """A latent with several cells to a step shows its first."""
    name = element_names(latent.name, shares.shape[1:-1])[0]
    shares = shares.reshape(len(steps), -1, shares.shape[-1])[:, 0]
    _draw_stack(axes, np.append(steps, steps[-1] + 1) - 0.5, shares, subject.states(latent))
    axes.set_ylabel(f"P({canvas.literal(name)})")
    _add_side_key(axes)


def _draw_stack(axes: Axes, edges: Array, shares: Array, labels: list[str]) -> None:
    """`shares` (columns, K), each column piled up to 1."""
    shares = np.vstack([shares, shares[-1]])
    style: dict[str, Any] = {"step": "post", "linewidth": 0, "rasterized": True}
    axes.stackplot(
        edges, shares.T, colors=canvas.colours(len(labels)), labels=[*map(canvas.literal, labels)], **style
    )
    axes.set_ylim(0, 1)


def _draw_moments(axes: Axes, latent: Variable, steps: Array, means: Array, ends: Array) -> None:
    names = element_names(latent.name, means.shape[1:])[:MOST_CURVES]
    for cell, (colour, name) in enumerate(zip(canvas.colours(len(names)), names, strict=True)):
        band = ends.reshape(2, len(steps), -1)[..., cell]
        canvas.draw_band(axes, steps, as_columns(means)[:, cell], band, colour, name)
    axes.set_ylabel(f"{canvas.literal(latent.name)} ± 2 sd")
    _add_side_key(axes)


def _add_side_key(axes: Axes) -> None:
    count = len(axes.get_legend_handles_labels()[1])
    if 1 < count <= 12 and isinstance(axes.figure, Figure):  # a part of a figure shares the figure's key
        place: dict[str, Any] = {
            "loc": "center left",
            "bbox_to_anchor": (1, 0.5),
            "ncols": 1 + (count - 1) // 6,
        }
        axes.legend(frameon=False, fontsize=8, handlelength=1, labelspacing=0.15, **place)
