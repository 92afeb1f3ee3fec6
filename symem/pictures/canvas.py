"""Figures, colours and text. Nothing here touches pyplot or matplotlib's settings."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from symem.data.wording import short_label
from symem.runtime.layout import Array

WIDTH = 7.5  # inches
INK, DATA = "#222222", "#c9ced6"
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442")
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
LETTERS_ACROSS = 80  # of tick labels, in the width of a figure
MOST_KEYS, MOST_TICKS = 16, 40


class Picture(Figure):
    """A figure that shows in a notebook although pyplot has never heard of it."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


def rendered(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=180 if format == "svg" else 100)
    return buffer.getvalue()


def literal(label: str) -> str:
    """A user's label, short enough for an axis. matplotlib would read dollars as mathematics."""
    return short_label(label).replace("$", r"\$")


def colours(count: int) -> Array:
    """(count, 4)."""
    if count <= len(PALETTE):
        return to_rgba_array(PALETTE[:count])
    # Components come sorted, so neighbours in number lie close, and need colours far apart.
    return colormaps["turbo"](0.05 + 0.9 * (np.arange(count) * GOLDEN_RATIO % 1))


def begin(figure: Figure, title: str, height: float) -> None:
    """A figure that the user made keeps its size."""
    if isinstance(figure, Picture):
        figure.set_size_inches(WIDTH, height)
    figure.set_layout_engine("constrained")
    figure.suptitle(title, x=0.01, horizontalalignment="left", fontsize=11, fontweight="bold")


def grid_of(
    figure: Figure | SubFigure, title: str, rows: int, columns: int, height: float, **options: Any
) -> Array:
    """(rows, columns) axes under a title. A part of a figure leaves the title and the key to the whole."""
    if isinstance(figure, Figure):
        begin(figure, title, height)
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return grid


def panels(figure: Figure, title: str, count: int = 1, **options: Any) -> list[Axes]:
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    grid = grid_of(figure, title, down, across, 3.9 if count == 1 else 0.9 + 2.2 * down, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def add_key(figure: Figure) -> None:
    """One legend below all the panels, with each label once."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if 1 < len(entries) <= MOST_KEYS and isinstance(figure, Figure):
        lines = math.ceil(len(entries) / max(1, min(6, 100 // (max(map(len, entries)) + 8))))
        across = math.ceil(len(entries) / lines)
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=across, frameon=False, fontsize=9
        )


def name_axes(axes: Axes, across: str, up: str) -> None:
    """Panels side by side have the same quantity upwards, which only the first names."""
    place = axes.get_subplotspec()
    axes.set(xlabel=literal(across), ylabel=literal(up) if place and place.is_first_col() else "")


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def label_ticks(axis: Any, labels: Sequence[str]) -> None:
    """Labels at 0, 1, ..., or at some of those if there are many."""
    step = math.ceil(len(labels) / MOST_TICKS)
    shown = [literal(label) for label in labels[::step]]
    room = LETTERS_ACROSS / axis.axes.get_gridspec().ncols
    crowded = axis.axis_name == "x" and len(shown) * (max(map(len, shown)) + 1) > room
    axis.set_ticks(range(0, len(labels), step), shown, rotation=90 * crowded)


def draw_band(axes: Axes, x: Array, means: Array, ends: Array, colour: Any, label: str) -> None:
    axes.fill_between(x, ends[0], ends[1], color=colour, alpha=0.16, linewidth=0)
    axes.plot(x, means, color=colour, linewidth=1.8, label=literal(label), zorder=3)


def draw_points(axes: Axes, x: Array, y: Array, colour: Any) -> None:
    size, alpha = np.clip(3500 / len(x), 4, 20), np.clip(400 / len(x), 0.25, 0.6)
    axes.scatter(x, y, size, color=colour, alpha=float(alpha), linewidths=0, rasterized=True)
