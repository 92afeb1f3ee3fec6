"""The fit at several iterations, side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from symem.errors import SymemError, check_count
from symem.pictures import canvas
from symem.pictures.density import draw_density, draw_pairs
from symem.pictures.latents import draw_latents
from symem.pictures.regression import draw_regression
from symem.pictures.states import draw_states
from symem.pictures.subject import NotDrawable, Subject

STEPS, MOST_STEPS = 6, 12
NEARLY_THERE = 0.01  # of the objective; later iterations all look alike


def draw_iterations(
    figure: Figure, subject: Subject, show: Sequence[str] | None = None, at: Sequence[int] | None = None
) -> None:
    trace, history = subject.trace, subject.history
    if not trace:
        raise NotDrawable("this fit has not kept its iterations", "fit with trace=True, or --trace")
    steps = telling_steps(history) if at is None else np.ravel(np.array(at, object)).tolist()
    if not 0 < len(steps) <= MOST_STEPS:
        raise SymemError(f"this picture cannot show {len(steps)} iterations", f"name from 1 to {MOST_STEPS}")
    for step in steps:
        check_count("an iteration", step, len(trace) - 1, least=0)
    subject = replace(subject, is_brief=True)
    draw, options, last = _picture_of_fit(subject, show)
    across = min(len(steps), 2 if draw is draw_states or len(steps) == 4 or len(last.axes) > 1 else 3)
    down = math.ceil(len(steps) / across)
    canvas.begin(figure, last.get_suptitle(), 0.9 + 2.4 * down)
    for part, step in zip(figure.subfigures(down, across, squeeze=False).flat, steps, strict=False):
        draw(part, replace(subject, params=trace[step]), **options)
        part.suptitle(f"{f'iteration {step}' if step else 'start'}: {history[step]:.2f}", fontsize=10)
        # On the axes of the estimates, so that only the fit moves.
        for axes, final in zip(part.axes, last.axes, strict=True):
            axes.set(xlim=final.get_xlim(), ylim=final.get_ylim())
    canvas.add_key(figure)


def _picture_of_fit(
    subject: Subject, show: Sequence[str] | None
) -> tuple[Callable[..., None], dict[str, Any], Figure]:
    """The first that applies, with its options, and as it is at the estimates."""
    draws: list[Callable[..., None]] = [draw_states, draw_regression, draw_pairs, draw_density]
    options = {} if show is None else {"show": show}
    for draw in [*draws, *[draw_latents] * (show is None)]:
        with suppress(NotDrawable):
            draw(last := Figure(), subject, **options)
            return draw, options, last
    raise NotDrawable("this model has no picture of its fit", "draw its history")


def telling_steps(history: Sequence[float]) -> list[int]:
    """The start, the last iteration, and between them more of the early ones, in which most changes."""
    last = len(history) - 1
    if last < STEPS:
        return list(range(last + 1))
    settled = int(np.argmax(np.array(history) >= history[-1] - NEARLY_THERE))
    marks = np.geomspace(1, max(settled, STEPS - 1), STEPS - 1)[:-1]
    return [0, *(max(int(mark), least) for least, mark in enumerate(marks, 1)), last]
