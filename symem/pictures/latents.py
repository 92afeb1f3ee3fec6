"""What the data says of each latent, over all the rows or groups that have one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symem.fitting.structure import as_columns, count_rows
from symem.pictures import canvas
from symem.pictures.limits import posterior_spread
from symem.pictures.subject import MOST_POINTS, NotDrawable, Subject, element_names, first_of
from symem.runtime.layout import Array, Variable

MOST_PANELS, MOST_BARS = 4, 400
LEAST_DOUBT = 1e-8


def draw_latents(figure: Figure, subject: Subject) -> None:
    layout = subject.layout
    latents = [
        latent
        for latent in layout.of_role("latent").values()
        if not (layout.sequential and layout.rows in latent.shape)
    ]
    if not latents:
        raise NotDrawable("this model has no latents outside a chain", "draw its density or its states")
    are_linked = layout.group or layout.per_sequence or layout.sequential or layout.whole
    sample = subject.sample if are_linked else subject.points
    found = subject.posteriors(sample)
    latents = [each for each in latents if each.name in found["probabilities"] | found["means"]]
    latents = latents[: 1 if subject.is_brief else MOST_PANELS]
    if not latents:
        raise NotDrawable("the latents of this model have no posterior of their own", "draw its density")
    title = "Posteriors of the latents" + first_of(count_rows(sample), count_rows(subject.dataset), "rows")
    for axes, latent in zip(canvas.panels(figure, title, len(latents)), latents, strict=True):
        if latent.domain.finite:
            _draw_memberships(axes, subject, latent, found["probabilities"][latent.name])
        else:
            means, variances = found["means"][latent.name], found["variances"][latent.name]
            _draw_estimates(axes, latent, means, posterior_spread(subject, sample, latent, means, variances))
    canvas.add_key(figure)


def _spaced(order: Array, most: int) -> tuple[Array, Array]:
    """Some evenly spaced entries of an order, and their places in it, from 0 to 1."""
    count = min(len(order), most)
    places = (np.arange(count) + 0.5) / max(count, 1)
    return order[(places * len(order)).astype(int)], places


def _draw_memberships(axes: Axes, subject: Subject, latent: Variable, shares: Array) -> None:
    """Most posteriors are all but certain, so the doubt is on a log scale, where the others stand out."""
    shares = shares.reshape(-1, shares.shape[-1])
    shares = shares[np.isfinite(shares).all(1)]
    likeliest, doubt = shares.argmax(1), np.sort(shares)[:, :-1].sum(1).clip(min=LEAST_DOUBT)
    shown, places = _spaced(np.lexsort([-doubt, likeliest]), MOST_POINTS)
    style: dict[str, Any] = {
        "markersize": 5 if len(shown) < 60 else 2.5,
        "clip_on": False,
        "rasterized": True,
    }
    labels = subject.states(latent)
    for code, (colour, label) in enumerate(zip(canvas.colours(len(labels)), labels, strict=True)):
        own = likeliest[shown] == code
        axes.plot(places[own], doubt[shown][own], "o", color=colour, label=canvas.literal(label), **style)
    lowest = math.floor(math.log10(doubt.min(initial=0.01)))
    ticks = 10.0 ** np.arange(0, lowest - 1, -1)
    axes.set(yscale="log", ylim=(ticks[-1] / 1.5, 1), xlim=(0, 1), xlabel=_sorted_cells(latent))
    axes.set_yticks(ticks, ["≤ " * bool(tick < 2 * LEAST_DOUBT) + f"{tick:g}" for tick in ticks])
    axes.set_ylabel("1 − highest probability")


def _draw_estimates(axes: Axes, latent: Variable, means: Array, ends: Array) -> None:
    """A vector shows the means of its first two cells, and a number its means in order, with their spread."""
    names = [canvas.literal(name) for name in element_names(latent.name, np.shape(means)[1:])]
    means = as_columns(means)
    if len(names) > 1:
        thinned = means[:: 1 + len(means) // (MOST_POINTS + 1)]
        canvas.draw_points(axes, thinned[:, 0], thinned[:, 1], canvas.PALETTE[0])
        axes.set(xlabel=f"mean of {names[0]}", ylabel=f"mean of {names[1]}")
        return
    shown, places = _spaced(np.argsort(means[:, 0])[: np.isfinite(means).sum()], MOST_BARS)
    mean, (low, high) = means[shown, 0], ends.reshape(2, -1)[:, shown]
    axes.vlines(places, low, high, canvas.DATA, linewidth=1.5)
    axes.plot(places, mean, "o", color=canvas.PALETTE[0], markersize=5 if len(shown) < 60 else 2)
    axes.set(xlim=(0, 1), xlabel=_sorted_cells(latent), ylabel=f"{names[0]}: mean ± 2 sd")


def _sorted_cells(latent: Variable) -> str:
    return f"share of {canvas.literal(latent.name)}, sorted"
