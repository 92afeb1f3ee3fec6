"""The printed variational EM, and draws from its factors, against the generated code."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from symem.checking.printed import compare_with_fitter
from symem.checking.trial import Trial, agree
from symem.checking.verification import fitter_of, trial_on_few_rows, trial_with_a_maximum
from symem.expectation.mean_field import MeanField, Part
from symem.maximization.derivation import Derivation
from symem.model.interpreter import TooCostly, log_joint
from symem.render.textbook.trees import NotCovered
from symem.render.textbook.variational import VariationalTextbook
from symem.render.writing.plain import in_one_sequence
from symem.runtime.layout import Array, Arrays, PastLimit
from symem.runtime.mean_field import MeanFieldFitter

DRAWS, MOST_ERRORS = 300, 6  # standard errors by which the mean of the draws may miss


@np.errstate(all="ignore")
def check_printed_bound(derivation: Derivation) -> tuple[str, ...]:
    fitter, sentences = fitter_of(derivation), list[str]()
    with suppress(PastLimit, TooCostly):
        if trial := trial_on_few_rows(derivation, fitter):
            sentences += _by_sampling(trial)
    with suppress(NotCovered, PastLimit, TooCostly):
        textbook = VariationalTextbook(derivation)
        if not textbook.nests_integrals and (trial := trial_with_a_maximum(derivation, fitter)):
            sentences += _printed(trial, textbook)
    return tuple(sentences)


def _printed(trial: Trial, textbook: VariationalTextbook) -> Iterator[str]:
    """From moments that have settled, where coupled copies stay put in whatever order they are updated."""
    settled, parts = trial.e_step[0].params, textbook.sections.e_step.parts  # type: ignore[attr-defined]
    trial.e_step = trial.fitter.statistics(trial.data, trial.here | settled)
    is_rough = bool(textbook.posteriors.points.symbols) or any(part.is_coupled for part in parts)
    moments = {
        name: settled[moment.tensor.name].reshape(
            [trial.data.size_of(a) for a in in_one_sequence(moment.tensor).shape]
        )
        for name, moment in textbook.moments.items()
    }
    for sentence in compare_with_fitter(trial, textbook.trial_source(), is_rough, moments):
        yield sentence.replace("likelihood", "bound")


def _by_sampling(trial: Trial) -> Iterator[str]:
    """E[log p − log q], with the interpreter's log p and SciPy's log q."""
    expectation, fitter = trial.derivation.expectation, trial.fitter
    assert isinstance(expectation, MeanField) and isinstance(fitter, MeanFieldFitter)
    stats, bound = trial.e_step
    if not math.isfinite(bound) or trial.derivation.model.sometimes_absent:
        return
    found, rng = fitter.posteriors(trial.data, trial.here), np.random.default_rng(0)
    draws, ratios = {}, np.zeros(DRAWS)
    for part in (part for part in (expectation.inner, *expectation.outer) if part.plates):
        name = next(iter(part.plates)).name
        if not (laws := _laws(part, found, stats.params)):
            return
        own = [law.rvs(size=DRAWS, random_state=rng) for law in laws]
        for law, values in zip(laws, own, strict=True):
            ratios -= law.logpmf(values) if hasattr(law, "logpmf") else [law.logpdf(each) for each in values]
        draws[name] = np.stack(own, 1).reshape(DRAWS, *np.shape(trial.values[name]))
    for draw in range(DRAWS):
        values = trial.values | {name: each[draw] for name, each in draws.items()}
        ratios[draw] += log_joint(trial.declarations, values, trial.sizes)[0]
    if np.isfinite(ratios).all():
        error = MOST_ERRORS * ratios.std() / math.sqrt(DRAWS) + 0.05  # a rare state may never be drawn
        agree(
            "the bound is not E[log p] plus the entropy",
            bound,
            ratios.mean(),
            error / (1 + abs(ratios.mean())),
        )
        yield (
            "The bound is E[log p] plus the entropy, by draws from the factors, and so it lies below the "
            "log-likelihood."
        )


def _laws(part: Part, found: dict[str, Arrays], moments: Arrays) -> list[Any]:
    """The distribution of each copy, from its reported moments. Empty for a chain and for several latents."""
    from scipy import stats

    (latent, count), nodes = next(iter(part.plates.items())), part.plan.nodes
    if len(part.plates) > 1 or any(any(node.lags) or node.is_numerical for node in nodes):
        return []
    event = len(latent.shape) - count

    def by_copy(array: Array, axes: int = event) -> Array:
        return array.reshape(-1, *array.shape[array.ndim - axes :])

    if latent.domain.finite:
        tables: Any = (
            by_copy(found["probabilities"][latent.name], 1) if part.is_coupled or nodes[0].is_table else []
        )
        return [stats.rv_discrete(values=(range(len(p)), p / p.sum())) for p in tables] * (not event)
    means, variances = (by_copy(found[topic][latent.name]) for topic in ("means", "variances"))
    if not np.isfinite(variances).all():
        return []
    if nodes[0].is_normal and event:
        squares = [
            m for m in part.moments.found.values() if len(m.indices) == count + 2 and m.tensor.name in moments
        ]
        covariances: Any = by_copy(moments[squares[0].tensor.name], 2) if squares and event == 1 else []
        return [stats.multivariate_normal(*pair) for pair in zip(means, covariances, strict=False)]
    if nodes[0].is_normal:
        return [
            stats.norm(mean, math.sqrt(variance)) for mean, variance in zip(means, variances, strict=True)
        ]
    law = getattr(getattr(nodes[0], "family", None), "in_scipy", None)
    return [law(stats, *pair) for pair in zip(means, variances, strict=True)] if law else []
