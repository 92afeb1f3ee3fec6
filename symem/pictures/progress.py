"""The objective by iteration, and the criteria of several fits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from symem.pictures import canvas


def draw_history(figure: Figure, history: Sequence[float], objective: str) -> None:
    """The gains are on a log scale, where EM's linear convergence is a straight line."""
    values, steps = np.array(history), np.arange(len(history))
    gains = np.diff(values, prepend=np.nan)
    style = {"color": canvas.PALETTE[0], "marker": "o" if len(values) <= 60 else "", "markersize": 4}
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
