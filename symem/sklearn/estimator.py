"""The estimator's parameters and methods."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from symem.api.fit import Fit
from symem.api.model import Model
from symem.data.cross_table import cell_variables
from symem.errors import SymemError
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Variable
from symem.sklearn.models import fit_with_priors, value_errors
from symem.sklearn.reading import SpecReader, check_lengths, checked_weights, count_samples
from symem.storage.files import PathLike

PASSED_ON = "sizes init fixed max_iter tol accelerate restarts backend reml batch_size".split()  # noqa: SIM905
# Requested by default, as a group splitter requests its groups: without them, the model is another.
SEQUENCE_OPTIONS = {"lengths": True, "sequence": True}


def _when(test: Callable[[EMEstimator], object]) -> Any:
    """A method that exists only for specs that pass the test."""

    def passes(estimator: EMEstimator) -> bool:
        try:
            return bool(test(estimator))
        except SymemError:  # `fit` reports a faulty spec
            return True

    return available_if(passes)


class EMEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SpecReader):
    """Fits a spec by EM.

    spec: a bundled model's name, a path, the text of a spec, or a `symem.Model`.
    sizes, init, fixed, max_iter, tol, accelerate, restarts, backend, reml, batch_size: as in `Model.fit`.
        A search may set one size, as in `sizes__K`.
    columns: by variable, the names or positions of its columns in X.
    extra: by variable, an array that has no rows, such as a known matrix.
    response: the data variable that y holds, or None. "auto" takes one named y, if the spec has other data.
    on_collapse: where the likelihood has no maximum, "prior" warns and adds a weak prior; "raise" does not.
    random_state: of the starts. None is symem's fixed default.

    Each method takes `lengths=` or `sequence=`, to divide the rows into sequences. Metadata routing
    passes both on. Cross-validation needs `sequence`, a label for each row, which it splits along with X.

    After `fit`, `fit_` is the `symem.Fit`, `params_` its estimates and `prior_` the lines that were added to
    the spec, if any. There are also `n_iter_`, `converged_`, `approximation_` (None, "laplace" or
    "variational"), and `classes_` for a finite response.
    """

    # For metadata routing, which finds `sample_weight` in the signatures by itself.
    __metadata_request__fit = __metadata_request__score = __metadata_request__transform = SEQUENCE_OPTIONS
    __metadata_request__predict = __metadata_request__predict_proba = SEQUENCE_OPTIONS
    __metadata_request__partial_fit = SEQUENCE_OPTIONS

    def __init__(
        self,
        spec: PathLike | Model = "gmm",
        sizes: Mapping[str, int] | None = None,
        *,
        columns: Mapping[str, Any] | None = None,
        extra: Mapping[str, Any] | None = None,
        response: str | None = "auto",
        init: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        accelerate: bool = True,
        restarts: int | None = None,
        backend: str = "auto",
        reml: bool = False,
        batch_size: int | None = None,
        on_collapse: str = "prior",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.spec, self.sizes, self.columns, self.extra, self.response = spec, sizes, columns, extra, response
        self.init, self.fixed, self.max_iter, self.tol = init, fixed, max_iter, tol
        self.accelerate, self.restarts, self.backend, self.reml = accelerate, restarts, backend, reml
        self.batch_size, self.on_collapse, self.random_state = batch_size, on_collapse, random_state

    def set_params(self, **params: Any) -> Self:
        keys = [key for key in params if key.startswith("sizes__")]
        sizes = {key.removeprefix("sizes__"): params.pop(key) for key in keys}
        super().set_params(**params)
        return super().set_params(sizes={**(self.sizes or {}), **sizes}) if sizes else self

    @value_errors()
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: Any = None, **sequences: Any) -> Self:
        if self.on_collapse not in ("prior", "raise"):
            raise SymemError(f"on_collapse cannot be {self.on_collapse!r}", 'use "prior" or "raise"')
        data = self._read_first(X, y)
        model, weights, seed = self._model, checked_weights(sample_weight, data), self.random_state
        if weights is not None and not (weights.all() or sequences or model.layout.sequential):
            data, weights = {name: rows[weights > 0] for name, rows in data.items()}, weights[weights > 0]
        check_lengths(sequences.get("lengths"), data)
        if seed is not None and not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        options = {name: getattr(self, name) for name in PASSED_ON}
        options.update(seed=seed, weights=weights)
        fit = model.fit if self.on_collapse == "raise" else partial(fit_with_priors, model)
        found = fit(data, extra=self.extra or {}, **options, **sequences)
        self.prior_ = found.model.text.removeprefix(model.text).strip()
        return self._with_fit(replace(found, schema=replace(found.schema, designs=self._designs)))

    @value_errors()
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: Any = None, classes: Any = None, **sequences: Any
    ) -> Self:
        """Online EM: `fit` on the first call, and `symem.Fit.update` on each later one.

        The first batch settles the classes, so it must have all those of `classes`.
        """
        if classes is not None and len(absent := np.setdiff1d(classes, getattr(self, "classes_", y))):
            raise SymemError(f"the first batch has no row of the class {absent[0]}", "start with one of each")
        if not hasattr(self, "fit_"):
            return self.fit(X, y, sample_weight, **sequences)
        data = self._read(X, y, with_response=True)
        check_lengths(sequences.get("lengths"), data)
        return self._with_fit(
            self.fit_.update(data, weights=checked_weights(sample_weight, data), **sequences)
        )

    def _with_fit(self, fit: Fit) -> Self:
        self.fit_ = fit
        self.params_, self.n_iter_, self.converged_ = self.fit_.params, self.fit_.n_iter, self.fit_.converged
        self.approximation_ = self.fit_.approximation
        for warning in self.fit_.warnings:
            if "collapsed" not in warning:  # that some starts were dropped says nothing against the result
                warnings.warn(warning, UserWarning if self.converged_ else ConvergenceWarning, stacklevel=4)
        return self

    @value_errors()
    def predict(self, X: ArrayLike, **sequences: Any) -> Array:
        """The response's mean or class. With none: labels, a chain's path, or else posterior means."""
        response = self._response
        if response and response.domain.finite:
            likeliest = self.predict_proba(X, **sequences).argmax(-1)
            return self.classes_[likeliest]
        data = self._read(X)
        if self._is_matrix:  # the default may be a latent of each cell
            response = next(iter(self._latents(finite=True) + self._latents(finite=False)), None)
        return self.fit_.predict(data, response.name if response else None, **sequences)

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: Any = None, **sequences: Any) -> Array:
        return self.fit(X, y, sample_weight, **sequences).predict(X, **sequences)

    @_when(lambda self: self._response.domain.finite if self._response else self._latents(finite=True))
    @value_errors()
    def predict_proba(self, X: ArrayLike, **sequences: Any) -> Array:
        """(rows, classes) of a finite response, or with none the posterior of the first finite latent."""
        data, response = self._read(X), self._response
        if response is None or response.name in self._model.layout.gaps:
            return np.asarray(
                self.fit_.posterior((response or self._latents(True)[0]).name, data, **sequences)
            )
        trials = (data | {response.name: np.full(count_samples(data), k)} for k in range(len(self.classes_)))
        return softmax(np.column_stack([self.fit_.score_samples(each, **sequences) for each in trials]), 1)

    @value_errors()
    def transform(self, X: ArrayLike, **sequences: Any) -> Array:
        """(rows, cells): the posterior means of the continuous latents of each row."""
        data = self._read(X)
        means = [self.fit_.predict(data, latent.name, **sequences) for latent in self._latents(finite=False)]
        return np.hstack([each.reshape(len(each), -1) for each in means])

    def fit_transform(
        self, X: ArrayLike, y: Any = None, sample_weight: Any = None, **sequences: Any
    ) -> Array:
        return self.fit(X, y, sample_weight, **sequences).transform(X, **sequences)

    @_when(lambda self: not self._response)
    @value_errors()
    def score_samples(self, X: ArrayLike, **sequences: Any) -> Array:
        """The log-likelihood of each independent row, group or sequence."""
        data = self._read(X)
        return self.fit_.score_samples(data, **sequences)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: Any = None, **sequences: Any) -> float:
        """The mean log-likelihood of a row. That of a response is given X."""
        loglik, weight = self._total(X, y, sample_weight, sequences)
        return loglik / weight

    def aic(self, X: ArrayLike, y: Any = None, sample_weight: Any = None, **sequences: Any) -> float:
        return -2 * self._total(X, y, sample_weight, sequences)[0] + 2 * self.fit_.n_params

    def bic(self, X: ArrayLike, y: Any = None, sample_weight: Any = None, **sequences: Any) -> float:
        loglik, weight = self._total(X, y, sample_weight, sequences)
        return -2 * loglik + self.fit_.n_params * math.log(weight)

    @value_errors()
    def _total(self, X: ArrayLike, y: Any, weights: Any, sequences: dict[str, Any]) -> tuple[float, float]:
        """The log-likelihood of all the rows, and their weight."""
        data = self._read(X, y, with_response=True)
        weights = checked_weights(weights, data)
        total = count_samples(data) if weights is None else float(weights.sum())
        if self._is_matrix and len(cell_variables(self._model.layout)) == 2:  # its counts are the weights
            total = float(data.sum())
        return self.fit_.score(data, weights=weights, **sequences), total

    @property
    def _n_features_out(self) -> int:
        shapes = (latent.shape[1:] for latent in self._latents(finite=False))
        return sum(math.prod(extent(axis, self.fit_.sizes) for axis in each) for each in shapes)

    def _latents(self, finite: bool) -> list[Variable]:
        """Those of which each row of X has its own. A row of a matrix of cells is a group."""
        layout = self._model.layout
        latents = [each for each in layout.of_role("latent").values() if each.domain.finite == finite]
        axes = [layout.rows, *(each.domain.size for each in cell_variables(layout)[:1])]
        found = [[each for each in latents if each.shape[:1] == (axis,)] for axis in axes]
        return next(filter(None, found[1:] if self._is_matrix else found), [])


# scikit-learn wraps these for `set_output` as it makes the class, which would undo a decorator.
_if_transformer = _when(lambda self: not self._response and self._latents(finite=False))
for _name in ("transform", "fit_transform", "get_feature_names_out"):
    setattr(EMEstimator, _name, _if_transformer(getattr(EMEstimator, _name)))
