"""The objective by iteration, and the criteria of several fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from symem.pictures import canvas
from symem.runtime.layout import Array


def draw_history(figure: Figure, history: Sequence[float], objective: str) -> None:
    """The gains are on a log scale, where EM's linear convergence is a straight line."""
    values, steps = np.array(history), np.arange(len(history))
    gains = np.diff(values, prepend=np.nan)
    style: dict[str, Any] = {
        "color": canvas.PALETTE[0],
        "marker": "o" if len(values) <= 60 else "",
        "markersize": 4,
    }
    row = canvas.panels(figure, f"The {objective} by iteration", 1 + bool((gains > 0).any()))
    row[0].plot(steps, values, **style)
    row[0].set_ylabel(objective)
    row[0].ticklabel_format(axis="y", useOffset=bool(np.ptp(values) < 1e-6 * np.abs(values).max()))
    for axes in row[1:]:
        axes.semilogy(steps, np.where(gains > 0, gains, np.nan), **style)
        axes.set_ylabel("gain")
    for axes in row:
        axes.set_xlabel("iteration")
        canvas.whole_ticks(axes.xaxis)


def draw_criteria(
    figure: Figure, specs: Sequence[str], sizes: Sequence[Mapping[str, int]], criteria: Mapping[str, Array]
) -> None:
    """All have an entry for each candidate. Across goes the size that varies most."""
    values = {name: {each[name] for each in sizes if name in each} for each in sizes for name in each}
    varying = [name for name in values if len(values[name]) > 1]
    across = max(varying, key=lambda name: len(values[name]), default=None)
    lines: dict[str, list[int]] = {}
    for place, (spec, own) in enumerate(zip(specs, sizes, strict=True)):
        others = [f"{name}={own[name]}" for name in varying if name != across and name in own]
        lines.setdefault(", ".join([spec, *others]), []).append(place)
    x = np.array([each.get(across, np.nan) for each in sizes] if across else range(len(sizes)))
    row = canvas.panels(figure, "Criteria, with the lowest ringed", len(criteria), sharey=True)
    for axes, (name, scores) in zip(row, criteria.items(), strict=True):
        for (label, places), colour in zip(lines.items(), canvas.colours(len(lines)), strict=True):
            at = np.array(places)[np.argsort(x[places])]
            style: dict[str, Any] = {"color": colour, "label": canvas.literal(label)}
            if np.isnan(x[at]).any():  # a spec without this size
                axes.axhline(scores[at[0]], linestyle="--", **style)
            else:
                axes.plot(x[at], scores[at], "o-", markersize=4, **style)
        best = np.nanargmin(scores)
        ring: dict[str, Any] = {"color": canvas.INK, "fillstyle": "none", "markersize": 12, "clip_on": False}
        axes.plot(np.nanmin(x) if np.isnan(x[best]) else x[best], scores[best], "o", **ring)
        axes.set_title(name.upper(), fontsize=10)
        if across:
            axes.set_xlabel(canvas.literal(across))
            canvas.whole_ticks(axes.xaxis)
        else:
            axes.set(xticks=[], xlim=(-0.5, len(x) - 0.5))
    canvas.add_key(figure)
