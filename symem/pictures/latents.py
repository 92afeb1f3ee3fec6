"""What the data says of each latent, over all the rows or groups that have one."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from symem.fitting.structure import as_columns, count_rows
from symem.pictures import canvas
from symem.pictures.scales import spread
from symem.pictures.states import draw_stack
from symem.pictures.subject import MOST_POINTS, NotDrawable, Subject, element_names, first_of
from symem.runtime.layout import Array, Variable

MOST_PANELS, MOST_BARS = 4, 400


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
    latents = [each for each in latents if each.name in found["probabilities"] | found["means"]][:MOST_PANELS]
    if not latents:
        raise NotDrawable("the latents of this model have no posterior of their own", "draw its density")
    title = "Posteriors of the latents" + first_of(count_rows(sample), count_rows(subject.dataset), "rows")
    for axes, latent in zip(canvas.panels(figure, title, len(latents)), latents, strict=True):
        if latent.domain.finite:
            _draw_memberships(axes, subject, latent, found["probabilities"][latent.name])
        else:
            _draw_estimates(axes, latent, found["means"][latent.name], found["variances"][latent.name])
    canvas.add_key(figure)


def _spaced(order: Array) -> tuple[Array, Array]:
    """Some evenly spaced entries of an order, and the edges of their shares of it."""
    count = min(len(order), MOST_BARS)
    return order[(2 * np.arange(count) + 1) * len(order) // (2 * count)], np.linspace(0, 1, count + 1)


def _draw_memberships(axes: Axes, subject: Subject, latent: Variable, shares: Array) -> None:
    """Sorted by the likeliest value, so that doubt shows as mixed colours where the values meet."""
    shares = np.nan_to_num(shares.reshape(-1, shares.shape[-1]))
    shown, edges = _spaced(np.lexsort([shares @ np.arange(shares.shape[1]), shares.argmax(1)]))
    draw_stack(axes, edges, shares[shown], subject.states(latent))
    axes.set(xlim=(0, 1), xlabel=_sorted_cells(latent), ylabel=f"P({canvas.literal(latent.name)} | data)")


def _draw_estimates(axes: Axes, latent: Variable, means: Array, variances: Array) -> None:
    """A vector shows the means of its first two cells, and a number its means in order, with their spread."""
    names = [canvas.literal(name) for name in element_names(latent.name, np.shape(means)[1:])]
    means, variances = as_columns(means), as_columns(variances)
    if len(names) > 1:
        thinned = means[:: 1 + len(means) // (MOST_POINTS + 1)]
        canvas.draw_points(axes, thinned[:, 0], thinned[:, 1], canvas.PALETTE[0])
        axes.set(xlabel=f"mean of {names[0]}", ylabel=f"mean of {names[1]}")
        return
    shown, edges = _spaced(np.argsort(means[:, 0]))
    places, mean = (edges[1:] + edges[:-1]) / 2, means[shown, 0]
    low, high = spread(mean, variances[shown, 0], latent.domain)
    axes.vlines(places, low, high, canvas.DATA, linewidth=1.5)
    axes.plot(places, mean, "o", color=canvas.PALETTE[0], markersize=5 if len(shown) < 60 else 2)
    axes.set(xlim=(0, 1), xlabel=_sorted_cells(latent), ylabel=f"{names[0]}: mean ± 2 sd")


def _sorted_cells(latent: Variable) -> str:
    return f"share of the cells of {canvas.literal(latent.name)}, sorted"
