"""From a fit to a picture. matplotlib is optional, so it is imported late."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from symem.data.dataset import Dataset
from symem.data.wording import choices, listing
from symem.errors import SymemError
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.pictures.subject import NotDrawable, Subject
from symem.prediction.posteriors import Posteriors
from symem.runtime.arrays import is_sparse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CELLS = 4_000_000  # of a sparse matrix that a picture makes dense


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise SymemError("pictures need matplotlib, which is not installed", "run: pip install matplotlib")


def blank_figure(figure: Figure | None = None) -> Figure:
    """The user's own figure, emptied, or else a new one."""
    require_matplotlib()
    from matplotlib.figure import Figure

    from symem.pictures.canvas import Picture

    if figure is None:
        return Picture()
    if not isinstance(figure, Figure):
        cause = f"figure must be a matplotlib Figure, not {type(figure).__name__}"
        raise SymemError(cause, "pass figure=plt.figure(), or leave it out")
    figure.clear()
    return figure


def plot(
    fit: FitRecord, kind: str | None, dataset: Dataset | None, figure: Figure | None, options: dict[str, Any]
) -> Figure:
    require_matplotlib()
    from symem.pictures.catalogue import PICTURES, options_of

    kinds = [*PICTURES, "history"]
    if kind not in (None, *kinds, "residuals"):
        raise SymemError(
            f"there is no picture {kind!r:.60}", choices(str(kind), [*kinds, "residuals"], "kinds")
        )
    asked = kinds if kind is None else [kind]
    able = [each for each in asked if options.keys() <= set(options_of(each))]
    if not able:
        known = dict.fromkeys(option for each in asked for option in options_of(each))
        raise SymemError(
            f"this picture does not take {listing(options)}", f"its options are: {listing(known)}"
        )
    for each in able[:-1]:
        with suppress(NotDrawable):
            return _draw(fit, each, dataset, figure, options)
    return _draw(fit, able[-1], dataset, figure, options)


def pictures_that_apply(fit: FitRecord, dataset: Dataset | None) -> Iterator[tuple[str, Figure]]:
    """Each with its kind, the most telling first."""
    require_matplotlib()
    from symem.pictures.catalogue import PICTURES

    for kind in (*PICTURES, "history"):
        with suppress(NotDrawable):
            yield kind, _draw(fit, kind, dataset, None, {})


def _dense(dataset: Dataset) -> Dataset:
    matrices = {name: values for name, values in dataset.arrays.items() if is_sparse(values)}
    for name in (name for name, values in matrices.items() if math.prod(values.shape) > MOST_CELLS):
        raise NotDrawable(f"{name} is a sparse matrix of over {MOST_CELLS:,} cells", "draw the history")
    return replace(dataset, arrays=dataset.arrays | {name: np.asarray(own) for name, own in matrices.items()})


def _draw(
    fit: FitRecord, kind: str, dataset: Dataset | None, figure: Figure | None, options: dict[str, Any]
) -> Figure:
    from symem.pictures.catalogue import PICTURES
    from symem.pictures.progress import draw_history

    figure, model = blank_figure(figure), fit.model
    if kind == "history":
        draw_history(figure, fit.history, fit.objective_name)
    elif dataset is None:
        raise NotDrawable("this fit does not hold its data", "pass the data, as in data=frame")
    elif fit.is_variational and kind not in ("states", "latents"):
        raise NotDrawable(
            "this picture needs the likelihood, and a variational fit has a bound", "draw latents or history"
        )
    elif kind == "residuals":
        from symem.pictures.residuals import draw_qq

        draw_qq(figure, Posteriors(model, fit.arrays, dataset))
    else:
        subject = Subject(
            model.fitter,
            lambda: model.predictor,
            fit.arrays | fit.factors,
            fit.fixed,
            _dense(dataset),
            lambda: model._derivation,
            fit.iterates,
            fit.history,
        )
        with running_module():
            PICTURES[kind](figure, subject, **options)
        if fit.approximation:
            mark_as_approximate(figure)
    return figure


def mark_as_approximate(figure: Figure) -> None:
    figure.texts[0].set_text(f"{figure.get_suptitle()} (approximate)")  # the title is the first
