"""Quantile residuals against the quantiles of a standard normal."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from scipy.special import betaincinv, ndtri

from symem.pictures import canvas
from symem.pictures.subject import MOST_POINTS, NotDrawable
from symem.prediction.annotation import titled_cells
from symem.prediction.posteriors import Posteriors
from symem.prediction.residuals import quantile_residuals, with_residuals
from symem.runtime.layout import Array

MOST_PANELS = 6


def draw_qq(figure: Figure, posteriors: Posteriors) -> None:
    """A panel for each column. Under the model, each point lies in the band with a chance of 95%."""
    columns, rng = {}, np.random.default_rng(0)
    for name in with_residuals(posteriors)[0]:
        residuals = quantile_residuals(posteriors, name, rng)
        for title, cells in titled_cells(name, posteriors.dataset.columns.get(name, ()), residuals):
            columns[title] = np.sort(cells[np.isfinite(cells)])
    shown = [title for title in columns if len(columns[title])][:MOST_PANELS]
    if not shown:
        raise NotDrawable("no cell of this data has a residual", "pass data that has outcomes")
    title = "Quantile residuals" + f" (the first {MOST_PANELS} columns)" * (len(columns) > MOST_PANELS)
    for axes, name in zip(canvas.panels(figure, title, len(shown)), shown, strict=True):
        count, ranks = len(columns[name]), _ranks(len(columns[name]))
        low, middle, high = ndtri(betaincinv(ranks, count + 1 - ranks, [[0.025], [0.5], [0.975]]))
        canvas.draw_band(axes, middle, middle, np.array([low, high]), canvas.PALETTE[1], "the model")
        canvas.draw_points(axes, middle, columns[name][ranks - 1], canvas.PALETTE[0])
        axes.set(xlabel="normal quantile", ylabel=canvas.literal(name))


def _ranks(count: int) -> Array:
    """From 1. Of many points, all those in the tails and some between."""
    if count <= MOST_POINTS:
        return np.arange(1, count + 1)
    lower = np.geomspace(1, count / 2, MOST_POINTS // 2).astype(int)
    return np.unique([lower, count + 1 - lower])
