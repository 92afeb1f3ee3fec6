"""The model behind an estimator, and its fit where the likelihood has no maximum."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from symem.api.fit import Fit
from symem.api.model import Model, read_model
from symem.errors import SymemError
from symem.fitting.priors import Collapse
from symem.storage.files import PathLike


class EstimatorError(SymemError, ValueError):
    """scikit-learn's callers expect a ValueError. Its `__cause__` is the error that symem raised."""


@contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except EstimatorError:
        raise
    except SymemError as error:
        raise EstimatorError(error.cause, error.remedy, error.span) from error


def model_of(spec: PathLike | Model) -> Model:
    if not isinstance(spec, Model):
        spec = Model(spec, "<spec>") if isinstance(spec, str) and "\n" in spec else read_model(spec)
    return _shared_model(spec.text, spec.name)


@lru_cache(maxsize=32)
def _shared_model(text: str, name: str) -> Model:
    """The clones of a search all use one loaded module."""
    return Model(text, name).checked()


def fit_with_priors(model: Model, data: Any, extra: Mapping[str, Any], **options: Any) -> Fit:
    """The maximum likelihood fit if there is one. Otherwise each parameter that collapses gets a prior."""
    bounded = set()
    while True:
        try:
            return model.fit(data, extra=extra, **options)
        except Collapse as collapse:
            prior = collapse.prior
            if prior is None or prior.param.name in bounded:
                raise
            warnings.warn(
                f"The likelihood has no maximum: {collapse.cause}. The estimates are the mode under a weak "
                f'prior on {prior.param.name}, given in prior_. With on_collapse="raise" this is an error.',
                ConvergenceWarning,
                stacklevel=4,
            )
        lines, name = prior.with_data()
        bounded.add(prior.param.name)
        extra = {**extra, name: prior.scales}
        model = _shared_model("\n".join([model.text, *lines, ""]), model.name)
