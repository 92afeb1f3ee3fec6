"""A REML fit is that of a model whose fixed effects are latents. Users see it with their own parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from symem.compiled import CompiledModel
from symem.errors import DataError, SymemError
from symem.fitting.covariance import Covariance
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.options import Options
from symem.fitting.record import SomeFit
from symem.fitting.structure import shape_of
from symem.inference.derived import derived_errors
from symem.restricted import RestrictedModel, restricted
from symem.runtime.arguments import arbitrary_params
from symem.runtime.domains.covariance import least_eigenvalue
from symem.runtime.layout import Arrays

MOST_FIXED_EFFECTS = 2000
COLLINEAR = 1e-11  # the least eigenvalue of the effects' correlations


def model_to_fit(model: CompiledModel, fixed: Arrays) -> CompiledModel:
    """For REML. One with no fixed effect that is free has its own likelihood."""
    found = restricted(model, [name for name, values in fixed.items() if not np.isnan(values).any()])
    for name in found.effects:
        if not np.isnan(fixed.get(name, np.nan)).all():
            cause = f"REML integrates out all of {name}, and --fix holds some of it"
            raise SymemError(cause, "hold all of it or none, or declare the known elements apart")
    params = model.layout.of_role("param").values()
    if not found.effects and any(p.domain.kind == "real" and p.name not in fixed for p in params):
        raise SymemError(
            "REML integrates out the parameters that enter the mean of a normal linearly, and there are none",
            "leave out --reml, for maximum likelihood",
        )
    return found if found.effects else model


def without_effects(options: Options, model: CompiledModel) -> Options:
    def own(arrays: Arrays) -> Arrays:
        return {name: each for name, each in arrays.items() if name not in model.layout.restricted}

    return replace(options, init=own(options.init), fixed=own(options.fixed))


def check_effects(execution: Execution) -> None:
    layout, dataset = execution.fitter.layout, execution.dataset
    count = sum(int(np.prod(shape_of(layout.variables[name], dataset))) for name in layout.restricted)
    if count > MOST_FIXED_EFFECTS:
        cause = f"REML takes at most {MOST_FIXED_EFFECTS:,} fixed effects, and there are {count:,}"
        raise DataError(cause, "make a large factor a random effect")


def undetermined(names: Sequence[str]) -> DataError:
    return DataError(
        f"the data does not determine the fixed effects {', '.join(names)}, as REML needs",
        "remove covariates that are constant or collinear, and levels that no row has",
    )


@contextmanager
def blaming_effects(execution: Execution) -> Iterator[None]:
    """For a search that fails because the equations are singular, whatever the variances."""
    try:
        yield
    except SymemError:
        if names := execution.fitter.layout.restricted:
            blocks = execution.prepare(execution.dataset)
            if np.isnan(execution.fitter.e_step(blocks, arbitrary_params(blocks))[1]):
                raise undetermined(names) from None
        raise


def least_squares(execution: Execution, params: Arrays) -> tuple[Arrays, np.ndarray]:
    """The generalised least-squares values of the fixed effects, and their covariance."""
    with running_module():
        found = execution.fitter.posteriors(execution.prepare(execution.dataset), params)
    means = {name: np.asarray(found["means"][name]) for name in execution.fitter.layout.restricted}
    return means, found["covariance"]


def with_effects(fit: SomeFit, model: CompiledModel, execution: Execution) -> SomeFit:
    """From a fit of the restricted model."""
    if not isinstance(fit.model, RestrictedModel):
        return fit
    names = model.layout.of_role("param")

    def in_order(arrays: Arrays) -> Arrays:
        return {name: arrays[name] for name in names}

    effects, covariance = least_squares(execution, fit.arrays)
    if not least_eigenvalue(covariance) > COLLINEAR:
        raise undetermined(fit.model.effects)
    whole = replace(
        fit,
        model=model,
        arrays=in_order(fit.arrays | effects),
        iterates=[in_order(each | least_squares(execution, each)[0]) for each in fit.iterates],
        n_params=fit.n_params + len(covariance),
        restricted=fit.model.effects,
    )
    if fit.errors is None or fit.covariance is None:
        return whole

    def by_name(columns: np.ndarray, like: Arrays) -> Arrays:
        parts = np.split(columns, np.cumsum([each.size for each in like.values()])[:-1], axis=-1)
        pairs = zip(like.items(), parts, strict=True)
        return {name: part.reshape(part.shape[:-1] + each.shape) for (name, each), part in pairs}

    root = block_diag(fit.covariance.root, np.linalg.cholesky(covariance).T)
    count = len(next(iter(fit.covariance.undetermined.values())))
    still = {name: np.zeros((count, *each.shape)) for name, each in effects.items()}
    known = by_name(root, {name: fit.arrays[name] for name in fit.covariance.known} | effects)
    both = Covariance(in_order(known), in_order(fit.covariance.undetermined | still))
    errors = in_order(fit.errors | by_name(np.sqrt(covariance.diagonal()), effects))
    return replace(whole, errors=errors, covariance=both, derived_errors=derived_errors(whole, both))


def as_fitted(fit: SomeFit) -> SomeFit:
    """The fit of the model whose likelihood was maximised."""
    if not fit.restricted:
        return fit
    arrays = {name: each for name, each in fit.arrays.items() if name not in fit.restricted}
    return replace(
        fit,
        model=model_to_fit(fit.model, fit.fixed),
        arrays=arrays,
        fixed={name: each for name, each in fit.fixed.items() if name in arrays},
        n_params=fit.n_params - sum(fit.arrays[name].size for name in fit.restricted),
        iterates=[],
        restricted=(),
    )
