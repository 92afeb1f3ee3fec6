"""The textbook picture of EM: each step climbs a lower bound that touches the objective."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize_scalar

from symem.fitting.structure import count_rows, plain_blocks
from symem.pictures import canvas
from symem.pictures.section import Curve, Section, free_sections, named_section
from symem.pictures.subject import NotDrawable, Subject, first_of

STEPS, OBJECTIVE_POINTS, BOUND_POINTS = 3, 48, 100
WIDER = 5  # than the last bound, at most, which is all that limits a flat objective
CLEAREST = 0.45  # the objective's fall as a share of the bound's, at which the steps show best


def draw_bounds(figure: Figure, subject: Subject, element: str | None = None) -> None:
    problem = subject.fitter.em_problem(plain_blocks(subject.fitter, subject.sample), subject.fixed)
    drop = max(2.0, problem.weight / 25)
    if element is None:
        sections = free_sections(problem, subject.params)
        shares = np.array([_observed_share(each, drop) for each in sections])
        if not subject.layout.of_role("latent") and (shares > 1 - 1e-6).all():
            raise NotDrawable("nothing is hidden in this model, so each bound is L itself", "name an element")
        section = sections[np.argmin(np.abs(np.nan_to_num(shares, nan=np.inf) - CLEAREST))]
    else:
        section = named_section(subject.layout, problem, subject.params, element)
    last = section.bound(section.estimate)
    left, right = (
        section.reach(section.objective, drop, side, WIDER * section.reach(last, drop, side))
        for side in (-1, 1)
    )
    low, high = section.estimate - left, section.estimate + right
    start = section.estimate + 0.85 * (-left if left >= right / 2 else right)

    name = canvas.literal(section.title)
    thinning = first_of(count_rows(subject.sample), count_rows(subject.dataset), "rows")
    (axes,) = canvas.panels(figure, f"EM along {name}, with the rest held at the estimates{thinning}")
    steps = climb(section, start, low, high)
    places = [place for place, _ in steps]
    # Points crowd towards the ends, where a logarithm bends most.
    grid = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, OBJECTIVE_POINTS))) / 2
    grid = np.unique([*grid, *places, section.estimate])
    heights = np.array([section.objective(value) for value in grid])
    label = "L, with the log prior" if problem.log_prior(subject.params) else "L, the log-likelihood"
    axes.plot(grid, heights, color=canvas.INK, linewidth=2.2, label=label)
    fine = np.unique([*np.linspace(low, high, BOUND_POINTS), *places])
    for number, ((place, bound), colour) in enumerate(zip(steps, canvas.PALETTE, strict=False)):
        step = f"$\\theta_{number}$"
        axes.annotate(
            step, (place, bound(place)), (0, 7), textcoords="offset points", ha="center", color=colour
        )
        axes.plot(place, bound(place), "o", color=colour, zorder=4)
        if number + 1 < len(steps):
            following, next_bound = steps[number + 1]
            axes.plot(
                fine, [bound(value) for value in fine], color=colour, label=f"bound that touches at {step}"
            )
            axes.plot([following] * 2, [bound(following), next_bound(following)], ":", color=colour)
            axes.plot(following, bound(following), "^", color=colour, markersize=5)
    axes.axvline(section.estimate, color=canvas.DATA, linewidth=1, zorder=0)
    top = np.nanmax(heights)
    depth = max(top - np.nanmin(heights), drop / 4)
    axes.set(xlabel=name, ylabel="objective", xlim=(low, high), ylim=(top - 1.1 * depth, top + 0.14 * depth))
    axes.ticklabel_format(axis="y", useOffset=False)
    canvas.add_key(figure)


def climb(section: Section, start: float, low: float, high: float) -> list[tuple[float, Curve]]:
    """The places that EM visits along the section, each with its bound, until they run together."""
    steps = [(start, section.bound(start))]
    while len(steps) <= STEPS:
        place = _peak(steps[-1][1], low, high)
        if len(steps) > 1 and abs(place - steps[-1][0]) < (high - low) / 40:
            break
        steps.append((place, section.bound(place)))
    return steps


def _peak(curve: Curve, low: float, high: float) -> float:
    found = minimize_scalar(lambda share: -curve(low + share * (high - low)), bounds=(0, 1), method="bounded")
    return float(low + found.x * (high - low))


def _observed_share(section: Section, drop: float) -> float:
    """1 where the latents hide nothing about this element, and 0 where they hide all."""
    bound, estimate = section.bound(section.estimate), section.estimate
    place = estimate + section.reach(bound, drop, 1)
    fall = bound(estimate) - bound(place)
    return (bound(estimate) - section.objective(place)) / fall if fall > drop / 2 else np.inf
