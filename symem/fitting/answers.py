"""Answers that an item does not have. Their probabilities are 0 by design, and are no free parameters."""

from __future__ import annotations

from functools import partial

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.effort import SAMPLE_ROWS
from symem.fitting.sample import glance
from symem.fitting.structure import EachPart, shape_of
from symem.fitting.symmetries.labels import shared_labels
from symem.fitting.tables import cross_table, known_cells, places_along
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Answers, Arrays, Layout


def with_absent_answers(fitter: Fitter, dataset: Dataset, each_part: EachPart, fixed: Arrays) -> Arrays:
    """`fixed`, with a 0 for each free element that belongs to such an answer."""
    layout = fitter.layout
    answers = [_without_raters(layout, dataset, each) for each in layout.answers]
    find = partial(_occurring, answers)
    if all(found.all() for found in find(fitter, glance(layout, dataset, SAMPLE_ROWS)).values()):
        return fixed
    parts, held = list(each_part(find)), dict(fixed)
    for name in parts[0]:
        given = fixed.get(name, np.nan)
        occurs = np.any([part[name] for part in parts], axis=0)
        held[name] = np.where(np.isnan(given) & ~occurs, 0.0, given)
    return held


def _without_raters(layout: Layout, dataset: Dataset, answers: Answers) -> Answers:
    """Where the answers are the classes of a latent, every rater has them all, used or not."""
    matches = (
        match for each in layout.symmetries.labellings for match in shared_labels(layout, dataset, each)
    )
    domains = {match.data: layout.variables[match.latent].domain for match in matches}
    # Two sizes that are written as numbers may be equal by chance.
    rated = {name for name, domain in domains.items() if domain.labels or isinstance(domain.size, str)}
    return Answers(answers.param, answers.axis, answers.data) if answers.data in rated else answers


def _occurring(answers: list[Answers], fitter: Fitter, dataset: Dataset) -> Arrays:
    """By parameter, whether some row gives that item that answer."""
    layout = fitter.layout
    found: Arrays = {}
    for each in answers:
        shape = shape_of(layout.variables[each.param], dataset)
        given = known_cells(layout.variables[each.data], dataset)
        columns = {axis: places_along(given, own, dataset) for axis, own in each.columns}
        items = [{axis: known_cells(layout.variables[name], dataset)} for axis, name in each.items]
        occurs = np.ones(shape, bool)
        for item in [columns] if columns or not items else items:
            parts = dict(sorted((item | {each.axis: given}).items()))
            if any(part.size != shape[axis] for axis, part in parts.items()):
                continue  # a loop or a list reaches only part of the axis
            table = cross_table(layout, dataset, list(parts.values()))
            occurs &= np.expand_dims(table > 0, tuple(set(range(len(shape))) - parts.keys()))
        found[each.param] = found.get(each.param, False) | occurs
    return found
