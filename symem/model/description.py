"""The part of a layout that serves only to plan a fit and to report it."""

from __future__ import annotations

from dataclasses import replace

from symem.model.answers import find_answers
from symem.model.factors import Model
from symem.model.intercepts import find_intercepts
from symem.model.joins import with_joins
from symem.model.symmetries import find_symmetries
from symem.runtime.layout import Layout


def full_layout(model: Model, layout: Layout) -> Layout:
    priors, params = model.of_kind("prior"), model.of_role("param")
    penalties = [prior for prior in priors if prior.target is None]
    return replace(
        with_joins(model, layout),
        symmetries=find_symmetries(model),
        answers=find_answers(model),
        intercepts=find_intercepts(model),
        with_prior=tuple(param.name for param in params if any(each.is_about(param) for each in priors)),
        penalised=tuple(param.name for param in params if any(each.reads(param) for each in penalties)),
    )
